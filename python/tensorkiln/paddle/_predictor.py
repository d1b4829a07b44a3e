import enum
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._engine import Engine
from .._error import Error
from .._options import Shape
from ._config import Config
from ._model import LeftOut, Model, Port
from ._shape_ranges import RangeCollector


class DataType(enum.Enum):
    BOOL = "bool"
    INT8 = "int8"
    UINT8 = "uint8"
    INT16 = "int16"
    INT32 = "int32"
    INT64 = "int64"
    FLOAT16 = "float16"
    BFLOAT16 = "bfloat16"
    FLOAT32 = "float32"
    FLOAT64 = "float64"


class Result(np.ndarray[Any, Any]):
    """An array that also answers to a Paddle tensor's `numpy()`."""

    def numpy(self) -> NDArray[Any]:
        return np.asarray(self)


class Tensor:
    """The handle of one input or output of a predictor."""

    def __init__(self, port: Port) -> None:
        self._port = port
        self._shape: Shape = port.shape
        self._array: NDArray[Any] | None = None

    def name(self) -> str:
        return self._port.name

    def type(self) -> DataType:
        return DataType(self._port.dtype)

    def shape(self) -> list[int]:
        return list(self._shape)

    def reshape(self, shape: Shape) -> None:
        """Not needed: as in Paddle, `copy_from_cpu` takes the array's own shape."""
        self._shape = shape

    def copy_from_cpu(self, data: ArrayLike) -> None:
        self._hold(np.array(data, order="C"))

    def copy_to_cpu(self) -> NDArray[Any]:
        return self._held().copy()

    def lod(self) -> list[list[int]]:
        return []

    def set_lod(self, lod: Sequence[Sequence[int]]) -> None:
        if lod:
            raise Error("LoD tensors are not supported. Pad the sequences to one length")

    def _hold(self, array: NDArray[Any]) -> None:
        self._array, self._shape = array, array.shape

    def _held(self) -> NDArray[Any]:
        if self._array is None:
            raise Error(f'"{self.name()}" has no data yet. Call copy_from_cpu on each input, then run')
        return self._array


class Predictor:
    """Handles over a built model. Each thread needs a `clone` of its own, which shares the model."""

    def __init__(self, model: Model, collector: RangeCollector | None = None) -> None:
        self._model = model
        self._collector = collector
        self._inputs = {port.name: Tensor(port) for port in model.inputs}
        self._outputs = {port.name: Tensor(port) for port in model.outputs}

    @property
    def engines(self) -> list[Engine]:
        """In the order that they run. There is one, unless ops are left out."""
        return self._model.engines

    @property
    def left_out(self) -> list[LeftOut]:
        """The ops that run in Paddle."""
        return self._model.left_out

    def get_input_names(self) -> list[str]:
        return list(self._inputs)

    def get_output_names(self) -> list[str]:
        return list(self._outputs)

    def get_input_handle(self, name: str) -> Tensor:
        return _find(self._inputs, name, "input")

    def get_output_handle(self, name: str) -> Tensor:
        return _find(self._outputs, name, "output")

    def run(self, inputs: Sequence[ArrayLike] | None = None) -> list[Result] | bool:
        """Runs on what the input handles hold. Given a list of inputs instead, it returns the list of outputs."""
        if inputs is None:
            self._run({name: handle._held() for name, handle in self._inputs.items()})
            return True
        if len(inputs) != len(self._inputs):
            raise Error(f"{len(inputs)} inputs were given, but the model takes: {', '.join(self._inputs)}")
        self._run(dict(zip(self._inputs, map(np.asarray, inputs), strict=True)))
        return [handle.copy_to_cpu().view(Result) for handle in self._outputs.values()]

    def zero_copy_run(self) -> None:
        self.run()

    def clone(self) -> "Predictor":
        return Predictor(self._model, self._collector)

    def clear_intermediate_tensor(self) -> None:
        """Means nothing here."""

    try_shrink_memory = clear_intermediate_tensor

    def _run(self, inputs: dict[str, NDArray[Any]]) -> None:
        for name, array in self._model.run(inputs).items():
            self._outputs[name]._hold(np.asarray(array))
        if self._collector:
            self._collector.add({name: array.shape for name, array in inputs.items()})


def _find(handles: dict[str, Tensor], name: str, role: str) -> Tensor:
    if name not in handles:
        raise Error(f'the model has no {role} "{name}". Its {role}s are: {", ".join(handles)}')
    return handles[name]


def create_predictor(config: Config) -> Predictor:
    collector = RangeCollector(config.shape_range_info_path()) if config.shape_range_info_collected() else None
    return Predictor(config._build(), collector)


class PredictorPool:
    def __init__(self, config: Config, size: int = 1) -> None:
        first = create_predictor(config)
        self._predictors = [first.clone() for _ in range(size)]

    def retrieve(self, index: int) -> Predictor:
        return self._predictors[index]

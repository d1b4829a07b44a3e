"""Paddle 3's `paddle.tensorrt`."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from .._error import Error
from .._options import FilePath, Shape
from ._model import Model, saved_path
from ._parts import Options
from ._predictor import Predictor


class PrecisionMode(enum.Enum):
    FP32 = "fp32"
    FP16 = "fp16"
    BF16 = "bf16"
    INT8 = "int8"


@dataclass
class Input:
    """The least, typical and greatest shape of one input, as three shapes or arrays. INT8 calibrates on arrays."""

    warmup_data: Sequence[ArrayLike] | None = None
    min_input_shape: Shape | None = None
    max_input_shape: Shape | None = None
    optim_input_shape: Shape | None = None
    input_data_type: str | None = "float32"
    input_range: tuple[float, float] | None = None
    name: str | None = None

    def _shapes(self) -> tuple[Shape, Shape, Shape]:
        shapes: list[Shape | None] = [self.min_input_shape, self.optim_input_shape, self.max_input_shape]
        if self.warmup_data is not None:
            shapes = [np.shape(array) for array in self.warmup_data]
        given = [shape for shape in shapes if shape is not None]
        if len(given) != 3:
            raise Error("an Input needs three arrays of warmup_data, or its min, optim and max shapes")
        return given[0], given[1], given[2]


@dataclass
class TensorRTConfig:
    """The optimisation level, the passes, the workspace and the CUDA graph mean nothing here."""

    inputs: Sequence[Input]
    min_subgraph_size: int | None = 3
    save_model_dir: FilePath | None = None
    disable_ops: str | Sequence[str] | None = None
    precision_mode: PrecisionMode = PrecisionMode.FP32
    ops_run_float: str | Sequence[str] | None = None
    optimization_level: int | None = 3
    disable_passes: Sequence[str] = ()
    workspace_size: int | None = 1 << 30
    use_cuda_graph: bool | None = False
    refit_params_path: str | None = None


def _listed(ops: str | Sequence[str] | None) -> list[str]:
    return [ops] if isinstance(ops, str) else list(ops or [])


def convert(model_path: FilePath, config: TensorRTConfig) -> Predictor:
    """Builds a model. With `save_model_dir`, which is a prefix, it also writes it there with the suffix ".kiln"."""
    if config.refit_params_path:
        raise Error("refitting is not supported. Convert the model again with its new weights")
    inputs = {given.name or position: given for position, given in enumerate(config.inputs)}
    calibrates = config.precision_mode == PrecisionMode.INT8
    options = Options(
        precision=config.precision_mode.value,
        ranges={key: given._shapes() for key, given in inputs.items()},
        samples={
            key: given.warmup_data for key, given in inputs.items() if calibrates and given.warmup_data is not None
        },
        disabled_ops=_listed(config.disable_ops),
        float_ops=_listed(config.ops_run_float),
        least_ops=config.min_subgraph_size or 1,
    )
    model = Model(lambda scratch: Path(model_path), options)
    if len(config.inputs) != len(model.inputs):
        names = ", ".join(port.name for port in model.inputs)
        raise Error(f"{len(config.inputs)} Inputs were given, but the model takes: {names}")
    if config.save_model_dir:
        model.save(saved_path(Path(config.save_model_dir)))
    return Predictor(model)

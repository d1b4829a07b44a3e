"""Paddle 3's `paddle.tensorrt`."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from .._engine import Engine, compile
from .._options import FilePath, Shape
from .._error import Error
from ._config import choose_precision, engine_path


class PrecisionMode(enum.Enum):
    FP32 = "fp32"
    FP16 = "fp16"
    BF16 = "bf16"
    INT8 = "int8"


@dataclass
class Input:
    """The least, typical and greatest shape of one input, as three arrays or three shapes. No data is ever run."""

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
    """Only the inputs, the path, the precision and the two lists of ops mean anything here."""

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


def convert(model_path: FilePath, config: TensorRTConfig) -> Engine:
    """Builds an engine. With `save_model_dir`, which is a prefix, it also writes it there with the suffix ".kiln"."""
    if config.refit_params_path:
        raise Error("refitting is not supported. Convert the model again with its new weights")
    lists = [[ops] if isinstance(ops, str) else ops or [] for ops in (config.disable_ops, config.ops_run_float)]
    precision = choose_precision(config.precision_mode.value, {op for ops in lists for op in ops})
    names = [port.name for port in compile(model_path, "cpu", threads=1).inputs]
    if len(config.inputs) != len(names):
        raise Error(f"{len(config.inputs)} Inputs were given, but the model takes: {', '.join(names)}")
    profile = {given.name or name: given._shapes() for name, given in zip(names, config.inputs, strict=True)}
    engine = compile(model_path, precision=precision, profiles=[profile])
    if config.save_model_dir:
        path = engine_path(Path(config.save_model_dir))
        path.parent.mkdir(parents=True, exist_ok=True)
        engine.save(path)
    return engine

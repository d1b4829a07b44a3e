"""The two ways to run a model, or a part of one."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._engine import Engine, compile
from .._error import Error
from .._forks import Lock
from .._options import FilePath, Profile, Shape
from ._names import keep_fp32_patterns

Arrays: TypeAlias = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Options:
    device: str = "auto"
    precision: str | None = None
    ranges: Mapping[Any, tuple[Shape, Shape, Shape]] = field(default_factory=dict)
    """By the name or the position of an input. Other entries are skipped."""
    samples: Mapping[Any, Sequence[ArrayLike]] = field(default_factory=dict)
    """To calibrate on, by the same keys."""
    disabled_ops: Collection[str] = ()
    float_ops: Collection[str] = ()
    least_ops: int = 3
    threads: int | None = None
    cache_dir: FilePath | None = None


class EnginePart:
    """Paddle does not hold an input to the sizes that it declares. Here, the first to depart builds a looser engine."""

    def __init__(self, path: Path, options: Options) -> None:
        self._path, self._options, self._lock = path, options, Lock()
        self._build([options.ranges] if options.ranges else [])

    def _build(self, profiles: Sequence[Profile]) -> None:
        options = self._options
        self.engine: Engine = compile(
            self._path,
            options.device,
            options.precision,
            profiles=profiles,
            samples=[
                dict(zip(options.samples, each, strict=True)) for each in zip(*options.samples.values(), strict=True)
            ],
            keep_fp32=keep_fp32_patterns(options.float_ops),
            threads=options.threads,
            cache_dir=options.cache_dir,
        )
        self._profiles, self._ports = profiles, self.engine.inputs

    def _loosen_for(self, inputs: Arrays) -> None:
        for port in self._ports:
            shape = inputs[port.name].shape
            if len(shape) != len(port.shape) or all(
                size == fixed for size, fixed in zip(shape, port.shape, strict=True) if isinstance(fixed, int)
            ):
                continue
            try:
                self._build([{name: (x.shape, x.shape, x.shape) for name, x in inputs.items()}, *self._profiles])
            except Error as error:
                raise Error(f'input "{port.name}" has the shape {shape}, and not {port.shape}: {error}') from None
            return

    def run(self, inputs: Arrays) -> list[NDArray[Any]]:
        with self._lock:
            self._loosen_for(inputs)
        return list(self.engine.run(inputs).values())


class PaddlePart:
    def __init__(self, path: Path, options: Options) -> None:
        import paddle

        config = paddle.inference.Config(str(path), str(path.with_suffix(".pdiparams")))
        kind, _, number = options.device.partition(":")
        if kind != "cpu" and paddle.is_compiled_with_cuda() and paddle.device.cuda.device_count():
            config.enable_use_gpu(100, int(number or 0))
        # Its passes take longer than they save on a few ops, and its oneDNN kernels lack some.
        config.switch_ir_optim(False)
        getattr(config, "disable_onednn", lambda: None)()
        config.delete_pass("common_subexpression_elimination_pass")  # It loses one of two equal outputs.
        config.disable_glog_info()
        config.set_cpu_math_library_num_threads(options.threads or 1)
        self._lock = Lock()
        self._predictor = in_paddle(lambda: paddle.inference.create_predictor(config))

    def run(self, inputs: Arrays) -> list[NDArray[Any]]:
        with self._lock:
            for name, array in inputs.items():
                self._predictor.get_input_handle(name).copy_from_cpu(np.require(array, requirements="C"))
            in_paddle(self._predictor.run)
            return [
                self._predictor.get_output_handle(name).copy_to_cpu() for name in self._predictor.get_output_names()
            ]


def in_paddle(action: Callable[[], Any]) -> Any:
    try:
        return action()
    except Exception as error:
        raise Error(f"in the ops that are left to Paddle: {error}") from error

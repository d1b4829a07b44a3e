import math
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from . import _core
from ._arrays import as_dict
from ._error import Error

FilePath: TypeAlias = str | os.PathLike[str]
Shape: TypeAlias = Sequence[int]
Profile: TypeAlias = Mapping[str, tuple[Shape, Shape, Shape]]
"""The minimum, optimum and maximum shape of some inputs, by name."""


@dataclass(frozen=True)
class Port:
    """An input or output of an engine."""

    name: str
    dtype: str
    """NumPy's name for it."""
    shape: tuple[int | str, ...]
    """A dynamic size is text, such as "batch"."""
    optimum: tuple[int, ...]
    """The shape that was tuned for."""


@dataclass(frozen=True)
class Step:
    """One kernel or library call of a run."""

    summary: str
    """What it computes, such as "conv add maximum"."""
    method: str
    """What runs it, such as "cublaslt"."""
    result: str
    """The type of its first result."""
    origin: str
    """The name of one of the model's nodes that it stands for."""


@dataclass(frozen=True)
class StepCost:
    step: Step
    milliseconds: float
    bytes: int
    """Read and written, counting each element once."""
    operations: int
    """In products, convolutions and attention. A multiply-add is two."""


class Engine(_core.Engine):
    """A model built for one device, by `compile` or `load`. It runs every valid input shape, from any thread."""

    @property
    def inputs(self) -> list[Port]:
        return [Port(*row) for row in self._ports(False)]

    @property
    def outputs(self) -> list[Port]:
        return [Port(*row) for row in self._ports(True)]

    @property
    def steps(self) -> list[Step]:
        return [Step(*row) for row in self._steps()]

    def graph(self, *, lowered: bool = False) -> str:
        """The graph as text, before or after it was fused into steps."""
        return self._graph(lowered)

    def profile(self, inputs: Mapping[str, Any], *, stream: object = None) -> list[StepCost]:
        """Runs, then times each step."""
        return [StepCost(step, *row) for step, row in zip(self.steps, self._profile(inputs, stream), strict=True)]

    def save(self, path: FilePath) -> None:
        """Writes an engine file, which loads on any device. The file is replaced whole or not at all."""
        self._save(_encode(path))

    def __repr__(self) -> str:
        def listed(ports: list[Port]) -> str:
            return ", ".join(f"{port.name}: {port.dtype}[{', '.join(map(str, port.shape))}]" for port in ports)

        signature = f"({listed(self.inputs)}) -> ({listed(self.outputs)})"
        return f"<tensorkiln.Engine {signature}, {self.precision} on {self.device}>"


def compile(
    model: FilePath,
    device: str = "auto",
    precision: str | None = None,
    *,
    profiles: Iterable[Profile] = (),
    samples: Iterable[Mapping[str, Any]] = (),
    threads: int | None = None,
    cache_dir: FilePath | None = None,
) -> Engine:
    """Builds an engine from an ONNX, Paddle or TensorFlow model, or from an engine file.

    Args:
        device: "auto" (the GPU if there is one), "cpu", "cuda" or "cuda:N".
        precision: "fp32", "tf32", "fp16" or "bf16". By default an engine file's own, and else "fp32".
        profiles: Each is `{input: (minimum, optimum, maximum)}`. The first one's optimum is tuned for.
        samples: Typical input dicts, in place of a profile. The one of median size is tuned for.
        threads: For the CPU. By default every core that the process may use.
        cache_dir: For compiled kernels and tuning results. By default in the user's cache folder; "" for none.
    """
    if isinstance(profiles, Mapping) or isinstance(samples, Mapping):
        raise Error("`profiles` and `samples` are lists. Put the dict in one, as in samples=[{'x': x}]")
    try:
        ranges = [_flatten(profile) for profile in [*profiles, *_profiles_of(samples)]]
    except (AttributeError, TypeError, ValueError, OverflowError) as error:
        form = "`profiles` is a list of {input: (minimum, optimum, maximum)}, and `samples` a list of {input: array}"
        raise Error(f"{form}: {error}") from None
    return _build(model, False, device, precision, ranges, threads, cache_dir)


def load(
    path: FilePath, device: str = "auto", *, threads: int | None = None, cache_dir: FilePath | None = None
) -> Engine:
    """Opens an engine file on any device, with the precision and profiles that it was built with."""
    return _build(path, True, device, None, [], threads, cache_dir)


_Ranges: TypeAlias = list[tuple[str, list[int], list[int], list[int]]]


def _build(
    path: FilePath,
    engine_only: bool,
    device: str,
    precision: str | None,
    profiles: list[_Ranges],
    threads: int | None,
    cache_dir: FilePath | None,
) -> Engine:
    if not (threads is None or (isinstance(threads, int | np.integer) and 0 <= threads < 2**31)):
        raise Error(f"`threads` must be a positive integer, and not {threads!r}")
    precision = None if precision is None else str(precision)
    folder = None if cache_dir is None else _encode(cache_dir)
    return Engine(_encode(path), engine_only, str(device), precision, profiles, int(threads or 0), folder)


def _encode(path: FilePath) -> bytes:
    if not isinstance(path, str | os.PathLike) or b"\0" in os.fsencode(path):
        raise Error(f"expected the path of a file, and not this {type(path).__name__}")
    return os.fsencode(path)


def _flatten(profile: Profile) -> _Ranges:
    def sizes(shape: Shape) -> list[int]:
        return [int(np.int64(operator.index(size))) for size in shape]

    return [(str(name), sizes(low), sizes(best), sizes(high)) for name, (low, best, high) in profile.items()]


def _profiles_of(samples: Iterable[Mapping[str, Any]]) -> list[Profile]:
    """One profile that spans the samples, if there are any."""
    shapes = [{name: tuple(np.shape(array)) for name, array in as_dict(sample).items()} for sample in samples]
    if not shapes:
        return []
    shapes.sort(key=lambda sample: sum(map(math.prod, sample.values())))
    profile = {}
    for name, median in shapes[len(shapes) // 2].items():
        axes = list(zip(*(sample.get(name, median) for sample in shapes), strict=True))
        profile[name] = (list(map(min, axes)), median, list(map(max, axes)))
    return [profile]

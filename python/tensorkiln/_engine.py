import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Unpack

from . import _core
from ._arrays import as_dict
from ._options import FilePath, Options, encode_path, to_native, to_sizes


@dataclass(frozen=True)
class Port:
    """An input, output or weight of an engine."""

    name: str
    dtype: str
    """NumPy's name for it."""
    shape: tuple[int | str, ...]
    """A dynamic size is text, such as "batch". A rank that is not known yet gives ("...",)."""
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
    device: str
    """The engine's, or "host" for control flow and for a custom operator that leaves the GPU."""
    precision: str
    """Of its arithmetic, such as "fp16". Else the type that it works on, such as "i64"."""


@dataclass(frozen=True)
class StepCost:
    step: Step
    milliseconds: float
    bytes: int
    """Read and written, counting each element once."""
    operations: int
    """In products, convolutions and attention. A multiply-add is two."""


@dataclass(frozen=True)
class Verdict:
    """True if the engine passed."""

    passed: bool
    report: str
    """Each output's error, and after a failure the first node that diverges."""

    def __bool__(self) -> bool:
        return self.passed


class Engine(_core.Engine):
    """A model built for one device, by `compile` or `load`. It runs every valid input shape, from any thread."""

    @property
    def inputs(self) -> list[Port]:
        return [Port(*row) for row in self._ports(False)]

    @property
    def outputs(self) -> list[Port]:
        return [Port(*row) for row in self._ports(True)]

    @property
    def weights(self) -> list[Port]:
        """Those that `refit` can replace by name."""
        return [Port(*row) for row in self._weights()]

    @property
    def steps(self) -> list[Step]:
        return [Step(*row) for row in self._steps()]

    def graph(self, *, lowered: bool = False) -> str:
        """The graph as text, before or after it was fused into steps."""
        return self._graph(lowered)

    def profile(self, inputs: Mapping[str, Any], *, stream: object = None) -> list[StepCost]:
        """Runs, then times each step."""
        return [StepCost(step, *row) for step, row in zip(self.steps, self._profile(inputs, stream), strict=True)]

    def verify(self, inputs: Mapping[str, Any], *, tolerance: float | None = None) -> Verdict:
        """Compares a run with the reference interpreter. By default the tolerance is that of the precision."""
        return Verdict(*self._verify(as_dict(inputs), to_native({"tolerance": tolerance}).get("tolerance", 0.0)))

    def context(self) -> _core.Context:
        """A new execution context, which shares the engine's weights."""
        return _core.Context(self)

    def memory(self, inputs: Mapping[str, Any]) -> int:
        """The most working memory, in bytes, that one run takes. A tuple stands for an input of that shape."""
        given = as_dict(inputs)
        shapes = [(str(name), to_sizes(shape)) for name, shape in given.items() if isinstance(shape, tuple)]
        return self._memory({name: array for name, array in given.items() if not isinstance(array, tuple)}, shapes)

    def refit(self, weights: Mapping[str, Any] | FilePath) -> None:
        """Replaces weights by name, or all of them with those of another model or engine file. Nothing is tuned again.

        Runs in progress keep the weights that they began with. A refit that fails changes nothing.
        """
        if isinstance(weights, Mapping):
            self._refit(weights)
        else:
            self._refit_from(encode_path(weights))

    def save(self, path: FilePath) -> None:
        """Writes an engine file, which loads on any device. The file is replaced whole or not at all."""
        self._save(encode_path(path))

    def __repr__(self) -> str:
        def listed(ports: list[Port]) -> str:
            return ", ".join(f"{port.name}: {port.dtype}[{', '.join(map(str, port.shape))}]" for port in ports)

        signature = f"({listed(self.inputs)}) -> ({listed(self.outputs)})"
        return f"<tensorkiln.Engine {signature}, {self.precision} on {self.device}>"


def compile(
    model: FilePath | Callable[..., Any], device: str = "auto", precision: str | None = None, **options: Unpack[Options]
) -> Engine:
    """Builds an engine from an ONNX, Paddle or TensorFlow model, an engine file, or a PyTorch module with `samples`.

    Args:
        device: "auto" (the GPU if there is one), "cpu", "cuda" or "cuda:N".
        precision: "fp32", "tf32", "fp16", "bf16", "int8", "fp8" or "auto". By default an engine file's, else "fp32".
        options: See `Options`.
    """
    if isinstance(model, getattr(sys.modules.get("torch.nn"), "Module", ())):
        from .torch._module import compile_module

        return compile_module(model, device, precision, options)
    return Engine(encode_path(model), False, to_native({"device": device, "precision": precision, **options}))


def load(path: FilePath, device: str = "auto", **options: Unpack[Options]) -> Engine:
    """Opens an engine file on any device, with the precision and profiles that it was built with."""
    return Engine(encode_path(path), True, to_native({"device": device, **options}))

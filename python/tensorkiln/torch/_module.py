"""`tensorkiln.compile` on a PyTorch module: one engine for all of it, which can be saved."""

import inspect
import tempfile
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten_with_path

from .._engine import Engine, compile
from .._error import Error
from .._options import Options


def compile_module(module: Any, device: str, precision: str | None, options: Options) -> Engine:
    samples = options.get("samples")
    if isinstance(samples, Mapping | Tensor):
        raise Error("`samples` is a list. Put the sample in one, as in samples=[{'x': x}]")
    with tempfile.TemporaryDirectory(prefix="tensorkiln-") as folder:
        path = Path(folder, "module.onnx")
        options["samples"] = _export(module, samples or (), path)
        return compile(path, device, precision, **options)


def _export(module: nn.Module, samples: Iterable[Any], path: Path) -> list[dict[str, Tensor]]:
    """Writes ONNX with every size dynamic that the module allows, and gives each sample's tensors by name."""
    named = [_by_name(module, sample) for sample in samples]
    if not named:
        raise Error("a PyTorch module needs an example of its inputs, as in samples=[{'x': x}]")
    if any(each.training for each in module.modules()):
        raise Error("the module is in training mode. Call its eval() first")
    tensors = [{name: value for name, value in each.items() if isinstance(value, Tensor)} for each in named]
    # Tracing may take a size of 1 for a constant, so the sample with the fewest is traced.
    traced = min(range(len(named)), key=lambda index: sum(x.shape.count(1) for x in tensors[index].values()))
    wrapper = _Flat(module, named[traced]).eval()
    inputs = tuple(tensors[traced].values())
    shapes = [dict.fromkeys(range(tensor.ndim), torch.export.Dim.AUTO) for tensor in inputs]
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            wrapper(*inputs)
            torch.onnx.export(
                wrapper,
                inputs,
                path,
                input_names=list(tensors[traced]),
                output_names=wrapper.output_names,
                dynamic_shapes=(tuple(shapes),),
                verbose=False,
            )
    except Exception as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise Error(
            f"PyTorch cannot export this {type(module).__name__} with these samples: {cause}. "
            'torch.compile(model, backend="tensorkiln") leaves what cannot be exported to PyTorch'
        ) from error
    return tensors


def _by_name(module: nn.Module, sample: Any) -> dict[str, Any]:
    if not isinstance(sample, Mapping):
        values = sample if isinstance(sample, tuple) else (sample,)
        names = list(inspect.signature(module.forward).parameters)
        if len(values) > len(names):
            raise Error(f"a sample has {len(values)} values, but the module's forward names {len(names)}")
        sample = dict(zip(names, values, strict=False))
    for name, value in sample.items():
        if not isinstance(value, Tensor) and any(isinstance(x, Tensor) for _, x in tree_flatten_with_path(value)[0]):
            raise Error(f'input "{name}" is a {type(value).__name__} of tensors. Pass each as an argument of its own')
    return {name: torch.as_tensor(x) if isinstance(x, np.ndarray) else x for name, x in sample.items()}


class _Flat(nn.Module):
    """Takes only a sample's tensors, and returns only tensors, which it names by their place in the module's result."""

    def __init__(self, module: nn.Module, sample: dict[str, Any]) -> None:
        super().__init__()
        self.model = module
        self.input_names = [name for name, value in sample.items() if isinstance(value, Tensor)]
        self.fixed = {name: value for name, value in sample.items() if name not in self.input_names}
        self.output_names: list[str] = []

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        result = self.model(**dict(zip(self.input_names, inputs, strict=True)), **self.fixed)
        outputs = {}
        for path, leaf in tree_flatten_with_path(result)[0]:
            keys = [str(getattr(key, "key", getattr(key, "name", getattr(key, "idx", key)))) for key in path]
            if isinstance(leaf, Tensor):
                name = "_".join(keys if keys and not keys[0].isdigit() else ["output", *keys])
                outputs[f"output_{name}" if name in self.input_names else name] = leaf
        self.output_names = self.output_names or list(outputs)
        return tuple(outputs.values())

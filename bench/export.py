"""Exports networks to ONNX with dynamic axes, once each, and checks every export."""

import os
import tempfile
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from filelock import FileLock
from numpy.typing import NDArray
from torch import Tensor, nn

from bench.accuracy import FP32_BOUND, relative_error
from bench.networks import Network

EXPORTERS = ("dynamo", "script")
OUTPUT = "output"


def export_folder() -> Path:
    default = Path(__file__).parent.parent / ".cache" / f"exports-torch-{torch.__version__}"
    return Path(os.environ.get("TENSORKILN_EXPORTS", default))


def as_numpy(tensors: Mapping[str, Tensor]) -> dict[str, NDArray[Any]]:
    return {name: tensor.numpy() for name, tensor in tensors.items()}


def onnxruntime_session(path: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def made_once(name: str, write: Callable[[Path], None]) -> Path:
    """An ONNX file, which `write` makes if it is not there yet. Several processes may ask at once."""
    folder = export_folder()
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}.onnx"
    with FileLock(folder / f".{name}.lock"):
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=folder, prefix=".") as scratch:
                draft = Path(scratch, path.name)
                write(draft)
                for weights in set(draft.parent.iterdir()) - {draft}:
                    weights.rename(folder / weights.name)
                draft.rename(path)
    return path


def exported(network: Network, model: nn.Module, exporter: str = "dynamo") -> Path:
    """The ONNX file of `model`, which `network` built."""

    def write(path: Path) -> None:
        _export(network, model, exporter, path)
        _check(network, model, path)

    return made_once(f"{network.name}-{exporter}", write)


def _export(network: Network, model: nn.Module, exporter: str, path: Path) -> None:
    axes = network.inputs.dynamic_axes
    options: dict[str, Any] = {
        "dynamo": {"dynamo": True, "dynamic_shapes": tuple(axes.values()), "verbose": False},
        "script": {"dynamo": False, "dynamic_axes": axes},
    }
    # With no padding in the sample, a tracer can take a short cut that drops the mask.
    sample = network.sample(network.shapes[0], padded=True)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model,
            tuple(sample.values()),
            path,
            input_names=list(axes),
            output_names=[OUTPUT],
            **options[exporter],
        )


def _check(network: Network, model: nn.Module, path: Path) -> None:
    """Exporters have bugs too. A shape that was not traced also exposes baked-in sizes."""
    sample = network.sample(network.shapes[-1], padded=True)
    (actual,) = onnxruntime_session(path, torch.get_num_threads()).run(None, as_numpy(sample))
    error = relative_error(actual, model(*sample.values()))
    if error > FP32_BOUND:
        raise RuntimeError(f"{path.name}: the export differs from its source by {error:.1e}")

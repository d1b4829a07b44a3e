"""How far a result may be from PyTorch's in FP32."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

FP32_BOUND = 1e-4
NARROW_BOUND = 1e-2
PYTORCH_MARGIN = 1.5

DTYPES = {
    "fp32": torch.float32,
    "tf32": torch.float32,
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
}


def relative_error(actual: ArrayLike, expected: ArrayLike) -> float:
    """The relative L2 distance. It is infinite if the shapes differ or a value is not finite."""
    got, wanted = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    if got.shape != wanted.shape or not np.isfinite(got).all():
        return float("inf")
    # np.linalg.norm would wake the BLAS threads, which then spin beside whatever is timed next.
    return float(np.sqrt(np.square(got - wanted).sum() / np.square(wanted).sum()))


@contextmanager
def allow_tf32(allowed: bool) -> Iterator[None]:
    """By default PyTorch runs FP32 convolutions on the GPU in TF32."""
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    before = matmul.allow_tf32, cudnn.allow_tf32
    matmul.allow_tf32 = cudnn.allow_tf32 = allowed
    try:
        yield
    finally:
        matmul.allow_tf32, cudnn.allow_tf32 = before


def convert(x: Tensor, device: str, precision: str) -> Tensor:
    return x.to(device, DTYPES[precision] if x.is_floating_point() else x.dtype)


class Reference:
    """Runs a copy of a PyTorch model at one precision, taking and giving tensors on the host."""

    def __init__(self, model: nn.Module, device: str = "cpu", precision: str = "fp32") -> None:
        self.model = copy.deepcopy(model).to(device, DTYPES[precision])
        self.device = device
        self.precision = precision

    def __call__(self, inputs: Mapping[str, Tensor]) -> Tensor:
        arguments = [convert(x, self.device, self.precision) for x in inputs.values()]
        with torch.no_grad(), allow_tf32(self.precision == "tf32"):
            output: Tensor = self.model(*arguments)
        return output.float().cpu()


class Judge:
    """Gives the right answer to some inputs, and the error allowed at one precision."""

    def __init__(self, model: nn.Module, device: str, precision: str) -> None:
        self.exact = Reference(model, device)
        self.narrow = None if precision == "fp32" else Reference(model, device, precision)

    def __call__(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, float]:
        expected = self.exact(inputs)
        if self.narrow is None:
            return expected, FP32_BOUND
        own_error = relative_error(self.narrow(inputs), expected)
        if not np.isfinite(own_error):  # PyTorch overflowed, which excuses nothing.
            return expected, NARROW_BOUND
        return expected, max(NARROW_BOUND, PYTORCH_MARGIN * own_error)

"""Custom operators, written in Python or loaded from a shared library."""

import ctypes
import math
import operator
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _core

_Rows = list[tuple[str, int, str, tuple[int, ...]]]
"""For each array: its name, address, type and shape."""


class ArrayType(NamedTuple):
    dtype: DTypeLike
    shape: Sequence[int]


@dataclass(frozen=True)
class DeviceArray:
    """GPU memory that is lent for one call. `torch.as_tensor` and `cupy.asarray` take it with no copy."""

    address: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {"version": 3, "data": (self.address, False), "typestr": self.dtype.str, "shape": self.shape}


def register_operator(
    name: str,
    *,
    infer: Callable[..., ArrayType | Sequence[ArrayType]],
    cpu: Callable[..., Any] | None = None,
    cuda: Callable[..., None] | None = None,
) -> None:
    """Defines the nodes of one domain and type, such as "com.example.Swish", for the engines that are built after.

    Each function also takes the node's attributes as keywords.
    `infer(*types)` gives an `ArrayType` for each output. It is also tried on made-up shapes, which it may refuse.
    `cpu(*arrays)` gives a NumPy array for each output. It must not keep its arguments.
    `cuda(inputs, outputs, stream)` takes lists of `DeviceArray`, and puts work on the stream that fills the outputs.
    """
    _core.register_operator(name, _Operator(infer, cpu, cuda), cpu is not None, cuda is not None)


def load_operators(path: str | os.PathLike[str]) -> None:
    """Registers the operators of a shared library that defines `kiln_operators`."""
    _core.load_operators(os.fsencode(path))


def _on_host(rows: _Rows) -> list[NDArray[Any]]:
    def view(address: int, dtype: np.dtype[Any], shape: tuple[int, ...]) -> NDArray[Any]:
        memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
        return np.ndarray(shape, dtype, memoryview(memory))

    return [view(address, np.dtype(dtype), shape) for _, address, dtype, shape in rows]


def _keywords(rows: _Rows) -> dict[str, Any]:
    def value(array: NDArray[Any]) -> Any:
        if array.ndim == 1 and array.dtype == np.uint8:
            texts = array.tobytes().decode(errors="backslashreplace").split("\0")
            return texts if len(texts) > 1 else texts[0]
        return array.tolist() if array.ndim <= 1 else array.copy()

    return {row[0]: value(array) for row, array in zip(rows, _on_host(rows), strict=True)}


def _one_each(results: Any, count: int) -> Sequence[Any]:
    listed = results if isinstance(results, (list, tuple)) and not isinstance(results, ArrayType) else [results]
    if len(listed) < count:
        raise ValueError(f"the node has {count} outputs, but the function gave {len(listed)}")
    return listed[:count]


@dataclass(frozen=True)
class _Operator:
    shapes: Callable[..., Any]
    cpu: Any
    cuda: Any

    def infer(self, inputs: _Rows, _: _Rows, count: int, attributes: _Rows, __: int) -> list[tuple[str, list[int]]]:
        types = self.shapes(*(ArrayType(np.dtype(row[2]), row[3]) for row in inputs), **_keywords(attributes))
        return [(np.dtype(dtype).name, [*map(operator.index, shape)]) for dtype, shape in _one_each(types, count)]

    def run_cpu(self, inputs: _Rows, outputs: _Rows, count: int, attributes: _Rows, _: int) -> None:
        arrays = _on_host(inputs)
        for array in arrays:
            array.flags.writeable = False
        results = _one_each(self.cpu(*arrays, **_keywords(attributes)), count)
        for output, result in zip(_on_host(outputs), results, strict=True):
            if result is None or np.shape(result) != output.shape:
                found = None if result is None else np.shape(result)
                raise ValueError(f"`cpu` gave the shape {found}, but `infer` gave {output.shape}")
            np.copyto(output, result)

    def run_cuda(self, inputs: _Rows, outputs: _Rows, _: int, attributes: _Rows, stream: int) -> None:
        lent = ([DeviceArray(row[1], np.dtype(row[2]), row[3]) for row in rows] for rows in (inputs, outputs))
        self.cuda(*lent, stream, **_keywords(attributes))

"""The conversions that the native module asks for. A run on dense arrays reaches none of them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._core import Tensor
from ._error import Error

_ON_HOST = (1, 3)  # DLPack's kDLCPU and kDLCUDAHost.


def as_dict(arrays: object) -> dict[str, Any]:
    if not isinstance(arrays, Mapping):
        raise Error(f"arrays are passed by name, as in {{'x': x}}, and not as {type(arrays).__name__}")
    return dict(arrays)


def as_dense(value: Any, model_dtype: str) -> tuple[Any, bool]:
    """A contiguous, aligned copy if one can be made, and whether it is bfloat16 dressed as uint16.

    `model_dtype` is empty where it is not known yet.
    """
    if hasattr(value, "contiguous"):
        dense = value.contiguous()
        return value.clone() if dense is value else dense, False  # Then it was misaligned.
    if hasattr(value, "__dlpack_device__") and not isinstance(value, np.ndarray):
        if value.__dlpack_device__()[0] not in _ON_HOST:
            return value, False
        value = np.from_dlpack(value)
    array = np.asarray(value)
    if array.dtype.type.__name__ == "bfloat16":
        return np.array(array.view(np.uint16), order="C"), True
    if array.dtype.kind not in "biuf" or array.itemsize > 8:
        found = f"holds {array.dtype}" if isinstance(value, np.ndarray) else f"is a {type(value).__name__}"
        raise Error(f"it must be an array or nested lists of real numbers of up to 64 bits, but {found}")
    if isinstance(value, list | tuple | int | float | range) and not isinstance(value, np.generic):
        return _as_model_takes(array, model_dtype)
    return np.array(array, array.dtype.newbyteorder("="), order="C"), False


def _as_model_takes(numbers: NDArray[Any], dtype: str) -> tuple[NDArray[Any], bool]:
    """Python's numbers have no width, so they take the model's. The library narrows integers itself."""
    dtype = dtype or ("float32" if numbers.dtype.kind == "f" else numbers.dtype.name)
    if "float" not in dtype and numbers.size > 0:
        return np.array(numbers, order="C"), False
    try:
        with np.errstate(over="raise"):
            array = np.array(numbers, dtype.replace("bfloat16", "float32"), order="C")
    except FloatingPointError:
        raise Error(f"it holds a value that does not fit the model's {dtype}") from None
    return (_narrow_to_bfloat16(array), True) if dtype == "bfloat16" else (array, False)


def _narrow_to_bfloat16(array: NDArray[np.float32]) -> NDArray[np.uint16]:
    """To the nearest, with ties to even."""
    words = np.where(np.isnan(array), np.float32("nan"), array).view(np.uint32).astype(np.int64)
    return np.array((words + 0x7FFF + (words >> 16) % 2) >> 16, np.uint16)


def to_capsule(array: Any, stream: int | None) -> Any:
    """Only DLPack 1 can export an array that is read-only, and older producers do not know its keyword."""
    try:
        return array.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:
        return array.__dlpack__(stream=stream)


def filled_part(array: Any, shape: Sequence[int]) -> Any:
    flat = (array if hasattr(array, "reshape") else np.asarray(array)).reshape(-1)
    return flat[: math.prod(shape)].reshape(shape)


def stream_handle(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    if hasattr(stream, "cuda_stream"):
        return int(stream.cuda_stream)
    raise Error(f"`stream` must be a CUDA stream, or its handle as an int, and not {stream!r}")


def widen_bfloat16(bits: NDArray[np.uint16]) -> NDArray[np.float32]:
    words = bits.astype(np.uint32)
    words <<= 16
    return words.view(np.float32)


def copy_for_numpy(tensor: Tensor, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
    if copy is False:
        raise ValueError(f"{tensor!r} cannot become a NumPy array without a copy")
    return np.asarray(tensor.numpy(), dtype)

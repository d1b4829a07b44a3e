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
    """A contiguous, aligned copy if one can be made, and whether it is bfloat16 dressed as uint16."""
    if hasattr(value, "contiguous"):
        return value.contiguous(), False
    if hasattr(value, "__dlpack_device__") and not isinstance(value, np.ndarray):
        if value.__dlpack_device__()[0] not in _ON_HOST:
            return value, False
        value = np.from_dlpack(value)
    array = np.asarray(value)
    if array.dtype.type.__name__ == "bfloat16":
        return np.array(array.view(np.uint16), order="C"), True
    if array.dtype.kind not in "biuf":
        raise Error(f"it must be an array or nested lists of real numbers, and this {type(value).__name__} is neither")
    dtype = array.dtype.newbyteorder("=")
    # Python's numbers have no width, so they take the model's.
    if not hasattr(value, "dtype") and model_dtype != "bfloat16" and ("float" in model_dtype or array.size == 0):
        dtype = np.dtype(model_dtype)
    return np.array(array, dtype, order="C"), False


def filled_part(array: Any, shape: Sequence[int]) -> Any:
    return array.reshape(-1)[: math.prod(shape)].reshape(shape)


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

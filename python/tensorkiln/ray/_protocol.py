"""The messages of the Open Inference Protocol, with Triton's extensions for binary tensors and classification.

https://github.com/kserve/open-inference-protocol
https://github.com/triton-inference-server/server/tree/main/docs/protocol
"""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from .._engine import Port
from .._error import Error

Arrays: TypeAlias = dict[str, NDArray[Any]]
JSON_LENGTH = "Inference-Header-Content-Length"
"""The HTTP header that says where a message's JSON ends, and its binary tensors begin."""


def datatype_of(dtype: str) -> str:
    """The protocol's name for one of NumPy's types."""
    return dtype.replace("bfloat", "bf").replace("float", "fp").upper()


def numpy_type(dtype: str) -> np.dtype[Any]:
    return np.dtype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)


def dimensions(port: Port) -> list[int]:
    return [size if isinstance(size, int) else -1 for size in port.shape]


@dataclass(frozen=True)
class WantedOutput:
    name: str
    is_binary: bool
    classes: int = 0
    """If not zero, only this many of the largest elements of each row are wanted."""


@dataclass(frozen=True)
class Inference:
    id: str | None
    inputs: Arrays
    outputs: list[WantedOutput]


def decode(body: bytes, json_length: str | None, inputs: Sequence[Port], outputs: Sequence[Port]) -> Inference:
    """Binary inputs are views of `body`."""
    if json_length is not None and not (json_length.isdecimal() and float(json_length) <= len(body)):
        raise Error(f"{JSON_LENGTH} must be a number of bytes, of at most the body's {len(body)}")
    end = len(body) if json_length is None else int(float(json_length))
    try:
        request = json.loads(body[:end])
    except (ValueError, RecursionError) as error:
        raise Error(f"the request is not JSON: {error}") from None

    arrays: Arrays = {}
    rest = memoryview(body)[end:]
    for tensor in _field(request, "inputs", list):
        port = _port_of(tensor, inputs, "input")
        try:
            if port.name in arrays:
                raise Error("it is given twice")
            arrays[port.name], rest = _decode_tensor(tensor, port, rest)
        except Error as error:
            raise Error(f'input "{port.name}": {error}') from None
    if rest:
        raise Error(f"{len(rest)} bytes follow the last binary input")

    all_binary = _field(_parameters(request), "binary_data_output", bool, False)
    wanted = {}
    for tensor in _field(request, "outputs", list, []) or [{"name": port.name} for port in outputs]:
        name, parameters = _port_of(tensor, outputs, "output").name, _parameters(tensor)
        classes = _field(parameters, "classification", int, 0)
        if classes < 0:
            raise Error('"classification" must not be negative')
        wanted[name] = WantedOutput(name, _field(parameters, "binary_data", bool, all_binary), classes)
    return Inference(_field(request, "id", str, None), arrays, list(wanted.values()))


def encode(model: str, inference: Inference, results: Arrays) -> tuple[bytes, int | None]:
    """The response's body, and the length of its JSON if binary tensors follow."""
    tensors, tail = [], []
    for wanted in inference.outputs:
        array = results[wanted.name]
        datatype = datatype_of(array.dtype.name)
        if wanted.classes:
            array, datatype = _classify(array, wanted.classes), "BYTES"
        tensor: dict[str, Any] = {"name": wanted.name, "datatype": datatype, "shape": array.shape}
        if not wanted.is_binary:
            tensor["data"] = array.ravel().tolist()
        else:
            strings = (len(text).to_bytes(4, "little") + text.encode() for text in array.flat)
            tail.append(b"".join(strings) if wanted.classes else array.tobytes())
            tensor["parameters"] = {"binary_data_size": len(tail[-1])}
        tensors.append(tensor)
    response = {"model_name": model, "model_version": "1", "outputs": tensors}
    head = json.dumps(response if inference.id is None else {"id": inference.id, **response}).encode()
    return b"".join([head, *tail]), len(head) if tail else None


_KINDS = {list: "a list", dict: "an object", str: "a string", int: "an integer", bool: "true or false"}


def _field(message: Any, key: str, kind: type, default: Any = ...) -> Any:
    if not isinstance(message, dict):
        raise Error(f'expected a JSON object with "{key}"')
    if message.get(key) is None and default is not ...:
        return default
    if type(message.get(key)) is not kind:
        raise Error(f'"{key}" must be {_KINDS[kind]}')
    return message[key]


def _parameters(message: Any) -> Mapping[str, Any]:
    parameters: dict[str, Any] = _field(message, "parameters", dict, {})
    if "shared_memory_region" in parameters:
        raise Error("this server has no shared memory. Send tensors in the request")
    return parameters


def _port_of(tensor: Any, ports: Sequence[Port], role: str) -> Port:
    name = _field(tensor, "name", str)
    for port in ports:
        if port.name == name:
            return port
    raise Error(f'the model has no {role} "{name[:200]}". It has {", ".join(port.name for port in ports)}')


def _decode_tensor(tensor: Any, port: Port, rest: memoryview) -> tuple[NDArray[Any], memoryview]:
    if _field(tensor, "datatype", str) != datatype_of(port.dtype):
        raise Error(f"it is {tensor['datatype'][:20]}, but the model takes {datatype_of(port.dtype)}")
    shape = _field(tensor, "shape", list)
    if len(shape) != len(port.shape) or not all(type(size) is int and 0 <= size < 2**31 for size in shape):
        raise Error(f"its shape must be {len(port.shape)} sizes, as in {dimensions(port)} where -1 is any")
    dtype, count = numpy_type(port.dtype), math.prod(shape)
    size = _field(_parameters(tensor), "binary_data_size", int, None)
    if size is None:
        array = _from_json(_field(tensor, "data", list), dtype)
    elif size != count * dtype.itemsize or size > len(rest):
        raise Error(f"its shape takes {count * dtype.itemsize} bytes, but {min(size, len(rest))} were sent")
    else:
        array, rest = (
            np.frombuffer(rest[:size], np.uint8 if dtype.kind == "b" else dtype).astype(dtype, copy=False),
            rest[size:],
        )
    try:
        return array.reshape(shape), rest
    except ValueError:
        raise Error(f"it has {array.size} elements, which do not make the shape {shape}") from None


def _from_json(data: list[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    allowed: set[type] = {int, bool} if dtype.kind == "b" else {int} if dtype.kind in "iu" else {int, float}
    try:
        elements = np.array(data, object).ravel()
        if set(map(type, elements)) <= allowed:
            with np.errstate(over="raise"):
                return np.array(elements.tolist(), dtype)
    except (ValueError, TypeError, ArithmeticError):
        pass
    raise Error(f'"data" must be a flat or evenly nested list of values that fit {datatype_of(dtype.name)}')


def _classify(array: NDArray[Any], count: int) -> NDArray[Any]:
    """For each row, its largest elements as "value:index"."""
    rows = array.reshape(*array.shape[: array.ndim > 1], math.prod(array.shape[array.ndim > 1 :])).astype(float)
    indices = np.argsort(-rows, axis=-1, kind="stable")[..., :count]
    pairs = zip(np.take_along_axis(rows, indices, -1).flat, indices.flat, strict=True)
    return np.array([f"{value:f}:{index}" for value, index in pairs], object).reshape(indices.shape)

"""Defines an operator in Python, and runs a model that has it."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx.parser
from numpy.typing import NDArray

import tensorkiln
from tensorkiln import ArrayType, DeviceArray

MODEL = """<ir_version: 10, opset_import: ["": 20, "com.example": 1]>
centre (float[batch, length] x) => (float[batch, length] y) {
  middle = com.example.Median<axis = 1>(x)
  y = Sub(x, middle)
}"""


def infer(x: ArrayType, *, axis: int) -> ArrayType:
    shape = list(x.shape)
    shape[axis] = 1
    return ArrayType(x.dtype, shape)


def on_cpu(x: NDArray[Any], *, axis: int) -> Any:
    return np.median(x, axis, keepdims=True)


def on_cuda(inputs: list[DeviceArray], outputs: list[DeviceArray], stream: int, *, axis: int) -> None:
    import torch

    x, y = torch.as_tensor(inputs[0], device="cuda"), torch.as_tensor(outputs[0], device="cuda")
    external = torch.cuda.ExternalStream(stream) if stream else None  # type: ignore[no-untyped-call]
    with torch.cuda.stream(external or torch.cuda.default_stream()):
        y.copy_(x.quantile(0.5, axis, keepdim=True))


if __name__ == "__main__":
    tensorkiln.register_operator("com.example.Median", infer=infer, cpu=on_cpu, cuda=on_cuda)
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(onnx.parser.parse_model(MODEL), Path(folder, "centre.onnx"))
        engine = tensorkiln.compile(Path(folder, "centre.onnx"))
    print(engine.run({"x": np.array([[1, 2, 9], [8, 4, 6]], np.float32)})["y"].tolist())

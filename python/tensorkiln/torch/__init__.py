"""The back end of `torch.compile(model, backend="tensorkiln")`, which PyTorch finds with no import.

Dynamo's graph -> functional ATen graph (_backend) -> segments (_partition) -> ONNX (_onnx) -> engines (_segment)
"""

from ._backend import backend

__all__ = ["backend"]

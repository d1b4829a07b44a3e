"""Compiles a trained network into a fast engine for any input shape, on an NVIDIA GPU or the CPU.

engine = tensorkiln.compile("model.onnx")
outputs = engine.run({"x": x})
"""

from ._core import Context, Tensor, version
from ._engine import Engine, Port, Step, StepCost, Verdict, compile, load
from ._error import CancelledError, Error, OutOfMemoryError, PrecisionError
from ._operators import ArrayType, DeviceArray, load_operators, register_operator
from ._options import Allocator, Options

__all__ = [
    "Allocator",
    "ArrayType",
    "CancelledError",
    "Context",
    "DeviceArray",
    "Engine",
    "Error",
    "Options",
    "OutOfMemoryError",
    "Port",
    "PrecisionError",
    "Step",
    "StepCost",
    "Tensor",
    "Verdict",
    "compile",
    "load",
    "load_operators",
    "register_operator",
]
__version__ = version()
del version

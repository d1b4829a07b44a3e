"""Part of an ATen graph as one engine, which reads and writes PyTorch's own tensors."""

import operator
import re
import tempfile
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from .._engine import compile
from .._error import Error, PrecisionError
from . import _onnx
from ._nodes import log, memory_order, tensors_of, value_of

_CARRIER: dict[str, Any] = {"dtype": torch.float32, "device": "cpu"}
_PRODUCTS = re.compile(r"conv(?!ert)|linear|mm$|matmul|attention|einsum|lstm|gru")


class Sizes:
    """Computes symbolic sizes in a graph, from the arguments in which Dynamo passes each symbol."""

    def __init__(self, graph: fx.Graph, arguments: Mapping[fx.Node, fx.Node]) -> None:
        tracer = fx.proxy.GraphAppendingTracer(graph)
        self._symbols = {
            value.node.expr: fx.Proxy(argument, tracer)
            for node, argument in arguments.items()
            if isinstance(value := value_of(node), torch.SymInt)
        }

    def computed(self, size: int | torch.SymInt) -> Any:
        if isinstance(size, int):
            return size
        result = sympy_interp(PythonReferenceAnalysis, self._symbols, size.node.expr)
        return result.node if isinstance(result, fx.Proxy) else int(result)


class Segment:
    def __init__(
        self,
        members: list[fx.Node],
        outputs: list[fx.Node],
        constants: Mapping[fx.Node, Tensor],
        device: torch.device,
        options: Mapping[str, Any],
    ) -> None:
        """Raises a Refusal that names the members that cannot be converted."""
        self._model = model = _onnx.Model(members, outputs, constants)
        self._outputs = outputs
        # A precision that the user chose may overflow where PyTorch would not, and only a run that waits can recover.
        self._waits = device.type == "cpu" or "precision" in options
        self._local = threading.local()
        options = {"device": str(device), "precision": _precision_of(members, device), **options}
        with tempfile.TemporaryDirectory(prefix="tensorkiln-") as folder:
            path = Path(folder, "torch.onnx")
            model.save(path)
            profile = {name: (shape, shape, shape) for name, shape in model.traced_shapes.items()}
            try:
                self._engine = compile(path, profiles=[profile], **options)
            except Error as error:
                _onnx.save_identity(path.with_stem("options"))
                compile(path.with_stem("options"), **options)  # A bad option or device is no reason to fall back.
                raise model.refusal(str(error).removeprefix(f"{path}: ")) from None

    def add_call(self, graph: fx.Graph, copy_of: Callable[[fx.Node], Any], sizes: Sizes) -> dict[fx.Node, fx.Node]:
        """Appends a run of the engine to `graph`, and gives the node that stands for each output."""

        def permuted(tensor: fx.Node, order: list[int]) -> fx.Node:
            return tensor if order == sorted(order) else graph.call_method("permute", (tensor, order))

        inputs = {node.name: permuted(copy_of(node), memory_order(value_of(node))) for node in self._model.inputs}
        for name, size in self._model.carriers.items():
            inputs[name] = graph.call_function(torch.empty, (sizes.computed(size), 0), _CARRIER)
        values = {_onnx.output_name(node): value_of(node) for node in self._outputs}
        shapes = {name: [sizes.computed(x.shape[axis]) for axis in memory_order(x)] for name, x in values.items()}
        # `new_empty` has no type and device to parse, which saves microseconds while the GPU is idle.
        blanks = {name: torch.empty(0, dtype=x.dtype, device=x.device) for name, x in values.items()}

        def run_engine(inputs: dict[str, Tensor], shapes: dict[str, list[int]]) -> dict[str, Tensor]:
            outputs = {name: blanks[name].new_empty(shape) for name, shape in shapes.items()}
            self._run(inputs, outputs)
            return outputs

        outputs, results = graph.call_function(run_engine, (inputs, shapes)), {}
        for node, (name, value) in zip(self._outputs, values.items(), strict=True):
            dense, order = graph.call_function(operator.getitem, (outputs, name)), memory_order(value)
            results[node] = permuted(dense, [order.index(axis) for axis in range(value.ndim)])
        return results

    def _run(self, inputs: dict[str, Tensor], outputs: dict[str, Tensor]) -> None:
        """Like PyTorch's own operators, it returns once the work is on the current stream."""
        if self._waits and not (self._engine.device != "cpu" and torch.cuda.is_current_stream_capturing()):
            self._engine.run(inputs, outputs=outputs)
            return
        if not hasattr(self._local, "context"):
            self._local.context = self._engine.context()
        try:
            self._local.context.submit(inputs, outputs=outputs)
        except PrecisionError as error:
            log.warning("%s. From now on each call waits, and is repeated in a wider type if it overflows", error)
            self._waits = True
            self._run(inputs, outputs)


def _precision_of(members: list[fx.Node], device: torch.device) -> str:
    """The one that PyTorch itself would multiply in."""
    products = [node for node in members if _PRODUCTS.search(getattr(node.target, "_opname", ""))]
    dtypes = {tensors_of(node)[0].dtype for node in products}
    if dtypes == {torch.bfloat16}:
        return "bf16"
    if device.type == "cpu":
        return "fp32"
    if dtypes == {torch.float16}:
        return "fp16"
    return "tf32" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "fp32"

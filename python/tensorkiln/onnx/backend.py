"""ONNX's backend API, which its test suite and other tools drive. It needs the `onnx` package.

outputs = tensorkiln.onnx.backend.prepare(onnx.load("model.onnx"), "CUDA").run([x])
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper
from onnx.backend import base

import tensorkiln

from .._forks import scratch_folder


class PreparedModel(base.BackendRep):
    def __init__(self, model: onnx.ModelProto, device: str, options: Mapping[str, Any]) -> None:
        weights = {weight.name for weight in model.graph.initializer}
        self._inputs = [declared.name for declared in model.graph.input if declared.name not in weights]
        self._outputs = [declared.name for declared in model.graph.output]
        # An engine reads its model again for inputs that need another graph, so the file lasts as long as we do.
        onnx.save(model, path := scratch_folder(self) / "model.onnx")
        self._engine = tensorkiln.compile(path, device.lower(), **options)

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """Takes a dict by name, a list in the model's order, or the one input. Gives a tuple that takes names too."""
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(listed) != len(self._inputs):
                raise tensorkiln.Error(f"the model takes {len(self._inputs)} inputs, but is given {len(listed)}")
            inputs = dict(zip(self._inputs, listed, strict=True))
        outputs = self._engine.run(inputs, **options)
        return base.namedtupledict("Outputs", self._outputs)(*(_as_array(outputs[name]) for name in self._outputs))


def _as_array(output: Any) -> NDArray[Any]:
    is_bfloat16 = str(output.dtype) == "bfloat16"
    return np.asarray(output, helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16) if is_bfloat16 else None)


class Backend(base.Backend):
    """A device is "CPU", "CUDA" or "CUDA:N". Further keywords go to `tensorkiln.compile`."""

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> PreparedModel:
        # ONNX's test runner passes a test's tolerances along.
        return PreparedModel(model, device, {key: options[key] for key in options.keys() - {"rtol", "atol"}})

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        """The keyword `opset_version` is for the standard domain, and by default the newest."""
        opsets = {node.domain: 1, "": options.pop("opset_version", onnx.defs.onnx_opset_version())}
        arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        graph = helper.make_graph(
            [node],
            node.op_type,
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
                for name, array in arrays.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()])
        return cls.run_model(onnx.shape_inference.infer_shapes(model), arrays, device, **options)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return _is_usable(device)


@functools.cache
def _is_usable(device: str) -> bool:
    port = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [])
    try:
        PreparedModel(helper.make_model(helper.make_graph([], "empty", [port], [port])), device, {})
    except tensorkiln.Error:
        return False
    return True


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device

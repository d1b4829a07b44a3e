"""ONNX's backend API, which its test suite and other tools drive. It needs the `onnx` package.

outputs = tensorkiln.onnx.backend.prepare(onnx.load("model.onnx"), "CUDA").run([x])
"""

import functools
import math
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper
from onnx.backend import base

import tensorkiln

_MOST_AXES = 16
_MOST_ENGINES = 16


def _build(model: onnx.ModelProto, device: str, options: Mapping[str, Any]) -> tensorkiln.Engine:
    # The engine maps the file, and the mapping outlives the name.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        onnx.save(model, path)
        return tensorkiln.compile(path, device.lower(), **options)


def _may_hold_axes(declared: onnx.ValueInfoProto) -> bool:
    tensor = declared.type.tensor_type
    is_short = len(tensor.shape.dim) <= 1 and math.prod(axis.dim_value for axis in tensor.shape.dim) <= _MOST_AXES
    return is_short and tensor.elem_type in (onnx.TensorProto.INT32, onnx.TensorProto.INT64)


class PreparedModel(base.BackendRep):
    """An engine needs axes to be fixed, so a model that takes them as inputs gets an engine for each value."""

    def __init__(self, model: onnx.ModelProto, device: str, options: Mapping[str, Any]) -> None:
        weights = {weight.name for weight in model.graph.initializer}
        self._inputs = [declared for declared in model.graph.input if declared.name not in weights]
        self._outputs = [declared.name for declared in model.graph.output]
        self._fixed: list[str] = []

        @functools.lru_cache(_MOST_ENGINES)
        def engine_for(*tensors: bytes) -> tensorkiln.Engine:
            settled = onnx.ModelProto()
            settled.CopyFrom(model)
            settled.graph.initializer.extend(map(onnx.TensorProto.FromString, tensors))
            return _build(settled, device, options)

        self._engine_for = engine_for
        try:
            engine_for()
        except tensorkiln.Error as error:
            self._fixed = [declared.name for declared in self._inputs if _may_hold_axes(declared)]
            if not self._fixed or "must be known when" not in str(error):
                raise

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """Takes a dict by name, a list in the model's order, or the one input. Gives a tuple that takes names too."""
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(listed) != len(self._inputs):
                raise tensorkiln.Error(f"the model takes {len(self._inputs)} inputs, but is given {len(listed)}")
            inputs = {declared.name: array for declared, array in zip(self._inputs, listed, strict=True)}
        if missing := [name for name in self._fixed if name not in inputs]:
            raise tensorkiln.Error(f'the input "{missing[0]}" is missing')
        fixed = [onnx.numpy_helper.from_array(np.asarray(inputs[name]), name) for name in self._fixed]
        engine = self._engine_for(*(tensor.SerializeToString() for tensor in fixed))
        outputs = engine.run({name: array for name, array in inputs.items() if name not in self._fixed}, **options)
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
        _build(helper.make_model(helper.make_graph([], "empty", [port], [port])), device, {})
    except tensorkiln.Error:
        return False
    return True


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device

"""ATen nodes to ONNX, by the stages of PyTorch's own exporter.

`torch.onnx.export` would trace the graph twice more, under assumptions about sizes that Dynamo does not guard, and stop
at the first node that it cannot convert. This is the only file that reaches inside it.
"""

import contextlib
import functools
import operator
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, cast

import onnx_ir as ir
import sympy
import torch
from torch import Tensor, fx
from torch.export.exported_program import (
    _override_composite_implicit_decomp,
    _split_decomp_table_to_cia_and_python_decomp,
)
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.onnx._internal.exporter import _core, _decomp, _ir_passes, _registration, _tensors
from torch.onnx._internal.fx.passes import type_promotion
from torch.utils._sympy.functions import FloorDiv, Max, Min, Mod, PythonMod

from ._attention import DECOMPOSITIONS
from ._nodes import hint, is_size, log, memory_order, value_of

DTYPES = {torch.bool, torch.float16, torch.bfloat16, torch.float32, torch.float64} | {
    getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_SIZE_OPERATORS = {sympy.Add: "Add", sympy.Mul: "Mul", Max: "Max", Min: "Min", Mod: "Mod", PythonMod: "Mod"}


class Refusal(Exception):
    """Nodes that an engine cannot take, each with the reason."""

    def __init__(self, reasons: dict[fx.Node, str]) -> None:
        self.reasons = reasons


@functools.cache
def _registry() -> Any:
    _registration.logger.addFilter(lambda record: "torchvision is not installed" not in record.getMessage())
    return _registration.ONNXRegistry.from_torchlib(opset_version=20)  # The first with Gelu.


@contextlib.contextmanager
def decompositions() -> Iterator[dict[Any, Any]]:
    """While it lasts, tracing keeps whole what ONNX has, such as attention. The table decomposes the rest."""
    table = _decomp.create_onnx_friendly_decomposition_table(set(_decomp.get_onnx_implemented_overloads(_registry())))
    del table[torch.ops.aten.lift_fresh.default]  # Tracing must see it, to find the tensors that a model makes.
    table |= DECOMPOSITIONS
    composites, others = _split_decomp_table_to_cia_and_python_decomp(table)  # type: ignore[arg-type]
    with _override_composite_implicit_decomp(composites):
        yield others


class _Promoter(type_promotion._TypePromotionInterpreter):
    def _maybe_promote_node(self, node: fx.Node, rule: Any) -> fx.Node:
        before = node.target, node.args, node.kwargs
        try:
            return super()._maybe_promote_node(node, rule)
        except Exception:  # No overload takes the promoted operands.
            node.target, node.args, node.kwargs = before
            node.meta["mixes_types"] = True
            return node


def promote_types(module: fx.GraphModule) -> None:
    """Spells out the casts that ATen implies and ONNX does not. Nodes where that fails get `mixes_types` in `meta`."""
    promotion = type_promotion.InsertTypePromotion(module)
    promotion.interpreter = _Promoter(module, type_promotion.TypePromotionTable())
    promotion.run()
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.lift_fresh_copy.default):
        node.target = torch.ops.aten.clone.default


def output_name(node: fx.Node) -> str:
    return f"{node.name}.out"


def save_identity(path: Path) -> None:
    model = '<ir_version: 10, opset_import: ["": 18]> m (float[1] x) => (float[1] y) { y = Identity(x) }'
    ir.save(ir.from_onnx_text(model), path)


class Model:
    """Some nodes as an ONNX model. Tensors cross its edge with their axes in memory order, so none is copied."""

    def __init__(self, members: list[fx.Node], outputs: list[fx.Node], constants: Mapping[fx.Node, Tensor]) -> None:
        self.inputs: list[fx.Node] = []
        self.carriers: dict[str, torch.SymInt] = {}
        """Further inputs of shape [size, 0], for the sizes that no other input shows."""
        self.traced_shapes: dict[str, list[int]] = {}
        self._members = members
        self._graph = ir.Graph([], [], nodes=[], name="main")
        self._model = ir.Model(self._graph, ir_version=10)
        self._opset = _core._get_onnxscript_opset(_registry().opset_version)
        self._values: dict[str, Any] = {}
        self._axes: dict[sympy.Expr, tuple[ir.Value, int]] = {}
        self._sources: dict[str, fx.Node] = {}

        inside = set(members)
        operands = [each for node in members for each in node.all_input_nodes if each not in inside]
        for node in sorted(dict.fromkeys(operands), key=is_size):
            self._values[node.name] = self._add_operand(node, constants)
            if node.target is operator.getitem:  # The exporter looks at the tuple first.
                self._values.setdefault(node.all_input_nodes[0].name, None)
        self._add_members()
        for node in outputs:
            output = self._apply("Transpose", self._values[node.name], perm=memory_order(value_of(node)))
            output.name, output.dtype = output_name(node), _core.torch_dtype_to_onnx_dtype(value_of(node).dtype)
            self._graph.outputs.append(output)
        _ir_passes.add_opset_imports(self._model)

    def save(self, path: Path) -> None:
        ir.save(self._model, path, external_data=f"{path.name}.data")
        self._graph.initializers.clear()
        del self._model, self._graph, self._values, self._axes  # They would keep the weights alive.

    def refusal(self, message: str) -> Refusal:
        """Blames the nodes that the engine's error names, or else all."""
        reasons = {
            self._sources[name]: line.strip().rpartition("): ")[2]
            for line in message.splitlines()
            for name in re.findall(r'node "([^"/]+)', line)
            if name in self._sources
        }
        return _refusal(reasons or dict.fromkeys(self._members, message))

    def _apply(self, op: str, *operands: ir.Value, **attributes: Any) -> Any:
        if op == "Transpose" and attributes["perm"] == sorted(attributes["perm"]):
            op, attributes = "Identity", {}
        result = _tensors.SymbolicTensor(self._opset)
        self._graph.append(ir.node(op, operands, attributes, outputs=[result]))
        return result

    def _add_input(self, name: str, dtype: torch.dtype, shape: list[Any]) -> ir.Value:
        sizes = [size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size) for size in shape]
        dimensions = [int(size) if size.is_number else str(size) for size in sizes]
        value = ir.val(name, _core.torch_dtype_to_onnx_dtype(dtype), dimensions)
        self._graph.inputs.append(value)
        self._axes = {size: (value, axis) for axis, size in enumerate(sizes) if not size.is_number} | self._axes
        self.traced_shapes[name] = list(map(hint, shape))
        return value

    def _add_operand(self, node: fx.Node, constants: Mapping[fx.Node, Tensor]) -> Any:
        traced = value_of(node)
        if is_size(node):
            value = self._size(traced.node.expr if isinstance(traced, torch.SymInt) else sympy.Integer(traced), traced)
        elif node in constants:
            weight = _core.TorchTensor(constants[node].detach(), node.name)
            value = _tensors.SymbolicTensor(self._opset, node.name, const_value=weight)
            self._graph.register_initializer(value)
        else:
            self.inputs.append(node)
            order = memory_order(traced)
            dense = self._add_input(node.name, traced.dtype, [traced.shape[axis] for axis in order])
            value = self._apply("Transpose", dense, perm=[order.index(axis) for axis in range(traced.ndim)])
            value.name = f"{node.name}.in"
        _core._set_shape_type(value, traced, complex_to_float=False)
        return value

    def _size(self, size: sympy.Expr, whole: torch.SymInt) -> Any:
        """A scalar for `size`, which is part of `whole`. The engine sees how it follows from the inputs' shapes."""
        if size.is_Integer:
            return self._apply("Constant", value_int=int(size))
        if size not in self._axes:
            if type(size) in _SIZE_OPERATORS:
                combine = functools.partial(self._apply, _SIZE_OPERATORS[type(size)])
                return functools.reduce(combine, [self._size(term, whole) for term in size.args])
            if isinstance(size, FloorDiv):  # Div truncates.
                left, right = (self._size(term, whole) for term in size.args)
                return self._apply("Div", self._apply("Sub", left, self._apply("Mod", left, right)), right)
            if size.is_Pow and size.exp.is_Integer and size.exp > 0:
                return functools.reduce(
                    functools.partial(self._apply, "Mul"), [self._size(size.base, whole)] * size.exp
                )
            environment = cast(ShapeEnv, whole.node.shape_env)
            carried = cast(torch.SymInt, environment.create_symintnode(size, hint=None))
            name = f"size.{len(self.carriers)}"
            self.carriers[name] = carried
            self._add_input(name, torch.float32, [carried, 0])
        value, axis = self._axes[size]
        return self._apply("Gather", self._apply("Shape", value), self._apply("Constant", value_int=axis))

    def _add_members(self) -> None:
        reasons = {}
        shared_constants: dict[Any, ir.Value] = {}
        for node in self._members:
            node.meta.setdefault("nn_module_stack", {})  # The exporter warns without it.
            try:
                _core._handle_call_function_node_with_lowering(
                    self._model,
                    node,
                    self._values,
                    graph_like=self._graph,
                    constant_farm=shared_constants,
                    registry=_registry(),
                    opset=self._opset,
                    node_name_to_local_functions=self._values,  # Where it looks for literal tensors.
                )
            except Exception:  # The exporter's functions raise whatever they like.
                log.debug("%s cannot be exported", node.target, exc_info=True)
                reasons[node] = "PyTorch cannot export it to ONNX"
                self._values[node.name] = self._stand_in(value_of(node))
        if reasons:
            raise _refusal(reasons)
        for number, converted in enumerate(self._graph):
            if source := converted.meta.get("node"):
                converted.name = f"{source.name}.{number}"
                converted.metadata_props.clear()
                self._sources[converted.name] = source

    def _stand_in(self, traced: Any) -> Any:
        """Lets the conversion go on, to find every node that fails."""
        if isinstance(traced, list | tuple):
            return [self._stand_in(each) for each in traced]
        value = _tensors.SymbolicTensor(self._opset)
        _core._set_shape_type(value, traced, complex_to_float=False)
        return value


def _refusal(reasons: dict[fx.Node, str]) -> Refusal:
    """A result that is taken from a tuple stands for the node that made it."""
    return Refusal(
        {node.all_input_nodes[0] if node.target is operator.getitem else node: reasons[node] for node in reasons}
    )

"""Cuts a functional ATen graph into segments for engines, and leaves the rest to PyTorch."""

import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import Any, cast

import torch
from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv, free_unbacked_symbols, statically_known_true
from torch.multiprocessing.reductions import StorageWeakRef

from . import _onnx
from ._nodes import device_of, has_effects, is_random, is_size, log, tensors_of, value_of
from ._segment import Segment, Sizes

aten = torch.ops.aten


def with_engines(
    module: fx.GraphModule, weights: Mapping[int, Tensor], options: Mapping[str, Any]
) -> Callable[..., Any]:
    """A function like `module`, of a list of its arguments, with `weights` for those at these positions."""
    nodes: list[fx.Node] = list(module.graph.nodes)
    placeholders = module.graph.find_nodes(op="placeholder")
    constants = {placeholders[position]: weight for position, weight in weights.items()}
    for node in module.graph.find_nodes(op="get_attr"):
        if isinstance(attribute := operator.attrgetter(node.target)(module), Tensor):
            constants[node] = attribute
    device = device_of(module.graph)

    refused = {node: why for node in nodes if node.op == "call_function" and (why := _objection(node))}
    # What has no stage may be anywhere: a literal number is a tensor on the CPU, whatever it is used with.
    for node in _assign_stages(nodes, constants, set(refused))[0]:
        if node.op == "call_function" and any(tensor.device != device for tensor in tensors_of(node)):
            refused.setdefault(node, f"it is not on {device}")
    views = _shared_views(module.graph)
    built: dict[tuple[fx.Node, ...], Segment] = {}
    while True:
        stages, outputs = _assign_stages(nodes, constants, {*refused, *views})
        segments: dict[int, Segment] = {}
        more: dict[fx.Node, str] = {}
        for stage, results in outputs.items():
            members = _members(nodes, results, stages, stage)
            key = (*members, *results)
            try:
                built[key] = built.get(key) or Segment(members, results, constants, device, options)
                segments[stage] = built[key]
            except _onnx.Refusal as refusal:
                more |= refusal.reasons
        if not more:
            break
        refused |= more

    _explain(refused)
    return fx.GraphModule(module, _splice(nodes, stages, segments)).forward


def _objection(node: fx.Node) -> str | None:
    """Why a node must stay in PyTorch, as far as can be told without converting it."""
    if has_effects(node):
        return "it draws random numbers" if is_random(node) else "it has side effects"
    if is_size(node) and not free_unbacked_symbols(value_of(node)):
        return None
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        return "it holds a graph of its own"
    if node.meta.get("mixes_types"):
        return "PyTorch cannot export it for these types"
    operands = node.all_input_nodes
    for tensor in (tensor for each in (node, *operands) for tensor in tensors_of(each)):
        if tensor.dtype not in _onnx.DTYPES or tensor.layout != torch.strided:
            return f"engines have no {tensor.dtype if tensor.layout == torch.strided else tensor.layout} tensors"
        if free_unbacked_symbols(tensor):
            return "a size depends on data"
    for operand in operands:
        if not tensors_of(operand) and not (is_size(operand) and _is_made_of_sizes(value_of(operand))):
            return "it takes a number that changes from call to call"
    if node.target is aten.as_strided.default:
        return "it depends on how its operand lies in memory"
    return None if tensors_of(node) else "its result is no tensor"


def _is_made_of_sizes(number: int | torch.SymInt) -> bool:
    if isinstance(number, int) or statically_known_true(number >= 0):
        return not free_unbacked_symbols(number)
    ranges = cast(ShapeEnv, number.node.shape_env).var_to_range
    return not free_unbacked_symbols(number) and all(ranges[each].lower >= 0 for each in number.node.expr.free_symbols)


def _shared_views(graph: fx.Graph) -> set[fx.Node]:
    """The views whose sharing of memory can be observed. Engines return copies, so PyTorch takes these."""

    def storage(node: fx.Node) -> StorageWeakRef | None:
        dense = [tensor for tensor in tensors_of(node) if tensor.layout == torch.strided]
        return StorageWeakRef(dense[0].untyped_storage()) if dense else None  # type: ignore[no-untyped-call]

    results = graph.output_node().all_input_nodes
    holders = Counter(map(storage, {*results, *graph.find_nodes(op="placeholder")}))
    pending = [node for node in results if holders[storage(node)] > 1]
    pending += graph.find_nodes(op="call_function", target=aten.as_strided.default)
    views = set()
    for node in pending:
        base = node.all_input_nodes[:1]
        takes_result = node.target is operator.getitem and not getattr(base[0].target, "is_view", False)
        if base and storage(node) and storage(base[0]) == storage(node) and not takes_result:
            views.add(node)
            pending += base
    return views


def _assign_stages(
    nodes: list[fx.Node], constants: Mapping[fx.Node, Tensor], refused: set[fx.Node]
) -> tuple[dict[fx.Node, int], dict[int, list[fx.Node]]]:
    """Gives each node its earliest stage, even for PyTorch and odd for an engine, and lists the engines' outputs.

    What follows from weights and sizes alone has no stage. It is repeated wherever it is needed, so engines fold it.
    """
    stages: dict[fx.Node, int] = {}
    last_effect = 0
    for node in nodes:
        operands = [stages[operand] for operand in node.all_input_nodes if operand in stages]
        in_pytorch = node in refused or node.op != "call_function"
        if node not in refused and (node in constants or is_size(node) or not (in_pytorch or operands)):
            continue
        stage = max(operands, default=0)
        if node.target is operator.getitem:  # A tuple never crosses between stages.
            stages[node] = stage
        elif has_effects(node):
            stages[node] = last_effect = max(stage + stage % 2, last_effect)
        else:
            stages[node] = stage + (stage % 2 == in_pytorch)
    stages[nodes[-1]] = 2 * len(nodes)

    outputs: dict[int, list[fx.Node]] = defaultdict(list)
    for node, stage in stages.items():
        if stage % 2 and any(stages.get(user, stage) != stage for user in node.users):
            outputs[stage].append(node)
    return stages, outputs


def _members(nodes: list[fx.Node], outputs: list[fx.Node], stages: Mapping[fx.Node, int], stage: int) -> list[fx.Node]:
    """The tensor operations that one engine runs, in order."""
    needed = set(outputs)
    members = []
    for node in reversed(nodes):
        if node in needed and node.op == "call_function" and not is_size(node) and stages.get(node, stage) == stage:
            members.append(node)
            needed.update(node.all_input_nodes)
    return members[::-1]


def _splice(nodes: list[fx.Node], stages: Mapping[fx.Node, int], segments: Mapping[int, Segment]) -> fx.Graph:
    graph = fx.Graph()
    arguments = graph.placeholder("arguments")
    placeholders = [node for node in nodes if node.op == "placeholder"]
    picks = [graph.call_function(operator.getitem, (arguments, position)) for position in range(len(placeholders))]
    copies = dict(zip(placeholders, picks, strict=True))
    sizes = Sizes(graph, copies)

    def copy_of(node: fx.Node) -> Any:
        if node not in copies:
            if is_size(node) and node not in stages:
                return sizes.computed(value_of(node))
            copies[node] = graph.node_copy(node, copy_of)
            if node.target in (aten.view.default, aten._unsafe_view.default):  # Strides may differ from those traced.
                copies[node].target = aten.reshape.default
        return copies[node]

    pending = dict(segments)
    for node, stage in sorted(stages.items(), key=operator.itemgetter(1)):
        if stage in pending:
            copies |= pending.pop(stage).add_call(graph, copy_of, sizes)
        elif stage % 2 == 0:
            copy_of(node)
    for pick in picks:
        if not pick.users:  # Most are weights, which the engines hold.
            graph.erase_node(pick)
    return graph


def _explain(refused: Mapping[fx.Node, str]) -> None:
    counts = Counter(
        (str(node.target), why)
        for node, why in refused.items()
        if tensors_of(node) and node.target is not operator.getitem
    )
    for (target, why), count in counts.items():
        log.warning("%s stays in PyTorch%s: %s", target, f" in {count} places" if count > 1 else "", why)

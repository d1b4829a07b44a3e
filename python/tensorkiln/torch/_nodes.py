"""What tracing recorded about the nodes of a graph."""

import logging
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._pytree import tree_leaves

log = logging.getLogger("tensorkiln")


def value_of(node: Any) -> Any:
    """A fake tensor, a symbolic number, or several."""
    return node.meta.get("val", node.meta.get("example_value")) if isinstance(node, fx.Node) else node


def tensors_of(node: fx.Node) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(value_of(node)) if isinstance(leaf, Tensor)]


def device_of(graph: fx.Graph) -> torch.device:
    """The first GPU that it uses, or else the CPU."""
    devices = (tensor.device for node in graph.nodes for tensor in tensors_of(node))
    return next((device for device in devices if device.type == "cuda"), torch.device("cpu"))


def is_size(node: fx.Node) -> bool:
    return isinstance(value_of(node), torch.SymInt | int)


def is_random(node: fx.Node) -> bool:
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    schema = node.target._schema.arguments  # type: ignore[union-attr]
    given = {each.name: each.default_value for each in schema}
    given |= dict(zip(given, node.args, strict=False)) | node.kwargs
    return given.get("train") is not False and 0 not in (given.get("dropout_p"), given.get("dropout"))


def has_effects(node: fx.Node) -> bool:
    """Whether it may not be dropped, repeated or reordered with others of its kind."""
    return node.op == "call_function" and (is_random(node) or node.is_impure(impure_random=False))


def hint(size: int | torch.SymInt) -> int:
    """The value that was traced. Unlike `int`, it adds no guard."""
    return size if isinstance(size, int) else int(size.node.hint)  # type: ignore[arg-type]


def memory_order(tensor: Tensor) -> list[int]:
    """The axes from the slowest in memory to the fastest. Axes of size 1 keep their places."""
    order = list(range(tensor.ndim))
    moving = [axis for axis in order if not statically_known_true(tensor.shape[axis] == 1)]
    strides = list(map(hint, tensor.stride()))
    if all(strides[axis] > 0 for axis in moving):
        for place, axis in zip(moving, sorted(moving, key=lambda axis: -strides[axis]), strict=True):
            order[place] = axis
    return order

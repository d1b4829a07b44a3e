"""ONNX graphs of any number of nodes, each of a kind that strains another part of a compiler."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

WIDTH = 8


class Draft:
    """`draft("Add", a, b)` adds a node and gives its result's name. An operand that is no name becomes a weight."""

    def __init__(self, nodes: int) -> None:
        self.wanted = nodes
        self.graph = onnx.GraphProto(name="large")
        self.feed: dict[str, NDArray[Any]] = {}
        self.random = np.random.default_rng(0)
        self.count = 0

    @property
    def is_short(self) -> bool:
        return self.count < self.wanted

    def noise(self, *shape: int) -> NDArray[np.float32]:
        return self.random.uniform(-0.5, 0.5, shape).astype(np.float32)

    def input(self, *shape: int | str) -> str:
        name = f"x{len(self.feed)}"
        self.graph.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
        self.feed[name] = self.noise(*(3 if isinstance(size, str) else size for size in shape))
        return name

    def output(self, name: str) -> None:
        self.graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))

    def weight(self, elements: Any) -> str:
        name = f"w{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(elements), name))
        return name

    def __call__(self, op: str, *operands: Any, **attributes: Any) -> str:
        self.count += 1
        name, names = f"v{self.count}", [x if isinstance(x, str) else self.weight(x) for x in operands]
        self.graph.node.append(helper.make_node(op, names, [name], name, **attributes))
        return name

    def branch(self, op: str, *operands: str) -> onnx.GraphProto:
        name = self(op, *operands)
        result = helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
        return helper.make_graph([self.graph.node.pop()], name, [], [result])


def chain(draft: Draft) -> str:
    """Elementwise operators alone."""
    x = y = draft.input("N", WIDTH)
    while draft.is_short:
        y = draft("Tanh", draft("Add", draft("Mul", y, x), x))
    return y


def images(draft: Draft) -> str:
    """Residual convolutions, whose layout must be carried from one to the next."""
    x = draft.input("N", WIDTH, "H", "W")
    while draft.is_short:
        y = draft("Conv", x, draft.noise(WIDTH, WIDTH, 3, 3) / 100, draft.noise(WIDTH), pads=[1] * 4)
        x = draft("Tanh", draft("Add", draft("Relu", y), x))
    return x


def fan(draft: Draft) -> str:
    """One value has thousands of readers, and one node reads them all."""
    x, parts = draft.input("N", WIDTH), []
    while draft.is_short:
        parts += [draft("MatMul", x, draft.noise(WIDTH, 2)), draft("Tanh", draft("Add", x, draft.noise(WIDTH)))]
    return draft("Concat", *parts, axis=1)


def appends(draft: Draft) -> str:
    """Each Concat lengthens the one before."""
    x = y = draft.input("N", 1)
    while draft.is_short:
        x = draft("Cos", x)
        y = draft("Concat", y, x, axis=1)
    return y


def transformer(draft: Draft) -> str:
    """Small layers, spelled out as the TorchScript exporter does."""
    x, mask = draft.input("N", "T", WIDTH), draft.input("N", 1, 1, "T")

    def dense(x: str) -> str:
        return draft("Add", draft("MatMul", x, draft.noise(WIDTH, WIDTH)), draft.noise(WIDTH))

    def reshaped(x: str, *last: int) -> str:
        return draft("Reshape", x, draft("Concat", draft("Slice", draft("Shape", x), [0], [2]), last, axis=0))

    def heads(x: str, *order: int) -> str:
        return draft("Transpose", reshaped(dense(x), 2, WIDTH // 2), perm=order)

    def norm(x: str, change: str) -> str:
        return draft("LayerNormalization", draft("Add", x, change), draft.noise(WIDTH), draft.noise(WIDTH))

    while draft.is_short:
        scores = draft("MatMul", heads(x, 0, 2, 1, 3), heads(x, 0, 2, 3, 1))
        shares = draft("Softmax", draft("Add", draft("Mul", scores, np.float32(0.5)), mask))
        mixed = draft("Transpose", draft("MatMul", shares, heads(x, 0, 2, 1, 3)), perm=[0, 2, 1, 3])
        x = norm(x, dense(reshaped(mixed, WIDTH)))
        x = norm(x, dense(draft("Gelu", dense(x))))
    return x


def outputs(draft: Draft) -> str:
    x = y = draft.input("N", WIDTH)
    while draft.is_short:
        y = draft("Tanh", draft("Add", y, x))
        draft.output(y)
    return draft("Neg", y)


def weights(draft: Draft) -> str:
    x = draft.input("N", WIDTH)
    while draft.is_short:
        x = draft("Gemm", x, draft.noise(WIDTH, WIDTH), draft.noise(WIDTH), transB=1)
    return x


def sizes(draft: Draft) -> str:
    """One long calculation on sizes, each step of which shapes a tensor."""
    x = draft.input("N", WIDTH)
    rows = draft("Gather", draft("Shape", x), [0])
    while draft.is_short:
        rows = draft("Div", draft("Sub", draft("Mul", draft("Add", rows, [1]), [2]), [2]), [2])
        x = draft("Tanh", draft("Reshape", x, draft("Concat", rows, [-1], axis=0)))
    return x


def remainders(draft: Draft) -> str:
    """A calculation on sizes that no algebra shortens, so that its formula grows at each step."""
    x = draft.input("N", WIDTH)
    size, total = draft("Gather", draft("Shape", x), [0]), draft.input(1, WIDTH)
    while draft.is_short:
        size = draft("Mod", draft("Add", draft("Mul", size, [3]), [1]), [7])
        total = draft("Add", total, draft("ReduceSum", draft("Slice", x, [0], size), [0]))
    return total


def symbols(draft: Draft) -> str:
    """Inputs that each have a dynamic size of their own."""
    total = draft.input(1, WIDTH)
    while draft.is_short:
        x = draft("Tanh", draft("Mul", draft.input(f"N{draft.count}", WIDTH), total))
        total = draft("Tanh", draft("Add", total, draft("ReduceMean", x, [0])))
    return total


def branches(draft: Draft) -> str:
    """One If after another, each decided by data."""
    x = y = draft.input("N", WIDTH)
    while draft.is_short:
        condition = draft("Less", draft("ReduceSum", y, keepdims=0), np.float32(0))
        y = draft("If", condition, then_branch=draft.branch("Add", y, x), else_branch=draft.branch("Sub", y, x))
        y = draft("Tanh", y)
    return y


KINDS: dict[str, Callable[[Draft], str]] = {
    kind.__name__: kind
    for kind in (chain, images, fan, appends, transformer, outputs, weights, sizes, remainders, symbols, branches)
}


def large_graph(kind: str, nodes: int) -> tuple[onnx.ModelProto, dict[str, NDArray[Any]]]:
    """The model, and inputs for it."""
    draft = Draft(nodes)
    draft.output(KINDS[kind](draft))
    return helper.make_model(draft.graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)]), draft.feed

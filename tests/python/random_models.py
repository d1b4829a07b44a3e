"""Draws small ONNX models, and what they must give.

ONNX Runtime runs each node as it is added, so the generator needs no shape rules and keeps only valid nodes. It also
runs each node on operands that are disturbed as rounding would disturb them, which shows how far a right answer may lie
from the reference.
"""

import contextlib
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, InvalidGraph, RuntimeException
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as Unimplemented

REFUSALS = (Fail, InvalidArgument, InvalidGraph, RuntimeException, Unimplemented)
DISTURBED_RUNS = 3
# Their results are exact in every precision if their operands are, so something discrete may depend on them.
EXACT = {"Cast", "Compress", "Concat", "Expand", "Gather", "Pad", "Relu", "Reshape", "Slice", "Transpose", "Where"}
OPTIONS = onnxruntime.SessionOptions()
OPTIONS.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
OPTIONS.intra_op_num_threads = 1
OPTIONS.log_severity_level = 4


class Unsuitable(Exception):
    """The node that was asked for is not valid, or its result is too large or too ill-conditioned to judge."""


def need(condition):
    if not condition:
        raise Unsuitable


@dataclass(eq=False)
class Value:
    name: str
    runs: dict  # For each feed: the reference, then the disturbed results.
    exact: bool

    @property
    def sample(self):
        return self.runs[0][0]

    @property
    def rank(self):
        return self.sample.ndim

    def sizes(self, axis):
        return {feed: arrays[0].shape[axis] for feed, arrays in self.runs.items()}

    def fixed(self, axis):
        """The axis's size, or None if it differs between feeds."""
        sizes = set(self.sizes(axis).values())
        return sizes.pop() if len(sizes) == 1 else None

    def describe(self, shape=None):
        return helper.make_tensor_value_info(self.name, helper.np_dtype_to_tensor_dtype(self.sample.dtype), shape)


def make_model(nodes, inputs, outputs, weights=()):
    graph = helper.make_graph(nodes, "random", inputs, outputs, weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])


class Draft:
    """A model being drawn. Feeds 0 and 1 have ordinary sizes. Feed 2 has ones and 3 has zeros, while they are valid."""

    def __init__(self, seed, rounding):
        self.random = np.random.default_rng(seed)
        self.rounding = rounding
        # One model in five is large enough for several tiles, blocks and threads.
        large = seed % 5 == 4
        self.most_elements = 400_000 if large else 60_000
        self.lengths = [2, 3, 9, 14, 28, 33, 67] if large else [2, 3, 4, 5, 7, 8, 12, 17]
        self.widths = [3, 16, 32, 40, 64, 64, 96, 128, 130, 264] if large else [1, 2, 3, 4, 6, 8, 8, 16, 16, 24, 32, 33]
        self.feeds = {feed: {} for feed in range(4)}
        self.symbols, self.nodes, self.inputs, self.weights = {}, [], [], []

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def some(self, count):
        """Between one and all of the numbers below `count`, in order."""
        need(count > 0)
        return sorted(self.random.permutation(count)[: self.random.integers(count) + 1].tolist())

    def symbol(self):
        first, second = self.random.choice(self.lengths, 2, replace=False)
        return {0: first, 1: second, 2: self.pick(1, 1, second), 3: self.pick(0, first)}

    def input(self, sizes, make=None):
        """Each size is a number, or a number for each feed. Equal sizes share a name."""
        make = make or (lambda shape, feed: (self.random.integers(-16, 17, shape) / 8).astype(np.float32))
        sizes = [size if isinstance(size, dict) else dict.fromkeys(self.feeds, size) for size in sizes]
        shapes = {feed: [int(size[feed]) for size in sizes] for feed in self.feeds}
        need(all(np.prod(shape) <= self.most_elements for shape in shapes.values()))
        runs = {feed: [np.asarray(make(shape, feed))] * (1 + DISTURBED_RUNS) for feed, shape in shapes.items()}
        value = Value(f"x{len(self.inputs)}", runs, True)
        for feed, arrays in self.feeds.items():
            arrays[value.name] = runs[feed][0]
        names = [self.symbols.setdefault(str(size), f"d{len(self.symbols)}") for size in sizes]
        self.inputs.append(value.describe([value.fixed(axis) or name for axis, name in enumerate(names)]))
        return value

    def constant(self, array, exact=True):
        array = np.asarray(array, np.float32 if isinstance(array, float) else None)
        self.weights.append(onnx.numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return Value(self.weights[-1].name, {feed: [array] * (1 + DISTURBED_RUNS) for feed in self.feeds}, exact)

    def weight(self, *shape, depth=1):
        need(None not in shape and np.prod(shape) <= self.most_elements)
        return self.constant(np.asarray(self.random.standard_normal(shape) / np.sqrt(depth or 1), np.float32), False)

    def disturb(self, array):
        return np.asarray(array * (1 + self.rounding * self.random.uniform(-1, 1, array.shape)), array.dtype)

    def __call__(self, op, *operands, **attributes):
        """Adds a node. An operand that is not a Value becomes a constant."""
        operands = [x if isinstance(x, Value) else self.constant(x) for x in operands]
        name = f"v{len(self.nodes)}"
        node = helper.make_node(op, [x.name for x in operands], [name], name, **attributes)
        distinct = list(dict.fromkeys(operands))
        model = make_model([node], [x.describe() for x in distinct], [helper.make_empty_tensor_value_info(name)])
        runs = {}
        with contextlib.suppress(*REFUSALS):
            session = onnxruntime.InferenceSession(model.SerializeToString(), OPTIONS)
            for feed in self.feeds:
                with contextlib.suppress(Unsuitable, *REFUSALS):
                    runs[feed] = self.evaluate(session, op, distinct, feed)
        need(0 in runs and 1 in runs)
        self.feeds = {feed: self.feeds[feed] for feed in runs}
        self.nodes.append(node)
        return Value(name, runs, runs[0][0].dtype.kind != "f" or (op in EXACT and all(x.exact for x in operands)))

    def evaluate(self, session, op, operands, feed):
        # ONNX Runtime mishandles these with no elements, unless it is for want of a batch.
        if op in {"AveragePool", "Conv", "ConvTranspose", "InstanceNormalization", "MaxPool", "Resize"}:
            need(0 not in operands[0].runs[feed][0].shape[1:])
        # These have no answer for an empty axis.
        if op in {"ArgMax", "ReduceMean"}:
            need(operands[0].runs[feed][0].size > 0)
        results = []
        for run in range(1 + DISTURBED_RUNS):
            arrays = {
                x.name: self.disturb(x.runs[feed][run]) if run and not x.exact else x.runs[feed][run] for x in operands
            }
            results += session.run(None, arrays)
            need(results[-1].size <= self.most_elements and np.all(np.abs(results[-1]) < 1000))
        # It does not check the shapes of empty parts either.
        if op == "Concat":
            need(
                sum(any(x.sizes(axis)[feed] != size for x in operands) for axis, size in enumerate(results[0].shape))
                < 2
            )
        return results

    def symbol_sizes(self, feed):
        return {
            dimension.dim_param: size
            for x in self.inputs
            for dimension, size in zip(x.type.tensor_type.shape.dim, self.feeds[feed][x.name].shape, strict=True)
            if dimension.dim_param
        }

    def model(self, outputs):
        return make_model(self.nodes, self.inputs, [y.describe() for y in outputs], self.weights)

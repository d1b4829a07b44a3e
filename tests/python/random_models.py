"""Draws small ONNX models, and what they must give.

ONNX Runtime runs each node as it is added, so the generator needs no shape rules and keeps only valid nodes. It also
runs each node on operands that are disturbed as rounding would disturb them, which shows how far a right answer may lie
from the reference.
"""

import contextlib
import functools
import math
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from harness_cases import rounded
from onnx import helper
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, InvalidGraph, RuntimeException
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as Unimplemented

REFUSALS = (Fail, InvalidArgument, InvalidGraph, RuntimeException, Unimplemented)
DISTURBED_RUNS = 3
ROUNDING = {"fp32": 2**-20, "fp16": 2**-11, "bf16": 2**-8}
NOISE = np.random.default_rng(0).uniform(-1, 1, 1 << 19).astype(np.float32)
# Their results are exact in every precision if their operands are, so something discrete may depend on them.
EXACT = {"Cast", "Compress", "Concat", "Expand", "Gather", "Pad", "Relu", "Reshape", "Slice", "Transpose", "Where"}
# The order of their sums is free, so even an exact operand is disturbed by a bit of fp32.
SUMS = {"AveragePool", "Conv", "ConvTranspose", "CumSum", "MatMul", "ReduceMean", "ReduceSum"}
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


@functools.lru_cache(4096)
def session_for(op, dtypes, outputs, attributes):
    """A node by itself, for operands of any shape. Making the session costs far more than running it."""
    names = [f"i{index}" for index in range(len(dtypes))]
    results = [f"o{index}" for index in range(outputs)]
    node = helper.make_node(op, names, results, **dict(attributes))
    types = map(helper.np_dtype_to_tensor_dtype, dtypes)
    inputs = [helper.make_tensor_value_info(name, dtype, None) for name, dtype in zip(names, types, strict=True)]
    model = make_model([node], inputs, list(map(helper.make_empty_tensor_value_info, results)))
    return onnxruntime.InferenceSession(model.SerializeToString(), OPTIONS)


class Draft:
    """A model being drawn. Feeds 0 and 1 have ordinary sizes. Feed 2 has ones and 3 has zeros, while they are valid."""

    def __init__(self, seed, precision):
        self.random = np.random.default_rng(seed)
        self.precision, self.rounding = precision, ROUNDING[precision]
        # One model in 25 is large enough for several tiles, blocks and threads.
        large = seed % 25 == 4
        self.most_elements = 400_000 if large else 8_000
        self.lengths = [2, 3, 9, 14, 28, 33, 67] if large else [2, 2, 3, 3, 4, 5, 7, 8, 12, 17]
        self.widths = [3, 16, 32, 40, 64, 64, 96, 128, 130, 264] if large else [1, 2, 3, 4, 6, 8, 8, 16, 16, 24, 32, 33]
        self.feeds = list(range(4))
        self.symbols, self.values, self.nodes, self.inputs, self.weights = {}, {}, [], [], {}

    def pick(self, *choices):
        return choices[int(self.random.random() * len(choices))]

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def some(self, count):
        """Between one and all of the numbers below `count`, in order."""
        need(count > 0)
        return sorted(self.random.permutation(count)[: self.random.integers(count) + 1].tolist())

    def symbol(self):
        first, second = self.random.choice(self.lengths, 2, replace=False)
        return {0: first, 1: second, 2: self.pick(1, 1, second), 3: self.pick(0, first)}

    def eighths(self, shape, feed):
        return (self.random.integers(-16, 17, shape) / 8).astype(np.float32)

    def reals(self, shape, feed):
        return rounded(np.asarray(self.random.uniform(-2, 2, shape), np.float32), self.precision)

    def input(self, sizes, make=None):
        """Each size is a number, or a number for each feed. Equal sizes share a name."""
        make = make or self.pick(self.eighths, self.reals)
        sizes = [size if isinstance(size, dict) else dict.fromkeys(self.feeds, size) for size in sizes]
        shapes = {feed: [int(size[feed]) for size in sizes] for feed in self.feeds}
        need(all(math.prod(shape) <= self.most_elements for shape in shapes.values()))
        runs = {feed: [np.asarray(make(shape, feed))] * (1 + DISTURBED_RUNS) for feed, shape in shapes.items()}
        self.inputs.append(self.add(f"x{len(self.inputs)}", runs, True))
        return self.inputs[-1]

    def add(self, name, runs, exact):
        self.values[name] = Value(name, runs, exact)
        return self.values[name]

    def constant(self, array, exact=True):
        name = f"w{len(self.weights)}"
        self.weights[name] = array = np.asarray(array, np.float32 if isinstance(array, float) else None)
        return self.add(name, dict.fromkeys(self.feeds, [array] * (1 + DISTURBED_RUNS)), exact)

    def weight(self, *shape, depth=1):
        need(None not in shape and np.prod(shape) <= self.most_elements)
        return self.constant(np.asarray(self.random.standard_normal(shape) / np.sqrt(depth or 1), np.float32), False)

    def disturb(self, array):
        start = int(self.random.random() * (NOISE.size - array.size))
        return np.asarray(array * (1 + self.rounding * NOISE[start : start + array.size].reshape(array.shape)))

    def __call__(self, op, *operands, output=(0, 1), **attributes):
        """Adds a node. `output` says which of how many outputs to give. Plain operands become constants."""
        operands = [x if isinstance(x, Value) else self.constant(x) for x in operands]
        settings = tuple((key, tuple(value) if isinstance(value, list) else value) for key, value in attributes.items())
        runs = {}
        with contextlib.suppress(*REFUSALS):
            session = session_for(op, tuple(x.sample.dtype for x in operands), output[1], settings)
            for feed in self.feeds:
                with contextlib.suppress(Unsuitable, *REFUSALS):
                    runs[feed] = self.evaluate(session, op, operands, feed, f"o{output[0]}")
                need(feed in runs or feed > 1)
        need(runs)
        self.feeds = list(runs)
        name = f"v{len(self.nodes)}"
        names = [name if index == output[0] else f"{name}_{index}" for index in range(output[1])]
        self.nodes.append(helper.make_node(op, [x.name for x in operands], names, name, **attributes))
        return self.add(name, runs, runs[0][0].dtype.kind != "f" or (op in EXACT and all(x.exact for x in operands)))

    def evaluate(self, session, op, operands, feed, output):
        # ONNX Runtime mishandles these with no elements, unless it is for want of a batch.
        if op in {"AveragePool", "Conv", "ConvTranspose", "InstanceNormalization", "MaxPool", "Resize"}:
            need(0 not in operands[0].runs[feed][0].shape[1:])
        # These have no answer for an empty axis.
        if op in {"ArgMax", "ReduceMean"}:
            need(operands[0].runs[feed][0].size > 0)

        def run(number):
            arrays = {x: x.runs[feed][number] for x in operands}
            arrays |= {x: self.disturb(array) for x, array in arrays.items() if number and not x.exact}
            if number and op in SUMS and operands[0].exact:
                terms = arrays[operands[0]]
                arrays[operands[0]] = terms * (1 + 2**-23 * NOISE[number : number + terms.size].reshape(terms.shape))
            return session.run([output], {f"i{index}": arrays[x] for index, x in enumerate(operands)})[0]

        results = [run(0)]
        need(results[0].size <= self.most_elements and np.abs(results[0]).max(initial=0) < 1000)
        is_steady = results[0].dtype.kind != "f" or (op not in SUMS and all(x.exact for x in operands))
        results += results * DISTURBED_RUNS if is_steady else map(run, range(1, 1 + DISTURBED_RUNS))
        # It does not check the shapes of empty parts either.
        if op == "Concat":
            need(
                sum(any(x.sizes(axis)[feed] != size for x in operands) for axis, size in enumerate(results[0].shape))
                < 2
            )
        return results

    def declare(self, x):
        """Equal sizes share a name."""
        sizes = [tuple(x.sizes(axis)[feed] for feed in self.feeds) for axis in range(x.rank)]
        return x.describe(
            [
                size[0] if len(set(size)) == 1 else self.symbols.setdefault(size, f"d{len(self.symbols)}")
                for size in sizes
            ]
        )

    def symbol_sizes(self):
        return {name: sizes[0] for sizes, name in self.symbols.items()}

    def model(self, outputs, cuts=()):
        """What the outputs need. The values that `cuts` names are inputs."""
        needed, nodes = {y.name for y in outputs}, []
        for node in reversed(self.nodes):
            if node.name in needed and node.name not in cuts:
                nodes.insert(0, node)
                needed.update(node.input)
        inputs = [self.declare(x) for x in [*self.inputs, *map(self.values.get, cuts)] if x.name in needed]
        weights = [onnx.numpy_helper.from_array(array, name) for name, array in self.weights.items() if name in needed]
        return make_model(nodes, inputs, [y.describe() for y in outputs], weights)

    def feed(self, model, number):
        return {x.name: self.values[x.name].runs[number][0] for x in model.graph.input}

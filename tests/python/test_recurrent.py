"""RNN, GRU and LSTM, against ONNX Runtime."""

import numpy as np
import onnx
import onnx.reference
import pytest
from harness import assert_matches
from onnx import helper
from onnx_cases import reference_session

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
CELLS = {
    "tanh": ("RNN", {}),
    "relu": ("RNN", {"activations": ["Relu", "Relu"]}),
    "gru": ("GRU", {"linear_before_reset": 1}),
    "gru-reset-first": ("GRU", {}),
    "lstm": ("LSTM", {}),
}
SHAPES = [(5, 3), (1, 1), (4, 11)]


class Layer:
    """One node. `given` lists its optional inputs, and `fed` those of its weights that are inputs of the graph."""

    def __init__(self, op, units, given="B", fed="", dtype=np.float32, **attributes):
        self.random, self.dtype = np.random.default_rng(0), dtype
        directions = 2 if attributes.get("direction") == "bidirectional" else 1
        width, order = GATES[op] * units, -1 if attributes.get("layout") else 1
        weights = {"W": (width, 6), "R": (width, units), "B": (2 * width,), "P": (3 * units,)}
        names = [name if name in "XWR" + given else "" for name in "XWRBLHCP"[: 8 if op == "LSTM" else 6]]
        self.shapes = {"X": (*("T", "N")[::order], 6), "L": ("N",)}
        self.shapes |= dict.fromkeys("HC", (*(directions, "N")[::order], units))
        self.shapes |= {name: (directions, *shape) for name, shape in weights.items()}
        self.scale = {"R": units**-0.5}
        self.inputs = [name for name in names if name and (name not in weights or name in fed)]
        outputs = ["y", "h", "c"][: 3 if op == "LSTM" else 2]
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        graph = helper.make_graph(
            [helper.make_node(op, names, outputs, hidden_size=units, **attributes)],
            "g",
            [
                helper.make_tensor_value_info(x, onnx.TensorProto.INT32 if x == "L" else element, self.shapes[x])
                for x in self.inputs
            ],
            [onnx.ValueInfoProto(name=name) for name in outputs],
            [onnx.numpy_helper.from_array(self.array(x), x) for x in names if x and x not in self.inputs],
        )
        self.model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])

    def array(self, name, steps=0, batch=0):
        if name == "L":
            return self.random.integers(0, steps + 1, batch).astype(np.int32)
        shape = [{"T": steps, "N": batch}.get(size, size) for size in self.shapes[name]]
        return (self.random.normal(size=shape) * self.scale.get(name, 0.5)).astype(self.dtype)

    def check(self, build, precision="fp32", reference=reference_session, shapes=SHAPES, **options):
        engine, session = build(self.model, precision=precision, **options), reference(self.model)
        for steps, batch in shapes:
            feed = {name: self.array(name, steps, batch) for name in self.inputs}
            for actual, expected in zip(engine.run(feed).values(), session.run(None, feed), strict=True):
                assert_matches(actual, expected, precision, f"{steps} steps of {batch}")
        return [step.summary for step in engine.steps]


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize(
    "units", [5, 36, pytest.param(256, marks=pytest.mark.slow), pytest.param(650, marks=pytest.mark.slow)]
)
def test_both_directions_with_lengths_and_states(cell, units, build):
    op, attributes = CELLS[cell]
    assert "recur" in Layer(op, units, "BLHC", direction="bidirectional", **attributes).check(build)


@pytest.mark.slow
@pytest.mark.parametrize("cell", ["gru-reset-first", "lstm"])
@pytest.mark.parametrize("units", [64, 300, 1024])
def test_tuned_for_a_large_batch(cell, units, build):
    op, attributes = CELLS[cell]
    samples = [{"X": np.zeros((8, 200, 6), np.float32)}]
    Layer(op, units, **attributes).check(build, shapes=[(3, 203), (2, 1)], samples=samples)


@pytest.mark.parametrize("op", GATES)
def test_backwards_with_weights_that_are_inputs(op, build):
    Layer(op, 20, "", fed="WR", direction="reverse").check(build)


def test_threads_share_the_units_of_a_wide_layer(build):
    Layer("GRU", 320, "BH").check(build, threads=2, shapes=[(3, 1), (3, 1)])


def test_in_fp16(build):
    Layer("LSTM", 24, "BHC", direction="bidirectional").check(build, "fp16")


@pytest.mark.parametrize("op", GATES)
def test_batch_first(op, build):
    Layer(op, 4, layout=1).check(build, reference=onnx.reference.ReferenceEvaluator, shapes=[(5, 3)])


@pytest.mark.parametrize(
    ("op", "given", "attributes"),
    [
        ("LSTM", "BLHCP", {"direction": "bidirectional"}),
        ("LSTM", "B", {"input_forget": 1, "clip": 0.7}),
        (
            "LSTM",
            "B",
            {"activations": ["HardSigmoid", "Softsign", "Relu"], "activation_alpha": [0.3], "activation_beta": [0.4]},
        ),
        ("GRU", "BL", {"clip": 0.5, "direction": "reverse"}),
        ("GRU", "BH", {"linear_before_reset": 1, "activations": ["Sigmoid", "LeakyRelu"], "activation_alpha": [0.2]}),
        ("RNN", "B", {"direction": "bidirectional", "activations": ["Tanh", "Softplus"]}),
    ],
)
def test_unusual_cells_run_as_loops(op, given, attributes, build):
    assert "loop" in Layer(op, 7, given, **attributes).check(build)


def test_doubles(build):
    Layer("GRU", 3, dtype=np.float64).check(build, reference=onnx.reference.ReferenceEvaluator, shapes=[(5, 3)])


def test_no_steps_leave_the_state_as_it_was(build):
    layer = Layer("LSTM", 4, "HC")
    feed = {name: layer.array(name, 0, 2) for name in layer.inputs}
    outputs = build(layer.model).run(feed)
    assert outputs["y"].shape == (0, 1, 2, 4)
    assert_matches(outputs["c"], feed["C"])

"""Operators against ONNX Runtime, from one engine at several sizes. data/operators.txt holds and explains the cases."""

import ast
import re
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

import tensorkiln

SIZES = [
    {"N": 3, "M": 37, "A": 5, "B": 33, "D": 5, "H": 9, "W": 13},
    {"N": 1, "M": 1, "A": 1, "B": 1, "D": 4, "H": 4, "W": 4},
    {"N": 0, "M": 5, "A": 2, "B": 1, "D": 6, "H": 7, "W": 6},
    {"N": 2, "M": 0, "A": 1, "B": 2, "D": 4, "H": 5, "W": 10},
    {"N": 4, "M": 1031, "A": 3, "B": 520, "D": 8, "H": 16, "W": 32},
]
CASE = re.compile(r"^([\w-]+)(?: opset=(\d+))?(?: T=([\w,]+))?: (.*)\n((?: .*\n)+)", re.MULTILINE)
LITERAL_ARGUMENT = re.compile(r"(?<=[(,])(\[\[.*?\]\]|\[[-\d.,]*\]|-?[\d.]+)(?=[^()<>]*\))")


def read_cases():
    for name, opset, types, inputs, nodes in CASE.findall((Path(__file__).parent / "data/operators.txt").read_text()):
        for element in types.split(","):
            typed_inputs = re.sub(r"\bT\b", element, inputs)
            yield pytest.param(int(opset or 20), typed_inputs, nodes, id=f"{name}-{element}".rstrip("-"))


def sample(declared, sizes, random):
    tensor = declared.type.tensor_type
    shape = [sizes[axis.dim_param] if axis.dim_param else axis.dim_value for axis in tensor.shape.dim]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    if dtype.kind == "f":
        low, high = {"p": (0.25, 3), "u": (-0.99, 0.99), "w": (-1, 1)}.get(declared.name[0], (-2, 2))
        return random.uniform(low, high, shape).astype(dtype)
    anything = {"b": (0, 2), "i": (-50, 50), "u": (0, 100)}[dtype.kind]
    return random.integers(*{"p": (1, 6), "i": (-3, 3)}.get(declared.name[0], anything), shape).astype(dtype)


def make_model(opset, inputs, nodes, random):
    constants = {}

    def name_literal(match):
        name, array = f"literal{len(constants)}", np.array(ast.literal_eval(match[0]))
        constants[name] = array.astype(np.float32) if array.dtype.kind == "f" else array
        return name

    body = LITERAL_ARGUMENT.sub(name_literal, nodes)
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> g ({inputs}) => () {{{body}}}')
    graph = model.graph
    for weight in [declared for declared in graph.input if declared.name.startswith("w")]:
        constants[weight.name] = sample(weight, {}, random)
        graph.input.remove(weight)
    graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in constants.items())
    graph.output.extend(onnx.ValueInfoProto(name=name) for node in graph.node for name in node.output if name[0] == "y")
    return model


def reference_session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def assert_matches(actual, expected, context):
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, strict=True, err_msg=context)
        return
    # A sum's rounding error follows the size of its terms, for which the largest result stands in.
    tolerance = 1e-5 if expected.dtype == np.float32 else 1e-12
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, strict=True, err_msg=context)


@pytest.mark.parametrize(("opset", "inputs", "nodes"), list(read_cases()))
def test_matches_onnxruntime(opset, inputs, nodes, build):
    random = np.random.default_rng(0)
    model = make_model(opset, inputs, nodes, random)
    reference = reference_session(model)
    engine = build(model)
    for sizes in SIZES:
        feed = {declared.name: sample(declared, sizes, random) for declared in model.graph.input}
        outputs = engine.run(feed)
        for declared, expected in zip(model.graph.output, reference.run(None, feed), strict=True):
            assert_matches(outputs[declared.name], expected, f"{declared.name} at {sizes}")


def random_size_chain(random):
    """Nodes that compute two numbers, `v6`, from the shape of `a`, in the ways that exporters do."""
    steps = [
        "{out}=Add({a},{b})",
        "{out}=Sub({a},{b})",
        "{out}=Sub({a},[{k}])",
        "{out}=Mul({a},[{k}])",
        "{out}=Div({a},[{k}])",
        "{out}=Mod({a},[{k}])",
        "{out}=Min({a},{b})",
        "{out}=Max({a},[{k}])",
        "{out}=Abs({a})",
        "{out}d=Mul({b},[2]) {out}e=Add({out}d,[1]) {out}=Div({a},{out}e)",
        "{out}c=Less({a},{b}) {out}=Where({out}c,{a},[{k}])",
        "{out}c=Equal({a},[{k}]) {out}=Where({out}c,[1],{b})",
        "{out}f=Cast<to=1>({a}) {out}g=Div({out}f,{k}.0) {out}h=Ceil({out}g) {out}=Cast<to=7>({out}h)",
        "{out}f=Cast<to=1>({a}) {out}g=Mul({out}f,{k}.25) {out}=Cast<to=7>({out}g)",
    ]
    nodes = ["v0=Shape(a) v1=Gather(v0,[1,0])"]
    for index in range(2, 7):
        b, k = f"v{random.integers(index)}", random.choice([-3, -1, 2, 3, 4, 7])
        nodes.append(random.choice(steps).format(out=f"v{index}", a=f"v{index - 1}", b=b, k=k))
    return " ".join(nodes)


@pytest.mark.parametrize("seed", range(20))
def test_computed_sizes_fold_and_slice_as_in_onnxruntime(seed, build):
    random = np.random.default_rng(seed)
    slicing = f" y0=Identity(v6) s,e=Split<num_outputs=2>(v6) y1=Slice(b,s,e,[0],[{random.choice([1, 1, 2, -1, -3])}])"
    model = make_model(20, "float[N,M] a, float[A] b", random_size_chain(random) + slicing, random)
    reference = reference_session(model)
    engine = build(model)
    for n, m, length in random.integers([0, 0, 1], 12, (12, 3)):
        feed = {"a": np.zeros((n, m), np.float32), "b": np.arange(length, dtype=np.float32)}
        outputs = engine.run(feed)
        for name, expected in zip(["y0", "y1"], reference.run(None, feed), strict=True):
            assert_matches(outputs[name], expected, f"{name} at {n}, {m}, {length}")


@pytest.mark.parametrize(
    ("node", "indices"),
    [
        ("Gather<axis=1>(x, i)", [[0, 3]]),
        ("GatherElements<axis=1>(x, i)", [[0, 3]]),
        ("GatherElements<axis=1>(x, i)", [[-4, 0]]),
        ("GatherND(x, i)", [[0, 3]]),
        ("ScatterElements<axis=1>(x, i, row)", [[0, 3]]),
        ("ScatterND(x, i, cell)", [[0, 3]]),
    ],
)
def test_an_index_past_its_axis_is_an_error_even_inside_the_tensor(node, indices, build):
    engine = build(
        f"g (float[N,M] x, int64[1,2] i) => (y) <float[1,2] row = {{7, 8}}, float[1] cell = {{9}}> {{ y = {node} }}"
    )
    x = np.ones((3, 3), np.float32)
    with pytest.raises(tensorkiln.Error, match="range"):
        engine.run({"x": x, "i": np.array(indices)})
    assert engine.run({"x": x, "i": np.array([[0, 2]])})["y"].min() == 1


def test_float16_is_stored_narrow_and_computed_wide(build):
    engine = build(
        "g (float16[N] x, float[N] z) => (float16[N] y, float[N] rounded)"
        "{ square = Mul(x, x) y = Div(square, w) narrow = Cast<to=10>(z) rounded = Cast<to=1>(narrow) }",
        {"w": np.array([1000, 2000, 4000], np.float16)},
    )
    z = np.array([1.0001, 2049, 1e5], np.float32)
    outputs = engine.run({"x": np.array([1000, -1000, 2], np.float16), "z": z})
    np.testing.assert_array_equal(outputs["y"], np.array([1000, 500, 0.001], np.float16), strict=True)
    np.testing.assert_array_equal(outputs["rounded"], [1, 2048, np.inf])

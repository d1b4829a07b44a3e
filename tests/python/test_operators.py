"""ONNX's operators in the converter harness. data/operators.txt holds the cases."""

import numpy as np
import pytest
from harness import assert_matches, check, parameters
from harness_cases import parse_cases, read_cases
from onnx_cases import make_model, reference_for, reference_session

import tensorkiln


@pytest.mark.parametrize("variant", parameters(read_cases("operators.txt")))
def test_operator(variant, device, save_model):
    model = make_model(variant)
    check(variant, save_model(model), device, None if variant.error else reference_for(variant, model))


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
    text = f"chain modes=dynamic: float[N,M] a, float[A] b\n {random_size_chain(random)}{slicing}\n"
    model = make_model(parse_cases(text)[0])
    reference = reference_session(model)
    engine = build(model)
    for n, m, length in random.integers([0, 0, 1], 12, (12, 3)):
        feed = {"a": np.zeros((n, m), np.float32), "b": np.arange(length, dtype=np.float32)}
        outputs = engine.run(feed)
        for name, expected in zip(["y0", "y1"], reference.run(None, feed), strict=True):
            assert_matches(outputs[name], expected, context=f"{name} at {n}, {m}, {length}")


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

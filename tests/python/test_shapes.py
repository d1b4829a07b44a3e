"""Profiles and their strategies, named sizes, unknown ranks, and inputs whose values are shapes."""

import logging

import numpy as np
import pytest
import torch
from models import DENSE, W, dense, rows
from numpy.testing import assert_allclose, assert_array_equal

import tensorkiln

PAIR = "pair (float[?, ?] a, float[?, ?] b) => (float[?, ?] y) { y = Add(a, b) }"
ANY_RANK = "any_rank (float[] x) => (float[] y) { product = MatMul(x, w) y = Relu(product) }"
SUM = "sum (float[a, b, c] x, int64[1] axes) => (float[?, ?] y) { y = ReduceSum<keepdims = 0>(x, axes) }"
RESHAPE = "reshape (float[n] x, int64[2] shape) => (float[?, ?] y) { z = Reshape(x, shape) y = Softmax(z) }"


def ones(*shape):
    return np.ones(shape, np.float32)


def accepts(engine, count):
    try:
        assert_array_equal(engine.run({"x": rows(count)})["y"], dense(rows(count)))
    except tensorkiln.Error as error:
        if "the engine is strict" not in str(error):
            raise
        return False
    return True


@pytest.mark.parametrize(
    ("strategy", "optimum", "allowed"),
    [
        (None, 4, [3, 4, 5, 6]),
        ("Range", 6, [3, 4, 5, 6]),
        ("optimal", 3, [3, 4, 6]),
        ("Range+Optimal", 3, [3, 4, 5, 6]),
        ("ImplicitBatchModeCompatible", 3, [1, 2, 3, 4, 5, 6]),
    ],
)
def test_strategies_give_the_profiles_that_strict_keeps_to(build, strategy, optimum, allowed):
    samples = [{"x": rows(count)} for count in (3, 6, 4)]
    engine = build(DENSE, {"w": W}, samples=samples, strategy=strategy, strict=True)
    assert engine.inputs[0].optimum == (optimum, 3)
    assert [count for count in range(9) if accepts(engine, count)] == allowed


def test_profiles_are_only_hints_unless_strict(build, device, tmp_path):
    profiles = [{"x": ((2, 3), (2, 3), (3, 3))}, {"x": ((500, 3), (600, 3), (700, 3))}]
    engine = build(DENSE, {"w": W}, profiles=profiles)
    assert all(accepts(engine, count) for count in (0, 1, 2, 100, 600, 5000))
    build(DENSE, {"w": W}, profiles=profiles, strict=True).save(tmp_path / "strict")
    with pytest.raises(tensorkiln.Error, match=r'"x" is \[4, 3\], not from \[2, 3\] to \[3, 3\]; .* \[700, 3\]'):
        tensorkiln.load(tmp_path / "strict", device).run({"x": rows(4)})


def test_each_profile_is_tuned_for(save_model, gpu, caplog):
    path = save_model("product (float[n, 256] x) => (float[n, 256] y) { y = MatMul(x, w) }", w=ones(256, 256))

    def timings(*counts):
        caplog.clear()
        with caplog.at_level(logging.DEBUG, "tensorkiln"):
            tensorkiln.compile(path, gpu, profiles=[{"x": ((count, 256),) * 3} for count in counts], cache_dir="")
        return caplog.text.count(" alone: ")

    assert timings(8, 4096) == timings(8) + timings(4096) > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strict": True}, "strict needs profiles or samples"),
        ({"strategy": "Best"}, 'unknown strategy "Best"'),
        ({"shapes": {"z": ["n", 3]}}, 'no input "z"'),
        ({"shapes": {"x": ["n"]}}, "has rank 2, but is given rank 1"),
        ({"shapes": {"x": ["n", 4]}}, "axis 1 has size 3, but is given size 4"),
        ({"shapes": {"x": "n3"}}, "a shape is a list"),
        ({"memory_limit": -1}, "`memory_limit` must be a positive integer"),
        ({"profile": []}, "there is no option `profile`"),
    ],
)
def test_bad_options(build, options, message):
    with pytest.raises(tensorkiln.Error, match=message):
        build(DENSE, {"w": W}, **options)


def test_names_tie_sizes_together(build):
    inputs = {"a": ones(2, 3), "b": ones(1, 3)}
    assert build(PAIR).run(inputs)["y"].shape == (2, 3)
    engine = build(PAIR, shapes={"a": ["batch", 3], "b": ["batch", None]})
    assert engine.outputs[0].shape == ("batch", 3)
    with pytest.raises(tensorkiln.Error, match=r'batch is already 2\. It must be the same throughout "a", "b"'):
        engine.run(inputs)


def test_renaming_one_axis_keeps_the_models_own_ties(build):
    engine = build("tied (float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }", shapes={"b": ["length"]})
    with pytest.raises(tensorkiln.Error, match="one name are 1 and 2"):
        engine.run({"a": ones(2), "b": ones(1)})


def test_channels_are_checked_against_the_filter(build):
    engine = build("conv (float[n, c, h, w] x) => (float[n, 4, ?, ?] y) { y = Conv(x, k) }", {"k": ones(4, 2, 3, 3)})
    assert_array_equal(engine.run({"x": ones(1, 2, 5, 4)})["y"], 18 * ones(1, 4, 3, 2))
    with pytest.raises(tensorkiln.Error, match=r"\(Conv\).*3.*2"):
        engine.run({"x": ones(1, 3, 5, 4)})


def test_an_unknown_rank_comes_from_each_call(build):
    engine = build(ANY_RANK, {"w": W})
    assert [(port.name, port.shape) for port in engine.inputs + engine.outputs] == [("x", ("...",)), ("y", ("...",))]
    for shape in (4, 3), (2, 2, 3), (3,), (1, 3), (4, 1, 3):
        x = rows(4).flatten()[: np.prod(shape)].reshape(shape)
        assert_array_equal(engine.run({"x": x})["y"], dense(x), strict=True)
    assert engine.inputs[0].optimum == (4, 3)
    context = engine.context()
    context.set_input_shape("x", (5, 6, 7, 3))
    assert context.output_shape("y") == (5, 6, 7, 2)


def test_an_engine_file_keeps_every_rank_that_was_built(build, device, tmp_path):
    with pytest.raises(tensorkiln.Error, match='input "x": the graph depends on its rank'):
        build(ANY_RANK, {"w": W}).save(tmp_path / "engine")
    build(ANY_RANK, {"w": W}, samples=[{"x": rows(4)}, {"x": ones(2, 2, 3)}]).save(tmp_path / "engine")
    engine = tensorkiln.load(tmp_path / "engine", device)
    for x in rows(7), ones(1, 5, 3):
        assert_array_equal(engine.run({"x": x})["y"], dense(x))
    with pytest.raises(tensorkiln.Error, match='graphs only for "x" of rank 2; "x" of rank 3'):
        engine.run({"x": ones(3)})


def test_a_model_that_changes_is_not_read_again(save_model, device):
    path = save_model(ANY_RANK, w=W)
    engine = tensorkiln.compile(path, device, profiles=[{"x": ((4, 3),) * 3}])
    save_model(ANY_RANK, w=2 * W).replace(path)
    assert_array_equal(engine.run({"x": rows(2)})["y"], dense(rows(2)))
    with pytest.raises(tensorkiln.Error, match="has changed or gone"):
        engine.run({"x": ones(3)})


def test_an_unknown_rank_hides_no_other_problem(build):
    with pytest.raises(tensorkiln.Error, match=r"Mystery.*not supported"):
        build("odd (float[] x) => (float[] y) { y = Mystery(x) }")


def test_axes_may_be_inputs(build, device):
    engine, x = build(SUM), np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    for axis in 0, 2, -2, 0:
        inputs = {"x": torch.from_numpy(x).to(device), "axes": torch.tensor([axis], device=device)}
        assert_array_equal(engine.run(inputs)["y"], x.sum(axis))
    with pytest.raises(tensorkiln.Error, match="ReduceSum"):
        engine.run({"x": x, "axes": [7]})


def test_the_values_of_a_shape_key_the_plan(build, device):
    engine, x = build(RESHAPE), torch.arange(12.0, device=device)
    context = engine.context()
    for shape in (3, 4), (4, 3), (-1, 6), (0, 1), (3, 4):
        expected = x.reshape(12 if shape[0] == 0 else shape[0], shape[1]).softmax(1).cpu()
        context.bind({"x": x, "shape": np.array(shape)})
        assert context.output_shape("y") == expected.shape
        assert_allclose(engine.run({"x": x, "shape": torch.tensor(shape, device=device)})["y"], expected, rtol=1e-5)
    with pytest.raises(tensorkiln.Error, match="Reshape"):
        engine.run({"x": x, "shape": [5, 2]})
    with pytest.raises(tensorkiln.Error, match='"shape" holds sizes, so its values are needed'):
        engine.memory({"x": (12,), "shape": (2,)})


def test_a_shape_of_any_length_gives_any_rank(build):
    engine = build("fill (int64[rank] shape) => (float[] y) { y = ConstantOfShape(shape) }")
    for shape in (2, 3), (4,), (1, 0), (2, 1, 2):
        assert_array_equal(engine.run({"shape": shape})["y"], np.zeros(shape, np.float32), strict=True)


def test_a_shape_on_the_host_can_be_captured(save_model, gpu):
    context, graph = tensorkiln.compile(save_model(RESHAPE), gpu).context(), torch.cuda.CUDAGraph()
    x, y = torch.zeros(12, device="cuda"), torch.zeros(3, 4, device="cuda")
    with torch.cuda.graph(graph):
        context.submit({"x": x, "shape": [3, 4]}, outputs={"y": y})
    graph.replay()
    assert y.eq(0.25).all()


def test_no_request_compiles_a_kernel(save_model, gpu, tmp_path, monkeypatch):
    model = """grow (float[past, 3] cache, float[n, 3] x) => (float[past, 3] y, float[n, 2] z) {
        y = Tanh(cache)
        z = MatMul(x, w)
    }"""
    engine = tensorkiln.compile(save_model(model, w=W), gpu, samples=[{"cache": rows(0), "x": rows(1)}], cache_dir="")
    (folder := tmp_path / "kernels").mkdir()
    monkeypatch.setenv("TENSORKILN_DUMP_KERNELS", str(folder))
    for count in 0, 1, 7, 1000, 100_003:
        results = engine.run({"cache": rows(count), "x": rows(count)})
        assert_allclose(results["y"], np.tanh(rows(count)), rtol=1e-5)
        assert_array_equal(results["z"], rows(count) @ W)
    assert not list(folder.iterdir())

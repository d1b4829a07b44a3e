"""What the harness's small cases cannot show: long rows, special values, and the statistics of random numbers."""

import numpy as np
import onnx.parser
import pytest
from harness import assert_matches
from onnx_cases import reference_session


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize(("dtype", "name"), [(np.float32, "float"), (np.int64, "int64")])
def test_top_k_is_a_stable_sort_of_any_length(dtype, name, build, random):
    engine = build(f"g ({name}[R,N] x, bool[K] k) => (v, i) {{ n = Shape(k) v, i = TopK(x, n) }}")
    for rows, length, count in [(2, 50_000, 50), (1, 70_000, 70_000), (3, 9000, 1500), (300, 60, 4), (2, 1025, 0)]:
        x = (random.integers(-3000, 3000, (rows, length)) * 2.0**30).astype(dtype)
        outputs = engine.run({"x": x, "k": np.zeros(count, bool)})
        order = np.argsort(-x, kind="stable")[:, :count]
        np.testing.assert_array_equal(outputs["i"], order)
        np.testing.assert_array_equal(outputs["v"], np.take_along_axis(x, order, 1))


@pytest.mark.parametrize("padding", [0, 5000])
def test_top_k_takes_nan_as_greatest_and_zeros_as_equal(padding, build):
    engine = build("g (float[N] x) => (i) <int64[1] k = {5}> { v, i = TopK(x, k) }")
    x = np.array([-np.inf] * padding + [-0.0, np.inf, -np.nan, 0.0, -1, np.nan], np.float32)
    assert (engine.run({"x": x})["i"] - padding).tolist() == [2, 5, 1, 0, 3]


@pytest.mark.parametrize("limit", [100, 10_000])
def test_suppresses_thousands_of_boxes(limit, build, random):
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 20]> g (float[B,N,4] boxes, float[B,C,N] scores) => (int64[K,3] y)
        <int64 limit = {{{limit}}}, float overlap = {{0.4}}, float least = {{0.1}}>
        {{ y = NonMaxSuppression(boxes, scores, limit, overlap, least) }}"""
    )
    corners = random.uniform(0, 600, (2, 5000, 2))
    boxes = np.concatenate([corners, corners + random.uniform(5, 90, corners.shape)], 2).astype(np.float32)
    feed = {"boxes": boxes, "scores": random.random((2, 2, 5000), np.float32)}
    assert_matches(build(model).run(feed)["y"], reference_session(model).run(None, feed)[0])


def test_sums_and_multiplies_along_long_lines(build, random):
    engine = build(
        "g (int64[R,N,2] x) => (s, p) <int64 axis = {1}> { s = CumSum(x, axis) p = CumProd(x, axis) }", opset=26
    )
    for length in (70, 1024, 50_001):
        x = random.integers(-3, 3, (3, length, 2)) * 2 + 1
        outputs = engine.run({"x": x})
        np.testing.assert_array_equal([outputs["s"], outputs["p"]], [x.cumsum(1), x.cumprod(1)])


def test_a_scatter_adds_in_the_order_of_its_updates(build, random):
    engine = build('g (float[R,3] x, int64[U,1] i, float[U,3] u) => (y) { y = ScatterND<reduction="add">(x, i, u) }')
    x, updates = np.ones((50, 3), np.float32), random.standard_normal((20_000, 3), np.float32)
    rows = random.integers(-50, 50, (20_000, 1))
    y = engine.run({"x": x, "i": rows, "u": updates})["y"]
    np.add.at(x, rows[:, 0], updates)
    np.testing.assert_array_equal(y, x)


@pytest.mark.parametrize(("declared", "length"), [("48000", 48_000), ("N", 20_011)])
def test_transforms_a_long_signal(declared, length, build, random):
    x = random.standard_normal((1, length, 1), np.float32)
    spectrum = np.fft.rfft(x.astype(float), axis=1)
    y = build(f"g (float[1,{declared},1] x) => (y) {{ y = DFT<onesided=1>(x) }}").run({"x": x})["y"]
    assert_matches(y, np.concatenate([spectrum.real, spectrum.imag], 2).astype(np.float32))


def test_random_numbers_have_their_distributions(build):
    engine = build(
        """g (float[N] p, float[1,3] logits) => (u, v, n, b, c, d) <float ratio = {0.25}, bool yes = {1}> {
            u = RandomUniformLike<seed=1.0, low=2.0, high=4.0>(p)
            v = RandomUniform<seed=2.0, shape=[100000], dtype=11>()
            n = RandomNormalLike<seed=3.0, mean=1.0, scale=3.0>(p) b = Bernoulli<seed=4.0>(p)
            c = Multinomial<seed=5.0, sample_size=100000>(logits) d = Dropout<seed=6>(p, ratio, yes) }"""
    )
    chances = np.array([[0.2, 0.7, 0.1]], np.float32)
    u, v, n, b, c, d = engine.run({"p": np.full(100_000, 0.3, np.float32), "logits": np.log(chances)}).values()
    levels = np.linspace(0, 1, 11)
    np.testing.assert_allclose([np.quantile(u, levels) / 2 - 1, np.quantile(v, levels)], [levels] * 2, atol=0.01)
    np.testing.assert_allclose(np.quantile(n, [0.0228, 0.1587, 0.5, 0.8413, 0.9772]), [-5, -2, 1, 4, 7], atol=0.1)
    np.testing.assert_allclose(np.corrcoef([u, v, n, np.roll(u, 1)]), np.eye(4), atol=0.02)
    np.testing.assert_allclose([b.mean(), d.mean(), np.mean(d == 0)], [0.3, 0.3, 0.25], atol=0.01)
    np.testing.assert_allclose(np.bincount(c[0]) / c.size, chances[0], atol=0.01)


def test_a_seed_settles_the_numbers(build):
    def draw(seed):
        return build(f"g (float[N] x) => (y) {{ y = RandomUniformLike<seed={seed}.0>(x) }}").run({"x": [0] * 9})["y"]

    assert draw(1).tolist() == draw(1).tolist() != draw(2).tolist()


def test_with_no_seed_each_run_and_each_iteration_draws_anew(build):
    engine = build(
        """g (int64 n) => (y) { y = Loop<body = b (int64 i, bool go) => (bool on, float[4] row) {
            on = Identity(go) row = RandomNormal<shape=[4]>() }>(n, "") }"""
    )
    rows = np.concatenate([engine.run({"n": np.array(3)})["y"] for _ in range(2)])
    assert len(np.unique(rows, axis=0)) == 6

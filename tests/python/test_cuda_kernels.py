"""Forces each candidate of the generated kernels and of attention, over odd sizes, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest

import tensorkiln

BOUNDS = {"fp32": 1e-5, "fp16": 2e-3, "bf16": 1.5e-2}
RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


@pytest.fixture
def check_candidates(gpu, save_model, monkeypatch):
    """Builds with the first, second... candidate of every step until one repeats, and gives the methods that ran."""

    def check(model, weights, feeds, precision, opset=20):
        path = save_model(model, opset, **weights)
        session = onnxruntime.InferenceSession(path)
        expected = [session.run(None, feed) for feed in feeds]
        seen = set()
        for position in range(8):
            monkeypatch.setenv("TENSORKILN_METHOD", f"#{position}")
            engine = tensorkiln.compile(path, gpu, precision, samples=feeds[:1])
            methods = {step.method for step in engine.steps}
            if methods <= seen:
                break
            seen |= methods
            for feed, wanted in zip(feeds, expected, strict=True):
                for actual, reference in zip(engine.run(feed).values(), wanted, strict=True):
                    assert actual.shape == reference.shape
                    error = np.linalg.norm(actual - reference)
                    assert error <= BOUNDS[precision] * np.linalg.norm(reference), (methods, actual.shape)
        return seen

    return check


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(("channels", "taps", "stride"), [(24, 3, 1), (16, 3, 2), (8, 7, 1), (5, 5, 2)])
@pytest.mark.parametrize("optimum", [(2, 13, 18), (3, 301, 310)])
def test_depthwise_convolution_and_pooling(check_candidates, precision, channels, taps, stride, optimum):
    model = f"""g (float[N,{channels},H,W] x) => (float[?,?,?,?] y) {{
        c = Conv<group={channels}, strides=[{stride},{stride}], auto_pad="SAME_UPPER">(x, w, b)
        r = Relu(c)
        y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(r) }}"""
    weights = {"w": normal(channels, 1, taps, taps), "b": normal(channels)}
    feeds = [{"x": normal(n, channels, h, w)} for n, h, w in [optimum, (1, 1, 1), (3, 7, 5)]]
    assert any("x" in method for method in check_candidates(model, weights, feeds, precision))


@pytest.mark.parametrize(
    ("channels", "columns", "attributes", "window", "optimum", "precision"),
    [
        (72, 24, "pads=[1,1,1,1]", (3, 3), (20, 53, 58), "fp16"),
        (40, 104, "pads=[2,0,1,3], strides=[2,3], dilations=[1,2]", (5, 3), (30, 91, 79), "fp16"),
        (32, 16, "pads=[3,3,3,3]", (7, 7), (9, 150, 141), "bf16"),
        (136, 56, 'auto_pad="SAME_UPPER", strides=[2,2]', (3, 3), (11, 115, 121), "fp16"),
    ],
)
def test_depthwise_convolution_and_projection(
    check_candidates, channels, columns, attributes, window, optimum, precision
):
    model = f"""g (float[N,{channels},H,W] x) => (float[?,?,?,?] y) {{
        c = Conv<group={channels}, {attributes}>(x, w, b)
        gate = Sigmoid(c)
        active = Mul(c, gate)
        y = Conv(active, projection, shift) }}"""
    weights = {"w": normal(channels, 1, *window), "b": normal(channels)}
    weights |= {"projection": normal(columns, channels, 1, 1), "shift": normal(columns)}
    feeds = [{"x": normal(n, channels, h, w)} for n, h, w in [optimum, (1, 2, 2), (3, 7, 5)]]
    assert "joined" in check_candidates(model, weights, feeds, precision)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_branches_side_by_side(gpu, save_model, monkeypatch, precision):
    """Each block has three branches of different lengths, and reuses the memory of the blocks before it."""
    block = """a{0} = Conv<pads=[1,1,1,1]>(x{0}, wide)
        b{0} = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(x{0})
        c{0} = Conv(b{0}, narrow)
        d{0} = Conv<pads=[1,1,1,1], group=32>(x{0}, own)
        e{0} = Conv<pads=[1,1,1,1]>(d{0}, wide)
        s{0} = Sum(a{0}, c{0}, e{0})
        x{1} = Tanh(s{0})
    """
    model = f"g (float[N,32,H,W] x0) => (float[?,?,?,?] x6) {{ {''.join(block.format(n, n + 1) for n in range(6))} }}"
    path = save_model(
        model, wide=normal(32, 32, 3, 3) / 30, narrow=normal(32, 32, 1, 1) / 9, own=normal(32, 1, 3, 3) / 3
    )
    feeds = [{"x0": normal(*shape)} for shape in [(1, 32, 19, 23), (1, 32, 19, 23), (5, 32, 70, 81), (2, 32, 3, 1)]]
    monkeypatch.setenv("TENSORKILN_METHOD", "#0")
    engine = tensorkiln.compile(path, gpu, precision, samples=feeds[:1])
    results = [engine.run(feed)["x6"] for feed in 20 * feeds]

    monkeypatch.setenv("TENSORKILN_DEPENDENT_LAUNCH", "0")
    engine = tensorkiln.compile(path, gpu, precision, samples=feeds[:1])
    session = onnxruntime.InferenceSession(path)
    for place, feed in enumerate(feeds):
        one_by_one, (expected,) = engine.run(feed)["x6"], session.run(None, feed)
        assert np.linalg.norm(one_by_one - expected) <= BOUNDS[precision] * np.linalg.norm(expected)
        assert all(np.array_equal(result, one_by_one) for result in results[place :: len(feeds)])


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("width", [6, 384, 1000, 20000, "W"])
def test_rows(check_candidates, precision, width):
    model = f"""g (float[N,{width}] x, float[N,{width}] r) => (float[?,?] y, float[?,?] s, float[?,?] m) {{
        s = Add(x, r)
        y = Softmax(s)
        m = ReduceMax(s, last) }}"""
    shapes = [(5, 77), (1, 1), (3, 4099)] if width == "W" else [(5, width), (1, width), (37, width)]
    feeds = [{"x": normal(*shape), "r": normal(*shape)} for shape in shapes]
    methods = check_candidates(model, {"last": np.array([1])}, feeds, precision)
    assert any(method.startswith("rows") for method in methods)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("channels", [3, 32, 40])
def test_norm_over_a_volume(check_candidates, precision, channels):
    model = f"""g (float[N,S,{channels}] x) => (float[?,?,?] y) {{
        t = Transpose<perm=[0,2,1]>(x)
        n = InstanceNormalization(t, scale, shift)
        y = Transpose<perm=[0,2,1]>(n) }}"""
    feeds = [{"x": normal(n, length, channels) + 3} for n, length in [(1, 20011), (3, 5), (2, 700)]]
    methods = check_candidates(model, {"scale": normal(channels), "shift": normal(channels)}, feeds, precision)
    assert any(method.startswith("rows") for method in methods)


MASKS = {
    "none": ("", "u = Identity(s)"),
    "keys": (", bool[B,1,1,K] m", "a = Where(m, zero, lowest) u = Add(s, a)"),
    "infinite": (", bool[B,1,1,K] m", "a = Where(m, zero, infinite) u = Add(s, a)"),
    "full": (", float[1,4,Q,K] m", "u = Add(s, m)"),
}


def attention_feed(mask, batch, queries, keys, depth, width):
    feed = {
        "q": normal(batch, 4, queries, depth),
        "k": normal(batch, 4, depth, keys),
        "v": normal(batch, 4, keys, width),
    }
    if mask == "full":
        feed["m"] = normal(1, 4, queries, keys)
    elif mask != "none":
        # The last sequence is masked altogether.
        lengths = np.linspace(keys, 0, batch).astype(int)
        feed["m"] = (np.arange(keys) < lengths[:, None]).reshape(batch, 1, 1, keys)
    return feed


@pytest.mark.parametrize(
    ("mask", "precision", "depth", "width", "optimum"),
    [
        ("none", "fp16", 64, 64, (1, 128, 128)),
        ("keys", "fp16", 64, 64, (1, 197, 197)),
        ("keys", "fp16", 64, 64, (2, 20, 197)),
        ("keys", "bf16", 32, 32, (140, 70, 70)),
        ("keys", "fp16", 64, 64, (24, 300, 300)),
        ("infinite", "fp16", 128, 128, (40, 130, 150)),
        ("infinite", "fp16", 80, 40, (3, 9, 300)),
        ("full", "fp16", 26, 26, (2, 49, 49)),
        ("full", "bf16", 128, 128, (1, 33, 100)),
        ("none", "fp16", 160, 256, (1, 20, 40)),
    ],
)
def test_attention(check_candidates, mask, precision, depth, width, optimum):
    mask_input, masking = MASKS[mask]
    model = f"""g (float[B,4,Q,{depth}] q, float[B,4,{depth},K] k, float[B,4,K,{width}] v {mask_input})
        => (float[?,?,?,?] y) {{
        p = MatMul(q, k)
        s = Mul(p, scale)
        {masking}
        w = Softmax(u)
        n = IsNaN(w)
        z = Where(n, zero, w)
        y = MatMul(z, v) }}"""
    constants = {"scale": depth**-0.5, "zero": 0, "lowest": np.finfo(np.float32).min, "infinite": -np.inf}
    weights = {name: np.array(value, np.float32) for name, value in constants.items() if name in model}
    feeds = [attention_feed(mask, *sizes, depth, width) for sizes in [optimum, (1, 1, 1), (3, 37, 261)]]
    assert any("attention" in method for method in check_candidates(model, weights, feeds, precision))


@pytest.mark.parametrize("optimum", [(2, 50), (2, 300), (12, 400)])
def test_causal_attention_with_shared_key_heads(check_candidates, optimum):
    model = """g (float[B,6,S,64] q, float[B,2,S,64] k, float[B,2,S,64] v) => (float[?,?,?,?] y) {
        y = Attention<is_causal=1>(q, k, v) }"""
    sizes = [optimum, (1, 1), (1, 131)]
    feeds = [{"q": normal(b, 6, s, 64), "k": normal(b, 2, s, 64), "v": normal(b, 2, s, 64)} for b, s in sizes]
    assert any("attention" in method for method in check_candidates(model, {}, feeds, "fp16", opset=23))


def test_attention_over_values_that_overflow_half_precision(check_candidates):
    model = "g (float[B,2,S,64] x) => (float[?,?,?,?] y) { v = Mul(x, large) y = Attention(x, x, v) }"
    check_candidates(model, {"large": np.array(1e5, np.float32)}, [{"x": normal(2, 2, 9, 64)}], "fp16", opset=23)


def test_sizes_that_depend_on_data_stay_on_the_device(check_candidates):
    model = """g (float[N,16] x, float[N] score) => (float[?,?] y, float[?,?] total) {
        keep = Greater(score, zero)
        rows = Compress<axis=0>(x, keep)
        p = MatMul(rows, w)
        y = Softmax(p)
        total = ReduceSum(y, first) }"""
    weights = {"zero": np.array(0, np.float32), "w": normal(16, 24), "first": np.array([0])}
    feeds = [{"x": normal(n, 16), "score": normal(n) + shift} for n, shift in [(100, 0), (7, -9), (3001, 1)]]
    assert "sequence" in check_candidates(model, weights, feeds, "fp32")


def test_results_repeat_bit_for_bit_with_dependent_launch_on_and_off(gpu, save_model, monkeypatch):
    layer = "p{1} = MatMul(x{0}, w) s{1} = Add(p{1}, x{0}) x{1} = LayerNormalization(s{1}, scale)"
    layers = " ".join(layer.format(number, number + 1) for number in range(8))
    model = f"g (float[N,256] x0) => (float[?,?] x8) {{ {layers} }}"
    engine = tensorkiln.compile(save_model(model, w=normal(256, 256) / 16, scale=normal(256)), gpu, "fp16")
    engine.save(path := save_model(model).with_suffix(".kiln"))
    feed = {"x0": normal(77, 256)}
    first = engine.run(feed)["x8"]
    assert all(np.array_equal(engine.run(feed)["x8"], first) for _ in range(20))
    monkeypatch.setenv("TENSORKILN_DEPENDENT_LAUNCH", "0")
    assert np.array_equal(tensorkiln.load(path, gpu).run(feed)["x8"], first)

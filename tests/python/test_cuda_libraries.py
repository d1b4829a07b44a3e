"""Forces each candidate of cuBLASLt and cuDNN, over odd sizes and layouts, against ONNX Runtime."""

import numpy as np
import onnx.parser
import onnxruntime
import pytest

import tensorkiln

# TF32 has the precision of fp16, but tensor cores may truncate to it rather than round.
BOUNDS = {"fp32": 1e-5, "tf32": 4e-3, "fp16": 2e-3, "bf16": 1.5e-2}
CUBLAS = [f"cublaslt:{suggestion}" for suggestion in range(4)]
CUDNN = [f"cudnn:{suggestion}" for suggestion in range(3)]
BARE_CUDNN = [f"cudnn:bare:{suggestion}" for suggestion in range(2)]
RANDOM = np.random.default_rng(0)

each_precision = pytest.mark.parametrize("precision", BOUNDS)


def normal(*shape, scale=1.0):
    return (RANDOM.standard_normal(shape) * scale).astype(np.float32)


def filters(*shape):
    return normal(*shape, scale=np.prod(shape[1:]) ** -0.5)


def unknown(rank):
    return ",".join("?" * rank)


@pytest.fixture
def check_methods(gpu, save_model, monkeypatch):
    """Builds for the first feed with each method forced, and runs every feed twice."""

    def check(methods, model, weights, feeds, precision, bound=None):
        path = save_model(model, **weights)
        session = onnxruntime.InferenceSession(path)
        expected = [session.run(None, feed) for feed in feeds]
        for method in methods:
            monkeypatch.setenv("TENSORKILN_METHOD", method)
            engine = tensorkiln.compile(path, gpu, precision, samples=feeds[:1])
            products = [
                step
                for step in engine.steps
                if {"matmul", "conv", "conv_transpose", "attention"} & set(step.summary.split())
            ]
            assert {step.method for step in products} == {method}, engine.steps
            engine.run({name: np.full_like(x, np.nan) for name, x in feeds[0].items()})  # No later run may read these.
            for feed, wanted in zip(feeds, expected, strict=True):
                for actual, again, reference in zip(
                    engine.run(feed).values(), engine.run(feed).values(), wanted, strict=True
                ):
                    assert actual.shape == reference.shape
                    error = np.linalg.norm(actual - reference) / np.linalg.norm(reference)
                    assert error <= (bound or BOUNDS[precision]), (method, actual.shape)
                    np.testing.assert_array_equal(actual, again)

    return check


# The product after each keeps `e` in the storage type, as inside a network.
EPILOGUES = {
    "tanh": "e = Tanh(p)",
    "bias": "e = Add(p, b)",
    "relu": "e = Relu(p)",
    "residual": "q = Add(p, b) s = Add(q, h) e = Relu(s)",
    "gelu": "q = Add(p, b) e = Gelu(q)",
    "tanh gelu": 'q = Add(p, b) e = Gelu<approximate="tanh">(q)',
    "bias after relu": "q = Relu(p) e = Add(q, b)",
}


@each_precision
@pytest.mark.parametrize(("epilogue", "width"), [*((name, 72) for name in EPILOGUES), ("residual", 37)])
def test_product_epilogues(check_methods, precision, epilogue, width):
    model = f"""g (float[B,S,40] x) => (float[?,?,?] y) {{
        g = MatMul(x, u)
        h = Tanh(g)
        p = MatMul(h, v)
        {EPILOGUES[epilogue]}
        o = MatMul(e, w)
        y = Add(o, c) }}"""
    weights = {"u": filters(width, 40).T, "v": filters(width, width), "w": filters(24, width).T}
    weights |= {"b": normal(width), "c": normal(24)}
    feeds = [{"x": normal(batch, tokens, 40)} for batch, tokens in [(3, 43), (1, 1), (2, 300)]]
    check_methods(CUBLAS if epilogue == "residual" else CUBLAS[:1], model, weights, feeds, precision)


@each_precision
def test_product_with_a_long_depth(check_methods, precision):
    model = "g (float[N,8192] x) => (float[?,?] y) { y = Gemm<transB=1>(x, w, b) }"
    feeds = [{"x": normal(rows, 8192)} for rows in (24, 1)]
    check_methods(CUBLAS, model, {"w": filters(32, 8192), "b": normal(32)}, feeds, precision)


# The shapes of two inputs, and how the operands l and r come from them.
LAYOUTS = {
    "plain": ((33, 24), (24, 17), "l = Identity(a) r = Identity(b)"),
    "transposed": ((24, 33), (17, 24), "l = Transpose(a) r = Transpose(b)"),
    "one column": ((3, 33, 24), (3, 24, 1), "l = Identity(a) r = Identity(b)"),
    "one row": ((5, 1, 24), (1, 24, 16), "l = Identity(a) r = Identity(b)"),
    "unaligned slices": ((2, 9, 40), (2, 23, 40), "l = Slice(a, one, end, last) r = Slice(b, one, end, last)"),
    "shared left": ((1, 9, 24), (7, 24, 16), "l = Identity(a) r = Identity(b)"),
    "shared right": ((2, 3, 9, 24), (1, 1, 24, 16), "l = Identity(a) r = Identity(b)"),
    "crossed broadcasts": ((3, 1, 2, 9, 24), (1, 5, 2, 24, 7), "l = Identity(a) r = Identity(b)"),
    "heads": ((3, 11, 4, 16), (3, 13, 4, 16), "l = Transpose<perm=[0,2,1,3]>(a) r = Transpose<perm=[0,2,3,1]>(b)"),
    "batch inside": ((9, 5, 24), (24, 5, 16), "l = Transpose<perm=[1,0,2]>(a) r = Transpose<perm=[1,0,2]>(b)"),
    "long batch": ((70001, 2, 8), (70001, 8, 3), "l = Identity(a) r = Identity(b)"),
}


@each_precision
@pytest.mark.parametrize("layout", LAYOUTS)
def test_product_layouts(check_methods, precision, layout):
    left, right, views = LAYOUTS[layout]
    model = f"""g (float{list(left)} a, float{list(right)} b) => (float[{unknown(len(left))}] y) {{
        {views}
        y = MatMul(l, r) }}"""
    bounds = {"one": np.array([1]), "end": np.array([24]), "last": np.array([-1])}
    check_methods(CUBLAS[:2], model, bounds, [{"a": normal(*left), "b": normal(*right)}], precision)


def test_product_of_doubles(check_methods):
    model = "g (double[B,M,19] x) => (double[?,?,?] y) { p = MatMul(x, w) y = Add(p, b) }"
    weights = {"w": RANDOM.standard_normal((19, 21)), "b": RANDOM.standard_normal(21)}
    feeds = [{"x": RANDOM.standard_normal((2, rows, 19))} for rows in (35, 1)]
    check_methods(CUBLAS[:2], model, weights, feeds, "fp32", bound=1e-13)


@each_precision
@pytest.mark.parametrize("channels", [32, 13])
def test_convolution_epilogues(check_methods, precision, channels):
    model = f"""g (float[N,{channels},H,W] x) => (float[?,?,?,?] y) {{
        c = Conv<pads=[1,1,1,1]>(x, u, b)
        h = Relu(c)
        d = Conv<pads=[1,1,1,1]>(h, v, b)
        s = Add(d, h)
        r = Relu(s)
        e = Conv<pads=[1,1,1,1]>(r, w, b)
        y = MaxPool<kernel_shape=[2,2], pads=[1,1,0,0]>(e) }}"""
    weights = {name: filters(channels, channels, 3, 3) for name in "uvw"} | {"b": normal(channels)}
    feeds = [{"x": normal(n, channels, h, w)} for n, h, w in [(2, 13, 18), (1, 1, 1), (3, 30, 5)]]
    check_methods(CUDNN + BARE_CUDNN, model, weights, feeds, precision)


# The op with its attributes, the channels that it reads, and its filter's shape. Without groups, most transposed
# convolutions are lowered to plain ones.
WINDOWS = {
    "1-D": ("Conv<strides=[2], dilations=[3], pads=[4,4]>", 16, (24, 16, 5)),
    "1-D causal": ("Conv<pads=[4,0]>", 9, (7, 9, 5)),
    "grouped": ("Conv<group=4, pads=[1,1,1,1]>", 32, (16, 8, 3, 3)),
    "same": ('Conv<strides=[2,2], auto_pad="SAME_UPPER">', 16, (16, 16, 3, 3)),
    "wide padding": ("Conv<pads=[3,0,3,4], dilations=[1,2]>", 10, (5, 10, 2, 3)),
    "3-D": ("Conv<pads=[1,1,1,1,1,1]>", 16, (8, 16, 3, 3, 3)),
    "3-D uneven": ("Conv<strides=[2,1,2], pads=[0,2,1,1,0,0]>", 12, (6, 12, 2, 3, 3)),
    "transposed 1-D": ("ConvTranspose<strides=[3], pads=[1,1], group=2>", 16, (16, 8, 5)),
    "transposed": ("ConvTranspose<strides=[2,2], pads=[1,1,1,1], output_padding=[1,1], group=2>", 16, (16, 24, 3, 3)),
    "transposed dilated": ("ConvTranspose<strides=[2,1], dilations=[1,2], group=2>", 12, (12, 5, 4, 2)),
    "transposed uneven": ("ConvTranspose<strides=[2,2], pads=[0,3,2,0], group=3>", 9, (9, 3, 4, 4)),
    "transposed grown": ("ConvTranspose<strides=[3,3], output_padding=[2,1], group=2>", 8, (8, 8, 4, 2)),
    "transposed 3-D": ("ConvTranspose<strides=[2,2,2], pads=[1,0,1,1,1,0], group=2>", 8, (8, 4, 3, 3, 3)),
}


@each_precision
@pytest.mark.parametrize("window", WINDOWS)
def test_convolution_windows(check_methods, precision, window):
    op, channels, shape = WINDOWS[window]
    rank = len(shape) - 2
    model = f"g (float[N,{channels},{','.join('DHW'[:rank])}] x) => (float[{unknown(rank + 2)}] y) {{ y = {op}(x, w) }}"
    feeds = [{"x": normal(batch, channels, *sizes[:rank])} for batch, *sizes in [(2, 14, 9, 10), (1, 7, 6, 5)]]
    check_methods(CUDNN[:2], model, {"w": filters(*shape)}, feeds, precision)


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize(("causal", "key_heads", "depth", "keys"), [(0, 4, 64, 577), (1, 2, 40, 520), (1, 1, 128, 700)])
def test_long_attention(check_methods, precision, causal, key_heads, depth, keys):
    model = f"""<ir_version: 10, opset_import: ["": 23]>
    g (float[B,Q,{4 * depth}] q, float[B,K,{2 * key_heads * depth}] both) => (float[?,?,?] y) {{
        k, v = Split<axis=2, num_outputs=2>(both)
        y = Attention<is_causal={causal}, q_num_heads=4, kv_num_heads={key_heads}>(q, k, v) }}"""
    feeds = [
        {"q": normal(batch, queries, 4 * depth), "both": normal(batch, tokens, 2 * key_heads * depth)}
        for batch, queries, tokens in [(2, 520, keys), (1, 9, 9)]
    ]
    check_methods(CUDNN[:1], onnx.parser.parse_model(model), {}, feeds, precision)

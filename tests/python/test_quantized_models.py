"""Models that come quantised, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from byte_steps import byte_steps
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization

import tensorkiln

OPSETS = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'


def reference(path, inputs):
    """Unoptimised, since its fused kernels may saturate their sums on older processors."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.x64quantprecision", "1")
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options).run(None, inputs)[0]


def levels(seed, dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max + 1, shape).astype(dtype)


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


@pytest.mark.parametrize("right", [np.uint8, np.int8])
@pytest.mark.parametrize("left", [np.uint8, np.int8])
def test_integer_products_are_exact(build, left, right):
    a, b = levels(0, left, 2, 5, 4100), levels(1, right, 4100, 3)
    a[0], b[:, 0] = np.iinfo(left).max, np.iinfo(right).max
    weights = {"b": b, "za": np.array(3, left), "zb": np.array([1, 7, 100], right)}
    model = f"g ({a.dtype}[2, M, 4100] a) => (int32[2, M, 3] y) {{ y = MatMulInteger(a, b, za, zb) }}"
    wanted = (a.astype(np.int64) - 3) @ (b.astype(np.int64) - weights["zb"])
    np.testing.assert_array_equal(build(model, weights).run({"a": a})["y"], wanted)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(
    ("left", "right", "zero", "weight_zero", "columns"),
    [(np.uint8, np.int8, 0, 0, 64), (np.uint8, np.uint8, 77, 121, 48), (np.int8, np.int8, -5, 0, 21)],
)
@pytest.mark.parametrize("window", ["pads=[1, 1, 1, 1]", "pads=[0, 2, 1, 0], strides=[2, 1], dilations=[1, 2]"])
def test_linear_convolution(save_model, device, precision, window, left, right, zero, weight_zero, columns):
    name = np.dtype(left).name
    model = f"""g ({name}[N, 64, H, W] x) => ({name}[N, ?, ?, ?] y) {{
        y = QLinearConv<{window}>(x, s, z, w, sw, zw, t, z, b) }}"""
    path = save_model(
        model,
        s=np.array(0.02, np.float32),
        z=np.array(zero, left),
        w=levels(1, right, columns, 64, 3, 3),
        sw=np.linspace(0.001, 0.003, columns, dtype=np.float32),
        zw=np.full(columns, weight_zero, right),
        t=np.array(0.2, np.float32),
        b=levels(2, np.int16, columns).astype(np.int32),
    )
    engine = tensorkiln.compile(path, device=device, precision=precision)
    for shape in [(2, 64, 9, 11), (1, 64, 3, 4)]:
        x = levels(0, left, *shape)
        # Without VNNI, ONNX Runtime's QLinearConv saturates its sums.
        (wanted,) = ReferenceEvaluator(str(path)).run(None, {"x": x})
        difference = np.abs(engine.run({"x": x})["y"].astype(int) - wanted)
        # Only a sum that lands within rounding of a tie may differ.
        assert difference.max() <= 1
        assert difference.mean() < (0.002 if precision == "fp32" else 0.05)
    assert len(byte_steps(engine)) == 1


def test_ties_go_to_even_whatever_the_zero_point(save_model, device):
    x = np.zeros((40, 64), np.uint8)
    x[:, 0] = np.arange(40)
    for zero in [0, 3, 4]:
        path = save_model(
            "g (uint8[N, 64] x) => (uint8[N, 64] y) { y = QLinearMatMul(x, one, zx, w, one, zw, two, zy) }",
            one=np.array(1, np.float32),
            two=np.array(2, np.float32),
            w=np.ones((64, 64), np.int8),
            zx=np.array(0, np.uint8),
            zw=np.array(0, np.int8),
            zy=np.array(zero, np.uint8),
        )
        y = tensorkiln.compile(path, device=device).run({"x": x})["y"]
        np.testing.assert_array_equal(y[:, 5], np.round(np.arange(40) / 2) + zero)


def test_float8(save_model, device):
    model = onnx.parser.parse_model(f"""{OPSETS} g (float[N] x) => (float[N] y) {{
        q = QuantizeLinear(x, s, z)
        y = DequantizeLinear(q, s, z)
    }}""")
    model.graph.initializer.append(onnx.helper.make_tensor("z", onnx.TensorProto.FLOAT8E4M3FN, [], [0]))
    path = save_model(model, s=np.array(0.5, np.float32))
    steps = np.ldexp(np.arange(32), np.arange(-15, 6)[:, None]).ravel()  # Every value, and every tie.
    x = np.concatenate([steps, -steps, [1e9, np.nan]]).astype(np.float32)
    np.testing.assert_array_equal(tensorkiln.compile(path, device=device).run({"x": x})["y"], reference(path, {"x": x}))


def test_float8_stays_inside_a_model(save_model, cpu):
    with pytest.raises(tensorkiln.Error, match="8-bit float"):
        tensorkiln.compile(save_model("g (float8e4m3fn[N] x) => (float[N] y) { y = Cast<to=1>(x) }"), device=cpu)


RESIDUAL = """g (float[N, 64, H, W] x) => (float[N, 64] y) {
    a = Conv<pads=[1, 1, 1, 1]>(x, w1, b)
    r = Relu(a)
    p = MaxPool<kernel_shape=[2, 2]>(r)
    c = Conv(p, w2, b)
    d = Add(c, p)
    e = Relu(d)
    f = Conv<strides=[2, 2]>(e, w3)
    s = Sigmoid(f)
    m = Mul(f, s)
    h = GlobalAveragePool(m)
    i = Flatten(h)
    y = Gemm<transB=1>(i, w4, b)
}"""


class Reader(quantization.CalibrationDataReader):
    def __init__(self, samples):
        self.samples = iter(samples)

    def get_next(self):
        return next(self.samples, None)


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_a_network_that_onnx_runtime_quantised(save_model, tmp_path, device, form, signed):
    shapes = {"w1": (64, 64, 3, 3), "w2": (64, 64, 1, 1), "w3": (64, 64, 1, 1), "w4": (64, 64), "b": (64,)}
    source = save_model(RESIDUAL, **{name: normal(i, *shape) / 12 for i, (name, shape) in enumerate(shapes.items())})
    path = tmp_path / "quantised.onnx"
    kind = quantization.QuantType.QInt8 if signed else quantization.QuantType.QUInt8
    inputs = {"x": normal(9, 3, 64, 10, 9)}
    if form == "dynamic":
        quantization.quantize_dynamic(source, path, weight_type=kind)
    else:
        options = {"quant_format": quantization.QuantFormat[form], "activation_type": kind, "per_channel": signed}
        quantization.quantize_static(source, path, Reader([inputs]), **options)
    engine = tensorkiln.compile(path, device=device)
    wanted = reference(path, inputs)
    # Well below what quantising itself changes, though a level that flips early moves others.
    error = np.linalg.norm(engine.run(inputs)["y"] - wanted)
    assert error < 0.3 * np.linalg.norm(reference(source, inputs) - wanted)
    assert len(byte_steps(engine)) == 4


def narrow_integers(name, kind, shape):
    low, high = {"INT4": (-8, 8), "UINT4": (0, 16), "UINT8": (0, 256)}[kind]
    numbers = np.random.default_rng(len(name)).integers(low, high, shape)
    return onnx.helper.make_tensor(name, onnx.TensorProto.DataType.Value(kind), shape, numbers.ravel().tolist())


def with_microsoft(text, *initializers):
    model = onnx.parser.parse_model(f"{OPSETS} {text}")
    model.graph.initializer.extend(initializers)
    return model


@pytest.mark.parametrize("zero", ["", ", zero"])
@pytest.mark.parametrize("kind", ["INT4", "UINT4", "UINT8"])
def test_a_table_of_four_bits(save_model, device, kind, zero):
    table, zeros = ((7, 24), (7, 2)) if kind == "UINT8" else ((7, 48), (7, 3))
    nodes = f"y = com.microsoft.GatherBlockQuantized<block_size=16>(table, i, scale{zero})"
    if kind != "UINT8":
        nodes = nodes.replace("y =", "a =") + f" w = DequantizeLinear<block_size=16>(table, scale{zero})"
        nodes += " b = Gather(w, i) y = Concat<axis=0>(a, b)"
    tensors = narrow_integers("table", kind, table), narrow_integers("zero", kind, zeros)
    path = save_model(with_microsoft(f"g (int64[N, M] i) => (y) {{ {nodes} }}", *tensors), scale=normal(0, 7, 3))
    inputs = {"i": np.array([[6, 0, -2], [1, 1, 3]])}
    np.testing.assert_allclose(tensorkiln.compile(path, device=device).run(inputs)["y"], reference(path, inputs), 1e-6)


def test_nothing_is_quantised_to_four_bits_as_if_they_were_eight(save_model, cpu):
    model = with_microsoft(
        "g (float[N] x) => (y) { q = QuantizeLinear(x, s, zero) y = DequantizeLinear(q, s, zero) }",
        narrow_integers("zero", "INT4", ()),
    )
    with pytest.raises(tensorkiln.Error, match="can only be dequantised or cast"):
        tensorkiln.compile(save_model(model, s=np.float32(0.5)), device=cpu)


# For each operator, the nodes that ONNX Runtime's quantiser turns into it, and the shapes of their weights.
SOURCES = {
    "QLinearAveragePool": (
        "r = Relu(x) p = AveragePool<kernel_shape=[3], strides=[2], pads=[1, 1]>(r) y = Neg(p)",
        {},
    ),
    "QLinearWhere": ("s = Sigmoid(x) c = Less(x, s) y = Where(c, x, s)", {}),
    "QAttention": ("y = com.microsoft.Attention<num_heads=2>(x, w, b)", {"w": (16, 48), "b": (48,)}),
    "QEmbedLayerNormalization": (
        "i = ArgMax<axis=2, keepdims=0>(x) j = Cast<to=6>(i)"
        " y, m = com.microsoft.EmbedLayerNormalization(j, j, words, places, kinds, scale, bias)",
        {"words": (16, 8), "places": (9, 8), "kinds": (16, 8), "scale": (8,), "bias": (8,)},
    ),
    "DynamicQuantizeLSTM": (
        'y = LSTM<hidden_size=4, direction="bidirectional">(x, w, r, b)',
        {"w": (2, 16, 16), "r": (2, 16, 4), "b": (2, 32)},
    ),
}


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("op", SOURCES)
def test_an_operator_of_onnx_runtimes_quantiser(save_model, tmp_path, device, op, per_channel):
    nodes, shapes = SOURCES[op]
    model = with_microsoft(f"g (float[N, M, 16] x) => (y) {{ {nodes} }}")
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    source = save_model(model, **{name: normal(i, *shape) / 4 for i, (name, shape) in enumerate(shapes.items())})
    path, inputs = tmp_path / "quantised.onnx", {"x": normal(9, 3, 9, 16)}
    options = {"per_channel": per_channel, "extra_options": {"ForceQuantizeNoInputCheck": True}}
    if op.startswith("QLinear"):
        form = {"quant_format": quantization.QuantFormat.QOperator, "activation_type": quantization.QuantType.QUInt8}
        quantization.quantize_static(source, path, Reader([inputs]), **form, **options)
    else:
        # An LSTM always gets signed weights, whose sums ONNX Runtime saturates without VNNI unless they have 7 bits.
        options["reduce_range"] = op == "DynamicQuantizeLSTM"
        quantization.quantize_dynamic(source, path, weight_type=quantization.QuantType.QUInt8, **options)
    assert op in {node.op_type for node in onnx.load(path).graph.node}
    wanted = reference(path, inputs)
    error = np.linalg.norm(tensorkiln.compile(path, device=device).run(inputs)["y"] - wanted)
    # Our LSTM does not round its activations, which is about half of what quantising changes.
    share = 1 if op == "DynamicQuantizeLSTM" else 0.3
    assert error < share * np.linalg.norm(reference(source, inputs) - wanted)

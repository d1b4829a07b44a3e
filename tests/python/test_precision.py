"""The guard of fp16, pins, calibration, the search for a precision, and verification."""

import codecs
import json
import logging
import weakref

import numpy as np
import onnxruntime
import pytest
from byte_steps import byte_steps, need_bytes
from command import run_command

import tensorkiln


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def error(given, wanted):
    return np.linalg.norm(given - wanted) / np.linalg.norm(wanted)


def reference(path, inputs):
    return onnxruntime.InferenceSession(path).run(None, inputs)[0]


def warnings_in(caplog):
    return [record.message for record in caplog.records if record.levelno == logging.WARNING]


STACK = """g (float[N, 128] x) => (float[N, 128] y) {
    [first] a = MatMul(x, w1)
    r = Relu(a)
    [second] b = MatMul(r, w2)
    [sum] s = Add(b, r)
    [norm] n = LayerNormalization(s, gain)
    [third] y = MatMul(n, w3)
}"""


@pytest.fixture
def stack(save_model):
    """The result of `second` is some hundreds of times the input."""
    weights = {"w1": normal(1, 128, 128) / 11, "w2": normal(2, 128, 128) * 50, "w3": normal(3, 128, 128) / 11}
    return save_model(STACK, gain=np.ones(128, np.float32), **weights)


def test_an_overflow_is_answered_by_a_wider_plan(stack, device, caplog):
    engine = tensorkiln.compile(stack, device, "fp16")
    calm, wild = {"x": normal(0, 40, 128)}, {"x": normal(0, 40, 128) * 300}
    caplog.clear()
    before = engine.run(calm)["y"]
    assert not warnings_in(caplog)
    for _ in range(2):
        assert error(engine.run(wild)["y"], reference(stack, wild)) < 3e-3
    (warning,) = warnings_in(caplog)
    assert '"second"' in warning
    np.testing.assert_array_equal(engine.run(calm)["y"], before)


def test_an_enqueued_overflow_is_an_error(stack, device):
    context = tensorkiln.compile(stack, device, "fp16").context()

    def run(scale):
        context.submit({"x": normal(0, 40, 128) * scale})
        context.wait()

    with pytest.raises(tensorkiln.PrecisionError, match="second"):
        run(300)
    run(1)


# Each hides an infinity behind a Tanh, so that only the guard can tell. `p` is 64 times the input.
HIDDEN = {
    "input": "big = Mul(p, p) q = MatMul(big, small)",
    "product": "big = MatMul(p, ones) q = MatMul(big, small)",
    "relu": "m = MatMul(p, ones) big = Relu(m) q = MatMul(big, small)",
    "scaled": "m = MatMul(p, ones) big = Mul(m, p) q = MatMul(big, small)",
    "batched": "t = Transpose<perm=[0, 1, 3, 2]>(p) big = MatMul(p, t) q = MatMul(big, small)",
    "convolution": "big = Conv<pads=[1, 1, 1, 1]>(p, filter) q = MatMul(big, small)",
    "pool": "s = MatMul(p, ones) big = LpPool<kernel_shape=[1, 1], p=1>(s) q = MatMul(big, small)",
    "reduction": "s = ReduceSum(p, last) big = Add(s, p) q = MatMul(big, small)",
    "cumulative": "big = CumSum(p, axis) q = MatMul(big, small)",
}


@pytest.mark.parametrize("method", ["", "cu"])
@pytest.mark.parametrize("case", HIDDEN)
def test_no_step_hides_an_overflow(save_model, device, monkeypatch, case, method):
    """The method "cu" takes NVIDIA's libraries where they can run a step."""
    if method and device == "cpu":
        pytest.skip("the CPU has one method for each step")
    if method:
        monkeypatch.setenv("TENSORKILN_METHOD", method)
    body = f"p = MatMul(x, ones) {HIDDEN[case]} z = Mul(q, tiny) y = Tanh(z)"
    path = save_model(
        f"g (float[N, 8, 64, 64] x) => (float[N, 8, 64, 64] y) {{ {body} }}",
        ones=np.ones((64, 64), np.float32),
        small=np.abs(normal(1, 64, 64)) / 1000,
        filter=np.ones((8, 8, 3, 3), np.float32),
        tiny=np.array(1e-4 / (64 if case in ("scaled", "batched") else 1) / 64, np.float32),
        last=np.array([3]),
        axis=np.array(3),
    )
    x = np.ones((2, 8, 64, 64), np.float32)
    x[1, :, -3:] = 20
    y = tensorkiln.compile(path, device, "fp16").run({"x": x})["y"]
    np.testing.assert_allclose(y, reference(path, {"x": x}), rtol=1e-2)


def test_masks_and_nans_are_no_overflow(build, caplog):
    model = """g (float[N, 64] x, float[N, 64] mask) => (float[N, 64] y) {
        s = MatMul(x, w)
        m = Add(s, mask)
        p = Softmax(m)
        y = MatMul(p, w)
    }"""
    engine = build(model, {"w": normal(0, 64, 64) / 8}, precision="fp16")
    x, mask = normal(1, 5, 64), np.where(np.arange(64) < 40, 0, -np.inf).astype(np.float32)
    x[4, 0] = np.nan
    caplog.clear()
    y = engine.run({"x": x, "mask": np.tile(mask, (5, 1))})["y"]
    assert np.isnan(y).any(axis=1).tolist() == [False] * 4 + [True]
    assert not warnings_in(caplog)


@pytest.mark.parametrize("pin", ["second", "sec*", "op:MatMul"])
def test_a_pinned_node_does_not_overflow(stack, device, tmp_path, caplog, pin):
    tensorkiln.compile(stack, device, "fp16", keep_fp32=[pin, "?absent"]).save(tmp_path / "pinned.kiln")
    engine = tensorkiln.load(tmp_path / "pinned.kiln", device)
    wild = {"x": normal(0, 40, 128) * 300}
    caplog.clear()
    assert error(engine.run(wild)["y"], reference(stack, wild)) < (1e-5 if pin == "op:MatMul" else 3e-3)
    assert not warnings_in(caplog)


def test_a_pin_reaches_a_product_that_was_merged(save_model, device):
    path = save_model(
        """g (float[N, 64] x) => (float[N, 128] y) {
            [query] q = MatMul(x, a)
            [key] k = MatMul(x, b)
            y = Concat<axis=1>(k, q)
        }""",
        a=normal(0, 64, 64),
        b=normal(1, 64, 64),
    )
    inputs = {"x": normal(2, 9, 64)}
    y = tensorkiln.compile(path, device, "fp16", keep_fp32=["key"]).run(inputs)["y"]
    assert error(y, reference(path, inputs)) < 1e-5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "fp16", "keep_fp32": ["fourth"]}, '"fourth", which matches no node'),
        ({"precision": "int8"}, "needs samples"),
        ({"precision": "auto"}, "needs samples"),
        ({"precision": "fp8", "samples": [{"x": normal(0, 2, 128)}]}, "needs a GPU"),
        ({"precision": "fp16", "tolerance": 0.1}, "tolerance is for"),
        ({"precision": "int8", "calibration": "percentile:9"}, "unknown calibration"),
        ({"precision": "int8", "samples": [{"x": np.full((2, 128), np.nan, np.float32)}]}, '"first".*NaN'),
    ],
)
def test_refusals(stack, cpu, options, message):
    with pytest.raises(tensorkiln.Error, match=message):
        tensorkiln.compile(stack, cpu, **options)


BLOCKS = """g (float[N, 64, H, W] x) => (float[N, ?, ?, ?] y) {
    a = Conv<pads=[1, 1, 1, 1]>(x, w1, b)
    r = Relu(a)
    c = Conv(r, w2, b)
    d = Relu(c)
    e = Conv<pads=[1, 1, 1, 1]>(d, w3, b)
    f = Add(e, r)
    h = Relu(f)
    y = Conv<strides=[2, 2]>(h, w4)
}"""


@pytest.fixture
def blocks(save_model):
    shapes = {"w1": (64, 64, 3, 3), "w2": (64, 64, 1, 1), "w3": (64, 64, 3, 3), "w4": (21, 64, 1, 1), "b": (64,)}
    return save_model(BLOCKS, **{name: normal(i, *shape) / 16 for i, (name, shape) in enumerate(shapes.items())})


def images(count):
    return ({"x": normal(seed, 4, 64, 12, 12)} for seed in range(count))


@pytest.mark.parametrize(
    ("precision", "calibration", "bound"),
    [("int8", "minmax", 0.05), ("int8", "entropy", 0.05), ("int8", "percentile", 0.05), ("fp8", None, 0.08)],
)
def test_calibrated_convolutions(blocks, device, precision, calibration, bound):
    need_bytes(device, precision)
    engine = tensorkiln.compile(blocks, device, precision, samples=images(4), calibration=calibration)
    for shape in [(3, 64, 17, 9), (1, 64, 1, 1)]:
        inputs = {"x": normal(99, *shape)}
        assert 1e-3 < error(engine.run(inputs)["y"], reference(blocks, inputs)) < bound
    assert len(byte_steps(engine)) == 4
    assert len(engine.steps) <= 7  # The conversions between them take no steps of their own.


def test_smoothing_spares_the_channels_beside_an_outlier(save_model, device):
    spread = np.where(np.arange(128) % 50 == 7, 200, 1).astype(np.float32)
    path = save_model(
        "g (float[N, 128] x) => (float[N, 96] y) { y = MatMul(x, w) }", w=normal(0, 128, 96) / spread[:, None]
    )
    samples = [{"x": (normal(seed, 200, 128) + 2) * spread} for seed in range(3)]
    engine = tensorkiln.compile(path, device, "int8", samples=samples[1:])
    assert error(engine.run(samples[0])["y"], reference(path, samples[0])) < 0.02


def test_a_percentile_ignores_a_stray_value(save_model, device):
    need_bytes(device)
    path = save_model("g (float[N, 64] x) => (float[N, 64] y) { y = MatMul(x, w) }", w=normal(0, 64, 64))
    sample, inputs = {"x": normal(1, 1000, 64)}, {"x": normal(2, 50, 64)}
    sample["x"][0] = 300
    errors = {
        method: error(
            tensorkiln.compile(path, device, "int8", samples=[sample], calibration=method).run(inputs)["y"],
            inputs["x"] @ normal(0, 64, 64),
        )
        for method in ["minmax", "percentile:99.8", "entropy"]
    }
    assert errors["percentile:99.8"] < errors["entropy"] < errors["minmax"] / 2


def test_calibration_streams_its_samples(blocks, cpu):
    given = []

    def samples():
        for sample in images(12):
            assert sum(array() is not None for array in given) <= 2
            given.append(weakref.ref(sample["x"]))
            yield sample

    tensorkiln.compile(blocks, cpu, "int8", samples=samples())
    assert len(given) == 12

    def broken():
        yield from images(2)
        raise KeyError("lost")

    with pytest.raises(KeyError, match="lost"):
        tensorkiln.compile(blocks, cpu, "int8", samples=broken())


def test_a_table_and_an_engine_file_stand_for_the_samples(blocks, stack, cpu, tmp_path):
    table, inputs = tmp_path / "table.json", next(images(1))
    engine = tensorkiln.compile(blocks, cpu, "int8", samples=images(3), calibration_table=table)
    engine.save(tmp_path / "engine.kiln")
    assert set(json.loads(table.read_text())["products"]) == {"a", "c", "e", "y"}
    table.write_bytes(codecs.BOM_UTF8 + table.read_bytes().replace(b"\n", b"\r\n"))
    for again in [
        tensorkiln.compile(blocks, cpu, "int8", calibration_table=table),
        tensorkiln.load(tmp_path / "engine.kiln", cpu),
    ]:
        np.testing.assert_array_equal(again.run(inputs)["y"], engine.run(inputs)["y"])
    assert (
        error(tensorkiln.compile(tmp_path / "engine.kiln", cpu, "fp32").run(inputs)["y"], reference(blocks, inputs))
        < 1e-4
    )

    with pytest.raises(tensorkiln.Error, match="of another model"):
        tensorkiln.compile(stack, cpu, "int8", calibration_table=table)
    table.write_text("TRT-8601-EntropyCalibration2\nx: 3c010a14\n")
    with pytest.raises(tensorkiln.Error, match=r"table\.json cannot be used"):
        tensorkiln.compile(blocks, cpu, "int8", calibration_table=table)


def test_a_pinned_product_is_not_quantised(blocks, device):
    engine = tensorkiln.compile(blocks, device, "int8", samples=images(1), keep_fp32=["c"])
    assert [step.origin for step in byte_steps(engine)] == ["a", "e", "y"]


CHAIN = """g (float[N, 512] x) => (float[N, 512] y) {
    [fragile] a = MatMul(x, w0)
    b = MatMul(a, w1)
    c = MatMul(b, w1)
    d = MatMul(c, w1)
    y = MatMul(d, w1)
}"""


@pytest.fixture
def chain(save_model):
    """The first product cancels a large part of its input that is common to each row."""
    w0 = normal(0, 512, 512) / 23
    return save_model(CHAIN, w0=w0 - w0.mean(0), w1=normal(1, 512, 512) / 23)


def offset_rows(seed, offset=3000):
    return {"x": normal(seed, 96, 512) + offset * normal(seed + 100, 96, 1)}


def test_auto_meets_its_tolerance_and_says_what_stayed_wide(chain, device, tmp_path):
    engine = tensorkiln.compile(chain, device, "auto", samples=map(offset_rows, range(3)), tolerance=0.05)
    inputs = offset_rows(7)
    assert error(engine.run(inputs)["y"], reference(chain, inputs)) < 0.05
    # Which precision is fastest depends on the machine, but none is good enough for the first product.
    assert ('"fragile" (MatMul) stays in' if engine.precision != "fp32" else "stays in fp32") in engine.precision_report
    engine.save(tmp_path / "auto.kiln")
    loaded = tensorkiln.load(tmp_path / "auto.kiln", device)
    assert (loaded.precision, loaded.precision_report) == (engine.precision, engine.precision_report)
    assert loaded.verify(inputs)


def test_auto_stays_in_fp32_where_nothing_else_is_good_enough(blocks, device, caplog):
    engine = tensorkiln.compile(blocks, device, "auto", samples=images(2), tolerance=1e-9)
    assert engine.precision == "fp32"
    assert "stays in fp32" in warnings_in(caplog)[-1]


def test_verify_names_the_first_node_that_diverges(save_model, device):
    w = normal(0, 64, 64) / 8
    path = save_model(
        """g (float[N, 64] x) => (float[N, 64] y) {
            [sound] a = MatMul(x, same)
            r = Relu(a)
            [fragile] b = MatMul(r, w)
            [bend] t = Tanh(b)
            [later] y = MatMul(t, same)
        }""",
        same=np.eye(64, dtype=np.float32),
        w=w - w.mean(0),
    )
    inputs = {"x": normal(1, 20, 64) + 500}
    assert tensorkiln.compile(path, device).verify(inputs, tolerance=1e-3)
    verdict = tensorkiln.compile(path, device, "fp16").verify(inputs)
    assert not verdict
    assert 'the first to diverge is node "fragile" (MatMul), as far as node "bend" (Tanh)' in verdict.report


def test_the_command_calibrates_and_verifies(blocks, device, tmp_path):
    need_bytes(device)
    (tmp_path / "samples").mkdir()
    for index, sample in enumerate(images(3)):
        np.save(tmp_path / "samples" / f"{index}.npy", sample["x"])
    engine = tmp_path / "engine.kiln"
    run_command("build", blocks, "-d", device, "-p", "int8", "--samples", f"x={tmp_path / 'samples'}", "-o", engine)
    assert "passed" in run_command("verify", engine, "-d", device).stdout
    failed = run_command("verify", engine, "-d", device, "--tolerance", "1e-4", check=False)
    assert failed.returncode == 1
    assert 'the first to diverge is node "a" (Conv)' in failed.stdout

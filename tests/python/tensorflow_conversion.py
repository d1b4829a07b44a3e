"""Checks of tensorkiln.tensorflow, which run in TensorFlow's environment for test_tensorflow_converter.py.

    python tensorflow_conversion.py CHECK[:MODEL]...

Each leaves CHECK[:MODEL].outcome in the working folder: a traceback, or nothing if it passed.
"""

import contextlib
import csv
import os
import pickle
import sys
import tempfile
import traceback
import unittest
from pathlib import Path
from unittest import mock

import numpy as np
import tensorflow as tf

import tensorkiln
import tensorkiln.tensorflow as trt

v1 = tf.compat.v1
raises = unittest.TestCase().assertRaisesRegex
FALLBACK = "TF_TRT_ALLOW_ENGINE_NATIVE_SEGMENT_EXECUTION"
# A fallback would hide any fault.
os.environ[FALLBACK] = "false"


def assert_close(actual, expected, bound=1e-4):
    tf.nest.assert_same_structure(actual, expected)
    for got, wanted in zip(*(map(np.asarray, tf.nest.flatten(each)) for each in (actual, expected)), strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        error = np.linalg.norm(got.astype(float) - wanted.astype(float))
        assert error <= bound * np.linalg.norm(wanted.astype(float)), error


def tensors(feed):
    return {name: tf.constant(x) for name, x in feed.items()}


def signature_of(model):
    graph = tf.__internal__.saved_model.parse_saved_model(model).meta_graphs[0]
    [(key, signature)] = [entry for entry in graph.signature_def.items() if entry[0] in ("serving_default", "predict")]
    ports = (signature.inputs, signature.outputs)
    return key, [{name: (port.dtype, port.tensor_shape) for name, port in side.items()} for side in ports]


def check_model(name):
    """It becomes one engine, and is saved for `check_reloaded`."""
    runs = pickle.loads(Path(f"{name}.pickle").read_bytes())
    converter = trt.Converter(name, None, signature_of(name)[0], True, native_fallback=name != "conv3d")
    function = converter.convert()
    assert len(converter.conversion.engines) == 1
    # Keras' dropout steps its seed even when it drops nothing.
    left_out = {node.op for node in converter.conversion.left_out}
    assert left_out == ({"AddV2", "AssignVariableOp"} if name == "recurrences" else set()), (
        converter.conversion.left_out
    )
    converter.build(lambda: [runs[0][0]])
    for feed, expected in runs:
        assert_close(function(**tensors(feed)), expected)
    converter.save(f"converted_{name}")


def check_reloaded(name):
    key, ports = signature_of(f"converted_{name}")
    assert (key, ports) == signature_of(name)
    model = tf.saved_model.load(f"converted_{name}")
    for feed, expected in pickle.loads(Path(f"{name}.pickle").read_bytes()):
        assert_close(model.signatures[key](**tensors(feed)), expected)


def check_session(name):
    """As TF Serving loads a model. Without a fallback, the weights are in the engine alone."""
    feed, expected = pickle.loads(Path(f"{name}.pickle").read_bytes())[0]
    with v1.Session(graph=tf.Graph()) as session:
        signature = v1.saved_model.load(session, ["serve"], f"converted_{name}").signature_def["serving_default"]
        fetches = {key: port.name for key, port in signature.outputs.items()}
        assert_close(session.run(fetches, {signature.inputs[key].name: x for key, x in feed.items()}), expected)
    assert len(tf.train.list_variables(f"converted_{name}/variables/variables")) == 1


def run_graph(graph_def, outputs, feeds):
    with tf.Graph().as_default(), v1.Session() as session:
        tf.graph_util.import_graph_def(graph_def, name="")
        return [session.run(outputs, {f"{name}:0": x for name, x in feed.items()}) for feed in feeds]


def compare_graph(graph_def, outputs, feeds, **options):
    conversion = trt.convert_graph_def(graph_def, outputs, tempfile.mkdtemp(dir="."), **options)
    expected = run_graph(graph_def, outputs, feeds)
    assert_close(run_graph(conversion.graph_def, outputs, feeds), expected)
    return conversion, expected


@contextlib.contextmanager
def standard_error():
    """What native code writes there."""
    lines, original = [], os.dup(2)
    with tempfile.TemporaryFile("w+") as file:
        os.dup2(file.fileno(), 2)
        try:
            yield lines
        finally:
            os.dup2(original, 2)
            os.close(original)
            file.seek(0)
            lines += file


def compare_fallbacks(conversion, outputs, feeds, expected):
    for engine in conversion.engines:
        engine.path.unlink()
    with mock.patch.dict(os.environ, {FALLBACK: "true"}), standard_error() as lines:
        assert_close(run_graph(conversion.graph_def, outputs, feeds), expected)
    assert any("falls back to TensorFlow" in line for line in lines)


def random_graph(random):
    supported = [tf.add, tf.subtract, tf.maximum, lambda a, b: tf.tanh(a) * b, lambda a, b: tf.reshape(a, tf.shape(b))]
    supported += [
        lambda a, b: tf.sin(a) @ tf.constant(random.normal(size=(4, 4)), tf.float32),
        lambda a, b: tf.identity(a),
    ]
    supported += [lambda a, b: tf.concat([tf.split(a, 2, 1)[1], b[:, :2]], 1)]
    unsupported = [lambda a, b: tf.math.bessel_i0e(a), lambda a, b: tf.math.nextafter(a, b)]
    with tf.Graph().as_default() as graph:
        values = [v1.placeholder(tf.float32, [None, 4], name) for name in "xy"]
        for _ in range(40):
            a, b, before = (values[-1 - random.integers(min(len(values), 8))] for _ in range(3))
            with tf.control_dependencies([before] if random.random() < 0.2 else []):
                values.append(random.choice(unsupported if random.random() < 0.15 else supported)(a, b))
    return graph.as_graph_def(), [value.name for value in values[-1:1:-7]]


def check_random_graphs():
    counts = []
    for seed in range(12):
        random = np.random.default_rng(seed)
        graph_def, outputs = random_graph(random)
        feeds = [{name: random.normal(size=(rows, 4)).astype(np.float32) for name in "xy"} for rows in (1, 5)]
        conversion, expected = compare_graph(
            graph_def, outputs, feeds, minimum_segment_size=1, native_fallback=seed % 2
        )
        left_out = {node.op for node in conversion.left_out if node.reason != "nothing reads its results"}
        assert left_out <= {"BesselI0e", "NextAfter"}, conversion.left_out
        if seed % 2:
            compare_fallbacks(conversion, outputs, feeds, expected)
        counts.append(len(conversion.engines))
    assert min(counts) >= 1
    assert max(counts) >= 3


def check_old_control_flow():
    """Engines sit before, inside and after TensorFlow 1's nested loops and branches."""
    v1.disable_control_flow_v2()
    with tf.Graph().as_default() as graph:
        x, kernel = v1.placeholder(tf.float32, [None, 3], "x"), tf.constant(np.eye(3)[::-1], tf.float32)
        before = tf.tanh(x * 2 + 1)

        def inner(count, y):
            return count + 1, tf.cond(
                tf.reduce_sum(y) > 0, lambda: tf.sin(y @ kernel - 2), lambda: tf.cos(y) * before + 1
            )

        def outer(count, y):
            return count + 1, tf.while_loop(lambda n, _: n <= count, inner, [0, tf.tanh(y @ kernel) - x])[1]

        y = tf.while_loop(lambda n, _: n < tf.shape(x)[0], outer, [0, before])[1]
        outputs = [(tf.exp(y) * 2 + before).name, before.name]
    v1.enable_control_flow_v2()
    feeds = [{"x": np.random.default_rng(rows).normal(size=(rows, 3)).astype(np.float32)} for rows in (0, 1, 4)]
    conversion, expected = compare_graph(graph.as_graph_def(), outputs, feeds, minimum_segment_size=2)
    assert {"Sin", "Cos", "MatMul", "Exp"} <= {op for engine in conversion.engines for op in engine.ops.values()}
    compare_fallbacks(conversion, outputs, feeds, expected)


def face(height, width):
    """A drawing that is enough of a face for the detector, as BGR."""
    rows, columns = np.mgrid[:height, :width]
    y, x = (rows - height / 2) / (height / 3), (columns - width / 2) / (height / 3)

    def spot(top, left, down, across):
        return np.exp(-((((y - top) / down) ** 2 + ((x - left) / across) ** 2) ** 2))[..., None]

    image = 60 + spot(0, 0, 1.05, 0.8) * [90, 115, 160]
    for side in (-0.32, 0.32):
        image *= (1 - 0.75 * spot(-0.22, side, 0.07, 0.14)) * (1 - 0.5 * spot(-0.42, side, 0.04, 0.2))
    return (image * (1 - 0.35 * spot(0.2, 0, 0.05, 0.14)) * (1 - 0.5 * spot(0.5, 0, 0.06, 0.27))).astype(np.float32)


def check_mtcnn():
    graph_def = v1.GraphDef.FromString(Path("mtcnn.pb").read_bytes())
    settings = {"min_size": 30.0, "thresholds": [0.4, 0.3, 0.3], "factor": 0.709}
    feeds = [{"input": image, **settings} for image in (face(120, 160), face(90, 77), np.zeros((50, 60, 3)))]
    conversion, expected = compare_graph(graph_def, ["prob:0", "landmarks:0", "box:0"], feeds)
    assert len(expected[0][0]) > 0, "a face is found"
    assert "Conv2D" not in {node.op for node in conversion.left_out}, conversion.left_out


def save_module(name, function, *specs, **members):
    module = tf.Module()
    for key, value in members.items():
        setattr(module, key, value)
    tf.saved_model.save(module, name, tf.function(function, autograph=False).get_concrete_function(*specs))


def check_state():
    """A counter, a table from a file and strings stay in TensorFlow, around an engine."""
    Path("words.txt").write_text("a\nb\nc\n")
    table = tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer("words.txt", tf.string, -2, tf.int64, -1), 0)
    calls, rows = tf.Variable(0.0), tf.Variable(np.arange(6, dtype=np.float32).reshape(3, 2))

    def serve(words):
        count = calls.assign_add(1)
        return {"y": tf.tanh(tf.gather(rows, table.lookup(words)) * 0.1 + 1) * count}

    save_module("counting", serve, tf.TensorSpec([None], tf.string, "words"), table=table, calls=calls, rows=rows)
    converter = trt.Converter("counting")
    converter.convert()
    assert [len(engine.ops) for engine in converter.conversion.engines] == [5]
    converter.save("converted_counting")
    Path("words.txt").unlink()
    models = [tf.saved_model.load(name) for name in ("converted_counting", "counting")]
    for words in (["c", "a"], ["b"]):
        assert_close(*(model.signatures["serving_default"](tf.constant(words)) for model in models))


def check_types():
    """Every element type crosses into and out of an engine, and is taken from a variable."""
    integers = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    names = ["bool", *integers, "float16", "bfloat16", "float32", "float64"]
    variables = {name: tf.Variable(tf.cast([1, 0, 3], name)) for name in names}
    feed = {name: tf.cast([[0, 2, 5]], name) for name in names}

    def serve(*inputs):
        return {name: tf.concat([x, variables[name][None]], 0) for name, x in zip(names, inputs, strict=True)}

    save_module("types", serve, *(tf.TensorSpec([None, 3], name, name) for name in names), variables_=variables)
    converter = trt.Converter("types", minimum_segment_size=1)
    function = converter.convert()
    converter.build(lambda: [feed])
    assert converter.conversion.left_out == []
    assert_close(function(**feed), serve(*feed.values()), 0)


def two_parts():
    """A model of two engines around an op that neither takes, with its function and some feeds."""
    random = np.random.default_rng(0)
    first, second = (tf.Variable(random.normal(0, 0.2, (32, 32)), dtype=tf.float32) for _ in range(2))

    def serve(x):
        return {"y": tf.nn.relu(tf.math.bessel_i0e(tf.nn.relu(x @ first + 1))[::2] @ second + 1)}

    if not Path("two_parts").exists():
        save_module("two_parts", serve, tf.TensorSpec([None, 32], name="x"), first=first, second=second)
    return serve, [tf.constant(random.normal(size=(rows, 32)), tf.float32) for rows in (8, 2, 64)]


def check_precisions():
    serve, feeds = two_parts()
    for mode, bound in {"FP32": 1e-5, "fp16": 3e-3, "BF16": 2e-2, "INT8": 3e-2}.items():
        converter = trt.TrtGraphConverterV2("two_parts", conversion_params=trt.TrtConversionParams(precision_mode=mode))
        function = converter.convert((lambda: feeds) if mode == "INT8" else None)
        converter.build(lambda: [(np.zeros((3, 32), np.float32),)])
        assert_close(function(feeds[2]), serve(feeds[2]), bound)
        assert {tensorkiln.load(engine.path).precision for engine in converter.conversion.engines} == {mode.lower()}


def check_trained_ranges():
    rounded = tf.quantization.fake_quant_with_min_max_args
    kernel, x = (tf.random.stateless_normal(shape, [0, 1]) for shape in [(128, 128), (9, 128)])

    def serve(x):
        return {"y": tf.nn.relu(rounded(x, -3, 3) @ rounded(kernel, -3, 3, narrow_range=True))}

    save_module("rounded", serve, tf.TensorSpec([None, 128]))
    converter = trt.Converter("rounded", precision_mode="INT8", use_calibration=False)
    assert_close(converter.convert()(x), serve(x), 3e-3)
    assert [tensorkiln.load(engine.path).precision for engine in converter.conversion.engines] == ["int8"]


def check_strategies():
    serve, feeds = two_parts()
    for strategy, rows in zip(trt.supported_profile_strategies(), (8, 2, 2, 2), strict=True):
        converter = trt.Converter("two_parts", use_dynamic_shape=True, dynamic_shape_profile_strategy=strategy.lower())
        function = converter.convert()
        converter.build(lambda: [{"x": feeds[1]}, [feeds[0]]])
        assert [tensorkiln.load(each.path).inputs[0].optimum for each in converter.conversion.engines] == [
            (rows, 32)
        ] * 2
        assert_close(function(x=feeds[2]), serve(feeds[2]))


def check_fallback():
    serve, feeds = two_parts()
    for keeps in (True, False):
        converter = trt.Converter("two_parts", native_fallback=keeps)
        converter.convert()
        converter.save(f"damaged_{keeps}")
        Path(f"damaged_{keeps}/assets/TensorkilnEngine_1.kiln").write_bytes(b"damaged")
    kept, dropped = (tf.saved_model.load(f"damaged_{keeps}") for keeps in (True, False))
    with raises(tf.errors.AbortedError, "TensorkilnEngine_1"):
        kept.signatures["serving_default"](feeds[0])
    with mock.patch.dict(os.environ, {FALLBACK: "true"}), standard_error() as lines:
        assert_close(kept.signatures["serving_default"](feeds[0]), serve(feeds[0]))
        with raises(tf.errors.AbortedError, "TensorkilnEngine_1"):
            dropped.signatures["serving_default"](feeds[0])
    assert sum("TensorkilnEngine_1 falls back to TensorFlow" in line for line in lines) == 1


def check_settings():
    two_parts()

    def summary(minimum_segment_size=3, **variables):
        converter, lines = trt.Converter("two_parts", minimum_segment_size=minimum_segment_size), []
        with mock.patch.dict(os.environ, {f"TF_TRT_{name}": value for name, value in variables.items()}):
            converter.convert()
        converter.summary(print_fn=lines.append)
        return "\n".join(lines)

    text = summary(SHOW_DETAILED_REPORT="report.csv", EXPORT_GRAPH_VIZ_PATH="graph.dot")
    for part in ("engines: 2", "87.50% [7/8]", "- MatMul: 1x", "[[-1, 32]]", "BesselI0e, 1x: the operator is not"):
        assert part in text, text
    assert list(csv.reader(Path("report.csv").read_text().splitlines()))[1:] == [
        ["BesselI0e", "the operator is not supported", "1"]
    ]
    assert '"x" -> "TensorkilnEngine_0"' in Path("graph.dot").read_text()
    assert "Relu, 2x: its op is on the deny list" in summary(OP_DENYLIST="Tanh,Relu")
    assert "engines: 1" in summary(MAX_ALLOWED_ENGINES="1")
    assert "engines: 1" in summary(4)
    assert "engines: 0" in summary(-1)


def check_misuse():
    _, feeds = two_parts()
    for options in ({"precision_mode": "Fp16"}, {"minimum_segment_size": 0}, {"dynamic_shape_profile_strategy": "x"}):
        with raises(ValueError, "not"):
            trt.Converter("two_parts", use_dynamic_shape=True, **options)
    with raises(ValueError, "calibration_input_fn"):
        trt.Converter("two_parts", precision_mode="INT8").convert()
    with raises(ValueError, "These are: serving_default"):
        trt.Converter("two_parts", input_saved_model_signature_key="other").convert()
    converter = trt.Converter("two_parts")
    for early in (lambda: converter.build(lambda: feeds), lambda: converter.save("never"), converter.summary):
        with raises(RuntimeError, "convert"):
            early()
    converter.convert()
    with raises(RuntimeError, "already"):
        converter.convert()
    with raises(ValueError, "160"):
        converter.summary(100)
    with raises(ValueError, "exactly these inputs: x"):
        converter.build(lambda: [{"y": feeds[0]}])
    converter.build(lambda: feeds)
    with raises(NotImplementedError, "already"):
        converter.build(lambda: feeds)


if __name__ == "__main__":
    for job in sys.argv[1:]:
        name, *arguments = job.split(":")
        try:
            globals()[f"check_{name}"](*arguments)
            Path(f"{job}.outcome").write_text("")
        except Exception:
            Path(f"{job}.outcome").write_text(traceback.format_exc())

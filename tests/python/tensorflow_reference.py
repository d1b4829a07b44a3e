"""Writes TensorFlow models and what TensorFlow computes from them. It runs in an environment of its own.

    python tensorflow_reference.py JOB...

A job writes its model into the working folder, and beside it NAME.pickle: a list of (inputs, outputs) by name.
"""

import pickle
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from tensorflow_cases import CASES

v1 = tf.compat.v1
random = np.random.default_rng(0)


def sample(kind, shape):
    if kind == "unit":
        return random.uniform(0.05, 0.95, shape).astype(np.float32)
    if kind == "index":
        return random.integers(0, 4, shape, np.int32)
    if kind == "bool":
        return random.random(shape) < 0.6
    return np.asarray(random.integers(-9, 10, shape) if "int" in kind else random.normal(size=shape), kind)


def w(*shape):
    return tf.constant(sample("float32", shape))


def gradient(function, x):
    y = function(x)
    return tf.gradients(y, x, y)[0]


def record(name, run, feeds):
    runs = [(feed, {key: np.asarray(value) for key, value in run(feed).items()}) for feed in feeds]
    Path(f"{name}.pickle").write_bytes(pickle.dumps(runs))


def record_graph(name, graph, outputs, feeds):
    with v1.Session(graph=graph) as session:
        fetches = {output: f"{output}:0" for output in outputs}
        record(name, lambda feed: session.run(fetches, {f"{key}:0": value for key, value in feed.items()}), feeds)


def record_saved_model(name, feeds, signature="serving_default"):
    model = tf.saved_model.load(name)
    serve = model.signatures[signature]
    record(name, lambda feed: serve(**{key: tf.constant(value) for key, value in feed.items()}), feeds)


def write_graph(name, graph):
    """As tf.saved_model.save does, it leaves out the attributes that have their default values."""
    with graph.as_default():
        definition = v1.train.export_meta_graph(strip_default_attrs=True).graph_def
    Path(f"{name}.pb").write_bytes(definition.SerializeToString())


def write_case(name, expression, inputs, dynamic):
    specs = {key: spec if isinstance(spec[0], str) else ("float32", *spec) for key, spec in inputs.items()}
    feeds = [
        {
            key: sample(kind, [size if size > 0 else more - size for size in shape])
            for key, (kind, *shape) in specs.items()
        }
        for more in ((0, 3) if dynamic else (0,))
    ]
    with tf.Graph().as_default() as graph:
        scope = {"tf": tf, "raw": tf.raw_ops, "w": w, "gradient": gradient}
        for key, (_, *shape) in specs.items():
            sizes = [None if dynamic and size < 0 else abs(size) for size in shape]
            scope[key] = v1.placeholder(feeds[0][key].dtype, sizes, key)
        results = tf.nest.flatten(eval(expression, scope))
        outputs = [tf.identity(result, f"output_{index}").op.name for index, result in enumerate(results)]
        # Any other node that nothing reads would be an output too, or an input no longer.
        with tf.control_dependencies([op for op in graph.get_operations() if op.name not in outputs]):
            tf.no_op()
    write_graph(name, graph)
    record_graph(name, graph, outputs, feeds)


def operators(_):
    for number, (expression, inputs) in enumerate(CASES.values()):
        for form in ("static", "dynamic"):
            write_case(f"{form}_{number}", expression, inputs, form == "dynamic")


def export(name, model, *feeds):
    """Fresh batch norms and biases would change nothing, so they are given values."""
    for weight in model.weights:
        if weight.name in ("gamma", "moving_variance"):
            weight.assign(random.uniform(0.7, 1.3, weight.shape))
        elif weight.name in ("beta", "bias", "moving_mean"):
            weight.assign(random.normal(0, 0.1, weight.shape))
    model.export(name, verbose=False)
    names = [tensor.name for tensor in model.inputs]
    record_saved_model(name, [dict(zip(names, feed, strict=True)) for feed in feeds])


def application(constructor, scale=1):
    """Gives the features too, since the classes of an untrained network hardly depend on the image."""

    def job(name):
        image = keras.Input((None, None, 3), name="image")
        model = constructor(weights=None, input_tensor=image)
        features = next(layer for layer in model.layers[::-1] if isinstance(layer, layers.GlobalAveragePooling2D)).input
        shapes = [(1, 224, 224, 3), (2, 64, 96, 3), (3, 75, 51, 3)]
        outputs = {"classes": model.output, "features": features}
        export(name, keras.Model(image, outputs), *([sample("float32", shape) * scale] for shape in shapes))

    return job


def conv3d(name):
    volume = keras.Input((None, None, None, 2), name="volume")
    skip = layers.ReLU()(layers.BatchNormalization()(layers.Conv3D(8, 3, padding="same")(volume)))
    x = layers.Conv3D(16, 3, padding="same", activation="relu")(layers.MaxPool3D()(skip))
    x = layers.Concatenate()([layers.Conv3DTranspose(8, 3, 2, padding="same")(x), skip])
    model = keras.Model(volume, layers.Conv3D(3, 1, activation="softmax")(x))
    export(name, model, *([sample("float32", shape)] for shape in [(1, 16, 32, 32, 2), (2, 4, 10, 6, 2)]))


def encoder(name):
    tokens = keras.Input((None,), dtype="int32", name="tokens")
    x = layers.Embedding(100, 128, mask_zero=True)(tokens)
    for _ in range(2):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 32, dropout=0.1)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(128)(layers.Dense(512, activation="gelu")(x)))
    feeds = [random.integers(1, 100, shape, np.int32) for shape in [(4, 128), (1, 1), (3, 17)]]
    for feed in feeds:
        feed[1:, -5:] = 0
    export(name, keras.Model(tokens, x), *([feed] for feed in feeds))


def version_1(name):
    """Both kinds of variable, in two shards, behind a branch on a training flag."""
    v1.disable_control_flow_v2()
    with tf.Graph().as_default(), v1.Session(config=v1.ConfigProto(device_count={"CPU": 2})) as session:
        x = v1.placeholder(tf.float32, [None, 3])
        kernel = v1.Variable(w(3, 40), use_resource=False)
        with tf.device("/cpu:1"):
            bias = v1.Variable(w(40), use_resource=True)
        y = x @ kernel + bias
        y = tf.cond(v1.placeholder_with_default(False, []), lambda: y * tf.random.uniform([40]), lambda: tf.tanh(y))
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, name, {"features": x}, {"scores": y, "best": tf.argmax(y, 1)})
    v1.enable_control_flow_v2()
    record_saved_model(name, [{"features": sample("float32", (batch, 3))} for batch in (1, 4)])


def save_module(name, function, signature="serving_default", **variables):
    module = tf.Module()
    for key, value in variables.items():
        setattr(module, key, tf.Variable(value))
    specs = [tf.TensorSpec([None, 3], name="b"), tf.TensorSpec([None], tf.int32, name="a")]
    serve = tf.function(lambda b, a: function(module, b, a), autograph=False).get_concrete_function(*specs)
    tf.saved_model.save(module, name, dict.fromkeys(signature.split(), serve))


def nested(name):
    """Functions called twice, with several results, under a signature that is not the default."""

    @tf.function(autograph=False)
    def inner(x, table):
        return tf.split(x @ tf.transpose(table), 2, 1)[::-1], tf.sort(x)

    def outer(module, b, a):
        tf.debugging.assert_non_negative(a)
        last = tf.raw_ops.VariableShape(input=module.table.handle)[0] - 1
        rows = tf.gather(module.table, a) + module.table.gather_nd(last - a[:, None])
        return {"z": inner(b, module.table)[0][0], "y": inner(rows, module.table)[0][1]}

    save_module(name, outer, "predict", table=w(30, 3))
    feeds = [{"b": sample("float32", (size, 3)), "a": sample("index", (size + 1,))} for size in (1, 4)]
    record_saved_model(name, feeds, "predict")


def refused(_):
    def stateful(module, b, a):
        tf.function(lambda: module.total.assign_add(tf.reduce_sum(b)), autograph=False)()
        return b + module.total

    def unsupported(module, b, a):
        loop = tf.while_loop(lambda x: tf.reduce_sum(x) < 9, lambda x: [x * 2], [b])
        branch = tf.cond(a[0] > 0, lambda: b, lambda: -b)
        return loop[0], branch, tf.math.top_k(tf.math.lgamma(b))[0], tf.reshape(b, a[:2])

    save_module("stateful", stateful, total=0.0)
    save_module("unsupported", unsupported)
    save_module("ambiguous", lambda module, b, a: b, "first second")


def basic_pitch(name):
    """Keras 3 cannot restore its optimizer, so it is loaded into a session."""
    with v1.Session(graph=tf.Graph()) as session:
        signature = v1.saved_model.load(session, ["serve"], name).signature_def["serving_default"]
        fetches = {key: port.name for key, port in signature.outputs.items()}
        feeds = pickle.loads(Path(f"{name}.feeds").read_bytes())
        record(name, lambda feed: session.run(fetches, {signature.inputs[key].name: feed[key] for key in feed}), feeds)


def espcn(name):
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(v1.GraphDef.FromString(Path(f"{name}.pb").read_bytes()), name="")
    feeds = [{"IteratorGetNext": sample("unit", shape)} for shape in [(1, 180, 320, 1), (2, 17, 9, 1)]]
    record_graph(name, graph, ["NCHW_output"], feeds)


JOBS = {job.__name__: job for job in (operators, conv3d, encoder, version_1, nested, refused, basic_pitch, espcn)} | {
    "resnet50": application(keras.applications.ResNet50),
    "mobilenet_v2": application(keras.applications.MobileNetV2),
    "efficientnet_b0": application(keras.applications.EfficientNetB0, 255),
}

if __name__ == "__main__":
    for job in sys.argv[1:]:
        keras.utils.set_random_seed(0)
        random = np.random.default_rng(0)
        JOBS[job](job)

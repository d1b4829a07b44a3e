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
from tensorflow_operators import write_variants

from bench.keras_networks import NETWORKS, export

v1 = tf.compat.v1
random = np.random.default_rng(0)


def sample(kind, shape):
    if kind == "index":
        return random.integers(0, 4, shape, np.int32)
    return (random.uniform(0.05, 0.95, shape) if kind == "unit" else random.normal(size=shape)).astype(np.float32)


def w(*shape):
    return tf.constant(sample("float32", shape))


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


def network(name):
    record_saved_model(name, export(NETWORKS[name], name))


def recurrences(name):
    """Each kind of cell and of direction, with a mask and without."""

    def build():
        tokens = keras.Input((None,), dtype="int32", name="tokens")
        x, masked = layers.Embedding(4, 6)(tokens), layers.Embedding(4, 6, mask_zero=True)(tokens)
        outputs = [
            layers.GRU(5, return_sequences=True, dropout=0.1)(x),
            layers.GRU(5, reset_after=False, go_backwards=True)(x),
            layers.SimpleRNN(5, activation="relu", use_bias=False)(x),
            *layers.LSTM(5, return_sequences=True, return_state=True, implementation=1)(x),
            layers.LSTM(5, recurrent_activation="hard_sigmoid")(x),
            layers.Bidirectional(layers.GRU(5, return_sequences=True))(masked),
        ]
        return keras.Model(tokens, outputs), [sample("index", (3, 9)), np.int32([[2]]), np.int32([[0, 0], [0, 1]])]

    record_saved_model(name, export(build, name))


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
    tf.saved_model.save(module, name, {signature: serve})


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
        loop = tf.while_loop(lambda x: tf.reduce_sum(x) < 9, lambda x: [tf.math.digamma(x)], [b])
        return loop[0], tf.math.lgamma(b), tf.strings.length(tf.as_string(a))

    save_module("stateful", stateful, total=0.0)
    save_module("unsupported", unsupported)
    module = tf.Module()
    scale = tf.function(lambda x, factor: x * factor, autograph=False)
    times = {
        name: scale.get_concrete_function(tf.TensorSpec([], name="x"), n) for name, n in [("twice", 2), ("thrice", 3)]
    }
    tf.saved_model.save(module, "ambiguous", times)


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


JOBS = {
    **{job.__name__: job for job in (recurrences, version_1, nested, refused, basic_pitch, espcn)},
    **dict.fromkeys(NETWORKS, network),
    **dict.fromkeys(["quick_operators", "slow_operators"], write_variants),
}

if __name__ == "__main__":
    for job in sys.argv[1:]:
        random = np.random.default_rng(0)
        JOBS[job](job)

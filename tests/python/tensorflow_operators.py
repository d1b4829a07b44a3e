"""Writes the harness's cases as GraphDefs, and what TensorFlow computes from them, in TensorFlow's environment."""

import pickle
import re
from pathlib import Path

import tensorflow as tf
from harness_cases import read_cases

v1 = tf.compat.v1


def each(ops, **arguments):
    return [getattr(tf.raw_ops, op)(**arguments) for op in ops.split()]


def gradient(function, x):
    y = function(x)
    return tf.gradients(y, x, y)[0]


def laid_out(layout, x, function):
    """Applies the function to a channels-last image, moved to that layout."""
    last = len(layout) - 1
    return function(x if layout.endswith("C") else tf.transpose(x, [0, last, *range(1, last)]))


def array(x):
    return tf.TensorArray(x.dtype, tf.shape(x)[0]).unstack(x)


def pushed(*items):
    handle = tf.raw_ops.EmptyTensorList(element_shape=-1, max_num_elements=-1, element_dtype=items[0].dtype)
    for item in items:
        handle = tf.raw_ops.TensorListPushBack(input_handle=handle, tensor=item)
    return handle


def stand_in(op, result, inputs, **attributes):
    """For an op that this TensorFlow cannot run: the file gets the op, and the reference computes `result`."""
    result = tf.identity(result)
    node = v1.NodeDef(name=result.op.name, op=op, input=[tf.convert_to_tensor(x).name for x in inputs])
    for name, value in attributes.items():
        given = {"list": {"i": value}} if isinstance(value, list) else {"i" if isinstance(value, int) else "s": value}
        node.attr[name].CopyFrom(v1.AttrValue(**given))
    v1.add_to_collection("stand_ins", node)
    return result


def write(variant):
    """Gives the op types in the file."""
    with tf.Graph().as_default() as graph:
        scope = globals() | {"raw": tf.raw_ops} | {name: tf.constant(w) for name, w in variant.weights().items()}
        for x in variant.inputs:
            shape = [size if isinstance(size, int) else None for size in variant.declared(x)]
            scope[x.name] = v1.placeholder(x.dtype, shape, x.name)
        results = tf.nest.flatten([eval(text.strip(), scope) for text in re.split("[;\n]", variant.body.strip())])
        outputs = [tf.identity(result, f"output_{index}") for index, result in enumerate(results)]
        # Any other node that nothing reads would be an output too, or an input no longer.
        with tf.control_dependencies(set(graph.get_operations()) - {output.op for output in outputs}):
            tf.no_op()
        stand_ins = {node.name: node for node in graph.get_collection("stand_ins")}
        graph.clear_collection("stand_ins")
        # As tf.saved_model.save does, this leaves out the attributes that have their default values.
        definition = v1.train.export_meta_graph(strip_default_attrs=True, collection_list=[]).graph_def
    for node in definition.node:
        node.CopyFrom(stand_ins.get(node.name, node))
    Path(f"{variant}.pb").write_bytes(definition.SerializeToString())

    # Grappler would cost more than all the runs.
    config = v1.ConfigProto(graph_options={"rewrite_options": {"disable_meta_optimizer": True}})
    with v1.Session(graph=graph, config=config) as session:
        runs = [session.run(outputs, {scope[name]: x for name, x in feed.items()}) for feed in variant.feeds()]
    Path(f"{variant}.pickle").write_bytes(pickle.dumps(runs))
    return {
        node.op for nodes in [definition.node, *(f.node_def for f in definition.library.function)] for node in nodes
    }


def write_variants(job):
    """JOB.names lists the variants. JOB.ops gets the op types that they hold."""
    wanted = set(Path(f"{job}.names").read_text().splitlines())
    variants = [each for each in read_cases("tensorflow_operators.txt") if str(each) in wanted]
    Path(f"{job}.ops").write_text("\n".join(set().union(*map(write, variants))))

"""A SavedModel's signature as one flat GraphDef, and the way back from a GraphDef to a function like it."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import _run_inline_graph_optimization
from tensorflow.python.saved_model import load_v1_in_v2

from .._options import FilePath
from ._graph_def import Segment, annotate

Sample = dict[str, Any]


def _load(folder: str, tags: list[str]) -> Any:
    try:
        return tf.saved_model.load(folder, tags)
    except AttributeError:  # Beside Keras 3, an optimizer of Keras 2 cannot be restored. The plain graph can.
        return load_v1_in_v2.load(folder, tags)


def _read_apart(gather: Any) -> Any:
    """Makes a ResourceGatherNd a GatherNd of the node that it gives. Behind an Identity, it would not load again."""
    controls = [name for name in gather.input if name.startswith("^")]
    read = tf.compat.v1.NodeDef(name=f"{gather.name}/read", op="ReadVariableOp", input=[gather.input[0], *controls])
    read.attr["dtype"].type = gather.attr["Tparams"].type = gather.attr["dtype"].type
    del gather.attr["dtype"]
    gather.op, gather.input[0] = "GatherNd", read.name
    return read


class Signature:
    """Variables, tables and assets are not frozen: the placeholders that stand for them are bound again."""

    def __init__(self, folder: FilePath, tags: Iterable[str] | str, key: str) -> None:
        self.model = _load(os.fspath(folder), [tags] if isinstance(tags, str) else list(tags))
        if key not in self.model.signatures:
            raise ValueError(f"{folder} has no signature {key!r}. These are: {', '.join(self.model.signatures)}")
        self.function = function = self.model.signatures[key]
        count = len(function.inputs) - len(function.captured_inputs)
        self.inputs = [tensor.op.name for tensor in function.inputs[:count]]
        self.outputs = [tensor.name for tensor in function.outputs]
        self.specs = [
            tf.TensorSpec(tensor.shape, tensor.dtype, keyword)
            for tensor, keyword in zip(function.inputs[:count], function._arg_keywords, strict=True)
        ]
        self.captures = {inner.op.name: outer for outer, inner in function.graph.captures}
        owners = {id(variable.handle): variable for variable in function.graph.variables}
        self.variables = {name: owners[id(outer)] for name, outer in self.captures.items() if id(outer) in owners}

        self.graph_def = _run_inline_graph_optimization(function, lower_control_flow=False, aggressive_inlining=True)
        for nodes in (self.graph_def.node, *(each.node_def for each in self.graph_def.library.function)):
            for node in nodes:
                node.ClearField("device")
                node.attr.pop("_gradient_op_type", None)  # Its function belongs to the old graph.
        for node in list(self.graph_def.node):
            if node.op == "ResourceGatherNd":
                self.graph_def.node.append(_read_apart(node))
            if node.op in ("Variable", "VariableV2", "VarHandleOp"):
                node.CopyFrom(self._lift(node))
        annotate(self.graph_def, self._import(self.graph_def, {}).graph)

    def values(self) -> dict[str, Any]:
        """Of the captures that an engine could hold as weights."""
        tensors = self.captures | self.variables
        held = {name: each for name, each in tensors.items() if each.dtype.is_numeric or each.dtype.is_bool}
        return {name: np.asarray(each) for name, each in held.items() if not each.dtype.is_complex}

    def dependencies(self, graph_def: Any) -> list[Any]:
        """The objects that a SavedModel must hold for that graph to run."""
        used = {node.name for node in graph_def.node if node.name in self.captures}
        if any(self.captures[name].dtype in (tf.resource, tf.string) for name in used - self.variables.keys()):
            return [self.model]
        return [variable for name, variable in self.variables.items() if name in used]

    def to_function(self, graph_def: Any, assets: Mapping[str, Any]) -> Any:
        """A concrete function with this signature. `assets` replace tensors of the graph, by name."""
        imported = self._import(graph_def, assets)

        def serve(*arguments: Any) -> Any:
            results = imported(*arguments)
            for result, original in zip(results, self.function.outputs, strict=True):
                result.set_shape(original.shape)
            return tf.nest.pack_sequence_as(self.function.structured_outputs, results, expand_composites=True)

        return tf.function(serve, autograph=False).get_concrete_function(*self.specs)

    def arguments(self, given: Any) -> list[Any]:
        """A dict is by keyword, a list or tuple by position, and anything else one argument."""
        names = [spec.name for spec in self.specs]
        values = list(given) if isinstance(given, list | tuple) else [given]
        if isinstance(given, Mapping):
            values = [given[name] for name in names] if given.keys() == set(names) else []
        if len(values) != len(names):
            raise ValueError(f"each item of an input function must have exactly these inputs: {', '.join(names)}")
        return [tf.convert_to_tensor(value, spec.dtype) for value, spec in zip(values, self.specs, strict=True)]

    def observe(self, engines: list[Segment], feeds: Iterable[Any], see: Callable[[Segment, Sample], None]) -> None:
        """Shows the inputs of each engine, each time that it would run. TensorFlow computes those inside the graph."""
        if all(name in self.inputs for engine in engines for name in engine.inputs):
            for feed in feeds:
                arrays = dict(zip(self.inputs, map(np.array, self.arguments(feed)), strict=True))
                for engine in engines:
                    see(engine, {name: arrays[name] for name in engine.inputs})
            return
        graph_def = tf.compat.v1.GraphDef()
        graph_def.CopyFrom(self.graph_def)
        nodes = {node.name: node for node in graph_def.node}
        with tf.Graph().as_default():  # It keeps the observers alive, and the import below has a graph of its own.
            observers = [_observer(engine, nodes, see) for engine in engines]
        for engine, observer in zip(engines, observers, strict=True):
            graph_def.node.append(observer.node_def)
            graph_def.node[-1].input[:] = engine.inputs
            for name in engine.ops:
                nodes[name].input.append(f"^{observer.name}")
        run = self._import(graph_def, {})
        for feed in feeds:
            run(*self.arguments(feed))

    def _lift(self, node: Any) -> Any:
        """What replaces a variable that lives in a loaded graph of TensorFlow 1, and so would not be saved again."""
        is_handle = node.op == "VarHandleOp"
        with self.model.graph.as_default() as graph:
            source, dtype = graph.get_tensor_by_name(f"{node.name}:0"), node.attr["dtype"].type
            read = tf.raw_ops.ReadVariableOp(resource=source, dtype=dtype) if is_handle else tf.identity(source)
        value = self.model.prune([], read)()
        if not is_handle:
            attributes = {"dtype": {"type": dtype}, "value": {"tensor": tf.make_tensor_proto(value)}}
            return tf.compat.v1.NodeDef(name=node.name, op="Const", attr=attributes)
        self.variables[node.name] = tf.Variable(value)
        self.captures[node.name] = self.variables[node.name].handle
        attributes = {"dtype": {"type": tf.resource.as_datatype_enum}}
        return tf.compat.v1.NodeDef(name=node.name, op="Placeholder", attr=attributes)

    def _import(self, graph_def: Any, assets: Mapping[str, Any]) -> Any:
        def body(*arguments: Any) -> Any:
            present = {node.name for node in graph_def.node}
            bound = {**dict(zip(self.inputs, arguments, strict=True)), **self.captures, **assets}
            graph = tf.compat.v1.get_default_graph()
            with graph.name_scope("tensorkiln_bound"):
                mapping = {f"{name}:0": tf.identity(value) for name, value in bound.items() if name in present}
            return tf.graph_util.import_graph_def(graph_def, mapping, self.outputs, name="")

        specs = [tf.TensorSpec(spec.shape, spec.dtype, f"tensorkiln_input_{n}") for n, spec in enumerate(self.specs)]
        return tf.compat.v1.wrap_function(body, specs)


def _observer(engine: Segment, nodes: Mapping[str, Any], see: Callable[[Segment, Sample], None]) -> Any:
    def observe(*arrays: Any) -> None:
        see(engine, dict(zip(engine.inputs, map(np.array, arrays), strict=True)))

    ends = (tensor.partition(":") for tensor in engine.inputs)
    types = [nodes[node].attr["_output_types"].list.type[int(index or 0)] for node, _, index in ends]
    stand_ins = [tf.compat.v1.placeholder(tf.as_dtype(number)) for number in types]
    return tf.compat.v1.py_func(observe, stand_ins, [], name=f"{engine.name}/observer")

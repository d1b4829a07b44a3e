import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import tensorflow as tf

from .. import _core
from .._options import FilePath, Options, encode_path, to_native


@dataclass(frozen=True)
class Segment:
    name: str
    """Of its TensorkilnEngine node."""
    path: Path
    inputs: list[str]
    """Tensors of the original graph."""
    ops: dict[str, str]
    """The op of each node that it replaces, by name."""


@dataclass(frozen=True)
class LeftOut:
    name: str
    op: str
    reason: str


@dataclass(frozen=True)
class Conversion:
    graph_def: Any
    engines: list[Segment]
    left_out: list[LeftOut]
    """The nodes that still do work in TensorFlow."""


def annotate(graph_def: Any, graph: Any) -> None:
    """Gives each node the types and shapes of its results, from a graph that it was imported into."""
    for node in graph_def.node:
        results = graph.get_operation_by_name(node.name).outputs
        node.attr["_output_types"].list.type[:] = [result.dtype.base_dtype.as_datatype_enum for result in results]
        shapes = tf.compat.v1.AttrValue.ListValue(shape=[result.shape.as_proto() for result in results])
        node.attr["_output_shapes"].list.CopyFrom(shapes)


def convert_annotated(
    graph_def: Any,
    outputs: Iterable[str],
    folder: FilePath,
    minimum_segment_size: int,
    native_fallback: bool,
    options: Mapping[str, Any],
    variables: Mapping[str, Any],
    inputs: Iterable[str] = (),
    denied_ops: Iterable[str] = (),
) -> Conversion:
    converted, engines, nodes = _core.convert_graph_def(
        graph_def.SerializeToString(),
        list(outputs),
        list(inputs),
        variables,
        encode_path(folder),
        minimum_segment_size,
        list(denied_ops),
        bool(native_fallback),
        to_native(options),
    )
    segments = [Segment(name, Path(os.fsdecode(path)), tensors, {}) for name, path, tensors in engines]
    for name, op, engine, _ in nodes:
        if engine >= 0:
            segments[engine].ops[name] = op
    left_out = [LeftOut(name, op, reason) for name, op, engine, reason in nodes if engine < 0]
    return Conversion(tf.compat.v1.GraphDef.FromString(converted), segments, left_out)


def convert_graph_def(
    graph_def: Any,
    outputs: Iterable[str],
    folder: FilePath,
    device: str = "auto",
    precision: str | None = None,
    *,
    inputs: Iterable[str] = (),
    minimum_segment_size: int = 3,
    denied_ops: Iterable[str] = (),
    native_fallback: bool = True,
    **options: Unpack[Options],
) -> Conversion:
    """Converts a frozen graph. The new graph reads its engine files from `folder`.

    Args:
        inputs: Nodes besides the placeholders that will be fed.
        options: `profiles`, `samples`, `strategy` and `threads`, as `compile` takes them.
    """
    if minimum_segment_size < 1:
        raise ValueError(f"minimum_segment_size must be positive, not {minimum_segment_size}")
    annotated = tf.compat.v1.GraphDef()
    annotated.CopyFrom(graph_def)
    with tf.Graph().as_default() as graph:
        tf.graph_util.import_graph_def(annotated, name="")
    annotate(annotated, graph)
    settings = {"device": device, "precision": precision, **options}
    return convert_annotated(
        annotated, outputs, folder, minimum_segment_size, native_fallback, settings, {}, inputs, denied_ops
    )

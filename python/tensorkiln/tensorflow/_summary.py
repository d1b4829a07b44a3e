from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import tensorflow as tf

from ._graph_def import Conversion, Segment

# Each column's title, and its share of the line.
COLUMNS = {
    "Engine": 0.15,
    "Device": 0.06,
    "# Nodes": 0.06,
    "# Inputs": 0.06,
    "# Outputs": 0.07,
    "Input DTypes": 0.13,
    "Output DTypes": 0.13,
    "Input Shapes": 0.17,
    "Output Shapes": 0.17,
}


def _row(cells: Iterable[object], line_length: int) -> str:
    widths = (int(share * line_length) - 1 for share in COLUMNS.values())
    texts = zip(map(str, cells), widths, strict=True)
    return " ".join(f"{text[: width - 3]}..." if len(text) > width else text.ljust(width) for text, width in texts)


def _sizes(node: Any, index: int) -> list[int] | None:
    shapes = node.attr["_output_shapes"].list.shape
    return None if index >= len(shapes) or shapes[index].unknown_rank else [axis.size for axis in shapes[index].dim]


def _cells(engine: Segment, nodes: dict[str, Any]) -> list[object]:
    attributes = nodes[engine.name].attr
    taken, given = ([tf.as_dtype(number).name for number in attributes[key].list.type] for key in ("Tin", "Tout"))
    ends = (tensor.partition(":") for tensor in engine.inputs)
    input_shapes = [_sizes(nodes[name], int(index or 0)) for name, _, index in ends]
    output_shapes = [_sizes(nodes[f"{engine.name}/output_{index}"], 0) for index in range(len(given))]
    device = attributes["device"].s.decode()
    return [engine.name, device, len(engine.ops), len(taken), len(given), taken, given, input_shapes, output_shapes]


def summarize(conversion: Conversion, original: Any, line_length: int, detailed: bool) -> Iterator[str]:
    nodes = {node.name: node for graph_def in (conversion.graph_def, original) for node in graph_def.node}
    yield _row(COLUMNS, line_length)
    yield "=" * line_length
    for engine in conversion.engines:
        yield _row(_cells(engine, nodes), line_length)
        if detailed:
            yield from (f"    - {op}: {count}x" for op, count in sorted(Counter(engine.ops.values()).items()))
    yield "=" * line_length
    if detailed:
        for (op, reason), count in sorted(Counter((node.op, node.reason) for node in conversion.left_out).items()):
            yield f"Left in TensorFlow: {op}, {count}x: {reason}"
    converted = sum(len(engine.ops) for engine in conversion.engines)
    total = converted + len(conversion.left_out)
    yield f"[*] Total number of engines: {len(conversion.engines)}"
    yield f"[*] % of OPs Converted: {100 * converted / max(total, 1):.2f}% [{converted}/{total}]"

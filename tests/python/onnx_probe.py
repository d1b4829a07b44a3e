"""Runs tests/tools/onnx_probe.cpp, which is built beside the package under test.

As a script, it writes the table of operators in docs/operators.md.
"""

import itertools
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from command import PACKAGE

TOOL = PACKAGE.parents[1] / "onnx_probe"
PAGE = Path(__file__).parents[2] / "docs/operators.md"
needs_probe = pytest.mark.skipif(not TOOL.exists(), reason="onnx_probe was not built: it needs the option KILN_TESTS")


def operators():
    """The importer's table, as (family, domain, name)."""
    listing = subprocess.run([TOOL, "operators"], capture_output=True, text=True, check=True).stdout
    return [tuple(line.split("\t")) for line in listing.splitlines()]


def page_with_table():
    rows = [
        f"| {family}{f' (`{domain}`)' if domain else ''} | {', '.join(sorted(name for *_, name in members))} |\n"
        for (family, domain), members in itertools.groupby(operators(), lambda entry: entry[:2])
    ]
    return re.sub(r"(\| Family \| Operators \|\n.*\n)(\|.*\n)*", lambda old: old[1] + "".join(rows), PAGE.read_text())


def interpret(model, feed, like, path):
    """The interpreter's results, which must have the types and sizes of the arrays `like`."""
    graph = onnx.GraphProto(node=model.graph.node, initializer=model.graph.initializer, output=model.graph.output)
    graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in feed.items())
    path.write_bytes(onnx.ModelProto(graph=graph, opset_import=model.opset_import).SerializeToString())
    done = subprocess.run([TOOL, path], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    ends = np.cumsum([array.nbytes for array in like])
    assert len(done.stdout) == ends[-1]
    return [
        np.frombuffer(done.stdout[end - array.nbytes : end], array.dtype).reshape(array.shape)
        for array, end in zip(like, ends, strict=True)
    ]


if __name__ == "__main__":
    PAGE.write_text(page_with_table())

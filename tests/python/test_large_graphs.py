"""The graphs of bench.building against ONNX Runtime."""

import pytest
from harness import assert_matches
from onnx_cases import reference_session

import tensorkiln
from bench.large_graphs import KINDS, large_graph

# A chain that would overflow the stack as one region, and more temporaries than are planned pair by pair.
LARGE = [
    pytest.param(kind, nodes, marks=pytest.mark.slow)
    for kind, nodes in (("chain", 50_000), ("fan", 13_000), ("images", 20_000))
]


@pytest.mark.parametrize(("kind", "nodes"), [*((kind, 600) for kind in KINDS), ("weights", 4200), *LARGE])
def test_matches_onnxruntime(kind, nodes, save_model, cpu):
    model, feed = large_graph(kind, nodes)
    outputs = tensorkiln.compile(save_model(model), cpu).run(feed)
    for actual, expected in zip(outputs.values(), reference_session(model).run(None, feed), strict=True):
        assert_matches(actual, expected)

"""ONNX's own node tests, through tensorkiln.onnx.backend and with ONNX's own comparison.

In scope are those of the standard domain whose inputs and outputs are tensors of the types that engines take.
"""

import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import helper
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import tensorkiln
from tensorkiln.onnx import backend

TYPES = "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT16 BFLOAT16 FLOAT DOUBLE"
LINES = (Path(__file__).parent / "data/node_exclusions.txt").read_text().splitlines()
EXCLUSIONS = dict(line.split(": ", 1) for line in LINES if not line.startswith("#"))


def is_in_scope(case):
    graph = case.model.graph
    types = {onnx.TensorProto.DataType.Name(port.type.tensor_type.elem_type) for port in [*graph.input, *graph.output]}
    return types <= set(TYPES.split()) and not any(node.domain for node in graph.node)


def reason_to_exclude(case):
    return next((reason for pattern, reason in EXCLUSIONS.items() if re.fullmatch(f"test_{pattern}", case.name)), None)


with warnings.catch_warnings(action="ignore"):
    CASES = list(filter(is_in_scope, load_model_tests(kind="node")))


def arrays(tensors):
    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in tensors]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node(case, device):
    if reason := reason_to_exclude(case):
        pytest.xfail(reason)
    prepared = backend.prepare(case.model, device.upper())
    for inputs, expected in case.data_sets:
        Runner.assert_similar_outputs(arrays(expected), prepared.run(arrays(inputs)), case.rtol, case.atol)


def test_at_most_one_in_fifty_is_excluded():
    assert sum(reason_to_exclude(case) is not None for case in CASES) <= 0.02 * len(CASES)


def test_takes_inputs_and_gives_outputs_by_position_or_name(device):
    model = onnx.parser.parse_model('<opset_import: ["": 20]> g (float[N] x) => (float[N] y) { y = Neg(x) }')
    x = np.array([1, -2], np.float32)
    for inputs in (x, [x], {"x": x}):
        outputs = backend.run_model(model, inputs, device.upper())
        assert outputs[0].tolist() == outputs["y"].tolist() == [-1, 2]
    with pytest.raises(tensorkiln.Error, match="takes 1 inputs, but is given 2"):
        backend.run_model(model, [x, x], device.upper())


def test_runs_one_node(device):
    node = helper.make_node("Clip", ["x", "", "high"], ["y"])
    [y] = backend.run_node(node, [np.array([1, 5], np.float16), np.float16(2)], device.upper())
    np.testing.assert_array_equal(y, np.array([1, 2], np.float16), strict=True)


def test_knows_its_devices(device):
    assert backend.supports_device(device.upper())
    assert not backend.supports_device("CUDA:99")

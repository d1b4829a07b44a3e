"""Tiny graphs of the kinds that engines get wrong, with the right answers. A case's runs share one engine."""

import json
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

import tensorkiln

CASES = [json.loads(line) for line in (Path(__file__).parent / "data/edge_cases.jsonl").read_text().splitlines()]
TOLERANCES = {"fp32": 1e-5, "fp16": 3e-3}


def arrays(tensors):
    return {name: np.array(t["values"], t["dtype"]).reshape(t["shape"]) for name, t in tensors.items()}


def engine_for(case, build, precision="fp32"):
    return build(onnx.parser.parse_model(case["model"]), arrays(case["initializers"]), precision=precision)


@pytest.mark.parametrize(
    ("case", "precision"),
    [
        pytest.param(case, precision, id=f"{case['name']}-{precision}")
        for case in CASES
        for precision in case["precisions"]
    ],
)
def test_gives_the_right_answer(case, precision, build):
    engine = engine_for(case, build, precision)
    for run in case["runs"]:
        if run.get("error"):
            with pytest.raises(tensorkiln.Error):
                engine.run(arrays(run["inputs"]))
            continue
        outputs = engine.run(arrays(run["inputs"]))
        assert outputs.keys() == run["outputs"].keys()
        for name, expected in arrays(run["outputs"]).items():
            if expected.dtype.kind == "f":
                tolerance = TOLERANCES[precision]
                np.testing.assert_allclose(outputs[name], expected, rtol=tolerance, atol=tolerance, strict=True)
            else:
                np.testing.assert_array_equal(outputs[name], expected, strict=True)

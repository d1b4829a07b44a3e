"""Each of TensorFlow's converters in the harness. The cases are in data/tensorflow_operators.txt."""

import re
from pathlib import Path

import pytest
from byte_steps import byte_steps
from harness import check, parameters, quick_ones
from harness_cases import read_cases
from tensorflow_jobs import runs_of
from test_tensorflow import ops_in

VARIANTS = read_cases("tensorflow_operators.txt")
QUICK = set(map(str, quick_ones(VARIANTS)))
ROOT = Path(__file__).parents[2]


def written(tensorflow, is_quick):
    job = "quick_operators" if is_quick else "slow_operators"
    names = "\n".join(name for name in map(str, VARIANTS) if (name in QUICK) == is_quick)
    return tensorflow.reference(job, prepare=lambda folder: (folder / f"{job}.names").write_text(names))


@pytest.mark.parametrize("variant", parameters(VARIANTS))
def test_operator(tensorflow, variant, device):
    model = written(tensorflow, str(variant) in QUICK) / f"{variant}.pb"
    engine = check(variant, model, device, runs_of(model))
    if variant.name == "dilation-by-blocks":
        assert b"SpaceToBatchND" in model.read_bytes()
        assert ops_in(engine)["transpose"] == 0
    if variant.name == "quantized-product" and device == "cpu":
        assert len(byte_steps(engine)) == 1


def test_every_converter_has_a_case_and_is_documented(tensorflow):
    sources = "".join(path.read_text() for path in (ROOT / "src" / "import" / "tensorflow").glob("*.cpp"))
    tables = "".join(re.findall(r"Operator k\w+Operators\[\] = \{(.*?)\n\};", sources, re.DOTALL))
    converters = set(re.findall(r'\{"(\w+)",', tables))
    in_cases = set((written(tensorflow, True) / "quick_operators.ops").read_text().split())
    nested = (tensorflow.small_models() / "nested" / "saved_model.pb").read_bytes()
    assert {op for op in converters - in_cases if f"\x12{chr(len(op))}{op}".encode() not in nested} == set()
    assert converters - set(re.findall(r"\w+", (ROOT / "docs" / "tensorflow.md").read_text())) == set()
    assert len(converters) > 150

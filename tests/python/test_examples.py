"""Runs the Python examples. test_install.py builds those in C and C++."""

import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import tensorkiln

EXAMPLES = Path(__file__).parents[2] / "examples"


def run_example(name, *arguments, python=sys.executable, **options):
    result = subprocess.run([python, EXAMPLES / name, *arguments], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def differences(printed):
    return [float(each) for each in re.findall(r"difference is (\S+)", printed)]


def test_python():
    assert "Stoneware" in run_example("rank_sentences.py").splitlines()[2]


def test_pytorch(tmp_path):
    assert differences(run_example("from_pytorch.py", cwd=tmp_path)) == pytest.approx([0] * 3, abs=1e-4)
    assert tensorkiln.load(tmp_path / "block.kiln").inputs[0].optimum == (2, 128, 64)


@pytest.mark.parametrize(
    ("framework", "reference", "count"), [("tensorflow", "tensorflow", 2), ("paddle", "paddle3", 1)]
)
def test_other_frameworks(reference_python, framework, reference, count):
    printed = run_example(f"from_{framework}.py", python=reference_python(reference))
    assert differences(printed) == pytest.approx([0] * count, abs=1e-5)


def test_serving():
    pytest.importorskip("ray")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    assert 0.4 < float(run_example("serve.py", str(port)).removeprefix("Similarity:")) < 0.9

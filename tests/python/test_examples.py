"""Runs the Python examples. test_install.py builds those in C and C++."""

import re
import socket
import subprocess
import sys
from pathlib import Path

import tensorkiln

EXAMPLES = Path(__file__).parents[2] / "examples"


def run_example(name, *arguments, python=sys.executable, **options):
    result = subprocess.run([python, EXAMPLES / name, *arguments], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_python():
    assert "Stoneware" in run_example("rank_sentences.py").splitlines()[2]


def test_pytorch(tmp_path):
    differences = re.findall(r"difference is (\S+)", run_example("from_pytorch.py", cwd=tmp_path))
    assert [float(each) < 1e-4 for each in differences] == [True] * 3
    assert tensorkiln.load(tmp_path / "block.kiln").inputs[0].optimum == (2, 128, 64)


def test_serving():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    assert 0.4 < float(run_example("serve.py", str(port)).removeprefix("Similarity:")) < 0.9

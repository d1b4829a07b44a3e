"""Operators that users define, in a shared library or in Python."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from command import run_command

import tensorkiln
from tensorkiln import ArrayType

ROOT = Path(__file__).parents[2]


def model_of(graph):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20, "com.example": 1]> g {graph}')


DIFFERENCES = "(float[N,M] x) => (y) { e = Abs(x) [diff] d = com.example.Differences<lag = 2>(e) y = Neg(d) }"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("operators") / "differences.so"
    compiler = ["nvcc", "-Xcompiler", "-fPIC"] if shutil.which("nvcc") else ["g++", "-x", "c++", "-fPIC"]
    source = ROOT / "examples/operators/differences.cu"
    subprocess.run([*compiler, "-shared", "-I", ROOT / "include", source, "-o", path], check=True)
    return path


def test_a_library_of_operators(library, build):
    tensorkiln.load_operators(library)
    engine = build(model_of(DIFFERENCES))
    assert engine.outputs[0].shape[0] == "N"
    (step,) = (step for step in engine.steps if step.summary == "custom")
    assert step.device == (engine.device if shutil.which("nvcc") or engine.device == "cpu" else "host")
    for shape in ((3, 700), (1, 2), (0, 5)):
        x = np.random.default_rng(0).random(shape, np.float32)
        np.testing.assert_array_equal(engine.run({"x": x})["y"], x[:, :-2] - x[:, 2:], strict=True)
    with pytest.raises(tensorkiln.Error, match=r'node "diff".*the lag must lie within'):
        engine.run({"x": np.ones((1, 1), np.float32)})


def test_the_command_and_an_engine_file_need_the_library(library, save_model, device, tmp_path):
    engine, x = tmp_path / "engine.kiln", tmp_path / "x.npy"
    np.save(x, np.array([[1, 2, 4]], np.float32))
    run_command("build", save_model(model_of(DIFFERENCES)), "-o", engine, "--operators", library, "-d", device)
    refused = run_command("run", engine, "-i", x, "-o", tmp_path, "-d", device, check=False)
    assert '"com.example.Differences" is not registered' in refused.stderr
    run_command("run", engine, "-i", x, "-o", tmp_path, "--operators", library, "-d", device)
    assert np.load(tmp_path / "y.npy").tolist() == [[-3]]


def test_says_why_a_library_does_not_load(tmp_path):
    with pytest.raises(tensorkiln.Error, match=r"absent\.so"):
        tensorkiln.load_operators(tmp_path / "absent.so")
    with pytest.raises(tensorkiln.Error, match="does not define kiln_operators"):
        tensorkiln.load_operators(tensorkiln._core.__file__)


def test_the_python_example():
    result = subprocess.run([sys.executable, ROOT / "examples/operators/median.py"], capture_output=True, text=True)
    assert result.stdout.strip() == "[[-1.0, 0.0, 7.0], [2.0, -2.0, 0.0]]", result.stderr


def test_attributes_and_several_outputs_inside_a_loop(build):
    seen = {}

    def infer(x, number, **attributes):
        seen.update(attributes)
        return ArrayType(x.dtype, [x.shape[0] * x.shape[1], 1]), ArrayType(np.int32, [])

    def run(x, number, scale, **_):
        return x.reshape(-1, 1) * np.float32(scale), np.int32(number * 2)

    tensorkiln.register_operator("com.example.Pair", infer=infer, cpu=run)
    engine = build(
        model_of("""(float[N,M] x, int64 n) => (y, z) {
          y, z = Loop<body = b (int64 i, bool c, float[?,?] h) => (bool d, next, row) {
            d = Identity(c)
            next, row = com.example.Pair<scale = 0.5, axes = [1, -2], mode = "é", names = ["a", "b"]>(h, i)
          }>(n, "", x) }""")
    )
    outputs = engine.run({"x": np.full((2, 3), 8, np.float32), "n": np.array(3)})
    assert outputs["y"].tolist() == [[1]] * 6
    assert outputs["z"].tolist() == [0, 2, 4]
    assert seen == {"scale": 0.5, "axes": [1, -2], "mode": "é", "names": ["a", "b"]}


def test_a_size_that_only_looks_like_an_inputs(build):
    tensorkiln.register_operator(
        "com.example.Head", infer=lambda x: ArrayType(x.dtype, [min(x.shape[0], 50000)]), cpu=lambda x: x[:50000]
    )
    engine = build(model_of("(float[N] x) => (y) { y = com.example.Head(x) }"))
    assert [len(engine.run({"x": np.ones(n, np.float32)})["y"]) for n in (7, 50001)] == [7, 50000]


@pytest.mark.parametrize(
    ("run", "message"), [(lambda x: 1 / 0, "ZeroDivisionError"), (lambda x: x[:1], r"gave the shape \(1,\)")]
)
def test_a_failure_names_the_node(run, message, build):
    tensorkiln.register_operator("com.example.Broken", infer=lambda x: x, cpu=run)
    engine = build(model_of("(float[N] x) => (y) { [culprit] y = com.example.Broken(x) }"))
    with pytest.raises(tensorkiln.Error, match=f'(?s)node "culprit".*{message}'):
        engine.run({"x": np.ones(3, np.float32)})

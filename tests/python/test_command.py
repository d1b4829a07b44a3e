import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from command import run_command
from models import DENSE, LOOKUP, W, dense, identity, rows
from numpy.testing import assert_array_equal

import tensorkiln


@pytest.fixture
def model(save_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return save_model(DENSE, w=W).rename(tmp_path / "dense.onnx").name


def test_build_inspect_and_run(model, device):
    built = run_command("build", model, "-d", device, "-p", "bf16", "--shape", "x=1x3:4x3:8x3")
    assert built.stdout == "dense.kiln\n"
    assert f"for {device}" in built.stderr
    report = run_command("inspect", "dense.kiln", "-d", device, "--steps").stdout
    for line in "precision  bf16", "input      x float32[batch, 3], tuned for [4, 3]", "matmul":
        assert line in report
    assert " = fused " in run_command("inspect", "dense.kiln", "-d", device, "--lowered").stdout

    np.save("x.npy", rows(5))
    ran = run_command("run", "dense.kiln", "-d", device, "-i", "x=x.npy", "-o", "out", "--quiet")
    assert ran.stdout == "y float32[5, 2] -> out/y.npy\ndoubled float32[5, 3] -> out/doubled.npy\n"
    assert_array_equal(np.load("out/y.npy"), dense(rows(5)), strict=True)


@pytest.mark.parametrize(
    ("dtype", "x"),
    [
        ("float32", np.asfortranarray(np.arange(24, dtype="f").reshape(2, 3, 4))),
        ("double", np.arange(3, dtype=">f8")),
        ("float16", np.array(1.5, "e")),
        ("bool", np.array([True, False])),
        ("uint16", np.zeros((0, 2), "H")),
        ("int64", np.array([-5, 7], "i")),
    ],
)
def test_npy_files_agree_with_numpy(save_model, tmp_path, dtype, x):
    np.save(tmp_path / "x.npy", x)
    model = save_model(identity(dtype.removesuffix("32"), str(list(x.shape)) if x.ndim else ""))
    run_command("run", model, "-i", "x.npy", cwd=tmp_path)
    assert_array_equal(np.load(tmp_path / "y.npy"), x.astype(dtype), strict=True)


def test_unnamed_files_fill_the_other_inputs_and_none_is_replaced(save_model, tmp_path):
    model = save_model("m (float[n] a, float[n] b) => (float[n] y) { y = Sub(a, b) }")
    np.save(tmp_path / "a.npy", np.float32([5]))
    np.save(tmp_path / "b.npy", np.float32([3]))
    run_command("run", model, "-i", "b=b.npy", "-i", "a.npy", cwd=tmp_path)
    again = run_command("run", model, "-i", "a.npy", "-i", "b=y.npy", cwd=tmp_path, check=False)
    assert "would replace an input" in again.stderr
    assert_array_equal(np.load(tmp_path / "y.npy"), [2])


def test_output_names_never_become_paths(save_model, tmp_path):
    model = onnx.load(save_model(DENSE, w=W))
    for node, output, name in zip(model.graph.node[1:], model.graph.output, ["../y", "..:y"], strict=True):
        node.output[0] = output.name = name
    np.save(tmp_path / "x.npy", rows(1))
    run_command("run", save_model(model), "-i", "x.npy", "-o", "out", cwd=tmp_path)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["___y.npy", "___y_1.npy"]


def test_bench(save_model, device):
    arguments = "bench", save_model(LOOKUP), "-d", device, "-s", "ids=2x7", "-n", "3", "--profile"
    report = json.loads(run_command(*arguments, "--json").stdout)
    assert (report["inputs"], report["runs"]) == ({"ids": [2, 7], "scale": [2, 7]}, 3)
    assert 0 < report["min_ms"] <= report["ms"] <= report["p99_ms"]
    assert all(step["bytes"] > 0 for step in report["steps"])
    table = run_command(*arguments, "--from-host").stdout
    assert "the median of 3 runs" in table
    assert report["steps"][0]["summary"] in table


def test_doctor_agrees_with_auto(model):
    taken = tensorkiln.compile(model).device.split(":")[0]
    assert f"`auto` takes {taken}" in run_command("doctor").stdout


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "Subcommands"),
        ("build", 2, "model is required"),
        ("bench dense.onnx -n 0", 2, "--runs"),
        ("build absent.onnx", 1, "cannot read absent.onnx"),
        ("build dense.onnx -o absent/engine", 1, "its folder does not exist"),
        ("build dense.onnx -o dense.onnx", 1, "would replace the model"),
        ("build dense.onnx -s x=1x", 1, "cannot read --shape"),
        ("build dense.onnx -s x=1x3:2x3", 1, "cannot read --shape"),
        ("build dense.onnx -s x=1x3:2:2x3", 1, "cannot read --shape"),
        ("run dense.onnx", 1, 'input "x" is missing'),
        ("run dense.onnx -i x.npy -i x.npy", 1, "2 inputs were given"),
        ("run dense.onnx -i dense.onnx", 1, "not a .npy file"),
        ("run dense.onnx -i short.npy", 1, "its length does not match its shape"),
        ("run dense.onnx -i text.npy", 1, "not booleans, integers or floats"),
        ("doctor -d cuda:999", 1, "cannot use cuda:999"),
    ],
)
def test_mistakes(model, tmp_path, line, status, message):
    np.save("x.npy", rows(2))
    np.save("text.npy", ["a"])
    (tmp_path / "short.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-1])
    result = run_command(*line.split(), check=False)
    assert result.returncode == status
    assert message in result.stderr


def test_python_starts_the_command():
    printed = subprocess.check_output([sys.executable, "-m", "tensorkiln", "--version"], text=True)
    assert printed == f"tensorkiln {tensorkiln.__version__}\n"

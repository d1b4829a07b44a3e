import json
import socket
import subprocess
import sys
from pathlib import Path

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
    arguments = "bench", save_model(LOOKUP), "-d", device, "-s", "ids=2x7", "-n", "3", "--warmup-ms", "0"
    report = json.loads(run_command(*arguments, "--streams", "2", "--json").stdout)
    assert (report["inputs"], report["runs"]) == ({"ids": [2, 7], "scale": [2, 7]}, 6)
    latency = report["times_ms"]["latency"]
    assert 0 < latency["min"] <= latency["median"] == report["ms"] <= latency["p90"] <= latency["p99"] == latency["max"]
    assert ("host_to_device" in report["times_ms"]) == (device == "cuda")
    assert "over 3 runs on 1 stream" in run_command(*arguments, "--from-host").stdout


def test_the_profile_sets_each_step_against_the_limits(model, device):
    arguments = "bench", model, "-d", device, "-s", "x=64x3", "-n", "1", "--warmup-ms", "0", "--profile"
    report = json.loads(run_command(*arguments, "--json").stdout)
    [step] = [step for step in report["steps"] if "matmul" in step["summary"]]
    assert (step["operations"], step["bytes"], step["precision"]) == (2 * 64 * 3 * 2, 4 * (64 * 5 + 6), "fp32")
    assert [node["op"] for node in step["nodes"]] == ["MatMul", "Relu"]
    limits = report["limits"]
    assert step["memory_floor_ms"] == pytest.approx(1e3 * step["bytes"] / limits["bytes_per_second"])
    assert step["arithmetic_floor_ms"] == pytest.approx(1e3 * 768 / limits["operations_per_second"]["fp32"])
    assert step["summary"] in run_command(*arguments).stdout


def test_every_command_prints_json(model, device):
    def printed(*arguments):
        return json.loads(run_command(*arguments, "-d", device, "--json").stdout)

    np.save("x.npy", rows(5))
    assert printed("build", model)["engine"] == "dense.kiln"
    assert printed("inspect", model)["inputs"][0]["shape"] == ["batch", 3]
    assert printed("run", model, "-i", "x.npy")["outputs"][0]["shape"] == [5, 2]
    assert "device" in printed("doctor")["devices"][device]


def test_lines_of_trtexec_can_be_pasted(model, device, tmp_path):
    shapes = "--minShapes=x:1x3 --optShapes='x':4x3 --maxShapes=x:8x3 --profile=1 --optShapes=x:64x3"
    line = f"build --onnx={model} --saveEngine=a.plan {shapes} --fp16 --memPoolSize=workspace:2048 --duration=1"
    assert "no effect here: --memPoolSize" in run_command(*line.split(), "-d", device).stderr
    engine = tensorkiln.load("a.plan", device)
    assert (engine.precision, engine.inputs[0].optimum) == ("fp16", (4, 3))

    rows(5).tofile("x.bin")
    line = (
        "--loadEngine=a.plan --shapes=x:5x3 --loadInputs=x:x.bin --warmUp=0 --duration=0 --iterations=4 --infStreams=2 "
        "--threads --useCudaGraph --noDataTransfers --percentile=50,99.5 --dumpOutput --exportTimes=times.json "
        "--exportProfile=profile.json --exportOutput=output.json --exportLayerInfo=layers.json"
    )
    printed = run_command(*line.split(), "--device=0" if device == "cuda" else "--device=cpu").stdout
    assert "p99.5" in printed
    assert "y (5x2)" in printed
    files = {path.stem: json.loads(path.read_text()) for path in tmp_path.glob("*.json")}
    assert [run["latencyMs"] > 0 for run in files["times"]] == [True] * 8
    assert len(files["profile"]) - 1 == len(files["layers"]["Layers"]) == len(engine.steps)
    assert files["output"][0] == {"name": "y", "dimensions": "5x2", "values": dense(rows(5)).ravel().tolist()}


def test_int8_is_timed_without_samples_but_never_saved(model, device):
    line = f"--onnx={model} --int8 --fp16 --warmUp=0 -n1 -d {device}".split()
    assert " in int8" in run_command(*line).stdout
    assert "samples" in run_command(*line, "--saveEngine=a.kiln", check=False).stderr
    Path("cache").write_text("TRT-8601-EntropyCalibration2\nx: 3c010a14\n")
    assert "TensorRT's cache" in run_command(*line, "--calib=cache", check=False).stderr
    assert not Path("a.kiln").exists()


@pytest.mark.parametrize("x", [np.float16([-1.5, 6e-8, 65504]), np.int8([-128, 5]), np.uint64([2**64 - 1])])
def test_dumped_outputs_are_exact(save_model, tmp_path, x):
    np.save(tmp_path / "x.npy", x)
    flags = f"--loadInputs=x:{tmp_path / 'x.npy'}", "--dumpOutput", "--json", "--warmUp=0", "-n1"
    report = json.loads(run_command("bench", save_model(identity(x.dtype.name)), *flags).stdout)
    assert report["outputs"][0]["values"] == x.tolist()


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
        ("build --onnx=dense.onnx --optShapes=x:1x", 1, "--optShapes=x:1x: it takes shapes"),
        ("build --onnx=dense.onnx --minShapes=x:1 --optShapes=x:1x3", 1, "different ranks"),
        ("build --onnx=dense.onnx --staticPlugins=a.so", 1, "plugins cannot be loaded"),
        ("bench --onnx=dense.onnx --fp17", 2, "--fp17"),
        ("bench --onnx=dense.onnx --warmUp=soon", 1, "it takes a number"),
        ("bench --onnx=dense.onnx --loadInputs=x:dense.onnx", 1, "Give its shape with --shapes"),
        ("bench --onnx=dense.onnx --loadInputs=z:x.bin", 1, 'no input "z"'),
        ("bench --onnx=dense.onnx --exportTimes=dense.onnx", 1, "would replace the model"),
        ("inspect dense.onnx --html dense.onnx", 1, "would replace the model"),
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


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [("--max-batch=many", 2, "--max-batch"), ("--port=70000", 1, "cannot listen"), ("--precision=fp17", 1, "fp17")],
)
def test_serve_is_handed_to_python(model, monkeypatch, flags, status, message):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    result = run_command("serve", model, f"--port={port}", flags, check=False)
    assert (result.returncode, message in result.stderr) == (status, True)


def test_an_unknown_rank_does_not_look_like_a_scalar(save_model, device):
    model = save_model("m (float[] x) => (y) { y = Neg(x) }")
    assert "x float32[...]" in run_command("inspect", model, "-d", device).stdout

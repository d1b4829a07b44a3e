"""Paths, permissions, locales and files as users have them."""

import io
import locale
import os
import pickle
import shutil
import struct
import subprocess
import tarfile
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from command import run_command, run_script
from models import DENSE, PADDLE, W, dense, rows
from numpy.testing import assert_array_equal

import tensorkiln
from tensorkiln import paddle as inference

NAMES = ["two words", "модель 模型 🙂", os.fsdecode(b"caf\xe9"), "a=b,c:{0}%s'\""]


@pytest.mark.parametrize("name", NAMES, ids=range(len(NAMES)))
def test_any_path_serves(save_model, device, tmp_path, name):
    folder = tmp_path / name
    folder.mkdir()
    model, engine = save_model(DENSE, w=W).rename(folder / f"{name}.ONNX"), folder / f"{name}.KILN"
    tensorkiln.compile(model, device, cache_dir=folder).save(engine)
    assert_array_equal(tensorkiln.load(os.fsencode(engine), device).run({"x": rows(2)})["y"], dense(rows(2)))
    with (folder / "X.NPY").open("wb") as file:
        np.save(file, rows(2))
    run_command("build", model, "-d", device, "--samples", f"x={folder}", "-o", engine, "--json", errors="replace")
    run_command("run", engine, "-d", device, "-i", f"x={folder / 'X.NPY'}", "-o", folder, errors="replace")
    assert_array_equal(np.load(folder / "y.npy"), dense(rows(2)))
    with pytest.raises(tensorkiln.Error, match="No such file"):
        tensorkiln.compile(folder / "absent.onnx", device)
    paddle = shutil.copytree(PADDLE, folder / "paddle")
    assert inference.create_predictor(inference.Config(paddle)).run([np.ones((1, 3), "f")])[0].tolist() == [[7, 8]]


def test_the_longest_name_can_be_saved(build, device, tmp_path):
    build(DENSE, {"w": W}).save(tmp_path / ("n" * 255))
    assert tensorkiln.load(tmp_path / ("n" * 255), device).inputs[0].name == "x"


@pytest.mark.parametrize("program", ["model.json", "model.pdmodel"])
def test_upper_case_extensions(device, tmp_path, program):
    files = [shutil.copy(PADDLE / name, tmp_path / name.upper()) for name in (program, "model.pdiparams")]
    for path in *files, tmp_path, tmp_path / "MODEL":
        [y] = tensorkiln.compile(path, device).run({"x": [[1, 1, 1]]}).values()
        assert y.tolist() == [[7, 8]]


def test_a_read_only_folder_and_home(save_model, device):
    with tempfile.TemporaryDirectory() as name:  # Another user cannot enter pytest's folders.
        folder = Path(name)
        shutil.copy(save_model(DENSE, w=W), folder / "model.onnx")
        shutil.copytree(PADDLE, folder / "paddle")
        for path in folder, *folder.rglob("*"):
            path.chmod(0o555)
        script = """
            import logging, os, sys, tensorkiln._arrays
            if os.getuid() == 0:
                os.setuid(65534)
            tensorkiln.compile("paddle", sys.argv[1])
            engine = tensorkiln.compile("model.onnx", sys.argv[1])
            print(engine.run({"x": [[1, 2, 1]]})["y"])
            try:
                engine.save("model.kiln")
            except tensorkiln.Error as error:
                print(error)
        """
        environment = {key: value for key, value in os.environ.items() if "CACHE" not in key} | {"HOME": name}
        result = run_script(script, device, cwd=folder, env=environment)
    assert result.stdout == "[[ 2. 12.]]\ncannot write model.kiln: Permission denied\n"


@pytest.fixture
def decimal_comma(tmp_path, monkeypatch):
    """Puts this process into a locale of its own making, since few machines have one installed."""
    (tmp_path / "letters").write_text("<code_set_name> ASCII\nCHARMAP\n<U0000>..<U007F> \\x00\nEND CHARMAP\n")
    (tmp_path / "rules").write_text('LC_NUMERIC\ndecimal_point ","\nthousands_sep "."\ngrouping 3\nEND LC_NUMERIC\n')
    command = "localedef", "--force", "-f", tmp_path / "letters", "-i", tmp_path / "rules", tmp_path / "comma"
    subprocess.run(command, capture_output=True)  # It fails for the other categories.
    monkeypatch.setenv("LOCPATH", str(tmp_path))
    before = locale.setlocale(locale.LC_NUMERIC)
    locale.setlocale(locale.LC_NUMERIC, "comma")
    assert locale.str(0.5) == "0,5"
    yield
    locale.setlocale(locale.LC_NUMERIC, before)


def test_a_decimal_comma_changes_nothing(save_model, device, tmp_path, request):
    random = np.random.default_rng(0)
    x, w = random.standard_normal((2, 64, 64), np.float32)
    model = save_model("m (float[n, 64] x) => (y) { p = MatMul(x, w) y = LeakyRelu<alpha = 0.25>(p) }", w=w)

    def results():
        options = {"calibration": "percentile:99.5", "calibration_table": tmp_path / "table.json"}
        tensorkiln.compile(model, device, "int8", samples=[{"x": x}], **options).save(tmp_path / "engine")
        engines = tensorkiln.load(tmp_path / "engine", device), tensorkiln.compile(model, device, "int8", **options)
        searched = tensorkiln.compile(model, device, "auto", samples=[{"x": x}], tolerance=0.125)
        assert searched.verify({"x": x}).report.endswith("passed, at a tolerance of 0.125")
        return [(engine.graph(), engine.run({"x": x})["y"].tolist()) for engine in engines]

    before = results()
    request.getfixturevalue("decimal_comma")
    assert results() == before


def zipped(member):
    with zipfile.ZipFile(contents := io.BytesIO(), "w") as archive:
        archive.writestr(member, "")
    return contents.getvalue()


def tarred(member):
    with tarfile.open(fileobj=(contents := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo(member))
    return contents.getvalue()


FOREIGN_FILES = {
    "pointer.onnx": (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"),
    "MODEL.KERAS": (zipped("config.json"), r"\.export\(FOLDER\)"),
    "weights.hdf5": (b"\x89HDF\r\n\x1a\n", r"\.export\(FOLDER\)"),
    "model.pt": (pickle.dumps({}, 2), "torch.onnx.export"),
    "pytorch_model.bin": (zipped("archive/data.pkl"), "torch.onnx.export"),
    "model.ckpt": (pickle.dumps({}), "Python pickle"),
    "model.safetensors": (struct.pack("<Q", 19) + b'{"__metadata__":{}}', "weights and no graph"),
    "model.lite": (b"\x1c\0\0\0TFL3", "Compile the SavedModel"),
    "model.engine": (b"ftrt\0\0\0\0", "TensorRT plan.* Compile the ONNX model"),
    "det_infer.tar": (tarred("inference.pdmodel"), "Unpack it"),
    "page.onnx": (b"<!DOCTYPE html>", "failed download"),
    "graph.pbtxt": (b"node {}", "as_text=False"),
}


@pytest.mark.parametrize("name", FOREIGN_FILES)
def test_a_file_of_another_kind_gets_the_next_step(cpu, tmp_path, name):
    contents, advice = FOREIGN_FILES[name]
    (tmp_path / name).write_bytes(contents)
    for open_engine in tensorkiln.compile, tensorkiln.load:
        with pytest.raises(tensorkiln.Error, match=f"{name}.*{advice}"):
            open_engine(tmp_path / name, cpu)

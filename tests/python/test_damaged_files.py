"""Copies of real models and of an engine that are cut short, or have one bit flipped."""

import contextlib
import faulthandler
import shutil
import sys

import numpy as np
import pytest
from test_engine_files import FORMAT_1

import tensorkiln

# Each with the shape to run it at, or None if it is refused even when whole.
MODELS = {
    "basic-pitch/model.onnx": (1, 43844, 1),
    "basic-pitch/saved_model": (1, 43844, 1),
    "ppocr_mobile_v2_cls": (1, 3, 32, 100),
    "ppocr_v3_det": (1, 3, 32, 32),
    "ppocr_v6_tiny_det": (1, 3, 32, 32),
    "ppocr_v5_mobile_rec_graph": None,
    "slanet_graph": None,
    "tf_espcn_x2/ESPCN_x2.pb": (1, 8, 8, 1),
    "tf_mtcnn/mtcnn.pb": None,
}
PATIENCE = 120


def damaged_copies(source, target, count):
    """Makes `target` each copy in turn. The damage is in one of the model's files."""
    if source.is_dir():
        shutil.copytree(source, target, copy_function=shutil.copyfile, ignore=shutil.ignore_patterns("*.yml"))
        for folder in [target, *filter(lambda path: path.is_dir(), target.rglob("*"))]:
            folder.chmod(0o755)
    else:
        shutil.copyfile(source, target)
    files = {path: path.read_bytes() for path in sorted([target, *target.rglob("*")]) if path.is_file()}
    random = np.random.default_rng(0)
    for number in range(count):
        path, whole = list(files.items())[number // 2 % len(files)]
        place = random.integers(len(whole))
        flipped = bytes([whole[place] ^ 1 << random.integers(8)]) + whole[place + 1 :]
        replace(path, whole[:place] + (flipped if number % 2 else b""))
        faulthandler.dump_traceback_later(PATIENCE, exit=True, file=sys.__stderr__)  # A hang ends the process.
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()
        replace(path, whole)


def replace(path, contents):
    path.unlink()  # An engine may still map it.
    path.write_bytes(contents)


@pytest.mark.parametrize("count", [6, pytest.param(1000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", MODELS)
def test_a_damaged_model_runs_or_is_refused(name, count, shared_model, cpu, tmp_path, record_property):
    source, ran = shared_model(name), 0
    for _ in damaged_copies(source, tmp_path / source.name, count):
        with contextlib.suppress(tensorkiln.Error):
            engine = tensorkiln.compile(tmp_path / source.name, cpu, threads=1, memory_limit=2**30)
            engine.run({port.name: np.ones(MODELS[name] or (), np.float32) for port in engine.inputs})
            ran += 1
    record_property("ran", ran)
    assert ran <= count // 2, "every copy that is cut short is refused"


@pytest.mark.parametrize("count", [50, pytest.param(1000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ["format-1", "ppocr_mobile_v2_cls"])
def test_a_damaged_engine_is_refused(name, count, shared_model, cpu, tmp_path):
    source, copy = FORMAT_1, tmp_path / "copy.kiln"
    if name in MODELS:
        tensorkiln.compile(shared_model(name), cpu).save(source := tmp_path / "whole.kiln")
    for _ in damaged_copies(source, copy, count):
        with pytest.raises(tensorkiln.Error, match=r"copy\.kiln (is damaged|is not an engine file|has format)"):
            tensorkiln.load(copy, cpu)

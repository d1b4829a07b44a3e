import struct
from pathlib import Path

import numpy as np
import pytest
from models import DENSE, POSITIVES, W, dense, rows
from numpy.testing import assert_allclose, assert_array_equal
from wire import sections

import tensorkiln

FORMAT_1 = Path(__file__).parents[1] / "data" / "format-1.kiln"
GRAPH, WEIGHT, OPTION, PROFILE, CACHE = range(1, 6)


@pytest.fixture
def saved(build, tmp_path):
    path = tmp_path / "dense.kiln"
    build(DENSE, {"w": W}, precision="bf16", profiles=[{"x": ((1, 3), (5, 3), (9, 3))}]).save(path)
    return path


def test_options_survive(saved, device):
    engine = tensorkiln.load(saved, device)
    assert (engine.precision, engine.inputs[0].optimum) == ("bf16", (5, 3))
    assert_array_equal(engine.run({"x": rows(4)})["y"], dense(rows(4)))


def test_files_move_between_devices(saved, cpu, gpu):
    for device in cpu, gpu:
        assert_array_equal(tensorkiln.load(saved, device).run({"x": rows(4)})["y"], dense(rows(4)))


def test_compile_takes_an_engine_file_and_new_options(saved, device):
    engine = tensorkiln.compile(saved, device, "fp32", samples=[{"x": rows(2)}])
    assert (engine.precision, engine.inputs[0].optimum) == ("fp32", (2, 3))


def test_a_loaded_engine_saves_over_its_own_file(saved, device):
    before = saved.read_bytes()
    engine = tensorkiln.load(saved, device)
    engine.save(saved)
    assert saved.read_bytes() == before
    assert_array_equal(engine.run({"x": rows(4)})["y"], dense(rows(4)))


def test_shapes_that_depend_on_data_survive(build, device, tmp_path):
    build(POSITIVES).save(tmp_path / "engine")
    assert_array_equal(tensorkiln.load(tmp_path / "engine", device).run({"x": [1, -1, 2]})["y"], [1, 2])


def test_the_layout_is_as_documented(saved):
    data = saved.read_bytes()
    assert all(offset % 64 == 0 for offset, _ in sections(data).values())
    contents = {key: data[offset : offset + size] for key, (offset, size) in sections(data).items()}
    assert contents[OPTION, "precision"] == b"bf16"
    assert contents[PROFILE, "profile"] == struct.pack("<Q1sQ6q", 1, b"x", 2, 1, 5, 9, 3, 3, 3)
    assert contents[WEIGHT, "w"] == W.tobytes()
    assert b'input "x" f32[batch, 3]' in contents[GRAPH, "graph"]


def test_damage_is_found(saved, device, tmp_path):
    data, copy = saved.read_bytes(), tmp_path / "copy.kiln"
    cached = [range(offset, offset + size) for (kind, _), (offset, size) in sections(data).items() if kind == CACHE]
    for position in sorted(set(range(len(data))).difference(*cached))[::3]:
        for damaged in data[:position], data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]:
            copy.write_bytes(damaged)
            with pytest.raises(tensorkiln.Error, match=r"copy\.kiln (is damaged|is not an engine file|has format)"):
                tensorkiln.load(copy, device)


def test_bytes_after_the_end_are_damage(saved, device):
    saved.write_bytes(saved.read_bytes() + bytes(1))
    with pytest.raises(tensorkiln.Error, match="is damaged"):
        tensorkiln.load(saved, device)


def test_a_newer_format_says_so(saved, device):
    saved.write_bytes(saved.read_bytes()[:8] + struct.pack("<Q", 2) + bytes(100))
    with pytest.raises(tensorkiln.Error, match=r"format 2, which is newer .* Upgrade tensorkiln"):
        tensorkiln.load(saved, device)


def test_the_cache_is_kept_and_disposable(save_model, gpu, tmp_path):
    path, folder = tmp_path / "engine.kiln", tmp_path / "cache"
    tensorkiln.compile(save_model(DENSE, w=W), gpu, cache_dir="").save(path)
    tensorkiln.load(path, gpu, cache_dir=folder)
    assert not folder.exists(), "nothing had to be made again"
    data = bytearray(path.read_bytes())
    for (kind, _), (offset, _) in sections(data).items():
        data[offset] ^= kind == CACHE
    path.write_bytes(data)
    assert_array_equal(tensorkiln.load(path, gpu, cache_dir=folder).run({"x": rows(4)})["y"], dense(rows(4)))
    assert any(folder.iterdir())


def test_a_file_loads_without_its_code(saved, device, tmp_path):
    engine = tensorkiln.load(saved, device, ignore_stored_code=True, cache_dir=tmp_path / "made")
    assert_array_equal(engine.run({"x": rows(4)})["y"], dense(rows(4)))
    assert (tmp_path / "made").exists() == (device != "cpu"), "a GPU's kernels are made again"


def test_a_failed_save_leaves_nothing(build, tmp_path):
    engine = build(DENSE, {"w": W})
    (tmp_path / "folder").mkdir()
    before = set(tmp_path.iterdir())
    with pytest.raises(tensorkiln.Error, match="cannot write"):
        engine.save(tmp_path / "folder")
    assert set(tmp_path.iterdir()) == before


def test_format_1_still_opens(device):
    """The file is never made again. It holds softmax(x @ W / 8) over the last axis, and x's positive elements."""
    engine = tensorkiln.load(FORMAT_1, device)
    x = rows(5)
    outputs, raised = engine.run({"x": x}), np.exp(x @ W / 8)
    assert_allclose(outputs["y"], raised / raised.sum(1, keepdims=True), rtol=1e-5)
    assert_array_equal(outputs["positives"], x[x > 0])
    assert engine.inputs[0].optimum == (4, 3)

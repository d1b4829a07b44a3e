"""tensorkiln.compile and its options."""

import logging
from pathlib import Path

import numpy as np
import pytest
from models import DENSE, LOOKUP, W, dense, rows
from numpy.testing import assert_array_equal

import tensorkiln
from tensorkiln import Port


def test_an_engine_describes_itself(build, device):
    engine = build(DENSE, {"w": W})
    assert engine.device == {"cpu": "cpu", "cuda": "cuda:0"}[device]
    assert engine.inputs == [Port("x", "float32", ("batch", 3), (1, 3))]
    assert [port.name for port in engine.outputs] == ["y", "doubled"]
    assert "(x: float32[batch, 3]) -> (y: float32[batch, 2], doubled: float32[batch, 3]), fp32" in repr(engine)
    assert "matmul" in engine.graph()
    assert engine.graph(lowered=True).count(" = fused ") == len(engine.steps)


def test_auto_says_which_device_it_took(save_model, caplog):
    with caplog.at_level(logging.INFO, "tensorkiln"):
        engine = tensorkiln.compile(save_model(DENSE, w=W))
    assert f" for {engine.device} (" in caplog.text


@pytest.mark.parametrize("precision", ["fp32", "tf32", "fp16", "bf16"])
def test_inputs_and_outputs_keep_their_types(build, precision):
    engine = build(DENSE, {"w": W}, precision=precision)
    assert engine.precision == precision
    assert_array_equal(engine.run({"x": rows(3)})["y"], dense(rows(3)), strict=True)


def test_a_profile_is_a_hint(build):
    engine = build(LOOKUP, profiles=[{"ids": ((1, 1), (4, 9), (8, 16))}])
    assert [port.optimum for port in engine.inputs] == [(4, 9), (4, 9)]
    assert engine.run({"ids": np.zeros((9, 20), int), "scale": np.ones((9, 20), "f")})["y"].shape == (9, 20)


def test_the_median_sample_is_tuned_for(build):
    engine = build(DENSE, {"w": W}, samples=({"x": rows(count)} for count in (50, 2, 7)))
    assert engine.inputs[0].optimum == (7, 3)


def test_samples_may_be_lists(build):
    sample = {"ids": [[0, 3]], "scale": [[0.5, 2]]}
    assert_array_equal(build(LOOKUP, precision="auto", samples=[sample]).run(sample)["y"], [[5, 80]])


def test_the_guessed_sizes_meet_the_requirements(build):
    engine = build(
        """m (float[batch, channels, height, width] x) => (float[batch, 1] y) {
            features = Conv<strides = [2, 2]>(x, filter)
            flat = Flatten(features)
            y = MatMul(flat, w)
        }""",
        {"filter": np.ones((2, 5, 2, 2), "f"), "w": np.ones((2 * 7 * 7, 1), "f")},
    )
    shape = engine.inputs[0].optimum
    assert_array_equal(engine.run({"x": np.ones(shape, "f")})["y"], [[20 * 98]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "gpu"}, 'unknown device "gpu"'),
        ({"device": "cuda:x"}, 'unknown device "cuda:x"'),
        ({"device": "cuda:999"}, "cannot use cuda:999"),
        ({"precision": "int3"}, "Use one of fp32, tf32, fp16, bf16"),
        ({"threads": -1}, "`threads` must be"),
        ({"threads": 10**6}, "Use a number up to 1024"),
        ({"profiles": {"x": ((1, 3),) * 3}}, "Put the dict in one"),
        ({"samples": {"x": rows(1)}}, "Put the dict in one"),
        ({"profiles": [{"x": (1, 2, 3)}]}, "`profiles` is a list"),
        ({"profiles": [{"z": ((1, 3),) * 3}]}, 'no input "z"'),
        ({"profiles": [{"x": ((1, 4),) * 3}]}, r"profile or sample does not fit .* takes \[batch, 3\]"),
        ({"profiles": [{"x": ((4, 3), (2, 3), (8, 3))}]}, "minimum <= optimum <= maximum"),
        ({"profiles": [{"x": ((4,), (4, 3), (8, 3))}]}, "one rank"),
    ],
)
def test_bad_options(save_model, options, message):
    with pytest.raises(tensorkiln.Error, match=message):
        tensorkiln.compile(save_model(DENSE, w=W), **options)


def test_bad_paths(tmp_path):
    for path, message in {tmp_path / "absent": "No such file", tmp_path: "is a folder", 3: "path of a file"}.items():
        with pytest.raises(tensorkiln.Error, match=message):
            tensorkiln.compile(path)


@pytest.mark.parametrize(("count", "folder"), [(10_000, "."), (1 << 24, "."), (1 << 24, "missing")])
def test_the_model_may_be_overwritten_after_the_build(count, folder, save_model, device, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path / folder))
    table = np.arange(count, dtype=np.float32)
    path = save_model("m (int64[n] i) => (float[n] y) { y = Gather(table, i) }", table=table)
    engine = tensorkiln.compile(path, device)
    assert (f"{tmp_path}/#" in Path("/proc/self/maps").read_text()) == (count > 10_000 and folder == ".")
    path.write_bytes(b"")
    engine.save(tmp_path / "engine.kiln")
    for each in engine, tensorkiln.load(tmp_path / "engine.kiln", device):
        assert_array_equal(each.run({"i": [9999]})["y"], [9999])


def test_models_that_differ_only_in_weights_share_no_results(build, tmp_path):
    for w in W, -W:
        engine = build(DENSE, {"w": w}, cache_dir=tmp_path / "cache")
        assert_array_equal(engine.run({"x": rows(9)})["y"], np.maximum(rows(9) @ w, 0))


def test_an_unusable_cache_folder_is_no_error(build, tmp_path):
    (tmp_path / "file").touch()
    engine = build(DENSE, {"w": W}, cache_dir=tmp_path / "file" / "cache")
    assert_array_equal(engine.run({"x": rows(2)})["y"], dense(rows(2)))

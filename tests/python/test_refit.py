"""Replacing an engine's weights."""

import logging
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from models import DENSE, W, dense, rows
from numpy.testing import assert_allclose, assert_array_equal

import tensorkiln

NORMED = """normed (float[n, 2, h, w] x) => (float[n, 4, ?, ?] y) {
    filtered = Conv(x, kernel)
    normed = BatchNormalization(filtered, scale, shift, mean, variance)
    y = Mul(normed, gain)
}"""
X = np.random.default_rng(0).standard_normal((2, 2, 5, 6), np.float32)


def weights(seed):
    random = np.random.default_rng(seed)
    shapes = {"kernel": (4, 2, 3, 3), "scale": 4, "shift": 4, "mean": 4, "variance": 4, "gain": 1}
    return {name: random.uniform(0.5, 2, shape).astype(np.float32) for name, shape in shapes.items()}


def check(engine, weights):
    kernel, scale, shift, mean, variance, gain = map(torch.from_numpy, weights.values())
    filtered = torch.nn.functional.conv2d(torch.from_numpy(X), kernel)
    expected = torch.nn.functional.batch_norm(filtered, mean, variance, scale, shift) * gain
    assert_allclose(engine.run({"x": X})["y"], expected, rtol=1e-4, atol=1e-5)


def test_weights_that_were_folded_together_are_replaced_by_name(build, device, tmp_path):
    engine = build(NORMED, weights(0))
    assert {port.name: port.shape for port in engine.weights} == {
        name: array.shape for name, array in weights(0).items() if name != "gain"
    }
    changes = {"kernel": weights(1)["kernel"], "variance": weights(1)["variance"]}
    given = {"kernel": changes["kernel"].astype(np.float64), "variance": changes["variance"].copy()}
    engine.refit(given)
    given["variance"][:] = 0
    check(engine, weights(0) | changes)
    engine.save(tmp_path / "engine")
    check(tensorkiln.load(tmp_path / "engine", device), weights(0) | changes)


def test_another_file_gives_every_weight(build, save_model, tmp_path):
    engine = build(NORMED, weights(0))
    engine.save(tmp_path / "first")
    engine.refit(save_model(NORMED, **weights(1)))
    check(engine, weights(1))
    engine.refit(tmp_path / "first")
    check(engine, weights(0))


def test_nothing_is_tuned_again(save_model, gpu, caplog):
    with caplog.at_level(logging.DEBUG, "tensorkiln"):
        engine = tensorkiln.compile(save_model(DENSE, w=W), gpu, cache_dir="")
        assert " alone: " in caplog.text
        caplog.clear()
        engine.refit({"w": 2 * W})
        engine.refit(save_model(DENSE, w=3 * W))
        assert " alone: " not in caplog.text


def test_a_refit_that_fails_changes_nothing(build, save_model):
    engine = build(NORMED, weights(0))
    for given, message in [
        ({"kernel": weights(1)["kernel"], "zero": W}, 'no weight "zero"'),
        ({"gain": weights(1)["gain"]}, "refit from a model file"),
        ({"mean": W}, r'"mean" is f32\[4\], but the array is f32\[3, 2\]'),
        ({"mean": np.arange(4)}, r"the array is i64\[4\]"),
        (save_model(DENSE, w=W), "cannot refit from .*rank"),
    ]:
        with pytest.raises(tensorkiln.Error, match=message):
            engine.refit(given)
    check(engine, weights(0))


def test_runs_and_contexts_see_one_set_of_weights_or_the_other(build):
    engine, x = build(DENSE, {"w": W}), rows(5)
    context = engine.context()
    context.submit({"x": x})
    with ThreadPoolExecutor(4) as pool:
        runs = [pool.submit(engine.run, {"x": x}) for _ in range(200)]
        engine.refit({"w": 2 * W})
    assert all(any(np.array_equal(run.result()["y"], gain * dense(x)) for gain in (1, 2)) for run in runs)
    assert_array_equal(context.submit({"x": x})["y"], 2 * dense(x))


def test_a_rank_that_is_built_later_has_the_new_weights(build):
    engine = build("any_rank (float[] x) => (float[] y) { y = MatMul(x, w) }", {"w": W}, samples=[{"x": rows(2)}])
    engine.refit({"w": -W})
    assert_array_equal(engine.run({"x": rows(2)[None]})["y"], rows(2)[None] @ -W)

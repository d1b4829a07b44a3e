"""Forces each tiling of our Hopper kernel in turn. The operands are small integers, so the results must be exact."""

import logging
import re

import numpy as np
import onnxruntime
import pytest

import tensorkiln


@pytest.fixture
def check_every_tiling(gpu, caplog, monkeypatch):
    def compile_with(method, path, precision, shapes, **options):
        monkeypatch.setenv("TENSORKILN_METHOD", method)
        profile = {"x": ([min(axis) for axis in zip(*shapes)], shapes[0], [max(axis) for axis in zip(*shapes)])}
        return tensorkiln.compile(path, gpu, precision, profiles=[profile], **options)

    def check(path, precision, shapes):
        """The first of `shapes` is tuned for."""
        with caplog.at_level(logging.DEBUG, "tensorkiln"):
            engine = compile_with("hopper", path, precision, shapes, cache_dir="")
        methods = set(re.findall(r"hopper:\S+", caplog.text + " ".join(step.method for step in engine.steps)))
        if not methods and "H100" not in engine.device_name and "H200" not in engine.device_name:
            pytest.skip("needs compute capability 9.0")
        assert methods

        reference = onnxruntime.InferenceSession(path)
        feeds = [{"x": integers(*shape)} for shape in shapes]
        expected = [reference.run(None, feed)[0] for feed in feeds]
        for method in sorted(methods):
            engine = compile_with(method, path, precision, shapes)
            assert method in [step.method for step in engine.steps]
            for feed, wanted in zip(feeds, expected, strict=True):
                np.testing.assert_array_equal(engine.run(feed)["y"], wanted, err_msg=method)

    return check


def integers(*shape):
    return np.random.default_rng(shape).integers(-2, 3, shape).astype(np.float32)


@pytest.mark.parametrize(
    ("rows", "depth", "columns", "precision"),
    [
        (1, 2048, 1000, "fp16"),
        (33, 24, 7, "bf16"),
        (77, 1096, 330, "fp16"),
        (197, 3080, 772, "bf16"),
        (1023, 776, 2312, "fp16"),
        (9001, 1096, 520, "fp16"),
        (70001, 40, 100, "bf16"),
    ],
)
def test_products(save_model, check_every_tiling, rows, depth, columns, precision):
    text = f"""product (float[rows, {depth}] x) => (float[rows, {columns}] y) {{
        sums = MatMul(x, weight)
        biased = Add(sums, bias)
        y = Relu(biased)
    }}"""
    path = save_model(text, weight=integers(depth, columns), bias=integers(columns))
    check_every_tiling(path, precision, [(count, depth) for count in (rows, rows + 65, rows // 2 + 1, 1)])


@pytest.mark.parametrize("rows", [50, 20011])
def test_a_strided_operand_and_a_residual(save_model, check_every_tiling, rows):
    text = """residual (float[rows, 592] x) => (float[rows, 72] y) {
        left, right = Split<axis = 1>(x, sizes)
        sums = MatMul(right, weight)
        y = Add(sums, left)
    }"""
    path = save_model(text, sizes=np.array([72, 520]), weight=integers(520, 72))
    check_every_tiling(path, "fp16", [(rows, 592), (rows + 1, 592)])


@pytest.mark.parametrize(
    ("shape", "columns", "window", "attributes"),
    [
        ((3, 40, 301), 33, (5,), "dilations = [3], pads = [6, 2]"),
        ((2, 72, 9001), 48, (4,), "strides = [3]"),
        ((1, 264, 7, 9), 136, (3, 3), "pads = [1, 1, 1, 1]"),
        ((3, 24, 17, 23), 52, (3, 2), "dilations = [2, 3], pads = [2, 0, 1, 3]"),
        ((19, 64, 47, 55), 64, (3, 3), "pads = [1, 1, 1, 1]"),
        ((5, 136, 29, 30), 200, (3, 3), 'strides = [2, 2], auto_pad = "SAME_UPPER"'),
        ((5, 64, 15, 14), 64, (1, 1), "strides = [2, 2]"),
        ((2, 16, 9, 11, 13), 20, (2, 3, 4), "strides = [1, 2, 3], dilations = [2, 1, 2], pads = [1, 0, 2, 0, 2, 1]"),
        ((1, 40, 30, 47, 39), 32, (3, 3, 3), "pads = [1, 1, 1, 1, 1, 1]"),
    ],
)
def test_convolutions(save_model, check_every_tiling, shape, columns, window, attributes):
    batch, channels, *spatial = shape
    axes = "zyx"[-len(window) :]
    text = f"""convolution (float[batch, {channels}, {", ".join(f"in_{axis}" for axis in axes)}] x)
        => (float[batch, {columns}, {", ".join(f"out_{axis}" for axis in axes)}] y) {{
        y = Conv<{attributes}>(x, weight, bias)
    }}"""
    path = save_model(text, weight=integers(columns, channels, *window), bias=integers(columns))
    check_every_tiling(path, "fp16", [shape, (batch + 1, channels, *(size + 1 for size in spatial))])

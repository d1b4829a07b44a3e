"""Forces each tiling of our Hopper kernel in turn. The operands are small integers, so sums must be exact."""

import logging
import re

import numpy as np
import onnxruntime
import pytest
from command import run_command

import tensorkiln


@pytest.fixture
def check_every_tiling(gpu, caplog, monkeypatch):
    if not re.search(r"compute capability\W+9\.0", run_command("doctor", "--device", gpu).stdout):
        pytest.skip("needs compute capability 9.0")

    def compile_with(method, path, precision, shapes, **options):
        monkeypatch.setenv("TENSORKILN_METHOD", method)
        profile = {"x": (np.min(shapes, 0), shapes[0], np.max(shapes, 0))}
        return tensorkiln.compile(path, gpu, precision, profiles=[profile], **options)

    def check(path, precision, shapes, tolerance=0):
        """The first of `shapes` is tuned for. `tolerance` is relative to the largest result."""
        with caplog.at_level(logging.DEBUG, "tensorkiln"):
            engine = compile_with("hopper", path, precision, shapes, cache_dir="")
        methods = set(re.findall(r"hopper:\S+", caplog.text + " ".join(step.method for step in engine.steps)))
        assert methods

        reference = onnxruntime.InferenceSession(path)
        feeds = [{"x": integers(*shape)} for shape in shapes]
        expected = [reference.run(None, feed)[0] for feed in feeds]
        for method in sorted(methods):
            engine = compile_with(method, path, precision, shapes)
            assert method in [step.method for step in engine.steps]
            for feed, wanted in zip(feeds, expected, strict=True):
                np.testing.assert_allclose(
                    engine.run(feed)["y"], wanted, 0, tolerance * abs(wanted).max(), err_msg=method
                )
        return methods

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
        (6411, 2056, 776, "fp16"),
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


@pytest.mark.parametrize(
    ("shape", "columns", "groups", "window", "stride"),
    [
        ((2, 128, 15, 17), 128, 32, 3, 1),
        ((9, 168, 41, 37), 168, 7, 3, 2),
        ((3, 120, 9, 9), 60, 6, 1, 1),
        ((2, 288, 20, 13), 144, 2, 3, 1),
    ],
)
def test_grouped_convolutions(save_model, check_every_tiling, shape, columns, groups, window, stride):
    text = f"""grouped (float[batch, {shape[1]}, height, width] x) => (float[batch, {columns}, ?, ?] y) {{
        y = Conv<group = {groups}, strides = [{stride}, {stride}], auto_pad = "SAME_UPPER">(x, weight)
    }}"""
    path = save_model(text, weight=integers(columns, shape[1] // groups, window, window))
    check_every_tiling(path, "fp16", [shape, (1, shape[1], 5, 3)])


@pytest.mark.parametrize(
    ("shape", "columns", "groups", "stride"),
    [((1, 24, 131, 97), 40, 40, 1), ((3, 64, 128, 128), 96, 8, 2), ((2, 32, 141, 150), 64, 32, 1)],
)
def test_the_moments_of_a_group_norm(save_model, check_every_tiling, shape, columns, groups, stride):
    text = f"""normalized (float[batch, {shape[1]}, height, width] x) => (float[batch, {columns}, ?, ?] y) {{
        sums = Conv<strides = [{stride}, {stride}], pads = [1, 1, 1, 1]>(x, weight, bias)
        normal = GroupNormalization<num_groups = {groups}>(sums, scale, shift)
        y = MaxPool<kernel_shape = [2, 2]>(normal)
    }}"""
    weights = {"weight": integers(columns, shape[1], 3, 3), "bias": 40 * integers(columns)}
    path = save_model(text, 21, **weights, scale=integers(columns) + 3, shift=integers(columns))
    methods = check_every_tiling(path, "fp16", [shape, (shape[0] + 1, shape[1], 75, 61), (1, shape[1], 60, 70)], 1e-3)
    assert any(":moments:" in method for method in methods)


@pytest.mark.parametrize(
    ("rows", "depth", "columns", "precision", "tolerance"),
    [(33, 96, 50, "fp16", 3e-3), (197, 832, 2312, "bf16", 2e-2), (9001, 384, 384, "fp16", 3e-3)],
)
def test_a_layer_norm_folded_into_its_neighbours(
    save_model, check_every_tiling, rows, depth, columns, precision, tolerance
):
    text = f"""block (float[rows, 16] x) => (float[rows, {depth}] y) {{
        projected = MatMul(x, first)
        off_centre = Add(projected, offset)
        normalized = LayerNormalization(off_centre, scale, shift)
        up = MatMul(normalized, second)
        hidden = Relu(up)
        down = MatMul(hidden, third)
        y = Add(down, normalized)
    }}"""
    path = save_model(
        text,
        first=integers(16, depth),
        offset=integers(depth) + 30,
        scale=np.linspace(0.5, 2, depth, dtype=np.float32),
        shift=np.linspace(1, -1, depth, dtype=np.float32),
        second=integers(depth, columns) / depth**0.5,
        third=integers(columns, depth) / columns**0.5,
    )
    check_every_tiling(path, precision, [(rows, 16), (rows + 65, 16), (1, 16)], tolerance)


@pytest.mark.parametrize("rows", [90, 20011])
def test_rows_that_depend_on_data(save_model, check_every_tiling, rows):
    text = """selection (float[rows, 264] x) => (float[kept, 200] y) {
        first = Gather<axis = 1>(x, zero)
        wanted = Cast<to = 9>(first)
        selected = Compress<axis = 0>(x, wanted)
        y = MatMul(selected, weight)
    }"""
    path = save_model(text, zero=np.array(0), weight=integers(264, 200))
    check_every_tiling(path, "fp16", [(rows, 264), (rows + 65, 264)])

"""Sizes past what 32 bits can count. Each test takes up to 11 GB."""

import numpy as np
import onnx
import pytest
from filelock import FileLock
from numpy.testing import assert_array_equal

import tensorkiln

pytestmark = pytest.mark.slow

ROWS, COLUMNS = 2**21 + 2**15, 1024
"""Of more than 2^31 elements."""
PERIOD = 251
"""Rows repeat after this many, which no power of two does, so that an index that wraps finds another row."""
BLOCK = np.random.default_rng(0).integers(0, 100, (PERIOD, COLUMNS), np.uint8)
PICKED = np.array([0, 2**21 - 1, 2**21, ROWS - 1, -2])


@pytest.fixture(autouse=True)
def one_at_a_time(tmp_path_factory):
    with FileLock(tmp_path_factory.getbasetemp().parent / "large.lock"):
        yield


def repeated(block, count=ROWS):
    return np.resize(block, (count, *block.shape[1:]))


def assert_repeats(rows, block):
    assert rows.shape == (ROWS, *block.shape[1:])
    piece = repeated(block, 64 * PERIOD)
    for start in range(0, ROWS, len(piece)):
        assert np.array_equal(rows[start : start + len(piece)], piece[: ROWS - start]), f"from row {start}"


def run(build, body, weights=None):
    engine = build(f"large (uint8[n, {COLUMNS}] x) => (y) {{ {body} }}", weights)
    return engine.run({"x": repeated(BLOCK)})["y"]


def test_elementwise(build):
    assert_repeats(run(build, "y = Add(x, bias)", weights={"bias": BLOCK[0]}), BLOCK + BLOCK[0])


@pytest.mark.parametrize("axes", [[0], [1], [0, 1]], ids=str)
def test_reduce(build, axes):
    y = run(build, "wide = Cast<to = 7>(x) y = ReduceSum<keepdims = 0>(wide, axes)", weights={"axes": np.array(axes)})
    columns = np.bincount(np.arange(ROWS) % PERIOD) @ BLOCK
    assert_array_equal(y, repeated(BLOCK.sum(1)) if axes == [1] else columns if axes == [0] else columns.sum())


def test_gather_from_it(build):
    assert_array_equal(run(build, "y = Gather(x, rows)", weights={"rows": PICKED}), BLOCK[PICKED % ROWS % PERIOD])


def test_gather_into_it(build):
    engine = build("large (int64[n] rows) => (y) { y = Gather(block, rows) }", {"block": BLOCK})
    assert_repeats(engine.run({"rows": np.arange(ROWS) % PERIOD})["y"], BLOCK)


def test_slice_beyond_32_bits(build):
    bounds = {"flat": np.array([-1]), "start": np.array([2**31 + 5]), "end": np.array([2**31 + 50])}
    y = run(build, "line = Reshape(x, flat) y = Slice(line, start, end)", weights=bounds)
    assert_array_equal(y, BLOCK[2**21 % PERIOD, 5:50])


def test_transpose(build):
    y = run(build, "y = Transpose(x)")
    assert y.shape == (COLUMNS, ROWS)
    for column, found in zip(BLOCK.T, y, strict=True):
        assert np.array_equal(found, np.tile(column, ROWS // PERIOD + 1)[:ROWS])


@pytest.mark.parametrize("axis", [0, 1])
def test_concat(build, axis):
    if axis == 0:
        y = run(build, "y = Concat<axis = 0>(x, block)", weights={"block": BLOCK})
        assert_array_equal(y[ROWS:], BLOCK)
        assert_repeats(y[:ROWS], BLOCK)
    else:
        assert_repeats(run(build, "y = Concat<axis = 1>(x, x)"), np.hstack([BLOCK, BLOCK]))


def test_a_product_that_reads_it(build):
    w = BLOCK[:16].T.astype(np.float32) % 5
    y = run(build, "real = Cast<to = 1>(x) y = MatMul(real, w)", weights={"w": w})
    assert_repeats(y, BLOCK @ w)


@pytest.mark.parametrize("is_constant", [True, False])
def test_a_product_that_writes_it(build, is_constant):
    left, w = BLOCK[:, :8].astype(np.float32), BLOCK[:8].astype(np.float32)
    inputs = "float[n, 8] x" + ("" if is_constant else f", float[8, {COLUMNS}] w")
    engine = build(f"large ({inputs}) => (y) {{ y = MatMul(x, w) }}", {"w": w} if is_constant else {})
    assert_repeats(engine.run({"x": repeated(left)} | ({} if is_constant else {"w": w}))["y"], left @ w)


def test_a_model_of_over_2_gb_with_external_data(save_model, device, tmp_path):
    """The table alone is over 2 GiB, so the second weight lies beyond that in the file."""
    count, block = 2**19 + 2**13, BLOCK.astype(np.float32)
    weights = {"table": repeated(block, count), "w": block[:16].T % 5}
    graph = "large (int64[n] rows) => (y) { found = Gather(table, rows) y = MatMul(found, w) }"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> {graph}')
    with (tmp_path / "weights").open("wb") as file:
        for name, array in weights.items():
            tensor = model.graph.initializer.add(name=name, dims=array.shape, data_type=onnx.TensorProto.FLOAT)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {"location": "weights", "offset": file.tell(), "length": array.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
            array.tofile(file)
    picked = np.array([0, 2**19 - 1, 2**19, count - 1])
    wanted = weights.pop("table")[picked] @ weights["w"]
    engine = tensorkiln.compile(save_model(model), device)
    (tmp_path / "weights").unlink()
    assert_array_equal(engine.run({"rows": picked})["y"], wanted)
    engine.save(tmp_path / "engine")
    engine = tensorkiln.load(tmp_path / "engine", device)
    (tmp_path / "engine").unlink()
    assert_array_equal(engine.run({"rows": picked})["y"], wanted)

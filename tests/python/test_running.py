"""engine.run on host arrays."""

import gc
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from models import DENSE, LOOKUP, POSITIVES, OnlyDLPack, W, dense, identity, rows
from numpy.testing import assert_array_equal

import tensorkiln


@pytest.fixture
def engine(build):
    return build(DENSE, {"w": W})


def test_one_engine_runs_more_shapes_than_it_keeps_plans_for(engine):
    for count in [*range(150), 0, 1, 149]:
        x = rows(count, seed=count)
        outputs = engine.run({"x": x})
        assert list(outputs) == ["y", "doubled"]
        assert_array_equal(outputs["y"], dense(x), strict=True)


def test_outputs_belong_to_the_caller(build):
    engine = build(DENSE, {"w": W})
    first = engine.run({"x": rows(5, 1)})["y"]
    engine.run({"x": rows(5, 2)})
    del engine
    gc.collect()
    assert_array_equal(first, dense(rows(5, 1)))
    assert first.flags.writeable


def test_large_outputs_reuse_only_released_memory(engine):
    kept = []
    for seed in range(12):
        x = rows(40_000 - 1000 * (seed % 3), seed)
        y = engine.run({"x": x})["y"]
        if seed % 2:
            kept.append((x, y[1:]))
    for x, y in kept:
        assert_array_equal(y, dense(x)[1:])


def misaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


FORMS = {
    "fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=0)[::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "read-only": lambda x: np.broadcast_to(x, x.shape),
    "misaligned": misaligned,
    "big-endian": lambda x: x.astype(">f4"),
    "float16": lambda x: x.astype(np.float16),
    "list of floats": lambda x: x.tolist(),
    "list of integers": lambda x: x.astype(int).tolist(),
    "memoryview": memoryview,
    "dlpack": OnlyDLPack,
    "read-only dlpack": lambda x: OnlyDLPack(np.broadcast_to(x, x.shape)),
    "ctypes": np.ctypeslib.as_ctypes,
    "strided dlpack": lambda x: OnlyDLPack(np.asfortranarray(x)),
}


@pytest.mark.parametrize("form", FORMS)
def test_inputs_in_other_forms(engine, form):
    assert_array_equal(engine.run(types.MappingProxyType({"x": FORMS[form](rows(4))}))["y"], dense(rows(4)))


def test_torch_tensors_on_the_host(engine):
    import torch

    x = torch.from_numpy(rows(4))
    shifted = torch.frombuffer(bytearray(b"\0" + rows(4).tobytes()), dtype=x.dtype, offset=1).view(4, 3)
    for form in x, shifted, x.T.contiguous().T, x.clone().requires_grad_(), x.bfloat16(), torch.nn.Parameter(x):
        assert_array_equal(engine.run({"x": form})["y"], dense(rows(4)))
    y = torch.empty(4, 2)
    assert engine.run({"x": x}, outputs={"y": y})["y"] is y
    assert_array_equal(y, dense(rows(4)))
    with pytest.raises(tensorkiln.Error, match='input "x": '):
        engine.run({"x": x.to_sparse()})


@pytest.mark.parametrize(
    "name", ["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float16", "double"]
)
def test_every_type_passes_through(build, name):
    x = np.array([0, 1, 1], name)
    assert_array_equal(build(identity(name)).run({"x": x})["y"], x, strict=True)


def test_bfloat16_comes_back_as_a_tensor(build):
    import torch

    engine = build(identity("bfloat16"))
    x = np.array([1.5, -2, 3e38], onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16))
    y = engine.run({"x": x})["y"]
    assert repr(y) == "<tensorkiln.Tensor bfloat16 (3,) on cpu>"
    for back in y.numpy(), np.asarray(y), torch.from_dlpack(y).float(), engine.run({"x": y})["y"].numpy():
        assert_array_equal(back, x.astype(np.float32))


def test_lists_round_to_16_bits_but_never_overflow(build):
    x = [1.00390625, 1.01171875, -2.7, 0, np.inf, np.nan]
    narrow = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
    assert_array_equal(build(identity("bfloat16")).run({"x": x})["y"].numpy(), np.array(x, narrow).astype("f"))
    with pytest.raises(tensorkiln.Error, match="does not fit the model's float16"):
        build(identity("float16")).run({"x": [70_000]})


def test_scalars(build):
    engine = build(identity("float", ""))
    for x in 2.5, np.float32(2.5), np.array(2.5, np.float32):
        assert_array_equal(engine.run({"x": x})["y"], np.array(2.5, np.float32), strict=True)


def test_integers_convert_where_they_fit(build):
    engine = build(identity("int32"))
    for x in np.array([3, 0], np.int64), np.array([3, 0], np.uint64), np.array([True, False]), [3, -(2**31)], []:
        assert_array_equal(engine.run({"x": x})["y"], np.array(x, np.int32), strict=True)
    for x in [2**31], np.array([2**64 - 1], np.uint64):
        with pytest.raises(tensorkiln.Error, match="does not fit the model's i32"):
            engine.run({"x": x})
    with pytest.raises(tensorkiln.Error, match="holds f64, but the model takes i32"):
        engine.run({"x": [1.5]})


def test_any_byte_but_zero_is_true(build, device):
    import torch

    engine = build("g (bool[n] x) => (bool[n] y, int32[n] z) { y = Not(x) z = Cast<to = 6>(x) }")
    x = np.array([0, 1, 2, 255], np.uint8).view(bool)
    outputs = engine.run({"x": x})
    assert outputs["y"].view(np.uint8).tolist() == [1, 0, 0, 0]
    assert outputs["z"].tolist() == build(identity("int32")).run({"x": x})["y"].tolist() == [0, 1, 1, 1]
    placed = torch.from_numpy(x.view(np.uint8)).to(device).view(torch.bool)
    assert torch.from_dlpack(engine.run({"x": placed})["z"]).tolist() == [0, 1, 1, 1]


IDS, SCALE = np.array([[0, 3, -1]]), np.ones((1, 3), np.float32)
BAD_INPUTS = {
    'input "scale" is missing': {"ids": IDS},
    'no input "scales". Its inputs are: "ids", "scale"': {"ids": IDS, "scales": SCALE},
    'input "scale" holds f64, but the model takes f32': {"ids": IDS, "scale": SCALE.astype(float)},
    r'input "ids" has the shape \[3\], but the model takes \[batch, length\]': {"ids": IDS[0], "scale": SCALE},
    'length is already 3. It must be the same throughout "ids", "scale"': {"ids": IDS, "scale": SCALE[:, :2]},
    'input "scale": it must be an array': {"ids": IDS, "scale": None},
    'input "ids": it must be an array': {"ids": IDS.astype(complex), "scale": SCALE},
    'input "ids": .*inhomogeneous': {"ids": [[1], [1, 2]], "scale": SCALE},
    'input "0": its name must be a string': {0: IDS},
    "passed by name": [IDS, SCALE],
    "range": {"ids": IDS + 1, "scale": SCALE},
}


@pytest.mark.parametrize("message", BAD_INPUTS)
def test_a_bad_input_is_named_and_the_engine_still_works(build, message):
    engine = build(LOOKUP)
    with pytest.raises(tensorkiln.Error, match=message):
        engine.run(BAD_INPUTS[message])
    assert_array_equal(engine.run({"scale": SCALE, "ids": IDS})["y"], [[10, 40, 40]])


def test_a_broken_requirement_names_the_shapes_and_the_node(build):
    engine = build("m (float[a, b] x) => (float[a, 2] y) { [projection] y = MatMul(x, w) }", {"w": W})
    with pytest.raises(tensorkiln.Error, match=r'"x" \[2, 4\]: node "projection" \(MatMul\)'):
        engine.run({"x": np.zeros((2, 4), np.float32)})


def test_outputs_whose_shape_depends_on_data(build):
    engine = build(POSITIVES)
    for x in [1, -2, 3], [-1, -2, -3], [4, 5, 6], []:
        assert_array_equal(engine.run({"x": x})["y"], [value for value in x if value > 0])
    room = np.zeros(3, np.float32)
    y = engine.run({"x": [1, -2, 3]}, outputs={"y": room})["y"]
    assert_array_equal(y, [1, 3])
    assert np.shares_memory(y, room)


def test_requirements_on_data_are_checked_after_the_run(build):
    engine = build("""m (float[n] x, bool[n] keep, float[2] pair) => (float[2] y) {
        kept = Compress(x, keep)
        y = Add(kept, pair)
    }""")
    inputs = {"x": [1, 2, 3], "pair": [10, 20]}
    assert_array_equal(engine.run(inputs | {"keep": [1, 0, 1]})["y"], [11, 23])
    with pytest.raises(tensorkiln.Error, match=r"\(Add\)"):
        engine.run(inputs | {"keep": [1, 1, 1]})


def test_a_broken_requirement_on_data_touches_no_stray_memory(build):
    engine = build("""m (float[n] x, bool[n] keep, float[m] other) => (float[?] y) {
        kept = Compress(x, keep)
        y = Add(kept, other)
    }""")
    many, two = np.ones(1 << 20, np.float32), np.arange(1 << 20) < 2
    for x, keep, other in (many, many > 0, [1, 2]), ([1, 2], [1, 1], many):
        with pytest.raises(tensorkiln.Error, match="do not broadcast"):
            engine.run({"x": x, "keep": keep, "other": other})
    assert_array_equal(engine.run({"x": many, "keep": two, "other": [1, 2]})["y"], [2, 3])


def test_writing_into_the_callers_arrays(engine):
    x, y = rows(4), np.empty((4, 2), np.float32)
    outputs = engine.run({"x": x}, outputs={"y": y})
    assert outputs["y"] is y
    assert_array_equal(y, dense(x))
    assert_array_equal(outputs["doubled"], 2 * x)
    refused = {
        r"is f32\[3, 2\], but these inputs need f32\[4, 2\]": {"y": y[:3]},
        r"is f64\[4, 2\]": {"y": y.astype(float)},
        'output "y": it must be an array that is writable': {"y": np.broadcast_to(y, y.shape)},
        "contiguous": {"y": np.asfortranarray(y)},
        "overlaps an input": {"doubled": x},
        'no output "z"': {"z": y},
    }
    for message, arrays in refused.items():
        with pytest.raises(tensorkiln.Error, match=message):
            engine.run({"x": x}, outputs=arrays)


def test_threads_share_an_engine(engine):
    def check(seed):
        x = rows(1 + seed % 7, seed)
        assert_array_equal(engine.run({"x": x})["y"], dense(x))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(check, range(400)))


def test_a_run_releases_the_gil(engine):
    inputs, started, finished = {"x": rows(1000)}, threading.Event(), threading.Event()
    other = threading.Thread(target=lambda: (started.wait(), finished.set()))
    other.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # The other thread can run only while this one lets go.
    try:
        started.set()
        assert any(engine.run(inputs) and finished.is_set() for _ in range(100_000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_a_run_keeps_no_references(engine):
    x = rows(2)
    before = sys.getrefcount(x)
    for form in x, x[::-1], OnlyDLPack(x):
        engine.run({"x": form})
    del form
    assert sys.getrefcount(x) == before


def test_the_profile_counts_bytes_and_operations(engine):
    costs = engine.profile({"x": rows(100)})
    assert [cost.step for cost in costs] == engine.steps
    (product,) = (cost for cost in costs if "matmul" in cost.step.summary)
    assert (product.operations, product.bytes) == (2 * 100 * 3 * 2, 4 * (300 + 6 + 200))
    assert product.milliseconds > 0

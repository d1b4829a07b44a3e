"""engine.run on PyTorch's CUDA tensors."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from models import DENSE, LOOKUP, POSITIVES, OnlyDLPack, W, dense, rows
from numpy.testing import assert_array_equal

import tensorkiln


@pytest.fixture
def engine(save_model, gpu):
    return tensorkiln.compile(save_model(DENSE, w=W), gpu)


def on_gpu(x):
    return torch.as_tensor(x).cuda()


def delay():
    """Keeps the current stream busy for tens of milliseconds."""
    torch.cuda._sleep(100_000_000)


def test_outputs_stay_on_the_gpu(engine):
    y = engine.run({"x": on_gpu(rows(4))})["y"]
    assert (y.shape, y.dtype, y.device, y.__dlpack_device__()) == ((4, 2), "float32", "cuda:0", (2, 0))
    assert_array_equal(y.numpy(), dense(rows(4)), strict=True)
    shared = torch.from_dlpack(y)
    shared += 1
    assert_array_equal(y.numpy(), dense(rows(4)) + 1)


def test_outputs_outlive_later_runs_and_the_engine(save_model, gpu):
    engine = tensorkiln.compile(save_model(DENSE, w=W), gpu)
    inputs = [on_gpu(rows(seed % 3, seed)) for seed in range(30)]
    outputs = [engine.run({"x": x})["y"] for x in inputs]
    del engine
    gc.collect()
    for x, y in zip(inputs, outputs, strict=True):
        assert_array_equal(y.numpy(), dense(x.cpu().numpy()))


def test_an_output_is_the_next_input(engine):
    x = on_gpu(rows(4))
    for _ in range(3):
        x = engine.run({"x": x})["doubled"]
    assert_array_equal(x.numpy(), 8 * rows(4))


def test_buffers_change_place_and_alignment(engine):
    x = rows(64)
    for offset in 0, 1, 2, 3, 4, 0:
        source, doubled = (torch.full((200,), -1.0, device="cuda") for _ in range(2))
        window = slice(offset, offset + x.size)
        source[window] = on_gpu(x).flatten()
        outputs = engine.run({"x": source[window].view(64, 3)}, outputs={"doubled": doubled[window].view(64, 3)})
        assert_array_equal(outputs["y"].numpy(), dense(x))
        assert_array_equal(doubled.cpu(), np.pad(2 * x.ravel(), (offset, 8 - offset), constant_values=-1))
        assert_array_equal(engine.run({"x": x})["y"], dense(x))


def test_other_layouts_and_producers(engine):
    x = on_gpu(rows(4))
    for form in x.T.contiguous().T, x.repeat(1, 2)[:, :3], x.clone().requires_grad_(), OnlyDLPack(x):
        assert_array_equal(engine.run({"x": form})["y"].numpy(), dense(rows(4)))
    assert_array_equal(engine.run({"x": x.cpu().pin_memory()})["y"], dense(rows(4)))


def test_host_and_gpu_arrays_mix(save_model, gpu):
    engine = tensorkiln.compile(save_model(LOOKUP), gpu)
    ids, scale = np.array([[1, 2]]), np.ones((1, 2), np.float32)
    assert_array_equal(engine.run({"ids": ids, "scale": on_gpu(scale)})["y"].numpy(), [[20, 30]])
    for x, y in (on_gpu(ids), np.zeros_like(scale)), (ids, on_gpu(0 * scale)):
        engine.run({"ids": x, "scale": scale}, outputs={"y": y})
        assert y.tolist() == [[20, 30]]
    with pytest.raises(tensorkiln.Error, match="holds i32, but the model takes i64"):
        engine.run({"ids": on_gpu(ids).int(), "scale": scale})


def test_shapes_that_depend_on_data(save_model, gpu):
    y = tensorkiln.compile(save_model(POSITIVES), gpu).run({"x": on_gpu([1.0, -2.0, 3.0])})["y"]
    assert torch.from_dlpack(y).tolist() == [1, 3]


@pytest.mark.parametrize("how", ["current stream", "another stream", "a handle", "dlpack"])
def test_a_run_waits_for_the_producer(engine, how):
    x, values = on_gpu(0 * rows(4)), on_gpu(rows(4))
    engine.run({"x": x})
    other = torch.cuda.Stream()
    stream = {"another stream": other, "a handle": other.cuda_stream}.get(how)
    with torch.cuda.stream(torch.cuda.Stream()):
        delay()
        x.copy_(values)
        y = engine.run({"x": OnlyDLPack(x) if how == "dlpack" else x}, stream=stream)["y"]
    assert_array_equal(y.numpy(), dense(rows(4)))


@pytest.mark.parametrize(("consumer", "second_run"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_memory_is_not_reused_under_a_consumer(engine, consumer, second_run):
    streams = [torch.cuda.Stream(), torch.cuda.Stream()]
    first, second, copy = on_gpu(rows(4, 1)), on_gpu(rows(4, 2)), torch.empty(4, 2, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(streams[0]):
        y = engine.run({"x": first})["y"]
    with torch.cuda.stream(streams[consumer]):
        shared = torch.from_dlpack(y)
        delay()
        copy.copy_(shared)
    del y, shared
    with torch.cuda.stream(streams[second_run]):
        engine.run({"x": second})
    torch.cuda.synchronize()
    assert_array_equal(copy.cpu(), dense(rows(4, 1)))


def test_threads_with_streams_of_their_own(engine):
    def work(thread):
        with torch.cuda.stream(torch.cuda.Stream()):
            for seed in range(50 * thread, 50 * thread + 50):
                x = rows(1 + seed % 5, seed)
                assert_array_equal(torch.from_dlpack(engine.run({"x": on_gpu(x)})["y"]).cpu(), dense(x))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_waiting_for_the_device_spoils_no_other_threads_recording(engine):
    """Each new shape is recorded, and releasing an output that another stream took waits for the device."""

    def work(thread):
        own, other = torch.cuda.Stream(), torch.cuda.Stream()
        for count in range(1 + 50 * thread, 51 + 50 * thread):
            with torch.cuda.stream(own):
                y = engine.run({"x": on_gpu(rows(count))})["y"]
            with torch.cuda.stream(other):
                assert_array_equal(torch.from_dlpack(y).cpu(), dense(rows(count)))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_a_cpu_engine_refuses_gpu_arrays(save_model, gpu, cpu):
    with pytest.raises(tensorkiln.Error, match='input "x" is on cuda:0, but the engine is on cpu'):
        tensorkiln.compile(save_model(DENSE, w=W), cpu).run({"x": on_gpu(rows(1))})

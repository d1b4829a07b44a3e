"""Execution contexts: bindings, output allocators, streams and the caller's CUDA graphs."""

import array
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from models import DENSE, LOOKUP, POSITIVES, W, dense, identity, rows
from numpy.testing import assert_array_equal

import tensorkiln

DECODER = """decoder (float[past, 3] cache, float[1, 3] token) => (float[length, 3] grown) {
    doubled = Add(token, token)
    grown = Concat<axis = 0>(cache, doubled)
}"""


@pytest.fixture
def engine(build):
    return build(DENSE, {"w": W})


@pytest.fixture
def on_gpu(save_model, gpu):
    return tensorkiln.compile(save_model(DENSE, w=W), gpu)


def outputs_for(count, device):
    return {"y": torch.zeros(count, 2, device=device), "doubled": torch.zeros(count, 3, device=device)}


def test_flat_buffers_serve_every_shape_that_fits(engine, device):
    context = engine.context()
    x, y, doubled = (torch.zeros(30, device=device) for _ in range(3))
    context.bind({"x": x}, {"y": y, "doubled": doubled})
    for count in 4, 10, 0, 1, 4, 4:
        x[: 3 * count] = torch.from_numpy(rows(count, count)).flatten()
        context.set_input_shape("x", (count, 3))
        assert (context.output_shape("y"), context.output_room("y")) == ((count, 2), 2 * count)
        results = context.enqueue()
        context.wait()
        assert_array_equal(results["y"].cpu(), dense(rows(count, count)), strict=True)
        assert_array_equal(y[: 2 * count].cpu(), dense(rows(count, count)).flatten())


def test_host_arrays_are_read_at_each_run(engine):
    context, x, y = engine.context(), rows(4), np.zeros((4, 2), np.float32)
    context.bind({"x": x}, {"y": y, "doubled": np.zeros_like(x)})
    for _ in range(3):
        x += 1
        assert context.enqueue()["y"] is y
        assert_array_equal(y, dense(x))


def test_wrong_bindings_are_named(engine):
    context = engine.context()

    def refuses(message, call=context.enqueue):
        with pytest.raises(tensorkiln.Error, match=message):
            call()

    refuses('shape of input "x" is not set', lambda: context.output_shape("y"))
    refuses('no input "z"', lambda: context.set_input_shape("z", (1, 3)))
    refuses("negative", lambda: context.set_input_shape("x", (-1, 3)))
    refuses('input "x": only an array that is contiguous', lambda: context.bind({"x": rows(4)[::2]}))
    refuses('input "x" is not bound')
    context.bind({"x": rows(4)})
    refuses('output "y" is not bound')
    context.bind(outputs={"y": np.zeros(7, np.float32), "doubled": rows(4)})
    refuses(r'output "y" is f32\[7\], but these inputs need f32\[4, 2\], so it is too small')
    context.bind(outputs={"y": np.zeros(8, np.int32)})
    refuses(r'output "y" is i32\[8\]')
    context.bind(outputs={"y": np.zeros(8, np.float32)})
    context.set_input_shape("x", (5, 3))
    refuses('input "x" .* too small')
    context.set_input_shape("x", (3, 3))
    refuses('input "x" .* pass it flat')
    context.set_input_shape("x", (4, 3))
    assert_array_equal(context.enqueue()["y"], dense(rows(4)))


def test_an_allocator_is_asked_for_the_exact_shape(build, device):
    context, asked = build(POSITIVES).context(), []

    def allocate(name, dtype, shape):
        asked.append((name, dtype, shape))
        return torch.empty(shape, device=device)

    context.set_output_allocator(allocate)
    for values in [1, -2, 3, 4], [-1, -1], [5]:
        context.bind({"x": torch.tensor(values, dtype=torch.float32, device=device)})
        assert (context.output_shape("y"), context.output_room("y")) == ((-1,), len(values))
        assert context.enqueue()["y"].tolist() == [value for value in values if value > 0]
        assert context.output_shape("y") == asked[-1][2]
    assert asked == [("y", "float32", (count,)) for count in (3, 0, 1)]


def test_a_failing_allocator_leaves_the_context_working(engine, device):
    context = engine.context()
    context.bind({"x": rows(2)})
    context.set_output_allocator(lambda name, dtype, shape: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        context.enqueue()
    context.set_output_allocator(lambda name, dtype, shape: torch.empty(1, device=device))
    with pytest.raises(tensorkiln.Error, match='output "y" is too small'):
        context.enqueue()
    context.set_output_allocator(lambda name, dtype, shape: torch.empty(shape, device=device))
    assert_array_equal(context.enqueue()["y"].cpu(), dense(rows(2)))


def test_a_cache_grows_from_call_to_call(build, device):
    context, tokens = build(DECODER).context(), torch.from_numpy(rows(20)).to(device)
    cache = torch.zeros(0, 3, device=device)
    for token in tokens:
        cache = context.submit({"cache": cache, "token": token[None]})["grown"]
    assert_array_equal(cache, 2 * rows(20))


def test_a_context_outlives_its_engine(build):
    context = build(DENSE, {"w": W}).context()
    gc.collect()
    assert_array_equal(context.submit({"x": rows(3)})["y"], dense(rows(3)))


def test_eight_threads_with_contexts_match_one(engine):
    def serve(seed):
        context = engine.context()
        return [context.submit({"x": rows(seed + count % 5, count)})["y"] for count in range(30)]

    for seed, results in enumerate(ThreadPoolExecutor(8).map(serve, range(8))):
        for count, y in enumerate(results):
            assert_array_equal(y, dense(rows(seed + count % 5, count)))


def test_enqueue_does_not_wait(on_gpu):
    context, stream, x = on_gpu.context(), torch.cuda.Stream(), torch.zeros(4, 3, device="cuda")
    fresh, outputs = torch.from_numpy(rows(4)).cuda(), outputs_for(4, "cuda")
    context.bind({"x": x}, outputs)
    for _ in range(3):
        context.enqueue()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(1_000_000_000)
        x.copy_(fresh)
        context.enqueue()
    assert not stream.query()
    context.wait()
    assert stream.query()
    assert_array_equal(outputs["y"].cpu(), dense(rows(4)))


def test_runs_on_different_streams_take_turns(on_gpu):
    context, first, second = on_gpu.context(), torch.cuda.Stream(), torch.cuda.Stream()
    x, outputs = torch.from_numpy(rows(4)).cuda(), [outputs_for(4, "cuda") for _ in range(2)]
    context.submit({"x": x})
    torch.cuda.synchronize()
    with torch.cuda.stream(first):
        torch.cuda._sleep(200_000_000)
        context.submit({"x": x}, outputs=outputs[0])
    with torch.cuda.stream(second):
        context.submit({"x": outputs[0]["doubled"]}, outputs=outputs[1])
    context.wait()
    assert_array_equal(outputs[1]["doubled"].cpu(), 4 * rows(4))


def test_runs_on_the_streams_of_two_threads_take_turns(on_gpu):
    context, per_thread = on_gpu.context(), torch.cuda.ExternalStream(2)  # One handle, for a stream in each thread.
    x, outputs = torch.from_numpy(rows(4)).cuda(), [outputs_for(4, "cuda") for _ in range(2)]
    context.submit({"x": x})
    torch.cuda.synchronize()

    def submit(cycles, x, outputs):
        with torch.cuda.stream(per_thread):
            torch.cuda._sleep(cycles)
            context.submit({"x": x}, outputs=outputs)

    submit(400_000_000, x, outputs[0])
    ThreadPoolExecutor(1).submit(submit, 1, outputs[0]["doubled"], outputs[1]).result()
    torch.cuda.synchronize()
    assert_array_equal(outputs[1]["doubled"].cpu(), 4 * rows(4))


def test_a_bad_index_is_reported_once(save_model, gpu):
    context = tensorkiln.compile(save_model(LOOKUP), gpu).context()
    scale = torch.ones(1, 1, device="cuda")
    good, bad = ({"ids": torch.tensor([[index]]).cuda(), "scale": scale} for index in (1, 9))
    context.submit(bad)
    with pytest.raises(tensorkiln.Error, match="index is out of range"):
        context.wait()
    context.submit(bad)
    torch.cuda.synchronize()
    with pytest.raises(tensorkiln.Error, match=r"in an earlier run.*index is out of range"):
        context.submit(good)
    assert context.submit(good)["y"].numpy().item() == 20
    context.wait()


@pytest.mark.parametrize("method", ["", "cublaslt"])
def test_the_caller_captures_a_run(save_model, gpu, method, monkeypatch):
    monkeypatch.setenv("TENSORKILN_METHOD", method)
    context = tensorkiln.compile(save_model(DENSE, w=W), gpu).context()
    graphs = []
    for count in 4, 3000:  # The second outgrows the memory that the first graph uses.
        x, outputs, graph = torch.zeros(count, 3, device="cuda"), outputs_for(count, "cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            context.bind({"x": x + 1}, outputs)
            y = context.enqueue()["y"] * 2
        graphs.append((graph, x, y, outputs))
    for count in range(200):  # And these push both plans out of the cache.
        context.submit({"x": torch.zeros(30 * count, 3, device="cuda")})
    for seed, (graph, x, y, _) in enumerate(2 * graphs):
        x.copy_(torch.from_numpy(rows(len(x), seed)))
        graph.replay()
        assert_array_equal(y.cpu(), 2 * dense(rows(len(x), seed) + 1))


def test_a_capture_survives_the_eviction_of_a_plan(on_gpu):
    context, x, outputs = on_gpu.context(), torch.ones(300, 3, device="cuda"), outputs_for(300, "cuda")
    for count in range(200):
        for _ in range(2):
            context.submit({"x": x[:count]})
    context.wait()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        context.submit({"x": x}, outputs=outputs)
    graph.replay()
    assert outputs["doubled"].eq(2).all()


def test_what_cannot_be_captured_is_refused(on_gpu, save_model):
    positives = tensorkiln.compile(save_model(POSITIVES), "cuda").context()
    context, x, outputs = on_gpu.context(), torch.ones(4, 3, device="cuda"), outputs_for(4, "cuda")
    refusals = {
        "Enqueue it on an execution context": lambda: on_gpu.run({"x": x}),
        'output "y" needs an array': lambda: context.submit({"x": x}),
        'input "x" is on the host': lambda: context.submit({"x": rows(4)}, outputs=outputs),
        "the host must read": lambda: positives.submit({"x": x[0]}),
    }
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for message, call in refusals.items():
            with pytest.raises(tensorkiln.Error, match=message):
                call()
        context.submit({"x": x}, outputs=outputs)
    graph.replay()
    assert outputs["doubled"].eq(2).all()


def test_bound_memory_cannot_go_stale(build):
    import torch

    context, x, y = build(identity("float")).context(), torch.zeros(2), array.array("f", [0, 0, 0])
    context.bind({"x": x}, {"y": y})
    with pytest.raises(BufferError):
        y.append(0)
    x.data = torch.tensor([1.0, 2.0])
    assert_array_equal(context.enqueue()["y"], [1, 2])


def test_a_context_that_calls_its_owner_is_collected(build):
    class Owner:
        def allocate(self, name, dtype, shape):
            return None

    owner = Owner()
    owner.context = build(identity("float")).context()
    owner.context.set_output_allocator(owner.allocate)
    owner = weakref.ref(owner)
    gc.collect()
    assert owner() is None

"""The memory limit, the query, and the caller's allocator."""

import gc

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import tensorkiln

CHAIN = """chain (float[n, 64] x) => (float[n, 1] y) {
    wide = MatMul(x, up)
    positive = Relu(wide)
    y = MatMul(positive, down)
}"""
WEIGHTS = {"up": np.ones((64, 512), np.float32), "down": np.ones((512, 1), np.float32)}


class Blocks:
    """An allocator over PyTorch's, with a limit of its own."""

    def __init__(self, device, limit=2**40):
        self.device, self.limit, self.live = device, limit, {}

    def used(self):
        return sum(size for size, _ in self.live.values())

    def allocate(self, size):
        if self.used() + size > self.limit:
            return None
        block = torch.empty(size + 255, dtype=torch.uint8, device=self.device)
        address = block.data_ptr() + -block.data_ptr() % 256
        self.live[address] = size, block
        return address

    def free(self, address):
        del self.live[address]


def check(engine, count):
    assert_array_equal(engine.run({"x": np.ones((count, 64), np.float32)})["y"], np.full((count, 1), 64 * 512))


def test_a_shape_runs_in_the_memory_that_the_query_gives(build):
    needed = build(CHAIN, WEIGHTS).memory({"x": (1000, 64)})
    assert needed >= 1000 * 512 * 4
    engine = build(CHAIN, WEIGHTS, memory_limit=needed)
    assert engine.memory({"x": np.ones((1000, 64), np.float32)}) == needed
    for _ in range(2):
        check(engine, 1000)
        with pytest.raises(tensorkiln.OutOfMemoryError, match=f"a limit of {needed}. Raise memory_limit"):
            check(engine, 100_000)


def test_contexts_share_the_limit(build):
    inputs = {"x": np.ones((20_000, 64), np.float32)}
    engine = build(CHAIN, WEIGHTS, memory_limit=build(CHAIN, WEIGHTS).memory(inputs) * 5 // 4)
    check(engine, 20_000)
    first, second = engine.context(), engine.context()
    first.submit(inputs)  # The memory that `run` left idle makes way.
    with pytest.raises(tensorkiln.OutOfMemoryError):
        second.submit(inputs)
    del first
    assert second.submit(inputs)["y"][-1] == 64 * 512


def test_the_callers_allocator_gets_everything_back(build, device):
    blocks = Blocks(device)
    engine = build(CHAIN, WEIGHTS, allocator=blocks)
    weights = blocks.used()
    assert weights > 0 if device == "cuda" else weights == 0
    check(engine, 1000)
    assert 1000 * 512 * 4 <= blocks.used() - weights <= engine.memory({"x": (1000, 64)}) + 16
    blocks.limit = blocks.used()
    with pytest.raises(tensorkiln.OutOfMemoryError, match="the allocator refused"):
        check(engine, 100_000)
    check(engine, 1000)
    del engine
    gc.collect()
    assert not blocks.live


def test_working_memory_is_flat_over_many_shapes(build, device):
    blocks = Blocks(device)
    engine = build(CHAIN, WEIGHTS, allocator=blocks)
    used = []
    for counts in np.random.default_rng(0).integers(0, 400, (3, 200)):
        for count in [*counts, 400]:
            check(engine, count)
        used.append(blocks.used())
    assert used[1] == used[2]


def test_a_gpu_that_runs_out_still_works(save_model, gpu):
    model = "outer (float[n, 1] x) => (float[n, n] y) { t = Transpose(x) y = Mul(x, t) }"
    engine = tensorkiln.compile(save_model(model), gpu)
    with pytest.raises(tensorkiln.OutOfMemoryError, match="out of GPU memory"):
        engine.run({"x": torch.ones(1_000_000, 1, device="cuda")})
    assert engine.run({"x": torch.ones(2, 1, device="cuda")})["y"].numpy().sum() == 4


def test_the_memory_of_other_ranks_makes_way(build):
    model = CHAIN.replace("[n, 64]", "[]").replace("[n, 1]", "[]")
    x = np.ones((20_000, 64), np.float32)
    engine = build(model, WEIGHTS, memory_limit=build(model, WEIGHTS).memory({"x": x}) * 5 // 4)
    for each in x, x[None], x:
        assert engine.run({"x": each})["y"].min() == 64 * 512

"""Seeded random models against ONNX Runtime. TENSORKILN_RANDOM_MODELS=N or FIRST:END chooses the seeds."""

import contextlib
import os

import numpy as np
import onnx.printer
import pytest
from random_layers import LAYERS, first_input
from random_models import Draft, Unsuitable

import tensorkiln

SEEDS = range(*map(int, os.environ.get("TENSORKILN_RANDOM_MODELS", "60").split(":")))
ROUNDING = {"fp32": 2**-20, "fp16": 2**-11, "bf16": 2**-8}


def draw(draft):
    """Gives the outputs: whatever nothing reads, and a few values that something does."""
    values = []
    while not values:
        with contextlib.suppress(Unsuitable):
            values.append(first_input(draft))
    for _ in range(draft.pick(3, 6, 10, 16)):
        x = values[-1] if draft.chance(0.75) else draft.pick(*values)
        with contextlib.suppress(Unsuitable):
            values.append(draft.pick(*LAYERS)(draft, x, values))
    read = {name for node in draft.nodes for name in node.input}
    outputs = [y for y in values[1:] if y.name not in read or y is values[-1] or draft.chance(0.15)]
    return list(dict.fromkeys(outputs)) or [draft("Neg", values[0])]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_model(device, save_model, seed):
    precision = ["fp32", "fp16", "fp32", "bf16"][seed % 4]
    draft = Draft(seed, ROUNDING[precision])
    outputs = draw(draft)
    model = draft.model(outputs)
    print(precision, onnx.printer.to_text(model.graph))
    # Sizes that must match a count of data cannot be guessed.
    needs_sample = any(node.op_type == "Compress" for node in draft.nodes)
    samples = [draft.feeds[0]] if draft.chance(0.8) or needs_sample else []
    engine = tensorkiln.compile(save_model(model), device, precision, samples=samples, threads=draft.pick(1, 1, 3))
    for feed, inputs in [*draft.feeds.items(), (0, draft.feeds[0])]:
        results = engine.run(inputs)
        for y in outputs:
            expected, *disturbed = y.runs[feed]
            where = f"{y.name} at {[array.shape for array in inputs.values()]}"
            assert (results[y.name].shape, results[y.name].dtype) == (expected.shape, expected.dtype), where
            bound = 0
            if not y.exact:
                spread = np.max(np.abs(np.array(disturbed) - expected), initial=0)
                bound = 6 * spread + 4 * draft.rounding * np.max(np.abs(expected), initial=1)
            np.testing.assert_allclose(results[y.name], expected, rtol=0, atol=bound, err_msg=where)

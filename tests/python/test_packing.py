"""Encoders that run without their padding give what they would with it, whatever the mask."""

import dataclasses

import numpy as np
import onnxruntime
import pytest

import tensorkiln
from bench.accuracy import FP32_BOUND, NARROW_BOUND, relative_error

RANDOM = np.random.default_rng(0)
PRECISIONS = {"cpu": "fp32", "cuda": "fp16"}
BOUNDS = {"cpu": FP32_BOUND, "cuda": NARROW_BOUND}
LARGE_BATCH = dict.fromkeys(("input_ids", "attention_mask"), ((1024, 384),) * 3)


def masks(length):
    """Padding on the right and on the left, holes, a masked first token, one token, all tokens and none."""
    places = np.arange(length)
    rows = [places < length // 3, places >= length // 2, RANDOM.random(length) < 0.5, places > 0]
    return np.array([*rows, places == length - 1, places < length, places < 0, places < 2], np.int64)


def feeds():
    for mask in (masks(300), masks(5), np.ones((1, 1), np.int64), np.tile(masks(77), (9, 1))):
        yield {"input_ids": RANDOM.integers(2, 1000, mask.shape), "attention_mask": mask}


def compile_packed(path, device, **options):
    engine = tensorkiln.compile(path, device, PRECISIONS[device], profiles=[LARGE_BATCH], **options)
    if device == "cuda" and not any(step.method.startswith("hopper") for step in engine.steps):
        pytest.skip("only Hopper's products take their count of rows from the device")
    assert any(step.summary == "nonzero" for step in engine.steps)
    return engine


@pytest.mark.parametrize(("heads", "fill"), [(4, -np.inf), (8, np.finfo(np.float32).min), (64, -np.inf)])
def test_a_sequence_of_nans_does_not_reach_its_neighbours(device, save_model, heads, fill):
    layer = """p{0} = MatMul(x{0}, w) q{0}, k{0}, v{0} = Split<axis=2, num_outputs=3>(p{0})
        a{0} = Reshape(q{0}, split) b{0} = Reshape(k{0}, split) c{0} = Reshape(v{0}, split)
        d{0} = Transpose<perm=[0,2,1,3]>(a{0}) e{0} = Transpose<perm=[0,2,3,1]>(b{0})
        f{0} = Transpose<perm=[0,2,1,3]>(c{0})
        s{0} = MatMul(d{0}, e{0}) t{0} = Add(s{0}, bias) u{0} = Softmax(t{0}) m{0} = MatMul(u{0}, f{0})
        n{0} = Transpose<perm=[0,2,1,3]>(m{0}) o{0} = Reshape(n{0}, merged) x{1} = Add(o{0}, x{0})"""
    model = f"""g (int64[B,S] input_ids, int64[B,S] attention_mask) => (float[?,?] y) {{
        x0 = Gather(table, input_ids)
        is_open = Cast<to=9>(attention_mask) keys = Where(is_open, zero, fill) bias = Unsqueeze(keys, axes)
        {" ".join(layer.format(number, number + 1) for number in range(3))}
        y = Gather<axis=1>(x3, first) }}"""
    table, w = RANDOM.standard_normal((2, 1000, 768), np.float32)
    path = save_model(
        model,
        table=table[:, :256],
        w=w[:256] / 32,
        split=np.array([0, 0, heads, 256 // heads]),
        merged=np.array([0, 0, 256]),
        axes=np.array([1, 2]),
        first=np.array(0),
        zero=np.array(0, np.float32),
        fill=np.array(fill, np.float32),
    )
    engine, session = compile_packed(path, device), onnxruntime.InferenceSession(path)
    for feed in feeds():
        (expected,) = session.run(None, feed)
        np.testing.assert_allclose(engine.run(feed)["y"], expected, atol=0.03 if device == "cuda" else 1e-4)


@pytest.mark.parametrize("exporter", ["script", pytest.param("dynamo", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ["bert_classes", "roberta_classes", "distilbert_classes", "bert_mean"])
def test_matches_pytorch(device, name, exporter):
    import torch
    from architectures import POOLED

    from bench.export import OUTPUT, exported

    model = POOLED[name].build()
    engine = compile_packed(exported(POOLED[name], model, exporter), device)
    for feed in feeds():
        # PyTorch and its exports disagree on what a sequence with no tokens gives.
        has_tokens = feed["attention_mask"].any(axis=1)
        expected = model(*map(torch.from_numpy, feed.values())).numpy()
        assert relative_error(engine.run(feed)[OUTPUT][has_tokens], expected[has_tokens]) <= BOUNDS[device]


def test_padding_that_an_output_observes_is_dropped_only_on_request(device, tmp_path):
    import torch
    from architectures import POOLED

    from bench.export import OUTPUT, exported
    from bench.models import Text

    pooled = POOLED["bert_mean"]
    network = dataclasses.replace(pooled, name="bert_states", create=lambda: Text(pooled.create().model))
    model = network.build()
    path = exported(network, model, "script")
    compile_packed(path, device, ignore_padding=True).save(tmp_path / "packed.kiln")
    packed = tensorkiln.load(tmp_path / "packed.kiln", device)
    assert any(step.summary == "nonzero" for step in packed.steps)
    whole = tensorkiln.compile(path, device, PRECISIONS[device], profiles=[LARGE_BATCH])
    for feed in feeds():
        wanted = feed["attention_mask"].astype(bool)
        expected = model(*map(torch.from_numpy, feed.values())).numpy()
        assert relative_error(packed.run(feed)[OUTPUT][wanted], expected[wanted]) <= BOUNDS[device]
        has_tokens = wanted.any(axis=1)
        assert relative_error(whole.run(feed)[OUTPUT][has_tokens], expected[has_tokens]) <= BOUNDS[device]

"""Whole networks against their source framework: one engine for each precision, run at several shapes."""

import functools

import numpy as np
import pytest
from architectures import ARCHITECTURES
from onnxruntime.transformers.optimizer import optimize_model

import tensorkiln
from bench.accuracy import FP32_BOUND, NARROW_BOUND, Judge, relative_error
from bench.export import EXPORTERS, OUTPUT, as_numpy, exported, onnxruntime_session
from bench.networks import NETWORKS

EVERY_NETWORK = NETWORKS | ARCHITECTURES
TARGETS = [("cpu", "fp32"), ("cpu", "bf16"), ("cuda", "fp16"), ("cuda", "fp32"), ("cuda", "bf16"), ("cuda", "tf32")]

# What `make test` runs. The TorchScript exporter takes a fraction of the other's time, so it covers more.
LARGE = {
    "bert",
    "classifier",
    "vit",
    "unet3d",
    "whisper_encoder",
    "all_minilm",
    "dinov2",
    "resnet18",
    "efficientnet_b0",
}
QUICK = {
    "script": EVERY_NETWORK.keys() - LARGE,
    "dynamo": {"minilm", "unet3d_narrow", "convnext", "llama"},
}


def is_quick(name, exporter, device, precision):
    # Without AVX-512, PyTorch takes minutes over 3-D convolutions in bf16.
    return name in QUICK[exporter] and (name, device, precision) != ("unet3d_narrow", "cpu", "bf16")


# Networks vary fastest, so that parallel workers begin on different exports and do not wait for each other.
MATRIX = [
    pytest.param(name, exporter, *target, marks=() if is_quick(name, exporter, *target) else pytest.mark.slow)
    for target in TARGETS
    for exporter in EXPORTERS
    for name in EVERY_NETWORK
]


@functools.cache
def source_model(name):
    return EVERY_NETWORK[name].build()


@pytest.mark.parametrize(("name", "exporter", "device", "precision"), MATRIX, indirect=["device"])
def test_matches_pytorch(name, exporter, device, precision):
    network, model = EVERY_NETWORK[name], source_model(name)
    engine = tensorkiln.compile(exported(network, model, exporter), device=device, precision=precision)
    judge = Judge(model, device, precision)
    for shape in network.shapes:
        inputs = network.sample(shape, padded=True)
        expected, bound = judge(inputs)
        error = relative_error(engine.run(as_numpy(inputs))[OUTPUT], expected)
        assert error <= bound, f"at shape {shape}"


def chords(batch):
    """Two seconds at 22,050 Hz of three random notes over faint noise, as [batch, samples, 1].

    It ends in silence. The model scales everything by its quietest bin, which in pure noise is a chance cancellation:
    there, changing the input's last bit moves ONNX Runtime's own result by 1e-4.
    """
    random = np.random.default_rng(batch)
    seconds = np.arange(43844)[:, None] / 22050
    pitches = 440 * 2 ** (random.integers(-24, 24, (batch, 1, 3)) / 12)
    notes = np.sin(2 * np.pi * pitches * seconds).mean(axis=-1, keepdims=True)
    return ((0.5 * notes + random.normal(0, 0.02, notes.shape)) * (seconds < 1.5)).astype(np.float32)


@pytest.mark.parametrize(("device", "precision"), TARGETS, indirect=["device"])
def test_basic_pitch_matches_onnxruntime(shared_model, device, precision):
    basic_pitch = shared_model("basic-pitch/model.onnx")
    session = onnxruntime_session(basic_pitch, threads=1)
    names = [output.name for output in session.get_outputs()]
    engine = tensorkiln.compile(basic_pitch, device=device, precision=precision)
    bound = FP32_BOUND if precision == "fp32" else NARROW_BOUND
    for batch in (2, 1, 5):
        inputs = {session.get_inputs()[0].name: chords(batch)}
        outputs = engine.run(inputs)
        for name, expected in zip(names, session.run(names, inputs), strict=True):
            error = relative_error(outputs[name], expected)
            assert error <= bound, f"{name} at batch {batch}"


@pytest.mark.parametrize(
    ("name", "kind"), [("roberta", "bert"), ("gpt2", "gpt2"), ("llama", "gpt2"), ("t5_encoder", "t5")]
)
def test_runs_what_onnxruntime_has_optimised(name, kind, device, tmp_path):
    network, model = EVERY_NETWORK[name], source_model(name)
    optimised = optimize_model(str(exported(network, model, "script")), kind, opt_level=0)
    assert any(node.domain == "com.microsoft" for node in optimised.nodes())
    optimised.save_model_to_file(str(path := tmp_path / "optimised.onnx"))
    engine = tensorkiln.compile(path, device)
    inputs = network.sample(network.shapes[-1], padded=True)
    feed = {port.name: inputs[port.name].numpy().astype(port.dtype) for port in engine.inputs}
    expected, bound = Judge(model, device, "fp32")(inputs)
    assert relative_error(engine.run(feed)[OUTPUT], expected) <= bound

"""Times the CPU cases."""

import sys
from collections.abc import Iterator, Sequence

import torch

from bench.accuracy import Reference
from bench.cases import ENGINE, Case, Row
from bench.export import OUTPUT, as_numpy, onnxruntime_session
from bench.trial import Call, Contestant, Settings, Trial
from bench.turns import take_turns


def tensorkiln(trial: Trial) -> Call:
    engine, inputs = trial.compile(), as_numpy(trial.inputs)
    return lambda: engine.run(inputs)[OUTPUT]


def onnxruntime(trial: Trial) -> Call:
    """Always FP32: the file has no other precision, and ONNX Runtime does not convert it."""
    session, inputs = onnxruntime_session(trial.onnx_file(), trial.settings.threads), as_numpy(trial.inputs)
    return lambda: session.run(None, inputs)[0]


def openvino(trial: Trial) -> Call:
    # Importing OpenVINO imports its model converter, which sends telemetry. None makes that import fail quietly.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    from openvino import Core

    core, inputs = Core(), as_numpy(trial.inputs)
    model = core.read_model(trial.onnx_file())
    model.reshape({name: list(x.shape) for name, x in inputs.items()})
    options = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": trial.settings.threads,
        "INFERENCE_PRECISION_HINT": {"fp16": "f16", "bf16": "bf16"}.get(trial.settings.precision, "f32"),
    }
    request = core.compile_model(model, "CPU", options).create_infer_request()
    return lambda: request.infer(inputs, share_inputs=True)[0]


def pytorch(trial: Trial) -> Call:
    model = Reference(trial.model, "cpu", trial.settings.precision)
    return lambda: model(trial.inputs)


CONTESTANTS = {ENGINE: tensorkiln, "onnxruntime": onnxruntime, "openvino": openvino, "pytorch": pytorch}


def measure(cases: Sequence[Case], engines: Sequence[str], settings: Settings, rounds: int) -> Iterator[Row]:
    torch.set_num_threads(settings.threads)
    for case in cases:
        trial = Trial(case, settings)
        trial.onnx_file()  # Exporting is no part of anyone's build time.
        contestants = [Contestant(trial, engine, CONTESTANTS[engine]) for engine in engines]
        calls = {contestant: contestant.call for contestant in contestants if contestant.call}
        for contestant, seconds in zip(calls, take_turns(list(calls.values()), rounds), strict=True):
            contestant.record(seconds)
        yield from (contestant.row for contestant in contestants)

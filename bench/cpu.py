"""Times the CPU cases. Contestants take turns in short bursts, so that a noisy machine slows them all alike."""

import sys
import time
from collections.abc import Iterator, Sequence

import torch

from bench.accuracy import Reference
from bench.cases import ENGINE, Case, Row
from bench.export import OUTPUT, as_numpy, onnxruntime_session
from bench.trial import Call, Contestant, Settings, Trial

BURST_SECONDS = 0.2
REST_SECONDS = 0.1
"""Each runtime's idle threads spin for a while, and would steal cores from the next."""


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


def burst(call: Call) -> list[float]:
    time.sleep(REST_SECONDS)
    call()
    seconds: list[float] = []
    while len(seconds) < 2 or sum(seconds) < BURST_SECONDS:
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return seconds


def measure(cases: Sequence[Case], engines: Sequence[str], settings: Settings, rounds: int) -> Iterator[Row]:
    torch.set_num_threads(settings.threads)
    for case in cases:
        trial = Trial(case, settings)
        trial.onnx_file()  # Exporting is no part of anyone's build time.
        contestants = [Contestant(trial, engine, CONTESTANTS[engine]) for engine in engines]
        calls = {contestant: contestant.call for contestant in contestants if contestant.call}
        bursts = [{contestant: burst(call) for contestant, call in calls.items()} for _ in range(rounds)]
        for contestant in calls:
            contestant.record([seconds for turn in bursts for seconds in turn[contestant]])
        yield from (contestant.row for contestant in contestants)

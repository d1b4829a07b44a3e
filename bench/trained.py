"""Times trained models and recurrent layers beside ONNX Runtime on the CPU, and checks each against its source."""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
from torch import nn

import tensorkiln
from bench.accuracy import FP32_BOUND, NARROW_BOUND, relative_error
from bench.export import onnxruntime_session
from bench.trained_models import MODELS, Traced, Trained, from_pytorch, noise
from bench.turns import take_turns


def recurrent(kind: str, units: int, batch: int, bidirectional: bool, seeded: bool) -> Trained:
    """One layer over 100 steps, with as many inputs as units."""
    torch.manual_seed(0)
    layer = getattr(nn, kind)(units, units, bidirectional=bidirectional).requires_grad_(False)
    name = f"{kind}-{units}-{'both' if bidirectional else 'forward'}"
    feeds = [{"x": noise(100, batch, units)}, {"x": noise(3, 2, units)}]
    return from_pytorch(name, Traced(layer, lambda x: layer(x)[:1]), feeds, {"x": {0: "steps", 1: "batch"}})


CASES = MODELS | {
    f"{'bi' * both}{kind.lower()}{units}x{batch}": partial(recurrent, kind, units, batch, both)
    for kind, units, batch, both in (
        ("LSTM", 64, 1, False),
        ("LSTM", 256, 1, True),
        ("LSTM", 256, 32, True),
        ("LSTM", 1024, 4, False),
        ("GRU", 256, 1, False),
        ("GRU", 512, 16, False),
        ("RNN", 128, 8, False),
    )
}


def worst_error(outputs: Iterable[Any], expected: Iterable[Any]) -> float:
    return max(relative_error(actual, wanted) for actual, wanted in zip(outputs, expected, strict=False))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.trained", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES), metavar="NAME", help="%(choices)s")
    parser.add_argument("--device", default="cpu", help="ours; on a GPU, the times include the copies to and from it")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="default: all cores")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each contestant takes")
    parser.add_argument("--seeded", action="store_true", help="random weights, in place of a download; not for piper")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    bound, all_match = FP32_BOUND if arguments.precision == "fp32" else NARROW_BOUND, True
    print("| case | tensorkiln ms | ONNX Runtime ms | speed-up | error | build s |\n|---|---|---|---|---|---|")
    for name in arguments.cases:
        model = CASES[name](arguments.seeded)
        timed, start = model.runs[0][0], time.perf_counter()
        engine = tensorkiln.compile(
            model.path, arguments.device, arguments.precision, threads=arguments.threads, samples=[timed]
        )
        seconds = time.perf_counter() - start
        error = max(worst_error(engine.run(feed).values(), expected) for feed, expected in model.runs)
        all_match &= error <= bound
        calls = [
            partial(engine.run, timed),
            partial(onnxruntime_session(model.path, arguments.threads).run, None, timed),
        ]
        ours, theirs = (statistics.median(times) * 1e3 for times in take_turns(calls, arguments.rounds))
        print(
            f"| {name} | {ours:.3f} | {theirs:.3f} | {theirs / ours:.2f}x | {error:.1e} | {seconds:.1f} |", flush=True
        )
    return 0 if all_match else 1


if __name__ == "__main__":
    sys.exit(main())

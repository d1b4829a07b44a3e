"""Measures what a server sees: first calls at new shapes, memory over many shapes, load time and concurrent streams."""

import argparse
import itertools
import math
import os
import random
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

import tensorkiln
from bench.accuracy import DTYPES, convert
from bench.export import as_numpy, exported, onnxruntime_session
from bench.networks import NETWORKS, Shape

Inputs = Mapping[str, Tensor]
Serve = Callable[[Inputs], object]

OPTIMA: dict[str, Shape] = {"bert": (1, 128), "minilm": (1, 128), "resnet50": (1, 224, 224)}
AXES = {
    ("cuda", "bert"): (range(1, 9), range(8, 385)),
    ("cuda", "resnet50"): (range(1, 9), range(128, 321), range(128, 321)),
    ("cuda", "minilm"): (range(1, 65), range(1, 513)),
    ("cpu", "bert"): (range(1, 121), range(2, 129)),
    ("cpu", "resnet50"): (range(1, 2), range(96, 257), range(96, 257)),
    ("cpu", "minilm"): (range(1, 17), range(1, 33)),
}
"""The sizes that requests are drawn from."""
MOST_TOKENS = {("cpu", "bert"): 240, ("cpu", "minilm"): 64}
"""Short requests show a stall best, and keep a run on the CPU within minutes."""


class Subject:
    """One network on one device."""

    def __init__(self, name: str, arguments: argparse.Namespace) -> None:
        self.name, self.network, self.device = name, NETWORKS[name], str(arguments.device)
        self.precision = "fp16" if self.device == "cuda" else "fp32"
        self.threads, self.models = int(arguments.threads), arguments.models

    @cached_property
    def model(self) -> torch.nn.Module:
        return self.network.build()

    @cached_property
    def path(self) -> Path:
        return Path(self.models, f"{self.name}.onnx") if self.models else exported(self.network, self.model)

    @cached_property
    def engine(self) -> tensorkiln.Engine:
        samples = [self.network.sample(OPTIMA[self.name])]
        return tensorkiln.compile(self.path, self.device, self.precision, samples=samples, threads=self.threads)

    def inputs(self, shape: Shape) -> Inputs:
        return {name: x.to(self.device) for name, x in self.network.sample(shape).items()}

    def shapes(self) -> Iterator[Shape]:
        """Every shape in a random order, again and again."""
        most = MOST_TOKENS.get((self.device, self.name), math.inf)
        shapes = [shape for shape in itertools.product(*AXES[self.device, self.name]) if math.prod(shape) <= most]
        random.Random(0).shuffle(shapes)
        return itertools.cycle(shapes)

    def milliseconds(self, call: Callable[[], object]) -> float:
        wait: Callable[[], None] = torch.cuda.synchronize if self.device == "cuda" else lambda: None
        wait()
        start = time.perf_counter()
        call()
        wait()
        return (time.perf_counter() - start) * 1e3


def pytorch(subject: Subject) -> Serve:
    model = subject.model.to(subject.device, DTYPES[subject.precision])
    return lambda inputs: model(*(convert(x, subject.device, subject.precision) for x in inputs.values()))


def onnxruntime(subject: Subject) -> Serve:
    session = onnxruntime_session(subject.path, subject.threads)
    return lambda inputs: session.run(None, as_numpy(inputs))


PEERS = {"cuda": {"pytorch": pytorch}, "cpu": {"pytorch": pytorch, "onnxruntime": onnxruntime}}


def first_calls(subject: Subject, engine: str, serve: Serve, requests: int) -> None:
    """Each shape is run three times. The second may prepare for repeats, so the third is the repeat."""
    serve(subject.inputs(OPTIMA[subject.name]))
    times = []
    for shape in itertools.islice(subject.shapes(), requests):
        inputs = subject.inputs(shape)
        times.append([subject.milliseconds(lambda inputs=inputs: serve(inputs)) for _ in range(3)])  # type: ignore[misc]
    first, second, repeat = np.transpose(times)

    def spread(values: Any) -> str:
        return f"{np.median(values):.2f} / {np.percentile(values, 99):.2f}"

    cells = map(spread, [first, repeat, first - repeat, first / repeat, second - repeat])
    print(f"| {subject.name} | {engine} | {' | '.join(cells)} |", flush=True)


def measure_first_calls(subjects: Mapping[str, Subject], arguments: argparse.Namespace) -> None:
    print(f"\n{arguments.requests} new shapes. Milliseconds, as median / 99th percentile.\n")
    print("| Model | Engine | First call | Repeat | First - repeat | First / repeat | Second - repeat |")
    print("|---|---|---|---|---|---|---|")
    for subject in subjects["bert"], subjects["resnet50"]:
        first_calls(subject, "tensorkiln", subject.engine.run, arguments.requests)
        for name, prepare in PEERS[subject.device].items() if arguments.peers else ():
            first_calls(subject, name, prepare(subject), arguments.requests)


def mebibytes_in_use(device: str) -> str:
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    if device == "cpu":
        return f"{resident >> 20} MiB on the host"
    free, total = torch.cuda.mem_get_info()
    return f"{resident >> 20} MiB on the host, {(total - free) >> 20} MiB on the GPU"


def measure_memory(subjects: Mapping[str, Subject], arguments: argparse.Namespace) -> None:
    subject = subjects["minilm"]
    largest = subject.inputs(tuple(axis[-1] for axis in AXES[subject.device, subject.name]))
    print()
    for count, shape in enumerate(itertools.islice(subject.shapes(), arguments.shapes), start=1):
        inputs = {name: x.flatten()[: shape[0] * shape[1]].view(shape) for name, x in largest.items()}
        for _ in range(2 if count % 4 == 0 else 1):
            subject.engine.run(inputs)
        if count % max(arguments.shapes // 5, 1) == 0:
            print(f"{subject.name} after {count} shapes: {mebibytes_in_use(subject.device)}", flush=True)


def measure_loading(subjects: Mapping[str, Subject], _: argparse.Namespace) -> None:
    subject = subjects["bert"]
    inputs = subject.inputs(OPTIMA[subject.name])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "bert.kiln")
        subject.engine.save(path)
        engines = []  # Freeing one is no part of the time.

        def answer() -> None:
            engines.append(tensorkiln.load(path, subject.device, threads=subject.threads, cache_dir=""))
            engines[-1].run(inputs)

        times = [subject.milliseconds(answer) for _ in range(3)]
    print(f"\nbert loads and answers in {np.median(times):.0f} ms, and at most {max(times):.0f}", flush=True)


def measure_streams(subjects: Mapping[str, Subject], _: argparse.Namespace) -> None:
    """One thread deals requests of batch 1 to contexts, each with a stream of its own."""
    requests = 1000
    print()
    for subject in subjects["bert"], subjects["resnet50"]:
        inputs = subject.inputs(OPTIMA[subject.name])
        for count in 1, 4:
            lanes = [(subject.engine.context(), torch.cuda.Stream()) for _ in range(count)]  # type: ignore[no-untyped-call]

            def serve(lanes: Any = lanes, inputs: Inputs = inputs) -> None:
                for context, stream in itertools.islice(itertools.cycle(lanes), requests):
                    context.submit(inputs, stream=stream)

            serve()
            print(f"{subject.name} on {count} streams: {requests / subject.milliseconds(serve) * 1e3:.0f} requests/s")


MEASURES = {"first": measure_first_calls, "memory": measure_memory, "load": measure_loading, "streams": measure_streams}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.serving", description=__doc__)
    parser.add_argument("device", choices=PEERS)
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=list(MEASURES))
    parser.add_argument("--requests", type=int, default=1000, help="new shapes to time. Default: %(default)s")
    parser.add_argument(
        "--shapes", type=int, default=20_000, help="requests to watch memory over. Default: %(default)s"
    )
    parser.add_argument("--peers", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="default: all cores")
    parser.add_argument("--models", type=Path, help="a folder with NAME.onnx for each network, in place of exporting")
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    torch.set_num_threads(arguments.threads)
    if arguments.device == "cpu":
        with suppress(ValueError):
            arguments.only.remove("streams")
    subjects = {name: Subject(name, arguments) for name in OPTIMA}
    for name in arguments.only:
        MEASURES[name](subjects, arguments)


if __name__ == "__main__":
    main()

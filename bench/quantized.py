"""Times 8-bit engines: on the CPU beside our fp32 and ONNX Runtime, and on a GPU beside our fp16."""

import argparse
import logging
import os
import statistics
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from onnxruntime import quantization

import tensorkiln
from bench.accuracy import relative_error
from bench.cases import Case
from bench.export import OUTPUT, as_numpy, exported, onnxruntime_session
from bench.networks import NETWORKS
from bench.turns import take_turns

CASES = {
    "cpu": (Case("", NETWORKS["resnet50"], 1, 224), Case("", NETWORKS["bert"], 1, 128)),
    "cuda": (Case("", NETWORKS["resnet50"], 128, 224), Case("", NETWORKS["bert"], 32, 384)),
}

Contestants = Iterator[tuple[str, Callable[[], Any]]]


class OneSample(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, sample: dict[str, Any]) -> None:
        self.samples = iter([sample])

    def get_next(self) -> dict[str, Any] | None:
        return next(self.samples, None)


def quantize_with_onnxruntime(source: Path, target: Path, sample: dict[str, Any]) -> None:
    """As its manual advises for x86: u8 by i8, statically for convolutions and dynamically for a transformer."""
    kinds = quantization.QuantType
    if "x" in sample:
        options = {"activation_type": kinds.QUInt8, "weight_type": kinds.QInt8, "per_channel": True}
        quantization.quantize_static(source, target, OneSample(sample), **options)
    else:
        quantization.quantize_dynamic(source, target, op_types_to_quantize=["MatMul"], weight_type=kinds.QInt8)


def output_of(engine: tensorkiln.Engine, inputs: dict[str, Any]) -> Any:
    return engine.run(inputs)[OUTPUT]


def on_cpu(path: Path, inputs: dict[str, torch.Tensor], threads: int) -> Contestants:
    sample = as_numpy(inputs)
    build = partial(tensorkiln.compile, device="cpu", samples=[sample], threads=threads)
    for precision in ("fp32", "int8"):
        yield precision, partial(output_of, build(path, precision=precision), sample)
    with tempfile.TemporaryDirectory() as folder:
        quantized = Path(folder, "quantized.onnx")
        quantize_with_onnxruntime(path, quantized, sample)
        yield "the quantised file", partial(output_of, build(quantized), sample)
        session = onnxruntime_session(quantized, threads)
        yield "ONNX Runtime on that file", lambda: session.run(None, sample)[0]


def on_gpu(path: Path, inputs: dict[str, torch.Tensor]) -> Contestants:
    placed = {name: tensor.cuda() for name, tensor in inputs.items()}
    for precision in ("fp16", "int8", "fp8"):
        yield precision, partial(output_of, tensorkiln.compile(path, "cuda", precision, samples=[placed]), placed)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.quantized", description=__doc__)
    parser.add_argument("device", choices=CASES)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="default: all cores")
    parser.add_argument("--rounds", type=int, default=5, help="turns that each contestant takes")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    print("| case | engine | ms | speed-up over the first | difference from the first |\n|---|---|---|---|---|")
    for case in CASES[arguments.device]:
        path, inputs = exported(case.network, case.network.build(), "script"), case.network.sample(case.shape)
        calls = dict(on_cpu(path, inputs, arguments.threads) if arguments.device == "cpu" else on_gpu(path, inputs))
        times = [statistics.median(seconds) * 1e3 for seconds in take_turns(list(calls.values()), arguments.rounds)]
        outputs = [torch.utils.dlpack.from_dlpack(call()).cpu() for call in calls.values()]
        for name, taken, output in zip(calls, times, outputs, strict=True):
            difference = relative_error(output, outputs[0])
            print(f"| {case.name} | {name} | {taken:.2f} | {times[0] / taken:.2f}x | {difference:.1e} |", flush=True)


if __name__ == "__main__":
    main()

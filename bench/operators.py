"""Times each operator alone beside a peer, at three scales, and prints the worst ratios first."""

import argparse
import functools
import os
import re
import statistics
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx.parser
import torch

import tensorkiln
from bench.accuracy import FP32_BOUND, allow_tf32, relative_error
from bench.export import onnxruntime_session
from bench.operator_cases import SCALES, Case, cases
from bench.turns import take_turns

BURST_SECONDS = 0.02


@dataclass(frozen=True)
class Result:
    name: str
    ours: float
    theirs: float
    is_right: bool

    @property
    def speed_up(self) -> float:
        return self.theirs / self.ours

    def __str__(self) -> str:
        verdict = f"{self.speed_up:.2f}" if self.is_right else "WRONG"
        return f"| {self.name} | {self.ours * 1e6:.1f} | {self.theirs * 1e6:.1f} | {verdict} |"


def write_model(case: Case, path: Path) -> None:
    """The first axis is dynamic, in each input where it is as long as in the first."""
    operands = {f"x{index}": x for index, x in enumerate(case.inputs + case.constants)}
    names = ", ".join('""' if x is None else name for name, x in operands.items())
    outputs = ", ".join(f"y{index}" for index in range(case.results))
    # ONNX Runtime lacks some operators at opset 22.
    opset = 23 if case.operator.startswith(("Attention", "RMSNormalization")) else 21
    header = f'<ir_version: 11, opset_import: ["": {opset}]>'
    model = onnx.parser.parse_model(f"{header} g () => ({outputs}) {{ {outputs} = {case.operator}({names}) }}")
    for index, (name, x) in enumerate(operands.items()):
        if index < len(case.inputs):
            dtype = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
            first = "batch" if len(x) == len(case.inputs[0]) else len(x)
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, [first, *x.shape[1:]]))
        elif x is not None:
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(x), name))
    # The outputs need types, but no shapes.
    for output, inferred in zip(model.graph.output, onnx.shape_inference.infer_shapes(model).graph.output, strict=True):
        output.type.tensor_type.elem_type = inferred.type.tensor_type.elem_type or onnx.TensorProto.FLOAT
    onnx.save(model, path)


def pytorch(case: Case, device: str) -> Callable[[], object]:
    operands = [x if x is None else torch.tensor(np.array(x), device=device) for x in case.inputs + case.constants]

    def call() -> None:
        case.pytorch(*operands)
        if device == "cuda":
            torch.cuda.synchronize()

    return call


def agree(case: Case, ours: list[Any], expected: list[Any]) -> bool:
    if case.operator.startswith("Random"):
        return bool(ours[0].shape == expected[0].shape)
    return all(
        np.array_equal(got, wanted) or (wanted.dtype.kind == "f" and relative_error(got, wanted) <= FP32_BOUND)
        for got, wanted in zip(ours, expected, strict=True)
    )


def measure(name: str, case: Case, arguments: argparse.Namespace) -> Result:
    inputs = {f"x{index}": x for index, x in enumerate(case.inputs)}
    with tempfile.TemporaryDirectory() as folder:
        write_model(case, path := Path(folder, "model.onnx"))
        engine = tensorkiln.compile(path, arguments.device, samples=[inputs], threads=arguments.threads, cache_dir="")
        session = onnxruntime_session(path, arguments.threads)
    is_right = agree(case, list(engine.run(inputs).values()), session.run(None, inputs))
    placed = {key: torch.tensor(x).cuda() for key, x in inputs.items()} if arguments.device == "cuda" else inputs
    peer = pytorch(case, arguments.device) if arguments.peer == "pytorch" else lambda: session.run(None, inputs)
    turns = take_turns([functools.partial(engine.run, placed), peer], arguments.rounds, BURST_SECONDS)
    ours, theirs = map(statistics.median, turns)
    return Result(name, ours, theirs, is_right)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.operators", description=__doc__)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("--peer", choices=["onnxruntime", "pytorch"], help="default: pytorch on the GPU alone")
    parser.add_argument("--only", default="", metavar="REGEX", help="searched for in the cases' names")
    parser.add_argument("--scales", nargs="+", choices=SCALES, default=list(SCALES))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="default: all cores")
    parser.add_argument("--rounds", type=int, default=2, help="turns that each contestant takes")
    arguments = parser.parse_args()
    arguments.peer = arguments.peer or {"cpu": "onnxruntime", "cuda": "pytorch"}[arguments.device]
    return arguments


def main() -> int:
    arguments = parse_arguments()
    torch.set_num_threads(arguments.threads)
    with allow_tf32(False):
        results = [
            measure(f"{case.name} ({scale})", case, arguments)
            for scale in arguments.scales
            for case in cases(SCALES[scale])
            if re.search(arguments.only, case.name)
        ]
    print(f"| Case | tensorkiln, us | {arguments.peer}, us | Speed-up |\n|---|---|---|---|")
    print(*sorted(results, key=lambda result: (result.is_right, result.speed_up)), sep="\n")
    print(f"| Geometric mean | | | {statistics.geometric_mean(result.speed_up for result in results):.2f} |")
    return 0 if all(result.is_right for result in results) else 1


if __name__ == "__main__":
    sys.exit(main())

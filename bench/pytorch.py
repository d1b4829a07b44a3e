"""Runs trained networks through `torch.compile` over changing shapes, and times a call beside its engine alone.

PyTorch's own share of a call, which is mostly its guards, is the time until it enters the back end.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any
from unittest import mock

import torch
import transformers
from torch import Tensor

import tensorkiln
from bench.accuracy import DTYPES, FP32_BOUND, NARROW_BOUND, allow_tf32, convert, relative_error
from bench.networks import FIXED_IMAGE, FIXED_IMAGE_SHAPES, IMAGE_SHAPES, TEXT_SHAPES, Grid, Inputs, Shape, Tokens
from tensorkiln.torch import backend
from tensorkiln.torch._segment import Segment

# The repository, the class of its configuration, the inputs and their shapes. The second shape is the one timed.
NETWORKS: dict[str, tuple[str, str, Inputs, tuple[Shape, ...]]] = {
    "bert": ("google-bert/bert-base-uncased", "BertConfig", Tokens(), (*TEXT_SHAPES, (3, 77), (1, 33))),
    "vit": ("google/vit-base-patch16-224", "ViTConfig", FIXED_IMAGE, (*FIXED_IMAGE_SHAPES, (4, 224, 224))),
    "resnet": ("microsoft/resnet-50", "ResNetConfig", Grid(), (*IMAGE_SHAPES, (4, 128, 64), (1, 96, 160))),
}


def medians(calls: Sequence[Callable[[], object]], device: str) -> list[float]:
    """Microseconds from each call to its finished result. The calls take turns."""
    wait: Callable[[], None] = torch.cuda.synchronize if device == "cuda" else lambda: None
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(5):
        for call, taken in zip(calls, times, strict=True):
            for _ in range(60 if device == "cuda" else 2):
                start = time.perf_counter()
                call()
                wait()
                taken.append(time.perf_counter() - start)
    return [1e6 * statistics.median(taken) for taken in times]


class Stopwatch:
    """Notes how long each call of a compiled model takes to reach our back end."""

    def __init__(self) -> None:
        self.start = 0.0
        self.seconds: list[float] = []

    def back_end(self, module: Any, example_inputs: Sequence[Any]) -> Callable[..., Any]:
        compiled = backend(module, example_inputs)

        def enter(*arguments: Any) -> Any:
            self.seconds.append(time.perf_counter() - self.start)
            return compiled(*arguments)

        return enter

    def call(self, model: Callable[..., Any], arguments: Sequence[Tensor]) -> None:
        self.start = time.perf_counter()
        model(*arguments)


def measure(name: str, device: str, precision: str, seeded: bool, timed_only: bool) -> bool:
    repository, configuration, inputs, shapes = NETWORKS[name]
    with torch.device(device):
        if seeded:
            model = transformers.AutoModel.from_config(getattr(transformers, configuration)())
        else:
            model = transformers.AutoModel.from_pretrained(repository)
    model.eval()

    def draw(shape: Shape, precision: str) -> list[Tensor]:
        return [convert(x, device, precision) for x in inputs.draw(shape, torch.Generator(), padded=True).values()]

    tried = shapes[1:2] if timed_only else shapes
    with allow_tf32(False):
        expected = [model(*draw(shape, "fp32"))[0].cpu() for shape in tried]
    model.to(DTYPES[precision])
    stopwatch = Stopwatch()
    fast = torch.compile(model, backend=stopwatch.back_end, dynamic=not timed_only)
    runs: dict[tensorkiln.Engine, dict[str, Tensor]] = {}
    run = Segment._run

    def record(segment: Segment, inputs: dict[str, Tensor], outputs: dict[str, Tensor]) -> None:
        runs[segment._engine] = inputs
        run(segment, inputs, outputs)

    start = time.perf_counter()
    with mock.patch.object(Segment, "_run", record):
        actual = [fast(*draw(shape, precision))[0].float().cpu() for shape in tried]
        seconds, engine_count = time.perf_counter() - start, len(runs)
        runs.clear()
        sample = draw(shapes[1], precision)
        fast(*sample)
    error = max(map(relative_error, actual, expected))
    print(f"{name}: {len(tried)} shapes, {engine_count} engines, {seconds:.1f} s, error {error:.1e}", flush=True)

    [(engine, arrays)] = runs.items()
    stopwatch.seconds.clear()
    through, direct = medians([lambda: stopwatch.call(fast, sample), lambda: engine.run(arrays)], device)
    guards = 1e6 * statistics.median(stopwatch.seconds)
    print(
        f"  at {shapes[1]}, {len(engine.steps)} steps: {through:.0f} us, of which PyTorch {guards:.0f}; "
        f"the engine alone {direct:.0f}; ratio {(through - guards) / direct:.3f}",
        flush=True,
    )
    return error <= (FP32_BOUND if precision == "fp32" else NARROW_BOUND)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.pytorch", description=__doc__)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--precision", choices=["fp32", "fp16"], help="default: fp16 on the GPU, else fp32")
    parser.add_argument("--seeded", action="store_true", help="random weights, so that nothing is downloaded")
    parser.add_argument("--timed-only", action="store_true", help="compile for only the shape that is timed")
    options = parser.parse_args()
    precision = options.precision or ("fp16" if options.device == "cuda" else "fp32")
    torch.manual_seed(0)
    with torch.no_grad():
        right = [measure(x, options.device, precision, options.seeded, options.timed_only) for x in options.networks]
    return 0 if all(right) else 1


if __name__ == "__main__":
    sys.exit(main())

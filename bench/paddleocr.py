"""Times PaddleOCR's models: on the CPU beside Paddle Inference with oneDNN, or a detector on the GPU."""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tensorkiln
from bench.paddle_models import copy_with_weights, printed_page
from bench.turns import take_turns
from tensorkiln import paddle as drop_in

# The batch, height and width that PaddleOCR's own scripts feed each kind of model.
CASES = {
    "ppocr_mobile_v2_cls": (6, 48, 192),
    "ppocr_v3_det": (1, 736, 960),
    "ppocr_v6_tiny_det": (1, 736, 960),
    "ppocr_v5_mobile_rec_graph": (6, 48, 320),
    "slanet_graph": (1, 488, 488),
}
TEXT_THRESHOLD = 0.3


def script(inference: Any, files: tuple[Path, Path], threads: int, x: NDArray[Any]) -> Callable[[], Any]:
    """One script serves both modules, so both pay for the copies in and out."""
    config = inference.Config(*map(str, files))
    config.disable_gpu()
    config.disable_glog_info()
    config.enable_mkldnn()
    config.set_mkldnn_cache_capacity(10)
    config.set_cpu_math_library_num_threads(threads)
    predictor = inference.create_predictor(config)

    def call() -> Any:
        predictor.get_input_handle("x").copy_from_cpu(x)
        predictor.run()
        return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]

    return call


def compare_on_cpu(arguments: argparse.Namespace) -> None:
    from paddle import inference

    print("| Model | Input | tensorkiln, ms | Paddle, ms | Ratio | Largest difference |\n|---|---|---|---|---|---|")
    ratios = []
    for name in arguments.cases:
        x = printed_page(*CASES[name])
        with tempfile.TemporaryDirectory() as scratch:
            files = copy_with_weights(arguments.models / name, Path(scratch))
            calls = [script(module, files, arguments.threads, x) for module in (drop_in, inference)]
        difference = max(np.abs(ours - theirs).max() for ours, theirs in zip(calls[0](), calls[1](), strict=True))
        ours, theirs = (statistics.median(seconds) * 1e3 for seconds in take_turns(calls, arguments.rounds))
        ratios.append(theirs / ours)
        shape = "x".join(map(str, CASES[name]))
        print(f"| {name} | {shape} | {ours:.2f} | {theirs:.2f} | {ratios[-1]:.2f} | {difference:.0e} |", flush=True)
    print(f"Geometric mean: {statistics.geometric_mean(ratios):.2f}")


def detect_on_gpu(arguments: argparse.Namespace) -> None:
    def detect(engine: tensorkiln.Engine, x: NDArray[Any]) -> tuple[Any, float]:
        start = time.perf_counter()
        [probability] = engine.run({"x": x}).values()
        return probability, (time.perf_counter() - start) * 1e3

    start = time.perf_counter()
    engine = tensorkiln.compile(arguments.detector, "cuda", "fp16", cache_dir="")
    print(f"Built in {time.perf_counter() - start:.1f} s with no cache", flush=True)

    page = printed_page(1, 1280, 1280)
    sides = range(192, 1281, 32)
    sizes = np.random.default_rng(0).permutation([(height, width) for height in sides for width in sides])[:200]
    pictures = (np.ascontiguousarray(page[..., :height, :width]) for height, width in sizes)
    first, again = np.transpose([[detect(engine, x)[1] for _ in range(2)] for x in pictures])
    for label, times in [("200 new sizes", first), ("Each once more", again)]:
        print(f"{label}: median {np.median(times):.2f} ms, worst {times.max():.2f} ms", flush=True)

    exact = tensorkiln.compile(arguments.detector, "cuda", "fp32")
    half, full = (detect(each, printed_page(1, 736, 960))[0] > TEXT_THRESHOLD for each in (engine, exact))
    print(f"fp16 and fp32 agree on {np.mean(half == full):.4%} of the pixels, of which {full.mean():.1%} are text")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.paddleocr", description=__doc__)
    devices = parser.add_subparsers(required=True)
    on_cpu = devices.add_parser("cpu")
    on_cpu.add_argument("models", type=Path, help="a folder with a folder for each case")
    on_cpu.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    on_cpu.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="default: all cores")
    on_cpu.add_argument("--rounds", type=int, default=5, help="turns that each contestant takes")
    on_cpu.set_defaults(run=compare_on_cpu)
    on_gpu = devices.add_parser("cuda")
    on_gpu.add_argument("detector", type=Path, help="the folder of a text detector")
    on_gpu.set_defaults(run=detect_on_gpu)
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()

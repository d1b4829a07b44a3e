"""Times the operators that sort, select and transform, at real sizes. On the CPU, ONNX Runtime runs beside them."""

import argparse
import functools
import statistics
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx.parser
import onnxruntime
from numpy.typing import NDArray

import tensorkiln
from bench.turns import take_turns

RANDOM = np.random.default_rng(0)


def normal(*shape: int) -> NDArray[Any]:
    return RANDOM.standard_normal(shape, np.float32)


def boxes(count: int) -> NDArray[Any]:
    corners = RANDOM.uniform(0, 700, (count, 2))
    return np.concatenate([corners, corners + RANDOM.uniform(10, 120, (count, 2))], 1).astype(np.float32)


def cases() -> dict[str, tuple[str, dict[str, NDArray[Any]], dict[str, Any]]]:
    """The node, its inputs and its constants."""
    top_k, suppress = "y, i = TopK(x, k)", "y = NonMaxSuppression(b, s, limit, overlap, least)"
    limits = {"limit": [10_000], "overlap": np.float32(0.5), "least": np.float32(0.25)}
    stft, audio = "y = STFT(x, step, window)", {"x": normal(1, 480_000, 1)}
    return {
        "TopK, 50 of 50,000": (top_k, {"x": normal(1, 50_000)}, {"k": [50]}),
        "TopK, all of 50,000": (top_k, {"x": normal(1, 50_000)}, {"k": [50_000]}),
        "TopK, 4 of 64 in 4,096 rows": (top_k, {"x": normal(4096, 64)}, {"k": [4]}),
        "NMS, 10,000 boxes": (suppress, {"b": boxes(10_000)[None], "s": normal(1, 1, 10_000) + 5}, limits),
        "NMS, 8,400 boxes in 80 classes": (suppress, {"b": boxes(8400)[None], "s": normal(1, 80, 8400) / 11}, limits),
        "CumSum, 150,000": ("y = CumSum(x, axis)", {"x": normal(1, 150_000)}, {"axis": 1}),
        "Unique, 1,000,000": ("y, i, j, n = Unique(x)", {"x": RANDOM.integers(0, 50_000, 1_000_000)}, {}),
        "ScatterND add, 100,000 rows of 64": (
            'y = ScatterND<reduction="add">(x, i, u)',
            {"x": normal(10_000, 64), "i": RANDOM.integers(0, 10_000, (100_000, 1)), "u": normal(100_000, 64)},
            {},
        ),
        "RoiAlign, 1,000 boxes": (
            "y = RoiAlign<output_height=7, output_width=7, sampling_ratio=2, spatial_scale=0.125>(x, b, i)",
            {"x": normal(1, 256, 100, 100), "b": boxes(1000), "i": np.zeros(1000, np.int64)},
            {},
        ),
        "STFT, 30 s in frames of 400": (stft, audio, {"step": 160, "window": normal(400)}),
        "STFT, 30 s in frames of 2,048": (stft, audio, {"step": 512, "window": normal(2048)}),
        "MaxPool with indices": (
            "y, i = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)",
            {"x": normal(1, 64, 224, 224)},
            {},
        ),
        "DeformConv, 64 channels": (
            "y = DeformConv<pads=[1,1,1,1]>(x, w, o)",
            {"x": normal(1, 64, 64, 64), "o": normal(1, 18, 64, 64)},
            {"w": normal(64, 64, 3, 3)},
        ),
        "RandomNormalLike, 1,000,000": ("y = RandomNormalLike(x)", {"x": normal(1_000_000)}, {}),
    }


def write_model(path: Path, node: str, inputs: dict[str, NDArray[Any]], constants: dict[str, Any]) -> None:
    outputs = node.split(" = ")[0]
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> g () => ({outputs}) {{ {node} }}')
    for name, array in inputs.items():
        dtype = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, [f"{name}0", *array.shape[1:]]))
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.array(x), name) for name, x in constants.items())
    onnx.save(model, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--only", default="", help="the start of the cases' names")
    arguments = parser.parse_args()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = arguments.threads
    on_cpu = arguments.device == "cpu"
    print(
        "| Case | tensorkiln, ms | ONNX Runtime, ms |\n|---|---|---|" if on_cpu else "| Case | Kernels, ms |\n|---|---|"
    )
    for name, (node, inputs, constants) in cases().items():
        if not name.startswith(arguments.only):
            continue
        with tempfile.TemporaryDirectory() as folder:
            write_model(path := Path(folder, "model.onnx"), node, inputs, constants)
            engine = tensorkiln.compile(path, arguments.device, samples=[inputs], threads=arguments.threads)
            if on_cpu:
                session = onnxruntime.InferenceSession(path, options)
                calls = [functools.partial(engine.run, inputs), functools.partial(session.run, None, inputs)]
                times = [statistics.median(seconds) * 1e3 for seconds in take_turns(calls, 2)]
            else:
                times = [sum(step.milliseconds for step in engine.profile(inputs))]
        print(f"| {name} | {' | '.join(f'{time:.3g}' for time in times)} |", flush=True)


if __name__ == "__main__":
    main()

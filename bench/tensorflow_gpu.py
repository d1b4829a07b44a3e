"""Times Keras' ResNet50 on the GPU, beside the same network written as ONNX. It needs no TensorFlow.

Export it with keras.applications.ResNet50(weights=None).export(FOLDER).
"""

import argparse
import functools
import statistics
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

import tensorkiln
from bench.turns import take_turns


def onnx_twin() -> onnx.ModelProto:
    """Unlike torchvision's, Keras' blocks take their stride in the first convolution. Batch norms are folded."""
    random, nodes, weights = np.random.default_rng(0), list[onnx.NodeProto](), list[onnx.TensorProto]()

    def add(op: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(op, inputs, [f"value{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    def weight(*shape: int) -> str:
        values = random.standard_normal(shape, np.float32) * np.float32(np.prod(shape[1:] or 100) ** -0.5)
        weights.append(numpy_helper.from_array(values, f"weight{len(weights)}"))
        return str(weights[-1].name)

    def conv(x: str, inputs: int, outputs: int, size: int = 1, stride: int = 1) -> str:
        window = {"strides": [stride] * 2, "pads": [size // 2] * 4}
        return add("Conv", x, weight(outputs, inputs, size, size), weight(outputs), **window)

    x, channels = add("Relu", conv("image", 3, 64, 7, 2)), 64
    x = add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for width, blocks in (64, 3), (128, 4), (256, 6), (512, 3):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            y = add("Relu", conv(add("Relu", conv(x, channels, width, 1, stride)), width, width, 3))
            shortcut = conv(x, channels, 4 * width, 1, stride) if block == 0 else x
            x, channels = add("Relu", add("Add", conv(y, width, 4 * width), shortcut)), 4 * width
    x = add(
        "Softmax", add("Gemm", add("Flatten", add("GlobalAveragePool", x)), weight(1000, 2048), weight(1000), transB=1)
    )
    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", 3, 224, 224])
    classes = helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, ["batch", 1000])
    graph = helper.make_graph(nodes, "resnet50", [image], [classes], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])


def main() -> None:
    import torch

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the SavedModel, or its frozen graph")
    parser.add_argument("--input", default="keras_tensor", help="the name of its input")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 128])
    parser.add_argument("--precision", default="fp16")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    print("| Batch | Keras, ms | ONNX, ms | Ratio | Steps of each | Transposes |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(onnx_twin(), twin := Path(folder, "twin.onnx"))
        for batch in arguments.batches:
            feeds = {
                arguments.model: {arguments.input: torch.randn(batch, 224, 224, 3, device="cuda")},
                twin: {"image": torch.randn(batch, 3, 224, 224, device="cuda")},
            }
            engines = [tensorkiln.compile(path, "cuda", arguments.precision, samples=[x]) for path, x in feeds.items()]
            calls = [functools.partial(engine.run, x) for engine, x in zip(engines, feeds.values(), strict=True)]
            ours, theirs = (statistics.median(seconds) * 1e3 for seconds in take_turns(calls, arguments.rounds))
            steps = ", ".join(str(len(engine.steps)) for engine in engines)
            transposes = sum("transpose" in step.summary for step in engines[0].steps[1:])  # The first reads the image.
            print(f"| {batch} | {ours:.3f} | {theirs:.3f} | {ours / theirs:.3f} | {steps} | {transposes} |", flush=True)


if __name__ == "__main__":
    main()

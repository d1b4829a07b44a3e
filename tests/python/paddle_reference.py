"""Runs in Paddle's own environment, and writes models with what Paddle computes from them.

    python paddle_reference.py FOLDER FORMAT TASK...

Paddle 2 writes the legacy format, and Paddle 3 PIR. Each task gets a folder of its name, which holds a model and its
runs, as PRECISION-NUMBER.npz.
"""

import json
import sys
from pathlib import Path

import numpy as np
import paddle
from harness_cases import rounded
from paddle import nn, static
from paddle.base.layer_helper import LayerHelper
from paddle.vision import models
from paddle_cases import folder_of, variants_in

from bench.paddle_models import copy_with_weights, printed_page

RANDOM = np.random.default_rng(0)


def parameter(*shape):
    values = rounded(np.random.normal(0, 0.5, shape).astype(np.float32), "fp16")
    return static.create_parameter(shape, "float32", default_initializer=nn.initializer.Assign(values))


def for_inference(layer):
    layer.eval()
    return layer


def legacy_operator(kind, wanted, **arguments):
    helper = LayerHelper(kind)
    operands = {name: value for name, value in arguments.items() if isinstance(value, static.Variable)}
    attributes = {name: value for name, value in arguments.items() if name not in operands}
    slots = paddle.base.framework.OpProtoHolder.instance().get_op_proto(kind).outputs
    names = [slot.name for slot in slots if not slot.dispensable or slot.name in wanted.split()]
    results = {name: helper.create_variable_for_type_inference("float32") for name in names}
    helper.append_op(type=kind, inputs=operands, outputs=results, attrs=attributes)
    return [results[name] for name in wanted.split()] if " " in wanted else results[wanted]


def multiclass_nms(boxes, scores, *settings):
    names = ["score_threshold", "nms_top_k", "keep_top_k", "nms_threshold", "normalized", "background_label"]
    if paddle.framework.in_pir_mode():
        return paddle._C_ops.multiclass_nms3(boxes, scores, None, *settings[:-1], 1.0, settings[-1])
    attributes = dict(zip(names, settings, strict=True))
    return legacy_operator("multiclass_nms3", "Out Index NmsRoisNum", BBoxes=boxes, Scores=scores, **attributes)


def quantized(x, scale, axis, bits=8):
    """The levels, and what they stand for."""
    zero, results, top = paddle.zeros_like(scale), [], 2 ** (bits - 1) - 1
    for kind in ("quantize_linear", "dequantize_linear"):
        if paddle.framework.in_pir_mode():
            x = getattr(paddle._C_ops, kind)(x, scale, zero, scale, scale, axis, bits, -top - 1, top, 0, True, False)[0]
        else:
            x = legacy_operator(kind, "Y", X=x, Scale=scale, ZeroPoint=zero, quant_axis=axis, bit_length=bits)
        results.append(x)
    return results


def in_a_list(x, count, appends=True):
    """Collects powers of `x` in a tensor array, as a Python list does in a loop."""

    def step(number, power, items):
        arrays.array_write(
            power + x, arrays.array_length(items) if appends else number + paddle.zeros([1], "int64"), items
        )
        return [number + 1, power * x, items]

    arrays = paddle.tensor
    initial = [count * 0, x * 1, arrays.create_array("float32")]
    items = static.nn.while_loop(lambda number, *rest: number < count, step, initial)[2]
    first = arrays.array_read(items, paddle.zeros([1], "int64"))
    return first, *(arrays.manipulation.tensor_array_to_tensor(items, 1, stacks)[0] for stacks in (False, True))


NAMES = {"P": paddle, "F": nn.functional, "np": np, "normal": nn.initializer.Normal(std=0.5), "weight": parameter}
NAMES |= {"layer": for_inference, "op": legacy_operator, "nms": multiclass_nms, "quantized": quantized}
NAMES |= {"in_a_list": in_a_list}


def write_case(folder, variants):
    """The variants differ in precision alone."""
    case = variants[0]
    paddle.enable_static()
    main, startup, executor = static.Program(), static.Program(), static.Executor(paddle.CPUPlace())
    with static.program_guard(main, startup), static.scope_guard(static.Scope()):
        inputs = {
            x.name: static.data(x.name, [size if isinstance(size, int) else -1 for size in case.declared(x)], x.dtype)
            for x in case.inputs
        }
        outputs = paddle.utils.flatten(eval(f"({case.body})", NAMES | inputs))
        executor.run(startup)
        for variant in variants:
            for number, feed in enumerate(variant.feeds()):
                np.savez(folder / f"{variant.precision}-{number}", *executor.run(main, feed=feed, fetch_list=outputs))
        static.save_inference_model(str(folder / "model"), list(inputs.values()), outputs, executor, program=main)


class Transformer(nn.Layer):
    """An encoder and a causal decoder over tokens, where 0 is padding."""

    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(3, 32), nn.Embedding(64, 32)
        self.layers = nn.Transformer(32, 4, 2, 1, 64, activation="gelu")

    def forward(self, tokens):
        length = paddle.shape(tokens)[1]
        x = self.words(tokens) + self.places(paddle.arange(length))
        padding = (tokens == 0).astype("float32").unsqueeze([1, 2]) * -1e4
        future = paddle.triu(paddle.full([length, length], -1e4), 1)
        return self.layers(x, x, padding, future, padding)


class Recognizer(nn.Layer):
    """A CRNN, whose decoder is Python with a loop and a branch."""

    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2D(3, 8, 3, 2, 1), nn.BatchNorm2D(8), nn.ReLU())
        self.encoder, self.cell = nn.LSTM(8, 8, 2, "bidirect"), nn.GRUCell(16, 16)

    def forward(self, x):
        columns = self.encoder(self.features(x).mean(2).transpose([0, 2, 1]))[0]
        state = columns[:, 0]
        for index in range(paddle.shape(columns)[1]):
            state = self.cell(columns[:, index], state)[0]
            if state.mean() > 0:
                state = state * 0.5
        return state


def pictures(*shapes):
    return [RANDOM.standard_normal((batch, 3, height, width), np.float32) for batch, height, width in shapes]


ANY_PICTURE = ([-1, 3, -1, -1], pictures((4, 64, 64), (1, 97, 130)))
NETWORKS = {
    "transformer": (Transformer, [-1, -1], [RANDOM.integers(0, 3, shape) for shape in [(2, 9), (1, 40)]]),
    "recognizer": (Recognizer, *ANY_PICTURE),
    "mobilenet_v2": (lambda: models.mobilenet_v2(scale=0.5), *ANY_PICTURE),
    "mobilenet_v3": (lambda: models.mobilenet_v3_small(scale=0.5, num_classes=10), *ANY_PICTURE),
    "resnet18": (models.resnet18, *ANY_PICTURE),
    "shufflenet_v2": (models.shufflenet_v2_x0_25, [-1, 3, 64, 64], pictures((4, 64, 64), (1, 64, 64))),
    "squeezenet": (models.squeezenet1_1, *ANY_PICTURE),
}


def write_network(folder, name):
    paddle.disable_static()
    build, declared, inputs = NETWORKS[name]
    network = build()
    # One step of training with no momentum gives the batch norms statistics that keep the signal alive.
    for layer in network.sublayers():
        layer._momentum = 0.0
    network(paddle.to_tensor(inputs[0]))
    network.eval()
    for number, x in enumerate(inputs):
        np.savez(folder / f"fp32-{number}", x, network(paddle.to_tensor(x)).numpy())
    paddle.jit.save(network, str(folder / "model"), [static.InputSpec(declared, inputs[0].dtype, "x")])


def write_trained(folder, source, shapes):
    paddle.disable_static()
    config = paddle.inference.Config(*map(str, copy_with_weights(Path(source), folder)))
    config.disable_onednn()
    config.switch_ir_optim(False)
    predictor = paddle.inference.create_predictor(config)
    for number, shape in enumerate(shapes):
        x = printed_page(*shape)
        np.savez(folder / f"fp32-{number}", x, *(output.numpy() for output in predictor.run([paddle.to_tensor(x)])))


def main(root, form, tasks):
    """`tasks` is JSON. It maps each folder to the arguments of `write_trained`, or to none."""
    for name, arguments in json.loads(tasks).items():
        print(name, file=sys.stderr)
        paddle.seed(0)
        np.random.seed(0)
        unfinished = Path(root, f"{name}.part")
        unfinished.mkdir(exist_ok=True)
        if arguments:
            write_trained(unfinished, *arguments)
        elif name in NETWORKS:
            write_network(unfinished, name)
        else:
            write_case(unfinished, [variant for variant in variants_in(form) if folder_of(variant) == name])
        unfinished.rename(Path(root, name))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Runs in Paddle's own environment, and writes models with what Paddle computes from them.

    python paddle_reference.py FOLDER TASK ARGUMENT...

Paddle 2 writes the legacy format, and Paddle 3 PIR.
Each model gets a folder, with its runs in run0.npz, run1.npz and so on.
"""

import json
import re
import sys
from pathlib import Path

import numpy as np
import paddle
from paddle import nn, static
from paddle.base.layer_helper import LayerHelper
from paddle.vision import models

from bench.paddle_models import copy_with_weights, printed_page

SIZES = [{"n": 2, "h": 6, "w": 7}, {"n": 1, "h": 9, "w": 8}]
NORMAL = nn.initializer.Normal(std=0.5)
RANDOM = np.random.default_rng(0)


def sample(shape, kind=""):
    return {
        "": lambda: RANDOM.standard_normal(shape, np.float32),
        "p": lambda: RANDOM.uniform(0.2, 2, shape).astype(np.float32),
        "i": lambda: RANDOM.integers(0, 3, shape),
        "j": lambda: RANDOM.integers(-9, 10, shape, np.int32),
        "b": lambda: RANDOM.random(shape) < 0.5,
    }[kind]()


def save_run(folder, number, inputs, outputs):
    arrays = {f"input{index}": array for index, array in enumerate(inputs)}
    arrays |= {f"output{index}": array for index, array in enumerate(outputs)}
    np.savez(folder / f"run{number}.npz", **arrays)


def parameter(*shape):
    return static.create_parameter(shape, "float32", default_initializer=NORMAL)


def legacy_operator(kind, **arguments):
    helper = LayerHelper(kind)
    operands = {name: value for name, value in arguments.items() if isinstance(value, static.Variable)}
    attributes = {name: value for name, value in arguments.items() if name not in operands}
    slots = paddle.base.framework.OpProtoHolder.instance().get_op_proto(kind).outputs
    results = {slot.name: helper.create_variable_for_type_inference("float32") for slot in slots}
    helper.append_op(type=kind, inputs=operands, outputs=results, attrs=attributes)
    return results["Out"]


def write_case(folder, line, is_dynamic):
    signature, expression = line.split(": ", 1)
    declared = re.findall(r"(\w+)\[(.*?)\](\w?)", signature)

    def shape(sizes, bound):
        return [int(bound.get(size, size)) for size in sizes.split(",") if size]

    main, startup, executor = static.Program(), static.Program(), static.Executor(paddle.CPUPlace())
    with static.program_guard(main, startup), static.scope_guard(static.Scope()):
        bound = dict.fromkeys(SIZES[0], -1) if is_dynamic else SIZES[0]
        inputs = {
            name: static.data(name, shape(sizes, bound), sample([1], kind).dtype) for name, sizes, kind in declared
        }
        names = {"P": paddle, "F": nn.functional, "W": parameter, "N": NORMAL, "op": legacy_operator, "np": np}
        outputs = paddle.utils.flatten(eval(expression, names | inputs))
        executor.run(startup)
        for number, bound in enumerate(SIZES if is_dynamic else SIZES[:1]):
            feed = {name: sample(shape(sizes, bound), kind) for name, sizes, kind in declared}
            save_run(folder, number, feed.values(), executor.run(main, feed=feed, fetch_list=outputs))
        static.save_inference_model(str(folder / "model"), list(inputs.values()), outputs, executor, program=main)


def write_cases(root, shapes, *lines):
    paddle.enable_static()
    for number, line in enumerate(lines):
        (root / str(number)).mkdir()
        print(line, file=sys.stderr)
        write_case(root / str(number), line, shapes == "dynamic")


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


PICTURES = ([-1, 3, -1, -1], "", [(2, 3, 64, 64), (1, 3, 97, 130)])
NETWORKS = {
    "transformer": (Transformer, [-1, -1], "i", [(2, 9), (1, 40)]),
    "mobilenet_v3": (lambda: models.mobilenet_v3_small(scale=0.5, num_classes=10), *PICTURES),
    "resnet18": (models.resnet18, *PICTURES),
    "shufflenet_v2": (models.shufflenet_v2_x0_25, [-1, 3, 64, 64], "", [(2, 3, 64, 64), (1, 3, 64, 64)]),
    "squeezenet": (models.squeezenet1_1, *PICTURES),
    "mobilenet_v2": (lambda: models.mobilenet_v2(scale=0.5), *PICTURES),
}


def write_network(folder, name):
    build, declared, kind, shapes = NETWORKS[name]
    network = build()
    # One step of training with no momentum gives the batch norms statistics that keep the signal alive.
    for layer in network.sublayers():
        layer._momentum = 0.0
    network(paddle.to_tensor(sample((8, *shapes[0][1:]), kind)))
    network.eval()
    for number, shape in enumerate(shapes):
        x = sample(shape, kind)
        save_run(folder, number, [x], [network(paddle.to_tensor(x)).numpy()])
    paddle.jit.save(network, str(folder / "model"), [static.InputSpec(declared, x.dtype, "x")])


def write_trained(folder, source, *shapes):
    program, weights = copy_with_weights(Path(source), folder)
    config = paddle.inference.Config(str(program), str(weights))
    config.disable_onednn()
    config.switch_ir_optim(False)
    predictor = paddle.inference.create_predictor(config)
    for number, shape in enumerate(shapes):
        x = printed_page(*json.loads(shape))
        save_run(folder, number, [x], [output.numpy() for output in predictor.run([paddle.to_tensor(x)])])


if __name__ == "__main__":
    paddle.seed(0)
    task = {"cases": write_cases, "network": write_network, "trained": write_trained}[sys.argv[2]]
    task(Path(sys.argv[1]), *sys.argv[3:])

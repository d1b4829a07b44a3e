"""Runs in Paddle's own environment, and checks models that are split between engines and Paddle.

python paddle_fallback.py FOLDER
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

import numpy as np
import paddle
from paddle import static

from tensorkiln import paddle as inference

FEEDS = [np.random.default_rng(rows).standard_normal((rows, 6), np.float32) for rows in (1, 4, 7)]


def dense(x):
    return paddle.matmul(x, static.create_parameter([6, 6], "float32")) * 0.5 + 0.1


def with_three_unsupported_ops(x):
    """Lists, a shape and a branch all cross between the parts."""
    first, second = paddle.split(paddle.tanh(dense(x)), 2, 1)
    y = dense(paddle.concat([paddle.erfinv(first * 0.5), second], 1)).abs() + 1
    z = dense(paddle.lgamma(y).reshape(paddle.shape(x))).exp()
    return [dense(static.nn.cond(z.mean() > 1.1, lambda: paddle.digamma(z), lambda: z - y)), second]


def with_a_tensor_array(x):
    """Paddle holds the array from before the loop until after it."""

    def step(count, y):
        paddle.tensor.array_write(y, count, rows)
        return [count + 1, y * 0.5]

    y = dense(x)
    rows = paddle.tensor.array_write(y, paddle.zeros([1], "int64"))
    _, y = static.nn.while_loop(lambda count, y: count < 3, step, [paddle.ones([1], "int64"), dense(y)])
    return [dense(paddle.tensor.array_read(rows, paddle.ones([1], "int64")) + y)]


def export(prefix, network):
    """Gives Paddle's results."""
    main, startup, executor = static.Program(), static.Program(), static.Executor(paddle.CPUPlace())
    with static.program_guard(main, startup):
        x = static.data("x", [-1, 6], "float32")
        outputs = network(x)
        executor.run(startup)
        static.save_inference_model(str(prefix), [x], outputs, executor, program=main)
        return [executor.run(main, feed={"x": feed}, fetch_list=outputs) for feed in FEEDS]


def load(prefix, disabled=(), least=1):
    config = inference.Config(prefix)
    config.enable_tensorrt_engine(min_subgraph_size=least)
    config.exp_disable_tensorrt_ops(disabled)
    return inference.create_predictor(config)


def check(predictor, expected):
    """Gives the count of engines, and the types of the ops left out."""
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda feed: predictor.clone().run([feed]), FEEDS))
    for actual, wanted in zip(chain(*results), chain(*expected), strict=True):
        np.testing.assert_allclose(actual.numpy(), wanted, 1e-5, 1e-5, strict=True)
    return len(predictor.engines), [each.op for each in predictor.left_out]


def main(folder):
    paddle.enable_static()
    paddle.seed(0)
    model = folder / "model"
    expected = export(model, with_three_unsupported_ops)
    np.testing.assert_equal(check(load(model), expected), (4, ["erfinv", "lgamma", "if"]))
    np.testing.assert_equal(check(load(model, ["pd_op.tanh"]), expected), (5, ["tanh", "erfinv", "lgamma", "if"]))
    for kind in ("matmul", "split", "split_with_num", "concat", "scale", "reshape", "shape", "shape64", "full"):
        check(load(model, [f"pd_op.{kind}"]), expected)
    np.testing.assert_equal(check(load(model, least=100), expected)[0], 0)

    shapes = inference.Input(min_input_shape=(1, 6), optim_input_shape=(4, 6), max_input_shape=(7, 6))
    inference.convert(model, inference.TensorRTConfig([shapes], 1, folder / "converted", "pd_op.exp"))
    converted = inference.create_predictor(inference.Config(folder / "converted.json", folder / "converted.pdiparams"))
    np.testing.assert_equal(check(converted, expected), (5, ["erfinv", "lgamma", "exp", "if"]))

    expected = export(folder / "array", with_a_tensor_array)
    engines, left_out = check(load(folder / "array", ["array_read", "read_from_array"]), expected)
    np.testing.assert_equal((engines, "while" in left_out), (2, True))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""Small models in ONNX's text syntax and their inputs, for the tests of the interfaces."""

from pathlib import Path

import numpy as np

PADDLE = Path(__file__).parent / "data" / "paddle_linear"

DENSE = """dense (float[batch, 3] x) => (float[batch, 2] y, float[batch, 3] doubled) {
    product = MatMul(x, w)
    y = Relu(product)
    doubled = Add(x, x)
}"""
W = np.array([[1, -2], [3, 4], [-5, 6]], np.float32)

LOOKUP = """lookup (int64[batch, length] ids, float[batch, length] scale) => (float[batch, length] y) {
    table = Constant<value = float[4] {10, 20, 30, 40}>()
    found = Gather(table, ids)
    y = Mul(found, scale)
}"""

POSITIVES = """positives (float[n] x) => (float[m] y) {
    zero = Constant<value = float {0}>()
    keep = Greater(x, zero)
    y = Compress(x, keep)
}"""

ENDLESS = """endless (float[N] x, int64 n) => (y) {
  [spin] y = Loop<body = b (int64 i, bool c, float[N] h) => (bool d, next) { d = Identity(c) next = Neg(h) }>(n, "", x)
}"""


class OnlyDLPack:
    """Hides all of an array but its two DLPack methods."""

    def __init__(self, x):
        self.__dlpack__, self.__dlpack_device__ = x.__dlpack__, x.__dlpack_device__


def identity(onnx_type, shape="[n]"):
    return f"identity ({onnx_type}{shape} x) => ({onnx_type}{shape} y) {{ y = Identity(x) }}"


def rows(count, seed=0):
    """An input of DENSE. Its small integers keep every result exact."""
    return np.random.default_rng(seed).integers(-8, 8, (count, 3)).astype(np.float32)


def dense(x):
    return np.maximum(x @ W, 0)

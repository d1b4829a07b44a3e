"""Walks the ONNX importer's own table."""

import math

import numpy as np
import onnx.defs
import pytest
from harness import check, parameters
from harness_cases import parse_cases
from onnx_cases import make_model
from onnx_probe import PAGE, needs_probe, operators, page_with_table

pytestmark = needs_probe


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def elu(x, alpha=1):
    return np.where(x > 0, x, alpha * np.expm1(x))


def gelu(x):
    return x * (1 + np.vectorize(math.erf, otypes=[float])(x / math.sqrt(2))) / 2


# By the specification's formulas, with its default attributes.
ACTIVATIONS = {
    "Celu": elu,
    "Elu": elu,
    "GeGLU": lambda x, other: gelu(x) * other,
    "Gelu": gelu,
    "HardSigmoid": lambda x: np.clip(0.2 * x + 0.5, 0, 1),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "LeakyRelu": lambda x: np.where(x < 0, 0.01 * x, x),
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "PRelu": lambda x, slope: np.where(x < 0, slope * x, x),
    "Relu": lambda x: np.maximum(x, 0),
    "Selu": lambda x: 1.0507009873554805 * elu(x, 1.6732632423543772),
    "Shrink": lambda x: np.where(np.abs(x) > 0.5, x, 0),
    "Sigmoid": sigmoid,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Softsign": lambda x: x / (1 + np.abs(x)),
    "SwiGLU": lambda x, other: x * sigmoid(x) * other,
    "Swish": lambda x: x * sigmoid(x),
    "Tanh": np.tanh,
    "ThresholdedRelu": lambda x: np.where(x > 1, x, 0),
}
CASES = "".join(
    f"{name} T=float,float16 opset=29: T[N,M] a, T[N,M] b\n eight=CastLike(8.0,a) x=Mul(a,eight)"
    f" y={name}({'x,b' if name in ('GeGLU', 'PRelu', 'SwiGLU') else 'x'})\n"
    for name in ACTIVATIONS
)


def test_every_activation_has_a_reference():
    assert {name for family, _, name in operators() if family == "Activations"} == ACTIVATIONS.keys()


@pytest.mark.parametrize("variant", parameters(parse_cases(CASES)))
def test_activation(variant, device, save_model):
    model = make_model(variant)
    node = model.graph.node[-1]
    dtype = variant.inputs[0].dtype
    model.graph.output[0].type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(dtype)

    def reference(feed):
        operands = [feed["a"].astype(float) * 8, feed["b"]][: len(node.input)]
        return [ACTIVATIONS[node.op_type](*operands).astype(dtype)]

    check(variant, save_model(model), device, reference)


def test_only_operators_on_strings_and_files_are_missing():
    standard = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    missing = standard - {name for _, domain, name in operators() if not domain}
    assert missing == {"ImageDecoder", "RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit"}


def test_the_manual_lists_the_operators():
    assert PAGE.read_text() == page_with_table(), "Run `python tests/python/onnx_probe.py`"

"""DequantizePacked against ONNX's reference code, on random blocks of every format."""

import numpy as np
import onnx.parser
import pytest
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS

import tensorkiln

WITH_CODEBOOKS = ("gguf:iq1", "gguf:iq2", "gguf:iq3")
BLOCKS = 64


@pytest.mark.parametrize("name", GGUF_FORMATS)
@pytest.mark.parametrize("is_weight", [True, False])
def test_decodes_blocks(name, is_weight, build):
    elements, size = GGUF_BLOCK_SIZES[GGUF_FORMATS[name]]
    blocks = {"x": np.random.default_rng(0).integers(256, size=BLOCKS * size, dtype=np.uint8)}
    node = f'y = DequantizePacked<format="{name}", shape=[{BLOCKS // 2}, {2 * elements}]>(x)'
    model = onnx.parser.parse_model(f'<opset_import: ["": 29]> g (uint8[N] x) => (y) {{ {node} }}')
    if name.startswith(WITH_CODEBOOKS):
        with pytest.raises(tensorkiln.Error, match="is not supported"):
            build(model)
        return
    with np.errstate(all="ignore"):
        expected = ReferenceEvaluator(model).run(None, blocks)[0].reshape(BLOCKS, -1)
    actual = (build(model, blocks).run({}) if is_weight else build(model).run(blocks))["y"].reshape(BLOCKS, -1)
    for ours, theirs in zip(actual, expected, strict=True):
        # A fused multiply-add rounds once, and a device may flush numbers that are not normal.
        np.testing.assert_allclose(ours, theirs, atol=1e-6 * np.abs(theirs[np.isfinite(theirs)]).max(initial=1e-30))

"""Every GPU kernel that we would generate or try for the test graphs compiles. NVRTC needs no GPU for that."""

import re
import subprocess

import numpy as np
import onnx.parser
import pytest
import test_edge_cases
import test_random_models
from command import PACKAGE
from harness_cases import SIZES, read_cases
from onnx_cases import make_model
from random_layers import draw
from random_models import Draft
from test_networks import EVERY_NETWORK, source_model

from bench.export import exported

TOOL = PACKAGE / "lib" / "compile_kernels"
MAIN_CAPABILITIES = [90, 80]
OPERATORS = [
    pytest.param(variant, marks=pytest.mark.slow if index % 3 else ())
    for index, variant in enumerate(read_cases("operators.txt", modes="dynamic", precisions="fp32", literals="fixed"))
    if not variant.error
]

pytestmark = pytest.mark.skipif(not TOOL.exists(), reason="compile_kernels was not built: it needs CUDA's headers")


def count_compiled(model, precision, capability, sizes=()):
    result = subprocess.run([TOOL, model, precision, str(capability), *sizes], capture_output=True, text=True)
    if "runs in stages" in result.stderr:
        pytest.skip(result.stderr)
    assert result.returncode == 0, result.stderr
    return int(re.search(r"compiled (\d+) kernels", result.stdout)[1])


@pytest.mark.parametrize("capability", [90, pytest.param(75, marks=pytest.mark.slow)])
@pytest.mark.parametrize("variant", OPERATORS, ids=str)
def test_operator(variant, capability, save_model):
    sizes = [f"{name}={size}" for name, size in SIZES[0].items()]
    count_compiled(save_model(make_model(variant)), "fp32", capability, sizes)


@pytest.mark.parametrize("capability", MAIN_CAPABILITIES)
@pytest.mark.parametrize(
    "case",
    test_edge_cases.CASES,
    ids=lambda case: case["name"],
)
def test_edge_case(case, capability, save_model):
    path = save_model(onnx.parser.parse_model(case["model"]), **test_edge_cases.arrays(case["initializers"]))
    for precision in case["precisions"]:
        count_compiled(path, precision, capability)


def test_names_never_reach_the_source(save_model, tmp_path, monkeypatch):
    text = """g (float[sly_rows, 64] sly_x) => (sly_y, sly_z) {
        [sly_product] sly_p = MatMul(sly_x, sly_w) [sly_softmax] sly_y = Softmax(sly_p) sly_z = NonZero(sly_y)
    }"""
    monkeypatch.setenv("TENSORKILN_DUMP_KERNELS", str(tmp_path))
    count_compiled(save_model(text, sly_w=np.eye(64, dtype=np.float32)), "fp16", 90, ["sly_rows=8"])
    sources = [path.read_text() for path in tmp_path.glob("*.cu")]
    assert sources
    assert not any("sly" in source for source in sources)


@pytest.mark.parametrize("seed", test_random_models.SEEDS[::15])
def test_random_model(seed, save_model):
    draft = Draft(seed, "fp16")
    model = draft.model(draw(draft))
    count_compiled(save_model(model), "fp16", 90, [f"{name}={size}" for name, size in draft.symbol_sizes().items()])


@pytest.mark.parametrize(
    ("name", "precision", "capability"),
    [
        ("minilm", "fp16", 90),
        ("llama", "bf16", 90),
        ("convnext", "fp16", 90),
        ("unet3d_narrow", "fp16", 90),
        ("minilm", "bf16", 80),
        ("convnext", "tf32", 80),
        *[(name, "fp16", capability) for name in ("minilm", "convnext") for capability in (75, 89, 100, 120)],
        ("llama", "bf16", 75),
        *[
            pytest.param(name, "fp16", capability, marks=pytest.mark.slow, id=f"whole-{name}-{capability}")
            for name in EVERY_NETWORK
            for capability in MAIN_CAPABILITIES
        ],
    ],
)
def test_network(name, precision, capability):
    model = exported(EVERY_NETWORK[name], source_model(name), "script")
    assert count_compiled(model, precision, capability) > 0

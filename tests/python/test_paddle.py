"""Paddle models against Paddle itself, which runs in another process: Paddle 2 for the legacy format, and 3 for PIR."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tensorkiln

HERE = Path(__file__).parent
PADDLES = {"legacy": "paddle2", "pir": "paddle3"}
slow = pytest.mark.slow


@pytest.fixture
def paddle(reference_python, tmp_path):
    """Runs a task of paddle_reference.py, and gives the folder that it wrote."""

    def run(form, *task):
        command = [reference_python(PADDLES[form]), HERE / "paddle_reference.py", tmp_path, *task]
        environment = os.environ | {
            "OMP_NUM_THREADS": "1",
            "CUDA_VISIBLE_DEVICES": "",
            "PYTHONPATH": str(HERE.parents[1]),
        }
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-3000:]
        return tmp_path

    return run


def assert_matches(folder, device, tolerance):
    """One engine gives Paddle's types, shapes and values in each of the folder's runs."""
    engine = tensorkiln.compile(folder, device)
    runs = [np.load(path) for path in folder.glob("run*.npz")]
    assert runs
    for run in runs:
        outputs = engine.run({port.name: run[f"input{index}"] for index, port in enumerate(engine.inputs)})
        assert len(engine.inputs) + len(outputs) == len(run.files)
        for index, actual in enumerate(outputs.values()):
            expected = run[f"output{index}"]
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), f"output {index}"
            allowed = tolerance if actual.dtype.kind == "f" else 0
            np.testing.assert_allclose(actual, expected, allowed, allowed, err_msg=f"output {index}")


def operator_cases(form):
    lines = (HERE / "data" / "paddle_operators.txt").read_text().splitlines()
    ours = [line.removeprefix(f"{form} ") for line in lines]
    return [line for line in ours if line and not line.startswith(("#", *PADDLES))]


@pytest.mark.parametrize("shapes", ["dynamic", pytest.param("static", marks=slow)])
@pytest.mark.parametrize("form", PADDLES)
def test_operators(device, paddle, form, shapes):
    """All in one test, as starting Paddle takes longer than any case."""
    cases = operator_cases(form)
    root = paddle(form, "cases", shapes, *cases)
    failures = []
    for number, case in enumerate(cases):
        try:
            assert_matches(root / str(number), device, 2e-5)
        except (AssertionError, tensorkiln.Error) as error:
            failures.append(f"{case}\n{error}")
    assert not failures, "\n\n".join(failures)


VISION = ["mobilenet_v2", "mobilenet_v3", "resnet18", "shufflenet_v2", "squeezenet"]


@pytest.mark.parametrize("name", ["transformer", *(pytest.param(name, marks=slow) for name in VISION)])
@pytest.mark.parametrize("form", PADDLES)
def test_networks(device, paddle, form, name):
    assert_matches(paddle(form, "network", name), device, 1e-4)


PAGES = ["[1, 96, 320]", "[2, 160, 128]", "[1, 32, 32]"]


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("ppocr_mobile_v2_cls", ["[1, 32, 100]", "[5, 32, 100]"]),
        ("ppocr_v3_det", PAGES),
        ("ppocr_v6_tiny_det", PAGES),
        pytest.param("ppocr_v5_mobile_rec_graph", ["[1, 48, 320]", "[2, 48, 77]"], marks=slow),
    ],
)
def test_paddleocr(device, paddle, shared_model, name, shapes):
    """Paddle 3 runs both formats."""
    assert_matches(paddle("pir", "trained", shared_model(name), *shapes), device, 1e-4)


@pytest.mark.parametrize("form", ["legacy", pytest.param("pir", marks=slow)])
def test_one_error_lists_every_blocker(cpu, paddle, form):
    case = (
        "x[n,5]: P.topk(x, 2)[0].exp(), F.dropout(x), P.static.nn.cond(x.sum() > 0, lambda: P.erfinv(x), lambda: x * 2)"
    )
    with pytest.raises(tensorkiln.Error) as error:
        tensorkiln.compile(paddle(form, "cases", "dynamic", case) / "0", cpu)
    for blocker in ["top_k_v2", "conditional_block"] if form == "legacy" else ["topk", "if"]:
        assert f'operator "{blocker}"' in str(error.value)
    assert 'operator "erfinv"' in str(error.value)
    assert "exp" not in str(error.value).replace("export", "")

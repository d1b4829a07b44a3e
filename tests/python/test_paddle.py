"""Paddle models against Paddle itself, which runs in another process: Paddle 2 for the legacy format, and 3 for PIR."""

import hashlib
import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from harness import check_runs, profile_of, quick_ones
from paddle_cases import FORMATS, folder_of, variants_in

import tensorkiln
from tensorkiln import paddle as inference

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
slow = pytest.mark.slow


def run_in_paddle(python, *arguments):
    paths = [ROOT, Path(tensorkiln.__file__).parents[1]]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(map(str, paths))}
    done = subprocess.run([python, *arguments], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]


@pytest.fixture(scope="session")
def written(request, reference_python):
    """Runs tasks of paddle_reference.py, and gives the folder of their folders. Results are kept in pytest's cache."""
    sources = [HERE / "paddle_reference.py", HERE / "harness_cases.py", ROOT / "bench" / "paddle_models.py"]
    version = hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:8]

    def write(form, tasks):
        root = request.config.cache.mkdir(f"paddle-{form}-{version}")
        with FileLock(root / "lock"):
            if missing := {name: task for name, task in tasks.items() if not (root / name).exists()}:
                run_in_paddle(reference_python(FORMATS[form]), sources[0], root, form, json.dumps(missing))
        return root

    return write


@pytest.fixture(scope="session")
def case_folders(request, written):
    """Starting Paddle takes longer than any case, so it writes at once all that this session will test."""
    chosen = [
        item.callspec.params for item in request.session.items if getattr(item, "function", None) is test_operator
    ]
    tasks = {form: {folder_of(each["variant"]): [] for each in chosen if each["form"] == form} for form in FORMATS}
    return {form: written(form, tasks[form]) for form in FORMATS}


def runs_in(folder, precision="fp32"):
    return [list(np.load(path).values()) for path in sorted(folder.glob(f"{precision}-*.npz"))]


def configured(folder, device, precision):
    config = inference.Config(folder)
    if device == "cuda":
        config.enable_use_gpu(precision_mode=inference.PrecisionType(precision))
    config._cpu_precision = precision  # Paddle has no switch for fp16 on the CPU.
    config.set_cpu_math_library_num_threads(1)
    return config


def operator_parameters():
    for form in FORMATS:
        quick = set(map(str, quick_ones(variants_in(form))))
        for variant in variants_in(form):
            yield pytest.param(form, variant, id=f"{form}-{variant}", marks=() if str(variant) in quick else slow)


@pytest.mark.parametrize(("form", "variant"), list(operator_parameters()))
def test_operator(device, case_folders, form, variant):
    folder = case_folders[form] / folder_of(variant)
    config = configured(folder, device, variant.precision)
    low, best, high = ({name: shapes[index] for name, shapes in profile_of(variant).items()} for index in range(3))
    config.set_trt_dynamic_shape_info(low, high, best)
    predictor = inference.create_predictor(config)
    [engine] = predictor.engines
    assert (engine.precision, predictor.left_out) == (variant.precision, [])
    check_runs(variant, engine.run, runs_in(folder, variant.precision))


@slow
def test_every_handler_has_a_case(written):
    seen = set()
    for form in FORMATS:
        tasks = {folder_of(variant): [] for variant in variants_in(form)}
        root = written(form, tasks)
        for name in tasks:
            if form == "pir":
                seen.update(re.findall(r'"#":\s*"1\.(\w+?)_?"', (root / name / "model.json").read_text()))
            else:  # An operator's type is its field 3.
                found = re.findall(
                    rb"\x1a(.)([a-z][a-z_0-9]+)", (root / name / "model.pdmodel").read_bytes(), re.DOTALL
                )
                seen.update(text[: length[0]].decode() for length, text in found)
    tables = "".join(map(Path.read_text, (ROOT / "src" / "import" / "paddle").glob("operators_*.cpp")))
    rows = [row for table in tables.split("Operators[] =")[1:] for row in table.split("};")[0].split("\n    {")]
    handlers = [set(names[1].replace("legacy:", "").split()) for row in rows if (names := re.search('"(.*?)"', row))]
    assert len(handlers) > 150
    assert [names for names in handlers if not names & seen] == []


def assert_matches(folder, device):
    """One engine gives Paddle's results in each run. The absolute tolerance shrinks with results that are all small."""
    engine = tensorkiln.compile(folder, device)
    runs = runs_in(folder)
    assert len(runs) > 1
    for x, *results in runs:
        for actual, expected in zip(engine.run({"x": x}).values(), results, strict=True):
            scale = np.clip(np.abs(expected).max(), 1e-3, 1)
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4 * scale, strict=True)


VISION = ["mobilenet_v2", "mobilenet_v3", "resnet18", "shufflenet_v2", "squeezenet"]


@pytest.mark.parametrize("name", ["transformer", "recognizer", *(pytest.param(name, marks=slow) for name in VISION)])
@pytest.mark.parametrize("form", FORMATS)
def test_networks(device, written, form, name):
    assert_matches(written(form, {each: [] for each in ("transformer", "recognizer", name)}) / name, device)


PAGES = [[1, 96, 320], [2, 160, 128], [1, 32, 32]]
PADDLEOCR = {
    "ppocr_mobile_v2_cls": [[1, 32, 100], [5, 32, 100], [3, 48, 192]],
    "ppocr_v3_det": PAGES,
    "ppocr_v6_tiny_det": PAGES,
    "ppocr_v5_mobile_rec_graph": [[1, 48, 320], [2, 48, 77]],
    "slanet_graph": [[1, 128, 160], [2, 97, 64]],
}


@pytest.mark.parametrize("name", PADDLEOCR)
def test_paddleocr(device, written, shared_model, name):
    """Paddle 3 runs both formats."""
    tasks = {each: [str(shared_model(each)), shapes] for each, shapes in PADDLEOCR.items()}
    assert_matches(written("pir", tasks) / name, device)


@pytest.mark.parametrize("form", FORMATS)
def test_named_ops_stay_out_of_half_precision(device, written, form):
    """The case has two products, and nothing else that rounds."""
    variant = next(each for each in variants_in(form) if str(each) == "two_products-dynamic-fp32")
    folder = written(form, {folder_of(variant): []}) / folder_of(variant)

    def error(names):
        config = configured(folder, device, "fp16")
        inference.InternalUtils.disable_tensorrt_half_ops(config, names)
        [result] = inference.create_predictor(config).run(list(variant.feeds()[0].values()))
        return np.abs(result - runs_in(folder)[0][0]).max()

    assert error({"pd_op.matmul", "absent"}) < 2e-5 < 2e-4 < error({"absent"})


@pytest.mark.parametrize("form", FORMATS)
def test_fallback(cpu, reference_python, tmp_path, form):
    """paddle_fallback.py has the checks that need Paddle in the same process. It leaves its model for those here."""
    run_in_paddle(reference_python(FORMATS[form]), HERE / "paddle_fallback.py", tmp_path)
    config = inference.Config(tmp_path / "model")
    with pytest.raises(tensorkiln.Error) as error:
        tensorkiln.compile(tmp_path / "model", cpu)
    assert set(re.findall(r'operator "(\w+)"', str(error.value))) == {"erfinv", "lgamma", "digamma"}
    config.exp_disable_tensorrt_ops(["tanh"])
    with pytest.raises(tensorkiln.Error, match="Paddle, which is not installed") as error:
        inference.create_predictor(config)
    assert set(re.findall(r'"(\w+)"', str(error.value))) >= {"erfinv", "lgamma", "if", "digamma", "tanh"}

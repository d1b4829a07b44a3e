"""SavedModels and frozen graphs against TensorFlow, which tensorflow_reference.py runs in a process of its own."""

import pickle
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from command import run_command
from filelock import FileLock
from tensorflow_cases import CASES, DILATED
from test_networks import chords

import tensorkiln
from bench.accuracy import FP32_BOUND, relative_error

SMALL_MODELS = ("conv3d", "encoder", "version_1", "nested", "refused")


@pytest.fixture(scope="module")
def reference(reference_python, tmp_path_factory, request):
    """Runs jobs of tensorflow_reference.py, once for all workers, and gives the folder that holds what they wrote."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if hasattr(request.config, "workerinput") else base) / "tensorflow"
    folder.mkdir(exist_ok=True)
    command = [reference_python("tensorflow"), Path(__file__).with_name("tensorflow_reference.py")]

    def run(*jobs, prepare=lambda folder: None):
        with FileLock(folder / f"{jobs[0]}.lock"):
            if not (done := folder / f"{jobs[0]}.done").exists():
                prepare(folder)
                result = subprocess.run([*command, *jobs], cwd=folder, capture_output=True, text=True)
                assert result.returncode == 0, result.stderr
                done.touch()
        return folder

    return run


@pytest.fixture
def models(reference):
    return reference(*SMALL_MODELS)


def runs_of(model):
    return pickle.loads(model.with_suffix(".pickle").read_bytes())


def check(model, device, **options):
    engine = tensorkiln.compile(model, device=device, **options)
    for inputs, expected in runs_of(model):
        outputs = engine.run(inputs)
        assert outputs.keys() == expected.keys()
        for name, wanted in expected.items():
            assert outputs[name].dtype == wanted.dtype
            assert relative_error(outputs[name], wanted) <= FP32_BOUND, f"{name} of shape {wanted.shape}"
    return engine


def ops_in(engine):
    """How often each op of the canonical graph is applied to more than weights."""
    live, counts = set(), Counter()
    for name, op, rest in re.findall(r"(%\w+) = (\w+)(.*)", engine.graph()):
        if op == "input" or live.intersection(re.findall(r"%\w+", rest)):
            live.add(name)
            counts[op] += 1
    return counts


def refusal(model):
    with pytest.raises(tensorkiln.Error) as caught:
        tensorkiln.compile(model, device="cpu")
    return str(caught.value)


@pytest.mark.parametrize("form", ["static", "dynamic"])
@pytest.mark.parametrize("number", range(len(CASES)), ids=list(CASES))
def test_operator(reference, device, form, number):
    model = reference("operators") / f"{form}_{number}.pb"
    engine = tensorkiln.compile(model, device=device, samples=[runs_of(model)[0][0]])
    for inputs, expected in runs_of(model):
        outputs = engine.run(inputs)
        assert list(outputs) == list(expected)
        for name, wanted in expected.items():
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(outputs[name], wanted, rtol=1e-4, atol=2e-5, strict=True)
            else:
                np.testing.assert_array_equal(outputs[name], wanted, strict=True)


@pytest.mark.parametrize("case", DILATED)
def test_dilated_convolution_moves_no_blocks(reference, cpu, case):
    model = reference("operators") / f"dynamic_{list(CASES).index(case)}.pb"
    assert b"SpaceToBatchND" in model.read_bytes()
    assert ops_in(check(model, cpu))["transpose"] == 0


@pytest.mark.parametrize(
    "name", ["mobilenet_v2", *(pytest.param(name, marks=pytest.mark.slow) for name in ("resnet50", "efficientnet_b0"))]
)
def test_keras_application(reference, device, name):
    ops = ops_in(check(reference(name) / name, device))
    assert ops["transpose"] == ops["pad"] == ops["subtract"] == 0
    assert ops["multiply"] == 0 or name == "efficientnet_b0", "batch norms are folded"


def test_conv3d(models, device):
    ops = ops_in(check(models / "conv3d", device))
    assert (ops["conv_transpose"], ops["transpose"], ops["multiply"]) == (1, 0, 0)


def test_attention_encoder(models, device):
    ops = ops_in(check(models / "encoder", device))
    assert (ops["attention"], ops["normalize"], ops["gelu"], ops["transpose"]) == (2, 4, 2, 0)


@pytest.mark.parametrize("name", ["version_1", "nested"])
def test_saved_model(models, device, name):
    check(models / name, device)


def test_basic_pitch(reference, shared_model, device):
    source = shared_model("basic-pitch/saved_model")

    def prepare(folder):
        (folder / "basic_pitch").symlink_to(source)
        (folder / "basic_pitch.feeds").write_bytes(pickle.dumps([{"input_2": chords(batch)} for batch in (2, 1, 5)]))

    check(reference("basic_pitch", prepare=prepare) / "basic_pitch", device)


def test_espcn_takes_its_rank_from_a_sample(reference, shared_model, device):
    source = shared_model("tf_espcn_x2/ESPCN_x2.pb")
    model = reference("espcn", prepare=lambda folder: (folder / "espcn.pb").symlink_to(source)) / "espcn.pb"
    assert 'input "IteratorGetNext": its rank is not declared. Give it a profile or a sample' in refusal(model)
    check(model, device, samples=[runs_of(model)[0][0]])


def test_command_builds_from_the_folder_or_its_file(models, tmp_path, cpu):
    inputs, expected = runs_of(models / "nested")[0]
    for model in (models / "nested", models / "nested" / "saved_model.pb"):
        run_command("build", model, "--device", cpu, "-o", tmp_path / "nested.kiln")
        assert (
            relative_error(tensorkiln.load(tmp_path / "nested.kiln", cpu).run(inputs)["z"], expected["z"]) < FP32_BOUND
        )


def test_one_error_lists_every_blocker(models):
    message = refusal(models / "unsupported")
    for part in ("(Lgamma)", "(TopKV2)", "While): loops", "If): its condition is not known", "(Reshape): the shape"):
        assert part in message


def test_state_is_refused(models):
    assert "the model changes this variable" in refusal(models / "stateful")


def test_signature_is_never_guessed(models):
    assert 'no signature "serving_default". Give `signature` one of: first, second' in refusal(models / "ambiguous")


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_keras_file_gets_the_next_step(tmp_path, name):
    (tmp_path / name).write_bytes(b"PK")
    assert ".export(FOLDER)" in refusal(tmp_path / name)


def damaged(path, count):
    """Overwrites the file in turn with copies of it that are cut short, and that have one byte changed."""
    random, whole = np.random.default_rng(0), path.read_bytes()
    for place in random.integers(0, len(whole), count):
        for contents in (whole[:place], whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :]):
            path.unlink()  # An engine may still map it.
            path.write_bytes(contents)
            yield


@pytest.mark.parametrize("part", ["variables.index", "variables.data-00000-of-00002"])
def test_damaged_checkpoint_is_refused_or_harmless(models, tmp_path, cpu, part):
    model = shutil.copytree(models / "version_1", tmp_path / "model")
    shutil.copy(models / "version_1.pickle", tmp_path / "model.pickle")
    messages = []
    for _ in damaged(model / "variables" / part, 40):
        try:
            check(model, cpu)
        except tensorkiln.Error as error:
            messages.append(str(error))
    assert len(messages) >= 40
    assert all("truncated or damaged" in message for message in messages)


@pytest.mark.parametrize("name", ["version_1", "nested", "conv3d"])
def test_damaged_graph_never_crashes(models, tmp_path, cpu, name):
    model = shutil.copytree(models / name, tmp_path / "model")
    refused = 0
    for _ in damaged(model / "saved_model.pb", 150):
        try:
            tensorkiln.compile(model, device=cpu)
        except tensorkiln.Error:
            refused += 1
    assert refused >= 150

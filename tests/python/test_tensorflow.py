"""SavedModels and frozen graphs against TensorFlow, which tensorflow_reference.py runs in a process of its own."""

import pickle
import re
import shutil
from collections import Counter

import numpy as np
import pytest
from command import run_command
from tensorflow_jobs import runs_of
from test_networks import chords

import tensorkiln
from bench.accuracy import FP32_BOUND, relative_error

APPLICATIONS = [
    "mobilenet_v2",
    *(pytest.param(name, marks=pytest.mark.slow) for name in ("resnet50", "efficientnet_b0")),
]


@pytest.fixture
def models(tensorflow):
    return tensorflow.small_models()


def basic_pitch(tensorflow, shared_model):
    source = shared_model("basic-pitch/saved_model")

    def prepare(folder):
        (folder / "basic_pitch").symlink_to(source)
        (folder / "basic_pitch.feeds").write_bytes(pickle.dumps([{"input_2": chords(batch)} for batch in (2, 1, 5)]))

    return tensorflow.reference("basic_pitch", prepare=prepare) / "basic_pitch"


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


def refusal(model, **options):
    with pytest.raises(tensorkiln.Error) as caught:
        tensorkiln.compile(model, device="cpu", **options)
    return str(caught.value)


@pytest.mark.parametrize("name", APPLICATIONS)
def test_keras_application(tensorflow, device, name):
    ops = ops_in(check(tensorflow.reference(name) / name, device))
    assert ops["transpose"] == ops["pad"] == ops["subtract"] == 0
    assert ops["multiply"] == 0 or name == "efficientnet_b0", "batch norms are folded"


def test_conv3d(models, device):
    ops = ops_in(check(models / "conv3d", device))
    assert (ops["conv_transpose"], ops["transpose"], ops["multiply"]) == (1, 0, 0)


def test_attention_encoder(models, device):
    ops = ops_in(check(models / "encoder", device))
    assert (ops["attention"], ops["normalize"], ops["gelu"], ops["transpose"]) == (2, 4, 2, 0)


def test_recurrent_layers_are_steps_of_their_own(models, device):
    assert [ops_in(check(models / "lstm", device))[op] for op in ("recur", "loop")] == [4, 0]
    ops = ops_in(check(models / "recurrences", device))
    assert (ops["recur"], ops["loop"]) == (6, 1), "only the cell with an unusual activation stays a loop"


@pytest.mark.parametrize("name", ["version_1", "nested"])
def test_saved_model(models, device, name):
    check(models / name, device)


def test_basic_pitch(tensorflow, shared_model, device):
    check(basic_pitch(tensorflow, shared_model), device)


def test_espcn_takes_its_rank_from_the_first_call_or_a_sample(tensorflow, shared_model, device):
    source = shared_model("tf_espcn_x2/ESPCN_x2.pb")
    model = tensorflow.reference("espcn", prepare=lambda folder: (folder / "espcn.pb").symlink_to(source)) / "espcn.pb"
    check(model, device)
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
    for part in ("(Lgamma)", "(Digamma)", "(AsString)", "(StringLength)"):
        assert part in message


def test_state_is_refused(models):
    assert "the model changes this variable" in refusal(models / "stateful")


def test_signature_is_chosen_and_never_guessed(models, cpu):
    model = models / "ambiguous"
    for signature, expected in ("twice", 10), ("thrice", 15):
        engine = tensorkiln.compile(model, cpu, signature=signature, tags="serve")
        assert engine.run({"x": np.float32(5)}) == {"output_0": expected}
    assert 'no signature "serving_default". Give `signature` one of: thrice, twice' in refusal(model)
    assert "no graph with the tags [serve, gpu]. Give `tags` one of: [serve]" in refusal(model, tags="serve, gpu")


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

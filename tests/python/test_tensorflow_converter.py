"""tensorkiln.tensorflow and its op. The checks are in tensorflow_conversion.py, which runs many to a process."""

import os

import pytest
from test_tensorflow import basic_pitch

import tensorkiln
from tensorkiln import _core

SMALL = ["conv3d", "encoder", "lstm", "version_1", "nested"]
FEATURES = [
    "random_graphs",
    "old_control_flow",
    "state",
    "types",
    "precisions",
    "trained_ranges",
    "strategies",
    "fallback",
    "settings",
    "misuse",
]
CONVERTING = [*(f"model:{name}" for name in SMALL), *FEATURES]
RELOADING = [*(f"reloaded:{name}" for name in SMALL), "session:conv3d"]


def run(tensorflow, *checks, **options):
    return tensorflow.run("tensorflow_conversion", *checks, **options)


def assert_passed(folder, check):
    if outcome := (folder / f"{check}.outcome").read_text():
        pytest.fail(outcome, pytrace=False)


@pytest.mark.parametrize("check", CONVERTING + RELOADING)
def test_converter(tensorflow, cpu, check):
    tensorflow.small_models()
    run(tensorflow, *CONVERTING)
    assert_passed(run(tensorflow, *RELOADING), check)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet50", "mobilenet_v2", "efficientnet_b0", "recurrences", "basic_pitch"])
def test_network_converts_and_reloads(tensorflow, shared_model, cpu, name):
    if name == "basic_pitch":
        basic_pitch(tensorflow, shared_model)
    elif name == "recurrences":
        tensorflow.small_models()
    else:
        tensorflow.reference(name)
    for check in (f"model:{name}", f"reloaded:{name}"):
        assert_passed(run(tensorflow, check), check)


def test_mtcnn_matches_through_segments(tensorflow, shared_model, cpu):
    source = shared_model("tf_mtcnn/mtcnn.pb")
    assert_passed(run(tensorflow, "mtcnn", prepare=lambda folder: (folder / "mtcnn.pb").symlink_to(source)), "mtcnn")


def node(name, op, *inputs, **attributes):
    def field(number, data):
        return bytes([number << 3 | 2, len(data)]) + data

    entries = [field(5, field(1, key.encode()) + field(2, value)) for key, value in attributes.items()]
    return field(1, b"".join([field(1, name), field(2, op), *(field(3, x) for x in inputs), *entries]))


def test_graph_def_converts_without_tensorflow(tmp_path, cpu):
    float32, scalar = b"\x30\x01", b"\x3a\x00"
    graph = node(b"x", b"Placeholder", dtype=float32, shape=scalar) + b"\x22\x02\x08\x7f"
    graph += node(b"a", b"Neg", b"x", T=float32) + node(b"b", b"Odd", b"a") + node(b"c", b"Neg", b"b", T=float32)

    def convert(data):
        return _core.convert_graph_def(data, [], [], {}, os.fsencode(tmp_path), 1, [], False, {})

    converted, [(_, path, inputs)], nodes = convert(graph)
    assert b"TensorkilnEngine" in converted
    assert tensorkiln.load(os.fsdecode(path), cpu).run(dict.fromkeys(inputs, 2.0)) == {"a": -2}
    reasons = ["", "the operator is not supported", "the graph does not declare the rank of its input 0"]
    assert [reason for *_, reason in nodes] == reasons
    for damaged, message in (
        (graph[:-3], "truncated"),
        (graph + node(b"d", b"Neg", b"d") + node(b"e", b"Neg", b"d"), "itself"),
    ):
        with pytest.raises(tensorkiln.Error, match=message):
            convert(damaged)

"""Branches, loops, sequences and sizes that are computed from data, against ONNX Runtime."""

import ast
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnx.parser
import pytest
from harness import assert_matches
from models import ENDLESS
from onnx_cases import LITERAL_ARGUMENT, reference_session

import tensorkiln


def read_cases():
    cases = {}
    for block in (Path(__file__).parent / "data/control_flow.txt").read_text().split("\n## ")[1:]:
        name, _, rest = block.partition("\n")
        graph, *feeds = rest.split("\n> ")
        cases[name] = SimpleNamespace(graph=graph, feeds=[feed.strip().partition(" ! ")[::2] for feed in feeds])
    return cases


CASES = read_cases()


def make_model(graph):
    constants = []

    def name_literal(match):
        array = np.array(ast.literal_eval(match[0]))
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        constants.append(onnx.numpy_helper.from_array(array, f"literal{len(constants)}"))
        return constants[-1].name

    text = re.sub(r"(?<=[\w>])\([^()]*\)", lambda call: LITERAL_ARGUMENT.sub(name_literal, call[0]), graph)
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> g {text}')
    model.graph.initializer.extend(constants)
    return model


def make_feed(model, text):
    random, feed = np.random.default_rng(0), {}
    for port, given in zip(model.graph.input, ast.literal_eval(text), strict=True):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
        feed[port.name] = np.array(random.normal(size=given) if isinstance(given, tuple) else given, dtype)
    return feed


def check_case(engine, case, precision="fp32"):
    model = make_model(case.graph)
    session = reference_session(model)
    for text, error in case.feeds * 2:
        feed = make_feed(model, text)
        if error:
            with pytest.raises(tensorkiln.Error, match=error):
                engine.run(feed)
            continue
        for actual, expected in zip(engine.run(feed).values(), session.run(None, feed), strict=True):
            assert_matches(actual, expected, precision, text)


@pytest.mark.parametrize("name", CASES)
def test_matches_onnx_runtime(name, build):
    check_case(build(make_model(CASES[name].graph)), CASES[name])


@pytest.mark.parametrize("name", ["nested-loops-and-a-branch", "list-of-growing-items", "shapes-from-inputs"])
def test_an_engine_file_keeps_it(name, build, device, tmp_path):
    build(make_model(CASES[name].graph)).save(tmp_path / "engine.kiln")
    check_case(tensorkiln.load(tmp_path / "engine.kiln", device=device), CASES[name])


@pytest.mark.parametrize("name", ["greedy-decoder-with-a-cache", "frames-from-predicted-durations"])
def test_runs_in_fp16(name, build):
    check_case(build(make_model(CASES[name].graph), precision="fp16"), CASES[name], "fp16")


def test_threads_share_an_engine(build):
    case = CASES["greedy-decoder-with-a-cache"]
    engine = build(make_model(case.graph))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: check_case(engine, case), range(4)))


def test_a_loop_of_no_iterations_stacks_no_rows(build):
    model = make_model(CASES["counted-loop-with-scan-outputs"].graph)
    assert [y.shape for y in build(model).run(make_feed(model, "(2,3), 0")).values()] == [(2, 3), (0, 2), (0,)]


@pytest.mark.parametrize(
    ("name", "reads"),
    [
        ("counted-loop-with-scan-outputs", 0),
        ("counter-against-a-limit", 0),
        ("while-loop-whose-rows-outgrow-their-buffer", 1),
    ],
)
def test_an_iteration_waits_only_for_a_condition_on_data(name, reads, build):
    summaries = [step.summary for step in build(make_model(CASES[name].graph)).steps]
    assert summaries[summaries.index("loop") :].count("read_size") == reads


@pytest.mark.parametrize(
    "name", ["buffer-that-is-only-appended-to", "buffer-that-is-only-scattered-into", "list-that-a-loop-fills"]
)
def test_an_iteration_does_not_copy_a_buffer(name, build):
    graph = build(make_model(CASES[name].graph)).graph()
    assert not re.search(r"^ +%\d+ = (concat|scatter)", graph, re.MULTILINE), graph


def test_profiles_the_steps_that_ran(build):
    model = make_model(CASES["if-on-data"].graph)
    costs = build(model).profile(make_feed(model, "(50000,3), True"))
    assert [cost.step.summary for cost in costs if cost.bytes] == ["maximum"]


def test_an_event_cancels_a_loop(build):
    engine, x, event = build(ENDLESS), np.ones(3, np.float32), threading.Event()
    threading.Timer(0.05, event.set).start()
    with pytest.raises(tensorkiln.CancelledError, match='node "spin"'):
        engine.run({"x": x, "n": np.array(2**62)}, cancel=event)
    assert_matches(engine.run({"x": x, "n": np.array(3)})["y"], -x)


@pytest.mark.parametrize("uses_context", [False, True])
def test_ctrl_c_stops_a_loop(uses_context, build, request):
    # A process that a shell starts in the background ignores the signal.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    engine, feed = build(ENDLESS), {"x": np.ones(3, np.float32), "n": np.array(2**62)}
    run = engine.context().submit if uses_context else engine.run
    threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        run(feed)


def test_steps_say_where_they_run_and_in_what_precision(build):
    engine = build(make_model(CASES["frames-from-predicted-durations"].graph), precision="fp16")
    assert {step.summary for step in engine.steps if step.device != engine.device} == {"read_size"}
    assert {"fp32", "fp16"} <= {step.precision for step in engine.steps}

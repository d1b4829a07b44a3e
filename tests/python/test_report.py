"""The page of `tensorkiln inspect --html`, in Chromium."""

import json
import shutil

import numpy as np
import onnx
import onnx.parser
import pytest
from command import run_command

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
MARKUP = """</script><img src=x onerror="document.title='broken'"><!--<script> &amp; )page" @data@"""


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def show(browser, tmp_path):
    """Opens the report on a model, and checks that the page asks for nothing else and has no errors."""
    page, events = browser.new_page(viewport={"width": 1280, "height": 900}), []
    page.on("request", lambda request: events.append(request.url))
    page.on("pageerror", lambda error: events.append(error))
    page.on("console", lambda message: events.append(message.text))
    path = tmp_path / "report.html"

    def open_report(model, *flags, status=0):
        result = run_command("inspect", model, "--html", path, "--json", *flags, check=False)
        assert result.returncode == status, result.stderr
        page.goto(path.as_uri())
        return page, json.loads(result.stdout or "null")

    yield open_report
    page.close()
    assert events == [path.as_uri()]


def parsed(graph):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20, "other": 1]> {graph}')


def test_steps_memory_and_what_was_left_out_with_names_as_text(show, save_model, cpu):
    model = parsed("""g (float[n, 8] x) => (float[n, 8] y) {
        [turn] turned = Transpose(w)
        [first] a = MatMul(x, turned)
        b = Relu(a)
        [second] c = MatMul(b, w)
        [last] y = Add(c, x)
    }""")
    model.graph.node[2].name = model.graph.input[0].name = MARKUP
    model.graph.node[1].input[0] = model.graph.node[4].input[1] = MARKUP
    path = save_model(model, w=np.arange(64, dtype="f").reshape(8, 8))
    page, report = show(path, "-d", cpu, "-s", f"{MARKUP}=100x8")
    assert [(step["reads"], step["live_bytes"]) for step in report["steps"]] == [([], 3200), ([0], 3200)]

    assert page.locator("img").count() == 0
    assert MARKUP in page.text_content("#setting")
    page.click('.row[data-step="0"]')
    assert page.locator("#detail li").all_text_contents() == ["MatMulfirst", f"Relu{MARKUP}"]
    page.click("#detail button")
    assert page.locator("#detail li").all_text_contents() == ["MatMulsecond", "Addlast"]
    assert page.locator("#edges path").count() == 4
    assert page.locator("#memory [data-step]").count() == page.locator("#slowest [data-step]").count() == 2
    assert "Constants: 1 node" in page.text_content("#left-out")
    assert page.text_content("#left-out li") == "Transposeturn"


def test_a_thousand_steps_stay_readable(show, save_model, cpu):
    layers = [f"[layer{n}] m{n} = MatMul(x{n}, w) x{n + 1} = Add(m{n}, x{n - n % 7})" for n in range(1000)]
    model = parsed(f"g (float[n, 8] x0) => (float[n, 8] x1000) {{ {' '.join(layers)} }}")
    page, _ = show(save_model(model, w=np.full((8, 8), 0.01, "f")), "-d", cpu)
    assert page.locator(".row[data-step]").count() == 1000
    assert page.evaluate("document.documentElement.scrollWidth") <= 1280
    assert page.evaluate("document.documentElement.scrollHeight") < 1800

    page.fill("#search", "layer987")
    assert "1 step found" in page.text_content("#matches")
    graph, row = page.locator("#graph").bounding_box(), page.locator(".row.chosen").bounding_box()
    assert graph["y"] <= row["y"] <= graph["y"] + graph["height"] - row["height"]
    page.press("#graph", "ArrowDown")
    assert "layer988" in page.text_content("#detail")


def test_a_model_that_cannot_be_built_gets_its_reasons(show, save_model):
    page, _ = show(save_model(parsed("g (float[2] x) => (float[2] y) { [odd] y = other.Odd(x) }")), status=1)
    assert 'node "odd"' in page.inner_text("#problems")

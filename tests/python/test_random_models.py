"""The auto-scan: seeded random models, optimised and run on each device, against ONNX Runtime and the interpreter.

TENSORKILN_RANDOM_MODELS is the number of models, or FIRST:END of their seeds. TENSORKILN_RANDOM_LOG is a level of
`logging`: INFO names each model before it runs, and DEBUG prints it. A model that fails is shrunk before it is shown.
"""

import logging
import os

import numpy as np
import onnx.printer
import pytest
from onnx_probe import interpret, needs_probe
from random_layers import draw
from random_models import Draft

import tensorkiln

SEEDS = range(*map(int, os.environ.get("TENSORKILN_RANDOM_MODELS", "100").split(":")))
BATCH = 10
PRECISIONS = ["fp32", "fp16", "fp32", "bf16"]

log = logging.getLogger("auto_scan")
log.setLevel(os.environ.get("TENSORKILN_RANDOM_LOG", "WARNING").upper())
log.addHandler(logging.StreamHandler())
pytestmark = needs_probe


def assert_close(actual, expected, y, feed, rounding, where):
    """As close as rounding allows, which the draft's disturbed runs show."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), where
    reference, *disturbed = y.runs[feed]
    bound = 0
    if not y.exact:
        bound = 6 * np.abs(np.array(disturbed) - reference).max(initial=0) + 4 * rounding * np.abs(reference).max(
            initial=1
        )
    error = np.abs(actual.astype(float) - expected).max(initial=0)
    assert error <= bound, f"{where}: the error is {error:.3g}, and may be {bound:.3g}"


class Trial:
    def __init__(self, seed, device, folder):
        self.draft = Draft(seed, PRECISIONS[seed % len(PRECISIONS)])
        self.outputs = draw(self.draft)
        # Sizes that must match a count of data cannot be guessed.
        self.has_sample = self.draft.chance(0.8) or any(node.op_type == "Compress" for node in self.draft.nodes)
        self.threads = self.draft.pick(1, 1, 1, 3)
        self.device, self.folder = device, folder

    def check(self, model, outputs):
        draft, path = self.draft, self.folder / "model.onnx"
        path.write_bytes(model.SerializeToString())
        samples = [draft.feed(model, 0)] if self.has_sample else []
        engine = tensorkiln.compile(path, self.device, draft.precision, samples=samples, threads=self.threads)
        for feed in [*draft.feeds, 0]:
            results = engine.run(draft.feed(model, feed))
            for y in outputs:
                assert_close(results[y.name], y.runs[feed][0], y, feed, draft.rounding, f"{y.name} in feed {feed}")
        interpreted = interpret(model, draft.feed(model, 0), [y.sample for y in outputs], self.folder / "fed.onnx")
        for y, expected in zip(outputs, interpreted, strict=True):
            assert_close(results[y.name], expected, y, 0, draft.rounding, f"{y.name} beside the interpreter")

    def fault(self, outputs, cuts=()):
        """What is wrong with this part of the model, if anything."""
        model = self.draft.model(outputs, cuts)
        if log.isEnabledFor(logging.DEBUG):
            log.debug(onnx.printer.to_text(model.graph))
        try:
            self.check(model, outputs)
        except (AssertionError, tensorkiln.Error) as error:
            return str(error)
        return None

    def shrunk(self):
        """The earliest value that is wrong by itself, or else the fewest outputs, with the latest inputs possible."""
        computed = [self.draft.values[node.name] for node in self.draft.nodes]
        outputs = next(([y] for y in computed if self.fault([y])), self.outputs)
        for y in outputs[:]:
            fewer = [other for other in outputs if other is not y]
            outputs = fewer if fewer and self.fault(fewer) else outputs
        cuts = []
        for x in reversed(computed):
            if x.sample.dtype.kind == "f" and x not in outputs and self.fault(outputs, [*cuts, x.name]):
                cuts.append(x.name)
        return outputs, cuts

    def report(self):
        outputs, cuts = self.shrunk()
        model = self.draft.model(outputs, cuts)
        for weight in model.graph.initializer:
            if np.prod(weight.dims) > 8:
                weight.ClearField("raw_data")
        sizes = {name: dict(zip(self.draft.feeds, sizes, strict=True)) for sizes, name in self.draft.symbols.items()}
        return f"{self.fault(outputs, cuts)}\n{onnx.printer.to_text(model.graph)}\nSizes by feed: {sizes}"


@pytest.mark.parametrize("first", SEEDS[::BATCH])
def test_random_models(device, tmp_path, first):
    reports = []
    for seed in range(first, min(first + BATCH, SEEDS.stop)):
        trial = Trial(seed, device, tmp_path)
        log.info("seed %d: %d nodes in %s", seed, len(trial.draft.nodes), trial.draft.precision)
        if trial.fault(trial.outputs):
            reports.append(f"Seed {seed}, in {trial.draft.precision}: {trial.report()}")
    if reports:
        pytest.fail("\n\n".join(reports), pytrace=False)


def test_a_fault_is_found_and_shrunk_to_its_node(cpu, tmp_path):
    trial = Trial(0, cpu, tmp_path)
    middle = trial.draft("Tanh", trial.draft("Neg", trial.outputs[-1]))
    trial.outputs.append(trial.draft("Abs", middle))
    trial.draft.nodes[-2].op_type = "Cos"
    assert trial.fault(trial.outputs)
    assert [node.op_type for node in trial.draft.model(*trial.shrunk()).graph.node] == ["Cos"]

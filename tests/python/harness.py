"""The converter harness. harness_cases.py explains the cases, and a framework's test supplies a model and its results:

@pytest.mark.parametrize("variant", parameters(read_cases("operators.txt")))
def test_operator(variant, device):
    path = write_model(variant.body, variant.weights(), {x.name: variant.declared(x) for x in variant.inputs})
    check(variant, path, device, lambda feed: run_in_the_framework(path, feed))
"""

import numpy as np
import pytest

import tensorkiln

# A sum's rounding error follows the size of its terms, for which the largest result stands in.
TOLERANCES = {"fp32": 1e-5, "fp16": 4e-3, "bf16": 3e-2}
QUICK = {("dynamic", "fp32"), ("static", "fp16")}


def quick_ones(variants):
    """Those that every test run takes: two variants of a case, or its first if it has neither, and all errors."""
    covered = {variant.name for variant in variants if (variant.mode, variant.precision) in QUICK}
    quick = []
    for variant in variants:
        if variant.error or (variant.mode, variant.precision) in QUICK or variant.name not in covered:
            covered.add(variant.name)
            quick.append(variant)
    return quick


def parameters(variants):
    quick = set(map(str, quick_ones(variants)))
    return [pytest.param(each, id=str(each), marks=() if str(each) in quick else pytest.mark.slow) for each in variants]


def assert_matches(actual, expected, precision="fp32", context=""):
    """The same type and shape, and the same values: exactly, or for floats as nearly as the precision allows."""
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, strict=True, err_msg=context)
        return
    floor = TOLERANCES["fp16"] if expected.dtype == np.float16 else 0
    tolerance = 1e-12 if expected.dtype == np.float64 and precision == "fp32" else max(TOLERANCES[precision], floor)
    scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=1))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, strict=True, err_msg=context)


def profile_of(variant):
    """It spans the feeds, and is widened where they agree: with minimum = maximum, a size could be taken as static."""
    feeds, profile = variant.feeds(), {}
    for operand in variant.inputs:
        shapes = np.array([feed[operand.name].shape for feed in feeds], int).reshape(len(feeds), -1)
        is_dynamic = np.array([not isinstance(size, int) for size in variant.declared(operand)], int)
        low = shapes.min(0)
        profile[operand.name] = (low, shapes[0], np.maximum(shapes.max(0), low + is_dynamic))
    return profile


def check_error(variant, model, device):
    stage, message = variant.error
    if stage == "run":
        engine = tensorkiln.compile(model, device, variant.precision)
        with pytest.raises(tensorkiln.Error, match=message):
            engine.run(variant.feeds()[0])
        return
    with pytest.raises(tensorkiln.Error, match=message) as error:
        tensorkiln.compile(model, device, variant.precision, profiles=[profile_of(variant)])
    # Only an importer blames the file.
    assert str(error.value).startswith(str(model)) == (stage == "conversion"), error.value


def check_runs(variant, run, reference):
    """Compares `run(feed)` with the reference on each of the variant's feeds.

    `reference` is a function of a feed, or a list with an entry for each. Results are a dict by name, or are in order.
    """
    feeds = variant.feeds()
    assert variant.mode == "static" or len({tuple(x.shape for x in feed.values()) for feed in feeds}) > 1
    for feed, expected in zip(feeds, map(reference, feeds) if callable(reference) else reference, strict=True):
        outputs = run(feed)
        if not isinstance(expected, dict):
            outputs = dict(enumerate(outputs.values() if isinstance(outputs, dict) else outputs))
            expected = dict(enumerate(expected))
        assert outputs.keys() == expected.keys()
        for name, wanted in expected.items():
            context = f"output {name} for inputs of {[array.shape for array in feed.values()]}"
            assert_matches(outputs[name], np.asarray(wanted), variant.precision, context)


def check(variant, model, device, reference):
    """One engine, built from the file or folder `model`, gives the reference's results or the expected error."""
    if variant.error:
        return check_error(variant, model, device)
    engine = tensorkiln.compile(model, device, variant.precision, profiles=[profile_of(variant)])
    check_runs(variant, engine.run, reference)
    return engine

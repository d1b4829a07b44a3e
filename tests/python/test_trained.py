"""Trained models from Hugging Face against their sources, at several shapes."""

import pytest

import tensorkiln
from bench.accuracy import FP32_BOUND
from bench.trained import worst_error
from bench.trained_models import MODELS


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_matches_its_source(name, device):
    model = MODELS[name](seeded=False)
    engine = tensorkiln.compile(model.path, device=device)
    for feed, expected in model.runs:
        assert worst_error(engine.run(feed).values(), expected) <= FP32_BOUND, [x.shape for x in feed.values()]

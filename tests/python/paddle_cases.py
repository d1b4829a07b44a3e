"""The harness's cases for Paddle. Both the tests and Paddle's own environment read them."""

import hashlib

from harness_cases import read_cases

FORMATS = {"legacy": "paddle2", "pir": "paddle3"}
VARIANTS = read_cases("paddle_operators.txt", literals="fixed", modes="static,dynamic", precisions="fp32,fp16")


def variants_in(form):
    return [variant for variant in VARIANTS if variant.options.get("format", form) == form]


def folder_of(variant):
    """A name that changes with the case, so that results can be kept between runs. Precisions share a model."""
    digest = hashlib.sha256(repr((variant.operands, variant.body)).encode()).hexdigest()
    return f"{variant.name}-{variant.mode}-{digest[:8]}"

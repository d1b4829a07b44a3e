"""The names by which scripts pick out ops."""

import glob
from collections.abc import Iterable

# Paddle 3 translates a legacy model before it looks for an op, so a PIR name also stands for these.
LEGACY_TYPES = {
    "add": "elementwise_add",
    "argmax": "arg_max",
    "argmin": "arg_min",
    "divide": "elementwise_div",
    "embedding": "lookup_table_v2",
    "flatten": "flatten_contiguous_range",
    "floor_divide": "elementwise_floordiv",
    "full": "fill_constant",
    "grid_sample": "grid_sampler",
    "hardsigmoid": "hard_sigmoid",
    "hardswish": "hard_swish",
    "maximum": "elementwise_max",
    "minimum": "elementwise_min",
    "multiply": "elementwise_mul",
    "remainder": "elementwise_mod",
    "subtract": "elementwise_sub",
    "topk": "top_k_v2",
    **{name: f"reduce_{name}" for name in ("all", "any", "max", "mean", "min", "prod", "sum")},
    **{name: f"{name}2" for name in ("reshape", "squeeze", "transpose", "unsqueeze")},
    **{name: f"{name}_v2" for name in ("bilinear_interp", "expand", "matmul", "nearest_interp", "one_hot")},
}


def spellings(name: str) -> set[str]:
    """What the importer may call an op that a script names, such as "pd_op.batch_norm_"."""
    if not name.startswith("pd_op."):
        return {name}
    kind = name.removeprefix("pd_op.").removesuffix("_")
    return {kind, LEGACY_TYPES.get(kind, kind)}


def keep_fp32_patterns(names: Iterable[str]) -> list[str]:
    """Scripts pass the same names for every model, so none has to match."""
    return [f"?{kind}{glob.escape(each)}" for name in names for each in sorted(spellings(name)) for kind in ("", "op:")]

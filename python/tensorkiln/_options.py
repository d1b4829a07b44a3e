"""The options of a build, and their conversion to the plain values that the native module reads."""

import functools
import itertools
import operator
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias, TypedDict

import numpy as np

from ._arrays import as_dict
from ._error import Error

FilePath: TypeAlias = str | os.PathLike[str]
Shape: TypeAlias = Sequence[int]
Profile: TypeAlias = Mapping[str, tuple[Shape, Shape, Shape]]
"""The minimum, optimum and maximum shape of some inputs, by name."""


class Allocator(Protocol):
    """Memory on the engine's device. Called from any thread."""

    def allocate(self, size: int, /) -> int | None:
        """The address of `size` bytes that are aligned to 256 and that no pending work uses, or None."""

    def free(self, address: int, /) -> None: ...


class Options(TypedDict, total=False):
    """The keywords of `compile` and `load`. None means the default."""

    profiles: Iterable[Profile] | None
    """Each is `{input: (minimum, optimum, maximum)}`. Their optima are tuned for."""
    samples: Iterable[Mapping[str, Any]] | None
    """Typical input dicts, which add profiles by `strategy`. int8 and fp8 calibrate on them, one at a time."""
    keep_fp32: Iterable[str] | None
    """Nodes that stay in fp32: names, patterns with `*`, or "op:Conv". One that may match nothing starts with "?"."""
    tolerance: float | None
    """For the precision "auto": the relative L2 error allowed on the samples. By default 0.01."""
    calibration: str | None
    """For int8: "minmax" (the default), "entropy", "percentile" or "percentile:99.9"."""
    calibration_table: FilePath | None
    """For int8 and fp8: a file that is written after calibrating, or read if there are no samples."""
    strategy: str | None
    """One of Range, Optimal, Range+Optimal and ImplicitBatchModeCompatible. By default Range, tuned for the median."""
    shapes: Mapping[str, Sequence[int | str | None]] | None
    """Inputs' shapes, beyond what the model says. A name ties sizes, a number fixes one, and None leaves it."""
    strict: bool | None
    """Whether to refuse shapes that are outside every profile."""
    ignore_padding: bool | None
    """Whether outputs are unwanted at the tokens that attention masks, so that an encoder may skip them."""
    ignore_stored_code: bool | None
    """Whether to make kernels afresh, and run none that an engine file holds."""
    signature: str | None
    """Of a SavedModel. By default the one that serves."""
    tags: str | None
    """Of a SavedModel, separated by commas. By default "serve"."""
    threads: int | None
    """For the CPU. By default every core that the process may use."""
    memory_limit: int | None
    """In bytes, on the working memory of all the engine's runs together."""
    allocator: Allocator | None
    """For working memory and, on a GPU, weights."""
    cache_dir: FilePath | None
    """For compiled kernels and tuning results. By default in the user's cache folder; "" for none."""


def encode_path(path: object) -> bytes:
    if not isinstance(path, str | bytes | os.PathLike) or b"\0" in os.fsencode(path):
        raise Error(f"expected the path of a file, and not this {type(path).__name__}")
    return os.fsencode(path)


def to_sizes(shape: Shape) -> list[int]:
    try:
        return [int(np.int64(operator.index(size))) for size in shape]
    except (TypeError, OverflowError):
        raise Error(f"a shape is a sequence of integers, and not {shape!r}") from None


def _count(bits: int) -> Callable[[Any], int]:
    def convert(value: Any) -> int:
        if not 0 <= operator.index(value) < 2**bits:
            raise ValueError(f"{value} is out of range")
        return int(value)

    return convert


def _listed(convert: Callable[[Any], Any]) -> Callable[[Any], list[Any]]:
    def convert_all(items: Any) -> list[Any]:
        if isinstance(items, Mapping):
            raise TypeError("this is a dict. Put the dict in one")
        return [convert(item) for item in items]

    return convert_all


def _profile(profile: Profile) -> list[tuple[str, list[int], list[int], list[int]]]:
    return [(str(name), to_sizes(low), to_sizes(best), to_sizes(high)) for name, (low, best, high) in profile.items()]


def _shapes(shapes: Mapping[str, Sequence[int | str | None]]) -> list[tuple[str, list[str]]]:
    def text(size: int | str | None) -> str:
        return size or "" if isinstance(size, str | None) else str(to_sizes([size])[0])

    if any(isinstance(shape, str) for shape in shapes.values()):
        raise TypeError("a shape is a list, and not text")
    return [(str(name), list(map(text, shape))) for name, shape in shapes.items()]


def _texts(items: Iterable[str]) -> list[str]:
    texts = [items] if isinstance(items, str) else list(items)
    if not all(isinstance(text, str) and "\0" not in text for text in texts):
        raise TypeError("not all of it is text")
    return texts


def _positive(value: float) -> float:
    if not float(value) > 0:
        raise ValueError(f"{value} is out of range")
    return float(value)


def _allocator(allocator: Allocator) -> tuple[Any, Any]:
    return allocator.allocate, allocator.free


# For each option: its conversion, and the end of a sentence that says what it takes.
_OPTIONS: dict[str, tuple[Callable[[Any], Any], str]] = {
    "device": (str, "is text"),
    "precision": (str, "is text"),
    "profiles": (_listed(_profile), "is a list of {input: (minimum, optimum, maximum)}"),
    "samples": (_listed(as_dict), "is a list of {input: array}"),
    "keep_fp32": (_texts, "is a list of names, patterns and ops"),
    "tolerance": (_positive, "must be a positive number"),
    "calibration": (str, "is text"),
    "calibration_table": (encode_path, "is a file"),
    "strategy": (str, "is text"),
    "shapes": (_shapes, "is {input: sizes}, where each size is a name, a number or None"),
    "strict": (bool, "is True or False"),
    "ignore_padding": (bool, "is True or False"),
    "ignore_stored_code": (bool, "is True or False"),
    "signature": (str, "is text"),
    "tags": (str, "is text"),
    "threads": (_count(31), "must be a positive integer"),
    "memory_limit": (_count(63), "must be a positive integer, in bytes"),
    "allocator": (_allocator, "has the methods allocate(size) and free(address)"),
    "cache_dir": (encode_path, "is a folder"),
}


def to_native(options: Mapping[str, Any]) -> dict[str, Any]:
    converted: dict[str, Any] = {}
    samples = options.get("samples")
    if (
        options.get("precision") in ("int8", "fp8")
        and isinstance(samples, Iterable)
        and not isinstance(samples, Mapping)
    ):
        # The first tells the importer the inputs' ranks, and the others are streamed.
        stream = iter(samples)
        options = {**options, "samples": list(itertools.islice(stream, 1))}
        if options["samples"]:
            converted["next_sample"] = functools.partial(next, map(as_dict, stream), None)
    for name, value in options.items():
        if name not in _OPTIONS:
            raise Error(f"there is no option `{name}`. These are: {', '.join(_OPTIONS)}")
        convert, form = _OPTIONS[name]
        try:
            if value is not None:
                converted[name] = convert(value)
        except (AttributeError, TypeError, ValueError, Error) as error:
            raise Error(f"`{name}` {form}: {error}") from None
    return converted

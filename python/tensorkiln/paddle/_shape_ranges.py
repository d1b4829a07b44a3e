"""Paddle's file of shape ranges, which is protobuf text."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from .._error import Error
from .._forks import Lock
from .._options import Profile, Shape

FIELDS = ("min_shape", "opt_shape", "max_shape")


def _sizes(entry: str, field: str) -> list[int]:
    """A repeated field is written once for each value, or as a list."""
    values = re.findall(rf"{field}\s*:\s*(\[.*?\]|\d+)", entry, re.DOTALL)
    return [int(size) for size in re.findall(r"\d+", " ".join(values))]


def read_ranges(path: str) -> Profile:
    try:
        text = Path(path).read_text("utf-8-sig", errors="replace")
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}. Write it with collect_shape_range_info") from None
    ranges = {}
    text = re.sub(r'("[^"\n]*")|#.*', r"\1", text)  # Without comments.
    for entry in re.findall(r'shape_range_info\s*:?\s*\{((?:"[^"\n]*"|[^}"])*)\}', text):
        name = re.search(r"""name\s*:\s*(["'])(.*?)\1""", entry)
        if not name:
            raise Error(f"{path} has a range with no name. Write it with collect_shape_range_info")
        low, best, high = (_sizes(entry, field) for field in FIELDS)
        ranges[name[2]] = (low, best, high)
    if text.strip() and not ranges:
        raise Error(f"{path} holds no shape ranges as UTF-8 text. Write it with collect_shape_range_info")
    return ranges


class RangeCollector:
    """Keeps a file up to date with the least, most frequent and greatest size of each axis of each input."""

    def __init__(self, path: str) -> None:
        self._path = Path(path)
        self._counts: dict[str, list[Counter[int]]] = {}
        self._lock = Lock()

    def add(self, shapes: Mapping[str, Shape]) -> None:
        with self._lock:
            lines = []
            for name, shape in shapes.items():
                axes = self._counts.setdefault(name, [Counter() for _ in shape])
                for counts, size in zip(axes, shape, strict=True):
                    counts[size] += 1
                columns = (map(min, axes), (counts.most_common(1)[0][0] for counts in axes), map(max, axes))
                fields = [f"  {field}: {size}" for field, sizes in zip(FIELDS, columns, strict=True) for size in sizes]
                lines += ["shape_range_info {", f'  name: "{name}"', *fields, "}"]
            self._path.write_text("\n".join(lines) + "\n", "utf-8")

"""Checks that code includes only the layers below it, and that vendor headers stay inside their back end."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# What each layer stands on directly. It may also include whatever those stand on.
FOUNDATIONS = {
    "base": [],
    "ir": ["base"],
    "eval": ["ir"],
    "ops": ["eval"],
    "import": ["ops"],
    "passes": ["ops"],
    "runtime": ["eval"],
    "cpu": ["runtime"],
    "cuda": ["runtime"],
    "stages": ["runtime"],
    "compiler": ["import", "passes", "stages", "cpu", "cuda"],
    "api": ["compiler", "tensorkiln"],
    "tensorkiln": [],  # The public headers.
    "tensorflow_op": ["tensorkiln"],
    "cli": ["tensorkiln"],
    "python": ["tensorkiln"],
}

VENDOR_HEADERS = {
    "cpu": re.compile(r"dnnl|oneapi/|hwy/|omp\.h"),
    "cuda": re.compile(r"(cuda|cublas|cudnn|nvrtc)\w*\.h|nvtx3/"),
    "import": re.compile(r"protozero/"),
}

INCLUDE = re.compile(r'\s*#\s*include\s*[<"](.+?)[>"]')


def visible_from(layer: str) -> set[str]:
    return {layer}.union(*map(visible_from, FOUNDATIONS[layer]))


def objection(source: Path, header: str) -> str | None:
    """Why `source`, whose first folder is its layer, may not include `header`."""
    layer, target = source.parts[0], Path(header).parts
    if layer not in FOUNDATIONS:
        return f"{layer} is not a known layer"
    if ".." in target:
        return "name headers from the top of src/"
    if target[0] in FOUNDATIONS and target[0] not in visible_from(layer):
        return f"{layer} does not stand on {target[0]}"
    if layer == target[0] == "import" and min(len(source.parts), len(target)) > 2 and source.parts[1] != target[1]:
        return "importers know nothing of each other"
    for owner, pattern in VENDOR_HEADERS.items():
        if pattern.match(header) and layer != owner:
            return f"that header belongs inside {owner}"
    return None


def violations(root: Path) -> Iterator[str]:
    for folder, base in (("src", "src"), ("include", "include"), ("cli", "."), ("python", ".")):
        for path in sorted((root / folder).rglob("*")):
            if path.suffix not in {".cpp", ".cuh", ".h", ".hpp"}:
                continue
            for number, line in enumerate(path.read_text().splitlines(), start=1):
                if (match := INCLUDE.match(line)) and (why := objection(path.relative_to(root / base), match[1])):
                    yield f"{path.relative_to(root)}:{number}: includes {match[1]}, but {why}"


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path(__file__).resolve().parent.parent)) or None)

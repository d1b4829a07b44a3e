"""Gathers the small files that the tests have left behind into a folder of seeds for each fuzz target.

python tests/fuzz/seeds.py SEEDS FOLDER...
"""

import contextlib
import hashlib
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import tensorkiln

sys.path.append(str(Path(__file__).parents[1] / "python"))
from wire import field, sections

LARGEST = {"saved_model": 80_000}
SHAPES = [b"x=2x8x8x3", b"x=1x1x1x3:2x16x16x3:8x64x64x3 y=5x2", b"y=0x2", b"x=scalar", b"a=b=3"]


def bundle(*paths: Path) -> bytes:
    return b"".join(field(number, path.read_bytes()) for number, path in enumerate(paths, 1))


def engine_seed(data: bytes) -> bytes:
    return b"".join(
        field(1, field(1, kind) + field(2, name.encode()) + field(3, data[offset : offset + size]))
        for (kind, name), (offset, size) in sections(data).items()
    )


def seeds_from(path: Path, scratch: Path) -> Iterator[tuple[str, bytes]]:
    if path.name == "saved_model.pb":
        parts = [*path.parent.glob("variables/*.index"), *sorted(path.parent.glob("variables/*.data-*"))]
        yield "saved_model", bundle(path, *parts)
    elif path.suffix in (".pdmodel", ".json") and (path.stem == "model" or path.with_suffix(".pdiparams").exists()):
        target = "paddle_json" if path.suffix == ".json" else "paddle_legacy"
        yield target, bundle(path, *path.parent.glob(f"{path.stem}.pdiparams"))
    elif target := {".onnx": "onnx", ".pb": "graph_def", ".kiln": "engine", ".npy": "npy"}.get(path.suffix):
        yield target, path.read_bytes()
    if path.suffix == ".onnx" and path.stat().st_size < 2_000:
        with contextlib.suppress(tensorkiln.Error):
            tensorkiln.compile(path, "cpu").save(scratch)
            yield "engine", engine_seed(scratch.read_bytes())


def main(seeds: str, *folders: str) -> None:
    paths = [path for folder in folders for path in Path(folder).rglob("*") if path.is_file() and not path.is_symlink()]
    with tempfile.TemporaryDirectory() as scratch:
        small = (path for path in paths if path.stat().st_size <= max(LARGEST.values()))
        found = [seed for path in small for seed in seeds_from(path, Path(scratch, "engine.kiln"))]
    for target, contents in [*found, *(("shapes", text) for text in SHAPES)]:
        if len(contents) <= LARGEST.get(target, 20_000):
            Path(seeds, target).mkdir(parents=True, exist_ok=True)
            Path(seeds, target, hashlib.sha256(contents).hexdigest()[:16]).write_bytes(contents)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Inputs and weights for PaddleOCR's models."""

import json
import math
import shutil
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw


def printed_page(batch: int, height: int, width: int) -> NDArray[Any]:
    """Lines of dark text on white, as [batch, 3, height, width] in [-1, 1]."""
    random = np.random.default_rng([batch, height, width])
    pages = [Image.new("RGB", (width, height), "white") for _ in range(batch)]
    for page in pages:
        for top in range(4, height - 20, 44):
            words = " ".join(f"Invoice {random.integers(10**6)} is due in May." for _ in range(1 + width // 400))
            ImageDraw.Draw(page).text((6, top), words, "black", font_size=20)
    return np.ascontiguousarray(np.array(pages, np.float32).transpose(0, 3, 1, 2) / 127.5 - 1)


def _seeded_records(program: Path) -> Iterator[bytes]:
    from paddle.base.proto.framework_pb2 import VarType

    random = np.random.default_rng(0)
    operations = json.loads(program.read_text())["program"]["regions"][0]["blocks"][0]["ops"]
    shapes = {each["A"][3]: each["O"]["TT"]["D"][1] for each in operations if each["#"] == "p"}
    for _, shape in sorted(shapes.items()):
        description = VarType.TensorDesc(data_type=VarType.FP32, dims=shape).SerializeToString()
        fan_in = shape[0] if len(shape) == 2 else math.prod(shape[1:])
        values = random.uniform(0.1, 1, shape) if len(shape) == 1 else random.normal(0, fan_in**-0.5, shape)
        yield struct.pack("<IQIi", 0, 0, 0, len(description)) + description + values.astype("<f4").tobytes()


def copy_with_weights(source: Path, folder: Path) -> tuple[Path, Path]:
    """Copies the program and the weights in `source`. A JSON program that came with none gets seeded ones."""
    [program] = (Path(shutil.copy(path, folder)) for path in source.iterdir() if path.suffix in {".json", ".pdmodel"})
    weights = program.with_suffix(".pdiparams")
    given = source / weights.name
    weights.write_bytes(given.read_bytes() if given.exists() else b"".join(_seeded_records(program)))
    return program, weights

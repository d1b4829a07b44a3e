"""A model as engines, with whatever they cannot run left to Paddle."""

import importlib.util
import json
import logging
import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .. import _core
from .._engine import Engine
from .._error import Error
from .._forks import scratch_folder
from .._options import Shape
from ._names import spellings
from ._parts import Arrays, EnginePart, Options, PaddlePart

PROGRAM_SUFFIXES = (".json", ".pdmodel")
DESCRIPTION = "parts.json"
"""In a folder of parts. tensorkiln/paddle.h gives its contents."""


@dataclass(frozen=True)
class Port:
    name: str
    variable: str
    dtype: str
    shape: Shape


@dataclass(frozen=True)
class LeftOut:
    """An op that runs in Paddle, the name of its result, and why it does."""

    op: str
    name: str
    reason: str


def saved_path(model: Path) -> Path:
    """Where `convert` saves for a prefix, or for the program that Paddle would have written."""
    return Path(f"{model.with_suffix('') if model.suffix.lower() in (*PROGRAM_SUFFIXES, '.kiln') else model}.kiln")


class Model:
    """It runs from any thread. `locate` gives a Paddle model or what `save` wrote, and is lent a folder."""

    def __init__(self, locate: Callable[[Path], Path], options: Options) -> None:
        self._folder = scratch_folder(self)
        path = locate(self._folder).absolute()
        self._description = self._describe(path, options)
        self.left_out = [LeftOut(**each) for each in self._description["left_out"]]
        self.inputs, self.outputs = ([Port(**each) for each in self._description[key]] for key in ("inputs", "outputs"))
        if self.left_out:
            self._announce_fallback(path)
            self._parts = [self._build(part, options) for part in self._description["parts"]]
            return
        whole = EnginePart(path, self._for_inputs({port.name: port.name for port in self.inputs}, options))
        self._parts = [whole]
        self.inputs, self.outputs = (
            [Port(x.name, x.name, x.dtype, [size if isinstance(size, int) else -1 for size in x.shape]) for x in ports]
            for ports in (whole.engine.inputs, whole.engine.outputs)
        )

    def _describe(self, path: Path, options: Options) -> Any:
        if path.suffix.lower() != ".kiln":
            denied = [name for op in options.disabled_ops for name in spellings(op)]
            least = max(options.least_ops, 1)
            return json.loads(_core.split_paddle(os.fsencode(path), os.fsencode(self._folder), denied, least))
        if not path.is_dir():
            return {"inputs": [], "outputs": [], "left_out": []}
        self._folder = path
        try:
            return json.loads((path / DESCRIPTION).read_bytes())
        except (OSError, ValueError) as error:
            raise Error(f"cannot read {path / DESCRIPTION}: {error}. Convert the model again") from None

    def _announce_fallback(self, path: Path) -> None:
        listed = "".join(dict.fromkeys(f'\n  operator "{each.op}": {each.reason}' for each in self.left_out))
        if not importlib.util.find_spec("paddle"):
            raise Error(f"{path}: these ops need Paddle, which is not installed. Install paddlepaddle:{listed}")
        logging.getLogger("tensorkiln").warning("%s: these ops run in Paddle:%s", path, listed)

    def _for_inputs(self, renamed: dict[str, str], options: Options) -> Options:
        """Keeps what is said of those of the model's inputs that a part takes, under the names that it has for them."""
        keys = renamed | {index: renamed[port.name] for index, port in enumerate(self.inputs) if port.name in renamed}
        return replace(
            options,
            ranges={keys[key]: shapes for key, shapes in options.ranges.items() if key in keys},
            samples={keys[key]: arrays for key, arrays in options.samples.items() if key in keys},
        )

    def _build(self, part: Any, options: Options) -> EnginePart | PaddlePart:
        renamed = {port.name: port.variable for port in self.inputs if port.variable in part["inputs"]}
        if Path(part["file"]).name != part["file"]:
            raise Error(f"{self._folder / DESCRIPTION} names {part['file']}, which lies outside the model's folder")
        kind = EnginePart if part["is_engine"] else PaddlePart
        return kind(self._folder / part["file"], self._for_inputs(renamed, options))

    @property
    def engines(self) -> list[Engine]:
        return [part.engine for part in self._parts if isinstance(part, EnginePart)]

    def run(self, inputs: Arrays) -> Arrays:
        if not self.left_out:
            return dict(zip((port.name for port in self.outputs), self._parts[0].run(inputs), strict=True))
        variables = {port.variable: inputs[port.name] for port in self.inputs}
        for part, ends in zip(self._parts, self._description["parts"], strict=True):
            results = part.run({name: variables[name] for name in ends["inputs"]})
            variables.update(zip(ends["outputs"], results, strict=True))
        return {port.name: variables[port.variable] for port in self.outputs}

    def save(self, path: Path) -> None:
        """Writes an engine file. If ops are left out, it is a folder of engine files and Paddle's models instead."""
        path.parent.mkdir(parents=True, exist_ok=True)
        if not self.left_out and not (path / DESCRIPTION).exists():
            return self.engines[0].save(path)
        # A folder cannot be renamed over, so the old one steps aside once the new one is whole.
        with tempfile.TemporaryDirectory(".partial", "tensorkiln-", path.parent) as scratch:
            new = Path(scratch, "new")
            if self.left_out:
                self._save_parts(new)
            else:
                self.engines[0].save(new)
            if path.is_file() or (path / DESCRIPTION).exists():
                path.rename(Path(scratch, "old"))
            new.rename(path)

    def _save_parts(self, path: Path) -> None:
        path.mkdir()
        saved = []
        for part, ends in zip(self._parts, self._description["parts"], strict=True):
            file = Path(ends["file"])
            if isinstance(part, EnginePart):
                file = file.with_suffix(".kiln")
                part.engine.save(path / file)
            else:
                for name in (file, file.with_suffix(".pdiparams")):
                    shutil.copy(self._folder / name, path)
            saved.append(ends | {"file": str(file)})
        (path / DESCRIPTION).write_text(json.dumps(self._description | {"parts": saved}))

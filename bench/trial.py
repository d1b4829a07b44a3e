"""The part of a benchmark that every device shares: build a contestant, check it, then record its times."""

import statistics
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from torch.utils.dlpack import from_dlpack

from bench.accuracy import Judge, relative_error
from bench.cases import Case, Row
from bench.export import exported


@dataclass(frozen=True)
class Settings:
    device: str
    precision: str
    exporter: str
    threads: int

    def row(self, case: Case, engine: str) -> Row:
        return Row(case.name, case.suite, engine, self.device, self.precision)


class Trial:
    """One case's model, inputs and right answer."""

    def __init__(self, case: Case, settings: Settings) -> None:
        self.case = case
        self.settings = settings
        self.cache = TemporaryDirectory()  # Its own, so that the first build is cold.
        self.model = case.network.build()
        self.inputs = case.network.sample(case.shape)
        self.expected, self.bound = Judge(self.model, settings.device, settings.precision)(self.inputs)

    def onnx_file(self) -> Path:
        return exported(self.case.network, self.model, self.settings.exporter)

    def compile(self, **options: Any) -> Any:
        """A dynamic-shape engine. The profile is only a hint, so the engine still runs every other shape."""
        import tensorkiln

        profile = {name: (tuple(x.shape),) * 3 for name, x in self.inputs.items()}
        return tensorkiln.compile(
            self.onnx_file(),
            device=self.settings.device,
            precision=self.settings.precision,
            threads=self.settings.threads,
            profiles=[profile],
            cache_dir=self.cache.name,
            **options,
        )


Call = Callable[[], Any]
"""Runs the case once and returns its output, as anything that DLPack can take."""


class Contestant:
    """An engine or a peer, built and checked. If that fails, `call` is None and the row says why."""

    def __init__(self, trial: Trial, engine: str, prepare: Callable[[Trial], Call]) -> None:
        self.row = trial.settings.row(trial.case, engine)
        self.call: Call | None = None
        with self.guard():
            start = time.perf_counter()
            self.call = prepare(trial)
            output = from_dlpack(self.call()).float().cpu()
            self.row.build_s = round(time.perf_counter() - start, 2)
            self.row.error, self.row.bound = relative_error(output, trial.expected), trial.bound

    @contextmanager
    def guard(self) -> Iterator[None]:
        """One contestant's failure must not cost the others their rows."""
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            self.call, self.row.failure = None, f"{type(error).__name__}: {error}"

    def record(self, seconds: Sequence[float]) -> None:
        self.row.ms = round(statistics.median(seconds) * 1e3, 4)
        self.row.best_ms = round(min(seconds) * 1e3, 4)

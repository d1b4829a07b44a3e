"""Runs requests one batch at a time. Those that arrive meanwhile, alike but for their first axis, form the next."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

import numpy as np

from .._engine import Engine
from .._error import Error
from ._protocol import Arrays


def check_batch_axis(engine: Engine) -> None:
    """Only the user knows that rows are independent, but this much shows when they cannot be."""
    for role, ports in ("input", engine.inputs), ("output", engine.outputs):
        for port in ports:
            if not port.shape or isinstance(port.shape[0], int):
                raise Error(
                    f'the first axis of {role} "{port.name}" is not dynamic, so it is no batch. '
                    "Export the model with a dynamic batch, or do without batching"
                )


@dataclass(eq=False)
class _Job:
    inputs: Arrays
    rows: int
    kind: Hashable
    """Jobs of one kind can be joined."""
    arrival: float = field(default_factory=time.monotonic)
    result: asyncio.Future[Arrays] = field(default_factory=asyncio.Future)


class Batcher:
    def __init__(self, run: Callable[[Arrays], Arrays], max_batch: int, max_delay: float) -> None:
        """With `max_delay`, a request waits up to that many seconds for its batch to fill."""
        self.run_count = 0
        self._run = run
        self._max_batch = max_batch
        self._max_delay = max_delay
        self._waiting: list[_Job] = []
        self._arrived = asyncio.Event()
        self._worker: asyncio.Task[None] | None = None

    async def submit(self, inputs: Arrays) -> Arrays:
        firsts = {array.shape[:1] for array in inputs.values()}
        if self._max_batch > 1 and len(firsts) == 1 and firsts != {()}:
            job = _Job(inputs, firsts.pop()[0], frozenset((name, x.shape[1:]) for name, x in inputs.items()))
        else:
            job = _Job(inputs, self._max_batch, object())
        self._waiting.append(job)
        self._arrived.set()
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._drain())
        return await job.result

    async def _drain(self) -> None:
        while batch := self._next_batch():
            patience = batch[0].arrival + self._max_delay - time.monotonic()
            if patience > 0 and sum(job.rows for job in self._waiting if job.kind == batch[0].kind) < self._max_batch:
                self._arrived.clear()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._arrived.wait(), patience)
                continue
            self._waiting = [job for job in self._waiting if job not in batch]
            for job, outcome in zip(batch, await asyncio.to_thread(self._run_batch, batch), strict=True):
                if job.result.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    job.result.set_exception(outcome)
                else:
                    job.result.set_result(outcome)

    def _next_batch(self) -> list[_Job]:
        """The oldest job, and those of its kind that fit beside it."""
        self._waiting = [job for job in self._waiting if not job.result.cancelled()]
        batch: list[_Job] = []
        rows = 0
        for job in self._waiting:
            if not batch or (job.kind == self._waiting[0].kind and rows + job.rows <= self._max_batch):
                batch.append(job)
                rows += job.rows
        return batch

    def _run_batch(self, batch: list[_Job]) -> list[Arrays | Exception]:
        """A batch that fails is halved, until each failure is one request's own."""
        self.run_count += 1
        try:
            if len(batch) == 1:
                return [self._run(batch[0].inputs)]
            outputs = self._run({name: np.concatenate([job.inputs[name] for job in batch]) for name in batch[0].inputs})
            edges = [0, *itertools.accumulate(job.rows for job in batch)]
            if all(len(output) == edges[-1] for output in outputs.values()):
                return [{name: y[start:end] for name, y in outputs.items()} for start, end in itertools.pairwise(edges)]
        except Exception as error:
            if len(batch) == 1:
                return [error]
        return self._run_batch(batch[: len(batch) // 2]) + self._run_batch(batch[len(batch) // 2 :])

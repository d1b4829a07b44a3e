"""Contestants take turns in short bursts, so that a noisy machine slows them all alike."""

import time
from collections.abc import Callable, Sequence


def rest() -> None:
    """Waits, for up to a second, until the last runtime's idle threads stop spinning: they would steal cores."""
    nap = 0.005
    for _ in range(200):
        used = time.process_time()
        time.sleep(nap)
        if time.process_time() - used < nap / 10:
            return


def burst(call: Callable[[], object], length: float) -> list[float]:
    rest()
    call()
    seconds: list[float] = []
    deadline = time.perf_counter() + length
    while len(seconds) < 2 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return seconds


def take_turns(calls: Sequence[Callable[[], object]], rounds: int, burst_seconds: float = 0.2) -> list[list[float]]:
    """The seconds of every timed run of each call."""
    turns = [[burst(call, burst_seconds) for call in calls] for _ in range(rounds)]
    return [[seconds for each in bursts for seconds in each] for bursts in zip(*turns, strict=True)]

"""Contestants take turns in short bursts, so that a noisy machine slows them all alike."""

import time
from collections.abc import Callable, Sequence

BURST_SECONDS = 0.2
REST_SECONDS = 0.1
"""Each runtime's idle threads spin for a while, and would steal cores from the next."""


def burst(call: Callable[[], object]) -> list[float]:
    time.sleep(REST_SECONDS)
    call()
    seconds: list[float] = []
    while len(seconds) < 2 or sum(seconds) < BURST_SECONDS:
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return seconds


def take_turns(calls: Sequence[Callable[[], object]], rounds: int) -> list[list[float]]:
    """The seconds of every timed run of each call."""
    turns = [[burst(call) for call in calls] for _ in range(rounds)]
    return [[seconds for each in bursts for seconds in each] for bursts in zip(*turns, strict=True)]

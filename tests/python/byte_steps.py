"""Which of an engine's steps multiply bytes."""

import functools
import re
from pathlib import Path

import pytest
from command import run_command


@functools.cache
def multiplies_bytes(device):
    if device == "cpu":
        return "vnni" in Path("/proc/cpuinfo").read_text()
    return bool(re.search(r"compute capability\W+9\.0", run_command("doctor", "--device", device).stdout))


def need_bytes(device, precision="int8"):
    if not multiplies_bytes(device) or (device, precision) == ("cpu", "fp8"):
        pytest.skip(f"the device has no kernels for {precision}")


def byte_steps(engine):
    """Skips the rest of the test on a device that has no such kernels."""
    need_bytes(engine.device)
    return [step for step in engine.steps if step.method.startswith(("vnni", "hopper:bytes"))]

"""Runs the native `tensorkiln` command that belongs to the package under test."""

import subprocess
from pathlib import Path

import tensorkiln

PACKAGE = Path(tensorkiln.__file__).parent


def run_command(*arguments, check=True, **options):
    result = subprocess.run([PACKAGE / "bin" / "tensorkiln", *arguments], capture_output=True, text=True, **options)
    assert not check or result.returncode == 0, result.stderr
    return result

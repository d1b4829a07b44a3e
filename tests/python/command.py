"""Runs the native `tensorkiln` command that belongs to the package under test, and scripts that use that package."""

import subprocess
import sys
import textwrap
from pathlib import Path

import tensorkiln

PACKAGE = Path(tensorkiln.__file__).parent


def run_command(*arguments, check=True, **options):
    result = subprocess.run([PACKAGE / "bin" / "tensorkiln", *arguments], capture_output=True, text=True, **options)
    assert not check or result.returncode == 0, result.stderr
    return result


def run_script(script, *arguments, **options):
    command = [sys.executable, "-c", textwrap.dedent(script), *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert result.returncode == 0, result.stderr
    return result

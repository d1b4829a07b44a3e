"""Starts the native `tensorkiln` command, which lies inside the package. Only `serve` is written in Python."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    if sys.argv[1:2] == ["serve"]:
        from . import _serve

        sys.exit(_serve.main(sys.argv[2:]))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the command would inherit that.
    os.execv(Path(__file__).parent / "bin" / "tensorkiln", ["tensorkiln", *sys.argv[1:]])


if __name__ == "__main__":
    main()

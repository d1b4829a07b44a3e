"""Starts the native `tensorkiln` command, which lies inside the package. Only `serve` is written in Python."""

import os
import sys
from pathlib import Path


def main() -> None:
    if sys.argv[1:2] == ["serve"]:
        from . import _serve

        sys.exit(_serve.main(sys.argv[2:]))
    os.execv(Path(__file__).parent / "bin" / "tensorkiln", ["tensorkiln", *sys.argv[1:]])


if __name__ == "__main__":
    main()

"""Things that the child of a fork must not take over from its parent."""

import os
import shutil
import tempfile
import threading
import weakref
from pathlib import Path


class Lock:
    """A reentrant lock that each process has its own of, since its holder may not survive a fork."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.RLock] = {}

    def __enter__(self) -> None:
        self._locks.setdefault(os.getpid(), threading.RLock()).acquire()

    def __exit__(self, *_: object) -> None:
        self._locks[os.getpid()].release()


def scratch_folder(owner: object) -> Path:
    """A temporary folder that lasts as long as `owner` does."""
    folder = Path(tempfile.mkdtemp(prefix="tensorkiln-"))
    weakref.finalize(owner, _remove, folder, os.getpid())
    return folder


def _remove(folder: Path, process: int) -> None:
    """The child of a fork leaves the folder to its parent."""
    if os.getpid() == process:
        shutil.rmtree(folder, ignore_errors=True)

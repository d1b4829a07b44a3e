"""One contestant of bench.building, in a process that has done nothing else. It prints each phase's seconds as JSON.

python -m bench.building_probe ENGINE MODEL THREADS FOLDER
"""

import importlib
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np

Result = TypeVar("Result")


def main(name: str, model: str, threads: int, folder: Path) -> None:
    """The folder holds inputs.npz, and gets the outputs as NAME.npz."""
    seconds = {}

    def timed(phase: str, action: Callable[[], Result]) -> Result:
        start = time.perf_counter()
        result = action()
        seconds[phase] = time.perf_counter() - start
        return result

    feed = dict(np.load(folder / "inputs.npz"))
    package = timed("import", lambda: importlib.import_module(name))
    if name == "onnxruntime":
        options = package.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        session = timed("build", lambda: package.InferenceSession(model, options))
        outputs = timed("first run", lambda: session.run(None, feed))
    else:
        saved = folder / "engine.kiln"
        saved.unlink(missing_ok=True)  # Replacing a file waits for the disk.
        engine = timed("build", lambda: package.compile(model, "cpu", threads=threads, cache_dir=""))
        outputs = timed("first run", lambda: engine.run(feed)).values()
        timed("save", lambda: engine.save(saved))
        engine = None
        timed("load", lambda: package.load(saved, "cpu", threads=threads, cache_dir=""))
    np.savez(folder / f"{name}.npz", *outputs)
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), Path(sys.argv[4]))

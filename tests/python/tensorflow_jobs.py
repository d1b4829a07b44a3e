"""Runs scripts in TensorFlow's environment, and keeps what they write for all workers."""

import os
import pickle
import subprocess
from pathlib import Path

from filelock import FileLock

import tensorkiln

HERE = Path(__file__).parent


class Jobs:
    def __init__(self, python, folder):
        self.python = python
        self.folder = folder

    def run(self, script, *jobs, prepare=lambda folder: None):
        """Runs the script once with these arguments, and gives the folder that it worked in."""
        paths = os.pathsep.join(map(str, [Path(tensorkiln.__file__).parents[1], HERE.parents[1]]))
        stem = f"{script}-{jobs[0]}"
        with FileLock(self.folder / f"{stem}.lock"):
            if not (outcome := self.folder / f"{stem}.outcome").exists():
                prepare(self.folder)
                command = [self.python, HERE / f"{script}.py", *jobs]
                # TensorFlow needs oneDNN for NCHW, and turns it on by itself only on the newest processors.
                environment = os.environ | {"PYTHONPATH": paths, "TF_ENABLE_ONEDNN_OPTS": "1"}
                result = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True)
                outcome.write_text(f"status {result.returncode}\n{result.stderr[-5000:]}")
        assert outcome.read_text().startswith("status 0\n"), outcome.read_text()
        return self.folder

    def reference(self, *jobs, **options):
        return self.run("tensorflow_reference", *jobs, **options)

    def small_models(self):
        return self.reference("conv3d", "encoder", "lstm", "recurrences", "version_1", "nested", "refused")


def runs_of(model):
    return pickle.loads(model.with_suffix(".pickle").read_bytes())

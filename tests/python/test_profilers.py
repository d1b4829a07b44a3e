import subprocess
import sysconfig
from pathlib import Path

import numpy as np
from command import run_command

LISTENER = Path(__file__).parents[1] / "tools" / "nvtx_listener.c"


def test_nvtx_ranges_name_the_steps(save_model, gpu, tmp_path, monkeypatch):
    headers = "-I/usr/local/cuda/include", f"-I{sysconfig.get_path('purelib')}/nvidia/cu13/include"
    subprocess.check_call(["cc", "-shared", "-fPIC", *headers, LISTENER, "-o", tmp_path / "listener.so"])
    monkeypatch.setenv("NVTX_INJECTION64_PATH", str(tmp_path / "listener.so"))
    np.save(tmp_path / "x.npy", np.ones(4, "f"))
    model = save_model("m (float[n] x) => (float[n] y) { [square] y = Mul(x, x) }")
    lines = run_command("run", model, "-d", gpu, "-i", "x.npy", cwd=tmp_path).stdout.splitlines()
    heard = [line.removeprefix("tensorkiln ") for line in lines if line.startswith("tensorkiln ")]
    assert heard[-4:] == ["push run", "push square: multiply", "pop", "pop"]

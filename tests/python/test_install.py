"""What `cmake --install` lays out works on its own, and another CMake project can build against it."""

import subprocess
from pathlib import Path

import pytest
from command import PACKAGE

BUILD = PACKAGE.parents[1]
EXAMPLE = Path(__file__).parents[2] / "examples" / "cmake"


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.skipif(not (BUILD / "cmake_install.cmake").exists(), reason="the package is not in a build folder")
def test_the_cmake_example_builds_against_an_installed_copy(save_model, tmp_path):
    run("cmake", "--install", BUILD, "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    assert (prefix / "lib" / "tensorkiln-nvrtc").exists() == (prefix / "lib" / "libtensorkiln_cuda.so").exists()
    model = save_model("g (float[N] x) => (float[N] y) { y = Mul(x, x) }")
    run(prefix / "bin" / "tensorkiln", "build", model, "-o", tmp_path / "square.kiln")

    run("cmake", "-S", EXAMPLE, "-B", tmp_path / "example", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "example")
    for program in "apply", "apply_c":
        printed = run(tmp_path / "example" / program, tmp_path / "square.kiln", "2", "-3", "0.5")
        assert printed.split() == ["4", "9", "0.25"]

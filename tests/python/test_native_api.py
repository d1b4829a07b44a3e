"""Builds the programs of tests/api against the public headers, and runs them."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from command import PACKAGE
from models import DENSE, LOOKUP, POSITIVES, W

ROOT = Path(__file__).parents[2]
LIBRARIES = PACKAGE / "lib"


def run_program(compiler, source, folder, *arguments):
    flags = ["-Wall", "-Werror", "-pedantic", f"-I{ROOT / 'include'}", f"-L{LIBRARIES}", f"-Wl,-rpath,{LIBRARIES}"]
    subprocess.check_call(
        [*compiler, ROOT / "tests" / "api" / source, *flags, "-ltensorkiln", "-o", folder / "program"]
    )
    return subprocess.check_output([folder / "program", *arguments], text=True)


def test_c(save_model, device, tmp_path):
    arguments = save_model(DENSE, w=W), device, tmp_path / "engine"
    assert run_program(["cc", "-std=c99"], "from_c.c", tmp_path, *arguments) == "2 12\n"


def test_cpp(save_model, device, tmp_path):
    printed = run_program(["c++", "-std=c++20"], "from_cpp.cpp", tmp_path, save_model(DENSE, w=W), device)
    assert printed.startswith('4 24\ninput "x" is missing')


def test_eight_threads_match_one(save_model, device, tmp_path):
    arguments = device, save_model(DENSE, w=W), save_model(LOOKUP), save_model(POSITIVES)
    assert run_program(["c++", "-std=c++20"], "threads.cpp", tmp_path, *arguments) == "0 of 96 runs differ\n" * 3


REPEATS = """repeats (float[n, 3] x) => (y) {
    twice = Constant<value = int64 {2}>()
    y = Loop<body = b (int64 i, bool c, float[n, 3] h) => (bool d, next) {
        d = Identity(c)
        next = Softmax(h)
    }>(twice, "", x)
}"""


@pytest.mark.parametrize("stride", [101, pytest.param(1, marks=pytest.mark.slow)])
def test_any_allocation_may_fail(save_model, cpu, tmp_path, stride):
    arguments = cpu, tmp_path / "engine", str(stride), save_model(DENSE, w=W), save_model(REPEATS)
    printed = run_program(["c++", "-std=c++20"], "starved.cpp", tmp_path, *arguments)
    assert [int(failures) > 0 for failures in printed.split()] == [True] * 8


def test_only_the_c_api_is_exported():
    listed = subprocess.check_output(["nm", "-D", "--defined-only", "-j", LIBRARIES / "libtensorkiln.so"], text=True)
    assert {name.split("_")[0] for name in listed.split()} == {"kiln"}


def test_a_copy_of_the_package_uses_its_own_libraries(save_model, device, tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "tensorkiln")
    script = "import sys, tensorkiln; tensorkiln.compile(*sys.argv[1:]); print(open('/proc/self/maps').read())"
    maps = subprocess.check_output(
        [sys.executable, "-c", script, save_model(DENSE, w=W), device], cwd=tmp_path, text=True
    )
    # oneDNN, under our name for it, joins the package only when that is installed.
    own = [word for word in maps.split() if "libtensorkiln" in word and "dnnl" not in Path(word).name]
    assert {Path(word).parent for word in own} == {tmp_path / "tensorkiln" / "lib"}

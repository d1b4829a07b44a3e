import functools
import itertools
import os
from pathlib import Path

import onnx
import onnx.parser
import pytest
from command import run_command
from tensorflow_jobs import Jobs

import tensorkiln

ROOT = Path(__file__).parents[2]


@functools.cache
def why_unusable(device):
    doctor = run_command("doctor", "--device", device, check=False)
    return doctor.stderr.strip() if doctor.returncode else None


def usable(device):
    if reason := why_unusable(device):
        pytest.skip(reason)
    return device


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return usable(request.param)


@pytest.fixture(params=["cuda"])
def gpu(request):
    """`device`, for tests that mean nothing on the CPU."""
    return usable(request.param)


@pytest.fixture
def cpu():
    return usable("cpu")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the tests out of the user's cache of kernels."""
    os.environ["TENSORKILN_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def reference_python():
    """Gives the interpreter of the environment that holds one of the Makefile's REFERENCES."""

    def find(name):
        variable = f"TENSORKILN_{name.upper()}_PYTHON"
        path = Path(os.environ.get(variable, ROOT / ".venv" / f"reference-{name}" / "bin" / "python"))
        if not path.exists():
            pytest.skip(f"{name} is not installed. Run `make test`, or name an interpreter in {variable}")
        return path

    return find


@pytest.fixture(scope="session")
def tensorflow(reference_python, tmp_path_factory, request):
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if hasattr(request.config, "workerinput") else base) / "tensorflow"
    folder.mkdir(exist_ok=True)
    return Jobs(reference_python("tensorflow"), folder)


@pytest.fixture(scope="session")
def shared_model():
    """Gives the path of a file or folder among other people's trained models, which are no part of the project."""

    def find(name):
        path = Path(os.environ.get("TENSORKILN_MODELS", ROOT.parent / "shared" / "models"), name)
        if not path.exists():
            pytest.skip(f"{name} is not in the folder that TENSORKILN_MODELS names")
        return path.resolve()

    return find


@pytest.fixture
def save_model(tmp_path):
    """Writes a ModelProto, or a graph in ONNX's text syntax with weights by name, and gives the file's path."""
    numbers = itertools.count()

    def save(model, opset=20, **weights):
        if isinstance(model, str):
            model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> {model}')
        model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
        path = tmp_path / f"model{next(numbers)}.onnx"
        onnx.save(model, path)
        return path

    return save


@pytest.fixture
def build(save_model, device):
    """An engine on `device`, from what `save_model` takes. Further keywords go to `tensorkiln.compile`."""

    def build(model, weights=None, opset=20, **options):
        return tensorkiln.compile(save_model(model, opset, **(weights or {})), device=device, **options)

    return build

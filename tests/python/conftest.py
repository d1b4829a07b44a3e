import functools
import itertools
import os

import onnx
import onnx.parser
import pytest
from command import run_command

import tensorkiln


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

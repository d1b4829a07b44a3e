"""The weights of a Paddle model or a SavedModel may be links, but not to another place. See test_onnx_files.py too."""

import shutil
from pathlib import Path

import pytest

import tensorkiln

LINEAR = Path(__file__).parent / "data" / "paddle_linear"


@pytest.fixture(params=["paddle", "tensorflow"])
def model(request, tmp_path):
    source = LINEAR if request.param == "paddle" else request.getfixturevalue("tensorflow").small_models() / "version_1"
    return shutil.copytree(source, tmp_path / "model")


def link_into(folder, paths):
    folder.mkdir()
    for number, path in enumerate(paths):
        path.symlink_to(path.rename(folder / str(number)))


def test_the_links_of_a_download_cache_are_followed(model, cpu, tmp_path):
    before = tensorkiln.compile(model, cpu).graph()
    link_into(tmp_path / "blobs", [path for path in model.rglob("*") if path.is_file()])
    assert tensorkiln.compile(model, cpu).graph() == before


def test_weights_elsewhere_are_not_read(model, cpu, tmp_path):
    link_into(tmp_path / "elsewhere", [*model.glob("*.pdiparams"), *model.glob("variables/*.data-*")])
    with pytest.raises(tensorkiln.Error, match="outside the model's folder"):
        tensorkiln.compile(model, cpu)

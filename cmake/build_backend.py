"""scikit-build-core, asking for NVIDIA's headers too on a machine with a GPU, so that pip needs no CUDA toolkit."""

import shutil
import tomllib
from pathlib import Path

from scikit_build_core import build
from scikit_build_core.build import (
    build_sdist,
    build_wheel,
    get_requires_for_build_sdist,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_wheel",
]


def get_requires_for_build_wheel(config_settings: dict[str, str | list[str]] | None = None) -> list[str]:
    requirements = build.get_requires_for_build_wheel(config_settings)
    if shutil.which("nvidia-smi"):
        settings = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))
        requirements += settings["project"]["optional-dependencies"]["cuda"] + settings["dependency-groups"]["cuda"]
    return requirements

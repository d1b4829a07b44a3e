"""Starting or joining Ray, and getting an engine to its workers."""

import contextlib
import logging
import math
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import ray
from ray._private import node, ray_constants, utils

from .._engine import Engine, compile, load
from .._error import Error
from .._options import FilePath


@contextlib.contextmanager
def private_nodes() -> Iterator[None]:
    """Nodes that start meanwhile listen only on loopback, and talk to nothing beyond it.

    With no dashboard, Ray's API server has only usage statistics to do. It asks the clouds' metadata services about the
    machine even when those are turned off, and no option leaves it out. The dashboard's agent starts as it would
    without its dependencies: sooner, and with no port that takes jobs.
    """
    variables = {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with (
        mock.patch.dict(os.environ, variables),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        mock.patch.object(node.Node, "start_api_server", lambda self, **_: setattr(self, "_webui_url", None)),
        mock.patch.object(utils, "get_dashboard_dependency_error", ImportError),
    ):
        yield


def _start(address: str | None) -> None:
    try:
        with contextlib.nullcontext() if address else private_nodes():
            ray.init(address or "local", include_dashboard=False, logging_level=logging.WARNING, log_to_driver=False)
    except Exception as error:  # Some of Ray's have no narrower type.
        raise Error(f"cannot {f'join the Ray cluster at {address}' if address else 'start Ray'}: {error}") from None


@contextlib.contextmanager
def connect(address: str | None = None) -> Iterator[None]:
    """Joins the Ray cluster at `address`, or starts a private one on this machine, for the length of a `with`."""
    try:
        _start(address)
        yield
    finally:
        ray.shutdown()


def check_positive(**numbers: float | None) -> None:
    for name, number in numbers.items():
        if number is not None and not 0 < number < math.inf:
            raise Error(f"{name} is {number}, but must be positive")


def as_engine(model: Engine | FilePath) -> Engine:
    return model if isinstance(model, Engine) else compile(model)


@dataclass(frozen=True)
class Shipment:
    """An engine file in Ray's object store, so that nodes need no shared disk. It lasts as long as its sender."""

    contents: Any
    device: str
    threads: int
    resources: dict[str, Any]
    """What each worker asks Ray for."""

    @staticmethod
    def of(engine: Engine, device: str, workers: int, threads: int | None) -> "Shipment":
        """Shares the cluster's GPUs, or else its cores, evenly among the workers."""
        if device not in ("auto", "cpu", "cuda"):
            raise Error(f'the device is "{device}". Use auto, cpu or cuda: Ray chooses among the visible GPUs')
        if not ray.is_initialized():
            raise Error("Ray is not running. Call ray.init(), or use `with tensorkiln.ray.connect():`")
        cores, gpus = _share("CPU", workers), 0 if device == "cpu" else min(1, _share("GPU", workers))
        if not (gpus if device == "cuda" else gpus or cores):
            raise Error(f"the Ray cluster has no {'GPU' if device == 'cuda' else 'CPU'} to run on")
        with tempfile.TemporaryDirectory(prefix="tensorkiln-") as folder:
            engine.save(path := Path(folder, "engine.kiln"))
            contents = ray.put(path.read_bytes())
        # Half of the cores stay free in Ray's books, for the tasks that feed the workers.
        resources = {"num_gpus": gpus, "num_cpus": 0 if gpus else min(1, cores / 2)}
        return Shipment(contents, "cuda" if gpus else "cpu", threads or max(1, int(cores)), resources)

    def open(self) -> Engine:
        with tempfile.TemporaryDirectory(prefix="tensorkiln-") as folder:
            (path := Path(folder, "engine.kiln")).write_bytes(ray.get(self.contents))
            return load(path, self.device, threads=self.threads)


def _share(resource: str, workers: int) -> float:
    """The most of a resource that each worker can have, on the nodes that have any."""
    amounts = [each["Resources"][resource] for each in ray.nodes() if each["Alive"] and resource in each["Resources"]]
    if not amounts:
        return 0
    share: float = min(amounts) / math.ceil(workers / len(amounts))
    return share if share >= 1 else math.floor(1e4 / math.ceil(1 / share)) / 1e4  # Ray counts in ten-thousandths.

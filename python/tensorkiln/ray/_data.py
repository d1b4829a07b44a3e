from typing import Any

import numpy as np
import ray.data

from .._engine import Engine
from .._error import Error
from .._options import FilePath
from ._batching import check_batch_axis
from ._cluster import Shipment, as_engine, check_positive
from ._protocol import Arrays, numpy_type
from ._server import run_on_host


def predict(
    model: Engine | FilePath,
    dataset: ray.data.Dataset,
    *,
    batch_size: int = 64,
    replicas: int = 1,
    device: str = "auto",
    threads: int | None = None,
) -> ray.data.Dataset:
    """Adds a column for each of the model's outputs. Each input is read from the column of its name.

    A row holds one item, without the batch axis. Rows may differ in shape: those of one shape run together.
    """
    check_positive(batch_size=batch_size, replicas=replicas, threads=threads)
    engine = as_engine(model)
    check_batch_axis(engine)
    shipment = Shipment.of(engine, device, replicas, threads)
    return dataset.map_batches(
        Predictor,
        fn_constructor_args=[shipment],
        batch_size=batch_size,
        compute=ray.data.ActorPoolStrategy(size=replicas),
        **shipment.resources,
    )


class Predictor:
    def __init__(self, shipment: Shipment) -> None:
        self._engine = shipment.open()

    def __call__(self, batch: Arrays) -> Arrays:
        return {**batch, **run_columns(self._engine, batch)}


def run_columns(engine: Engine, batch: Arrays) -> Arrays:
    """Ray gives a column whose rows differ in shape as an array of objects, and takes one back."""
    ports = engine.inputs
    if missing := [port.name for port in ports if port.name not in batch]:
        raise Error(f'the data set has no column "{missing[0]}" for that input. It has {", ".join(batch)}')

    def run(columns: Arrays) -> Arrays:
        # Python's floats arrive as float64, which an engine would not narrow.
        floats = {x.name: numpy_type(x.dtype) for x in ports if "float" in x.dtype}
        return run_on_host(engine, {name: np.asarray(x, floats.get(name)) for name, x in columns.items()})

    columns = {port.name: batch[port.name] for port in ports}
    if all(column.dtype != object for column in columns.values()):
        return run(columns)
    groups: dict[Any, list[int]] = {}
    for number, row in enumerate(zip(*columns.values(), strict=True)):
        groups.setdefault(tuple(map(np.shape, row)), []).append(number)
    results: dict[str, list[Any]] = {port.name: [None] * sum(map(len, groups.values())) for port in engine.outputs}
    for numbers in groups.values():
        for name, output in run({name: np.stack(list(x[numbers])) for name, x in columns.items()}).items():
            for number, item in zip(numbers, output, strict=True):
                results[name][number] = item
    return {
        name: np.stack(items) if len(set(map(np.shape, items))) == 1 else np.fromiter(items, object)
        for name, items in results.items()
    }

"""Engines bake their weights in. PyTorch passes them to each call, and may change them or pass another module's."""

import operator
import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx

from .._forks import Lock
from ._nodes import device_of, has_effects, log
from ._partition import with_engines

SHORT_LIFE = 16
"""Engines that serve fewer calls were not worth building. A weight that ends two such lives becomes an input."""

_version_of = operator.attrgetter("_version")


@dataclass
class _Build:
    run: Callable[..., Any]
    positions: list[int]
    """Of the arguments that are baked in."""
    stamps: list[int]
    watchers: list[weakref.ref[Tensor]]
    calls: int = 0


def _stamps(weights: Sequence[Tensor]) -> list[int]:
    """An update in place raises a tensor's version, and assigning to its `data` moves it."""
    return [*map(_version_of, weights), *map(Tensor.data_ptr, weights)]


class FrozenGraph:
    """Runs a graph with engines that were built for the weights that it is given."""

    _boxed_call = True  # AOTAutograd passes the arguments as one list.

    def __init__(self, module: fx.GraphModule, weight_positions: set[int], options: Mapping[str, Any]) -> None:
        self.is_pure = not any(map(has_effects, module.graph.nodes))
        self._may_guess = self.is_pure and device_of(module.graph).type == "cuda"
        self._module = module
        self._options = options
        self._positions = sorted(weight_positions)
        self._builds: dict[tuple[int, ...], _Build] = {}
        self._strikes: Counter[int] = Counter()
        self._lock = Lock()

    def __call__(self, arguments: list[Any]) -> Any:
        if self._may_guess and len(builds := list(self._builds.values())) == 1:
            # Checking hundreds of weights takes tens of microseconds, so it is done while the GPU works.
            results = builds[0].run(arguments)
            if self._find(arguments) is builds[0]:
                builds[0].calls += 1
                return results
        build = self._find(arguments) or self._build(arguments)
        build.calls += 1
        return build.run(arguments)

    def _find(self, arguments: list[Any]) -> _Build | None:
        weights = [arguments[position] for position in self._positions]
        build = self._builds.get(tuple(map(id, weights)))
        return build if build and build.stamps == _stamps(weights) else None

    def _build(self, arguments: list[Any]) -> _Build:
        with self._lock, torch._C.DisableTorchFunction():
            if build := self._find(arguments):
                return build
            key = tuple(id(arguments[position]) for position in self._positions)
            if stale := self._builds.pop(key, None):
                now = _stamps([arguments[position] for position in stale.positions])
                changes = zip(stale.positions * 2, stale.stamps, now, strict=True)
                self._blame(stale, {position for position, before, after in changes if before != after})
            self._drop_unsteady(arguments)

            weights = [arguments[position] for position in self._positions]
            key = tuple(map(id, weights))
            run = with_engines(self._module, dict(zip(self._positions, weights, strict=True)), self._options)
            build = self._builds[key] = _Build(run, self._positions, _stamps(weights), [])
            build.watchers = [self._watch(arguments[position], position, key) for position in self._positions]
            return build

    def _blame(self, build: _Build, positions: set[int]) -> None:
        if build.calls < SHORT_LIFE:
            self._strikes.update(positions)

    def _drop_unsteady(self, arguments: list[Any]) -> None:
        changing = {position for position in self._positions if self._strikes[position] >= 2}
        untracked = {position for position in self._positions if arguments[position].is_inference()}
        for positions, why in (changing, "keep changing"), (untracked, "were made under torch.inference_mode()"):
            if positions:
                log.warning("%d weights %s, so engines read them on each call, which is slower", len(positions), why)
                self._positions = [position for position in self._positions if position not in positions]
                self._builds.clear()

    def _watch(self, weight: Tensor, position: int, key: tuple[int, ...]) -> weakref.ref[Tensor]:
        """Frees a build with the first of its weights, whose id may then be used again."""

        def forget(_: object) -> None:
            if build := self._builds.pop(key, None):
                self._blame(build, {position})

        return weakref.ref(weight, forget)

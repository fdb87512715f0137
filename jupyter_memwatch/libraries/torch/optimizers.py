"""The optimizers that have been seen, each with the line that made it. It keeps none of them alive."""

from __future__ import annotations

import sys
import weakref
from typing import Any

from jupyter_memwatch.heap import safe
from jupyter_memwatch.libraries.torch import models
from jupyter_memwatch.libraries.torch.stack import variables_in
from jupyter_memwatch.libraries.torch.trainers import Place
from jupyter_memwatch.training.log import Trace

_MAX_OPTIMIZERS = 16


class Optimizers:
    def __init__(self) -> None:
        self._known: list[tuple[weakref.ref[Any], Place | None]] = []

    @property
    def any_alive(self) -> bool:
        return any(known() is not None for known, _ in self._known)

    def add(self, optimizer: Any, place: Place | None) -> None:
        if all(known() is not optimizer for known, _ in self._known):
            alive = [pair for pair in self._known if pair[0]() is not None]
            self._known = [*alive[-_MAX_OPTIMIZERS:], (weakref.ref(optimizer), place)]

    def place_of(self, optimizer: Any) -> Place | None:
        return next((place for known, place in self._known if known() is optimizer), None)

    def used_in(self, trace: Trace) -> Any:
        """Find the optimizer that the code names, or else the latest that trains a model which it names."""
        values = [value for _, value in variables_in(trace)]
        kind = sys.modules["torch"].optim.Optimizer
        named = [one for one in values if safe.is_a(one, kind) and models.parameters_of(one)]
        weights = set(map(id, models.weights_of(*filter(models.is_module, values))))
        known = (reference() for reference, _ in reversed(self._known))
        training = [one for one in known if not weights.isdisjoint(map(id, models.parameters_of(one)))]
        return next(iter(named + training), None)

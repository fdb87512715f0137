"""Our two hooks around every optimizer's step, which can be taken out and put back from any thread."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class StepHooks:
    """Changing torch's hooks would fail a step that is going through them, unless ours are the only ones."""

    def __init__(self) -> None:
        self._placed: list[tuple[dict[int, Any], int, Callable[..., None]]] = []

    def __bool__(self) -> bool:
        return bool(self._placed)

    def add(self, register: Callable[[Any], Any], hook: Callable[..., None]) -> None:
        handle = register(hook)
        self._placed.append((handle.hooks_dict_ref(), handle.id, hook))

    @property
    def are_alone(self) -> bool:
        return all(len(hooks) == (key in hooks) for hooks, key, _ in self._placed)

    def take_out(self) -> None:
        for hooks, key, _ in self._placed:
            hooks.pop(key, None)

    def put_back(self) -> None:
        for hooks, key, hook in self._placed:
            hooks[key] = hook

    def remove(self) -> None:
        self.take_out()
        self._placed = []

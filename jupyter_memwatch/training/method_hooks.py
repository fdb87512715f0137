"""Learn that a method is about to be called, without standing between it and its caller."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

from jupyter_memwatch.errors import Faults

Listener = Callable[[Any, FrameType], None]


@dataclass(frozen=True)
class Target:
    module: str
    owner: str
    method: str
    listener: Listener  # given the instance, and the frame that is about to call the method
    prepare: Callable[[CodeType], bool] | None = (
        None  # given the hook's code; False to leave the method alone
    )
    marks_steps: bool = False  # it is in place only while a training step is being measured


class _MethodHook:
    """Tells a listener when a method is looked up, then hands out the original.

    A wrapper would be on the stack while the method runs, and so in the user's tracebacks.
    """

    def __init__(self, original: Any, listener: Listener, faults: Faults) -> None:
        self.original, self._faults = original, faults
        self.listener: Listener | None = listener

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is not None and self.listener is not None:
            try:  # without `shield`, whose calls would show in the time of a small step
                self.listener(instance, sys._getframe(1))
            except Exception as error:  # noqa: BLE001
                self._faults.record(error)
        return self.original.__get__(instance, owner)


class MethodHooks:
    """Hooks its targets at once, or as they are imported. It never imports them itself."""

    def __init__(self, targets: Sequence[Target], faults: Faults) -> None:
        self._targets, self._faults = targets, faults
        self._packages = tuple({target.module.partition(".")[0] + "." for target in targets})
        self._marks = [target for target in targets if target.marks_steps]
        self._placed: dict[Target, tuple[type, _MethodHook]] = {}

    def install(self) -> None:
        self._place()
        if self not in sys.meta_path:
            # A new list, since another thread's import may be walking the old one.
            sys.meta_path = [self, *sys.meta_path]

    def remove(self) -> None:
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
        for target, (owner, hook) in self._placed.items():
            hook.listener = None
            if vars(owner).get(target.method) is hook:  # else another tool has patched it since
                setattr(owner, target.method, hook.original)
        self._placed.clear()

    def switch(self, target: Target, *, on: bool) -> None:
        """Take a hook out while nothing listens, since it costs a short step a quarter of a percent."""
        if placed := self._placed.get(target):
            owner, hook = placed
            old, new = (hook.original, hook) if on else (hook, hook.original)
            if vars(owner).get(target.method) is old:
                setattr(owner, target.method, new)

    def switch_marks(self, *, on: bool) -> None:
        for target in self._marks:
            self.switch(target, on=on)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        """Finds no module. It only hooks the targets that have been defined since the last import.

        Keras imports hundreds more modules after a target's, so there is no need to wrap a loader.
        """
        if name.startswith(self._packages):
            self._faults.shield(self._place)

    def _place(self) -> None:
        for target in self._targets:
            if target in self._placed or (module := sys.modules.get(target.module)) is None:
                continue
            owner = vars(module).get(target.owner)
            if not (isinstance(owner, type) and target.method in vars(owner)):
                continue
            if target.prepare is None or target.prepare(_MethodHook.__get__.__code__):
                hook = _MethodHook(vars(owner)[target.method], target.listener, self._faults)
                self._placed[target] = (owner, hook)
                setattr(owner, target.method, hook)

"""Keeps our modules, threads and open files out of a script's way."""

from __future__ import annotations

import builtins
import os
import sys
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

_FIRST_OF_OURS, _FOR_US = 960, 64  # descriptors; select() takes none from 1,024


def let_it_import_from(folder: Path, at_start: Collection[str]) -> None:
    """Put the folder first. Its own secrets.py must win over the module of that name that we have loaded."""
    if getattr(sys.flags, "safe_path", False):
        return
    sys.path.insert(0, str(folder))
    ours = {name.partition(".")[0] for name in sys.modules} - {*at_start, *sys.builtin_module_names}
    specs = (PathFinder.find_spec(name, [str(folder)]) for name in ours - {"jupyter_memwatch"})
    shadowed = {spec.name for spec in specs if spec and spec.origin}
    importers = {id(getattr(module, "__dict__", None)) for module in sys.modules.values()}
    names = [name for name in sys.modules if name.partition(".")[0] in shadowed]
    if names:
        _keep_for(importers, {name: sys.modules.pop(name) for name in names})


def _keep_for(importers: Collection[int], modules: Mapping[str, ModuleType]) -> None:
    """An import inside a function that we use must not run the script's file of that name."""
    original = builtins.__import__

    def import_(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        if name in modules and not level and globals and id(globals) in importers:
            return modules[name if fromlist else name.partition(".")[0]]
        return original(name, globals, locals, fromlist, level)

    builtins.__import__ = import_


def hide_our_threads() -> None:
    """A script that waits for every thread would wait for ours for ever."""
    every = threading.enumerate

    def its_own() -> list[threading.Thread]:
        return [one for one in every() if not one.name.startswith("memwatch-")]

    threading.enumerate, threading.active_count = its_own, lambda: len(its_own())


@contextmanager
def low_descriptors_taken() -> Iterator[None]:
    """Files opened meanwhile get high numbers. If the script closes those, none of its own will reuse one."""
    with ExitStack() as taken:
        if sys.platform != "win32":
            first, descriptor = min(_FIRST_OF_OURS, os.sysconf("SC_OPEN_MAX") - _FOR_US), 0
            with suppress(OSError):
                while descriptor < first:
                    descriptor = os.open(os.devnull, os.O_RDONLY)
                    taken.callback(os.close, descriptor)
        yield

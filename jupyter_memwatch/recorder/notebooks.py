"""What is remembered about notebooks beside the journals: new names, and what to do near the limit."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping
from pathlib import Path

from jupyter_memwatch.model import NearLimit
from jupyter_memwatch.recorder import log
from jupyter_memwatch.unpatched import os

_RENAMED = "renamed.json"  # kernel id: the present path of its notebook, or "" once that is deleted
_GUARDED = "guarded.json"  # notebook path: "on" for the guard, or "disk"; IPython's startup file knows it
_STORED: dict[NearLimit, str] = {"stop": "on", "disk": "disk"}
_MAX_ENTRIES = 1000


def root() -> Path:
    from jupyter_core.paths import jupyter_runtime_dir  # not on the sampler's path

    return Path(jupyter_runtime_dir()).absolute() / "memwatch"


def present_path(kernel_id: str | None, first_path: str | None) -> str | None:
    """Where a kernel's notebook is now. The kernel itself only knows the path that it started with."""
    return _read(_RENAMED).get(kernel_id or "", first_path) or None


def note_move(old: str, new: str | None, paths_by_kernel: Mapping[str, str]) -> None:
    """A notebook or a folder was renamed, or with no `new` deleted."""

    def moved(path: str) -> str:
        return new + path.removeprefix(old) if new else ""

    def is_affected(path: str) -> bool:
        return path == old or path.startswith(old + os.sep)

    kernels = {kernel: moved(path) for kernel, path in paths_by_kernel.items() if is_affected(path)}
    if kernels:
        _write(_RENAMED, _read(_RENAMED) | kernels)
    guarded = _read(_GUARDED)
    if affected := list(filter(is_affected, guarded)):
        for path in affected:
            guarded[moved(path)] = guarded.pop(path)
        guarded.pop("", None)
        _write(_GUARDED, guarded)


def choice_of(kernel_id: str | None, first_path: str | None) -> NearLimit:
    stored = _read(_GUARDED).get(_choosing_notebook(kernel_id, first_path) or "")
    return next((mode for mode, text in _STORED.items() if text == stored), "off")


def remember_choice(kernel_id: str | None, first_path: str | None, mode: NearLimit) -> None:
    notebook, choices = _choosing_notebook(kernel_id, first_path), _read(_GUARDED)
    if notebook and mode != "off":
        _write(_GUARDED, choices | {notebook: _STORED[mode]})
    elif choices.pop(notebook or "", None):
        _write(_GUARDED, choices)


def _choosing_notebook(kernel_id: str | None, first_path: str | None) -> str | None:
    """Return None under `jupyter memwatch run`, which neither reads nor changes the choice."""
    return None if os.environ.get("MEMWATCH_BATCH") else present_path(kernel_id, first_path)


def _read(name: str) -> dict[str, str]:
    entries = log.parse(log.read(root() / name))
    if type(entries) is not dict:
        return {}
    return {key: value for key, value in entries.items() if type(value) is str}


def _write(name: str, entries: dict[str, str]) -> None:
    with contextlib.suppress(OSError):  # the view already reports a disk that fails
        if not entries:
            os.unlink(root() / name)
            return
        os.makedirs(root(), 0o700, exist_ok=True)
        log.replace(root() / name, json.dumps(dict(list(entries.items())[-_MAX_ENTRIES:])))

"""What runs in a trial's kernel, before its first cell and after its last."""

from __future__ import annotations

import ctypes
import os
import pickle
import sys
import time
import types
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from IPython.core.getipython import get_ipython

from jupyter_memwatch.kernel.session import Session
from jupyter_memwatch.runner.confine.rules import ENTERING
from jupyter_memwatch.runner.inside.lines import Lines, LineWatch
from jupyter_memwatch.runner.inside.seeds import seed_everything
from jupyter_memwatch.runner.values import Store

STEPS, ENDING = "steps.jsonl", "ending.pickle"

_CODE = (type, types.FunctionType, types.ModuleType)
_MAX_DEPTH = 4000  # of calls, as a linked structure is described
_lines: LineWatch


def begin(folder: str, watched_lines: Sequence[Lines], *, is_confined: bool, for_edits: bool) -> None:
    global _lines
    shell: Any = get_ipython()
    session = Session.of(shell)
    session.steps.log_to(str(Path(folder, STEPS)), surveys=for_edits, in_depth=True)
    if not for_edits:
        session.peaks.stop()  # a peak's size is all that is asked
    _lines = LineWatch(shell, session.peaks.lines.locate, watched_lines)
    seed_everything()
    if sys.platform == "linux":
        shell.events.register("post_run_cell", _wait_for_output)
    if is_confined:
        os.chdir = _enter_by_descriptor(os.chdir)


def end(folder: str, earlier: Sequence[str]) -> None:
    """Describe every variable. The run's memory has been read by now."""
    from jupyter_memwatch.runner.describe import Describer

    shell: Any = get_ipython()
    _lines.stop()
    Session.of(shell).stop()
    _lift_limit()
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _MAX_DEPTH))
    warnings.simplefilter("ignore")
    store, variables = Store(Path(folder), list(map(Path, earlier))), {}
    for name, value in list(shell.user_ns.items()):
        is_ipythons = name in shell.user_ns_hidden and (name[0] == "_" or shell.user_ns_hidden[name] is value)
        if not (is_ipythons or name.startswith("__") or issubclass(type(value), _CODE)):
            describer = Describer(store)
            variables[name] = store.put_description(describer.describe(value)), describer.unreadable[:1]
    Path(folder, ENDING).write_bytes(pickle.dumps((variables, sorted(_lines.unseen())), 4))


def _lift_limit() -> None:
    """Lift the notebook's own limit. If it only just fits, describing it needs a few megabytes more."""
    if sys.platform == "linux":
        import resource

        for limit in (resource.RLIMIT_DATA, resource.RLIMIT_AS):
            resource.setrlimit(limit, (resource.getrlimit(limit)[1],) * 2)


def _wait_for_output(_result: object) -> None:
    """Wait for what C code and child processes print through a pipe, which could miss the cell's end."""
    import fcntl
    import termios

    ctypes.CDLL(None).fflush(None)
    for descriptor in (1, 2) if Path("/proc/self/fd/1").is_fifo() else ():
        deadline = time.monotonic() + 1
        with suppress(OSError):
            while any(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4))) and time.monotonic() < deadline:
                time.sleep(0.001)
    time.sleep(0.002)  # for the thread that has just read it


def _enter_by_descriptor(chdir: Any) -> Any:
    """Make `chdir` open the folder. That can be diverted to the trial's copy, and entering by name can't."""

    def enter(path: Any) -> None:
        with suppress(OSError, TypeError):
            descriptor = os.open(path, os.O_DIRECTORY | ENTERING)
            try:
                return os.fchdir(descriptor)
            finally:
                os.close(descriptor)
        return chdir(path)  # type: ignore[no-any-return]

    return enter

"""Runs a script in a watched process, which has our own input and output."""

from __future__ import annotations

import json
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from jupyter_memwatch import clock, codec, script
from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.messages import Update
from jupyter_memwatch.model import CellStatus
from jupyter_memwatch.recorder import log
from jupyter_memwatch.recorder.journal import Ending, Journal
from jupyter_memwatch.runner.execution import Execution, Launch, NoOverflow, read_when_ended
from jupyter_memwatch.runner.kernelspecs import python_of
from jupyter_memwatch.runner.signals import run_in_our_place
from jupyter_memwatch.script.orders import ANSWER, ORDERS, Answer, Orders

_START = str(Path(script.__file__).with_name("start.py"))


def execute_script(argv: Sequence[str], launch: Launch, folder: Path) -> Execution:
    """`folder` is private to this run, and gets its steps."""
    (folder / ORDERS).write_text(codec.dumps(Orders(*launch.overflow or ())))
    python, environment = python_of(launch.kernel) if launch.kernel else ([sys.executable], {})
    try:
        code = run_in_our_place([*python, _START, str(folder), *argv], {**os.environ, **environment})
    except OSError as error:
        raise Refusal(f"Can't start {python[0]}: {error.strerror}.") from None
    if not (folder / ANSWER).exists():
        raise Refusal(f"{python[-1]} couldn't start watching. Install jupyter-memwatch in its environment.")
    answer = codec.from_plain(Answer, json.loads((folder / ANSWER).read_bytes()))
    if answer.refusal:
        raise NoOverflow(answer.refusal)
    history = _history(Journal(Path(answer.journal)) if answer.journal else None, code)
    ending = f"was ended by signal {-code}" if code < 0 else f"exited with {code}"
    as_a_shell_gives_it = 128 - code if code < 0 else code
    return Execution(
        history, f"{argv[0]} {ending}." if code else None, answer.is_whole, exit_code=as_a_shell_gives_it
    )


def _history(journal: Journal | None, code: int) -> Update:
    """We know how it ended, which the sampler may have started too late to see."""
    history = read_when_ended(journal)
    if journal is None or history.status != "dead":
        return history
    seen = journal.ending() or Ending(clock.now())
    if seen.signal is None and seen.exit_code is None:
        ending = replace(seen, signal=-code) if code < 0 else replace(seen, exit_code=code)
        with suppress(OSError):
            log.replace(journal.ending_path, codec.dumps(ending))
        history = read_when_ended(journal)
    is_meant = code >= 0 or (code == -signal.SIGTERM and seen.signal is None)  # os._exit, or `kill`
    if code == 0 or (is_meant and not (history.crash and history.crash.out_of_memory)):
        journal.mark_ended()
        return _as_finished(history, "error" if code else "ok")
    return history


def _as_finished(history: Update, status: CellStatus) -> Update:
    cells = (replace(cell, status=status) if cell.status == "killed" else cell for cell in history.cells)
    return replace(history, status="off", crash=None, cells=tuple(cells))

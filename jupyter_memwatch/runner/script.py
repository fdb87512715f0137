"""Runs a script in a watched process, which has our own input and output."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from jupyter_memwatch import codec, script
from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.messages import Update
from jupyter_memwatch.recorder.journal import Journal
from jupyter_memwatch.runner.execution import Execution, Launch, NoOverflow, read_when_ended
from jupyter_memwatch.runner.kernelspecs import python_of
from jupyter_memwatch.script.orders import ANSWER, ORDERS, Answer, Orders

_START = str(Path(script.__file__).with_name("start.py"))


def execute_script(argv: Sequence[str], launch: Launch, folder: Path) -> Execution:
    """`folder` is private to this run, and gets its steps."""
    (folder / ORDERS).write_text(codec.dumps(Orders(*launch.overflow or ())))
    python, environment = python_of(launch.kernel) if launch.kernel else ([sys.executable], {})
    code = _wait_for([*python, _START, str(folder), *argv], environment)
    if not (folder / ANSWER).exists():
        raise Refusal(f"{python[-1]} couldn't start watching. Install jupyter-memwatch in its environment.")
    answer = codec.from_plain(Answer, json.loads((folder / ANSWER).read_bytes()))
    if answer.refusal:
        raise NoOverflow(answer.refusal)
    journal = Journal(Path(answer.journal)) if answer.journal else None
    history = read_when_ended(journal)
    if journal and code == 0 and history.status == "dead":  # it left through os._exit
        journal.mark_ended()
        history = _as_finished(history)
    if history.status == "dead":
        return Execution(history, f"{argv[0]} died.", True, exit_code=max(code, 0))
    ending = f"was ended by signal {-code}" if code < 0 else f"exited with {code}"
    as_a_shell_gives_it = 128 - code if code < 0 else code
    return Execution(history, f"{argv[0]} {ending}." if code else None, True, exit_code=as_a_shell_gives_it)


def _wait_for(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Pass on the signals that were meant for the script, and stay for its report."""
    try:
        process = subprocess.Popen(command, env={**os.environ, **environment}, close_fds=False)
    except OSError as error:
        raise Refusal(f"Can't start {command[0]}: {error.strerror}.") from None

    def forward(number: int, _frame: object) -> None:
        if number != signal.SIGINT or not _is_in_the_foreground():
            process.send_signal(number)

    names = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    before = {number: signal.signal(number, forward) for number in numbers}
    try:
        return process.wait()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _is_in_the_foreground() -> bool:
    """A terminal sends Ctrl-C to the script by itself."""
    if sys.platform == "win32":
        return True
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:  # noqa: PTH123
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _as_finished(history: Update) -> Update:
    cells = (replace(cell, status="ok") if cell.status == "killed" else cell for cell in history.cells)
    return replace(history, status="off", crash=None, cells=tuple(cells))

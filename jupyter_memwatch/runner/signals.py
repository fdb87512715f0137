"""Runs a command so that a signal which is meant for it reaches it once, while we stay for its report."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
_NUMBERS = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]

# A handler can't tell whether a signal came to us alone, or to the whole group and so to the command too.
# This bystander can: it keeps the signals blocked, and is told of each one that we get.
# Its input ends only if we are killed, and then so is the command.
_BYSTANDER = """
import os, signal, sys, time
command = int(sys.stdin.readline())
for number in map(int, sys.stdin):
    time.sleep(0.05)
    signal.sigwait([number]) if number in signal.sigpending() else os.kill(command, number)
os.kill(command, signal.SIGKILL)
"""


def run_in_our_place(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Return its exit code, or minus its signal. Raises OSError if it can't start."""
    with ExitStack() as stack:
        bystander = _start_bystander(stack)
        process = subprocess.Popen(command, env=environment, close_fds=False)

        def tell(number: int, _frame: object = None) -> None:
            if bystander is not None:
                with suppress(OSError):
                    os.write(bystander, b"%d\n" % number)

        tell(process.pid)
        for number in _NUMBERS:
            stack.callback(signal.signal, number, signal.signal(number, tell))
        return process.wait()


def _start_bystander(stack: ExitStack) -> int | None:
    """Return its input. Windows needs none, since Ctrl-C goes to every process of the console."""
    if sys.platform == "win32":
        return None
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _NUMBERS)
    try:
        quiet = subprocess.DEVNULL
        command = [sys.executable, "-I", "-S", "-c", _BYSTANDER]
        process = stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet)
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    stack.callback(process.kill)
    assert process.stdin
    return process.stdin.fileno()

"""The process that starts a trial's kernel, answers its system calls, and ends all that it started."""

from __future__ import annotations

import errno
import json
import math
import os
import selectors
import shutil
import signal
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import psutil

from jupyter_memwatch.runner.confine import seccomp
from jupyter_memwatch.runner.confine.calls import FILE_CALLS, HELD, KILL
from jupyter_memwatch.runner.confine.files import SQLITE_SIDE_FILE, Files
from jupyter_memwatch.runner.confine.mirror import Mirror
from jupyter_memwatch.runner.confine.network import Network
from jupyter_memwatch.runner.confine.rules import SHADOWS, Effects, Forbidden, Rules
from jupyter_memwatch.runner.disk import has_room

_ADOPT_ORPHANS = 36
_LAST_WORDS = 0.5  # seconds that the kernel's helpers get to end by themselves


class Supervisor:
    def __init__(self, rules: Rules) -> None:
        self._rules, self._effects = rules, Effects()
        self._mirror = Mirror(rules)
        self._events = selectors.DefaultSelector()
        self._files = Files(rules, self._mirror)
        self._network = Network(rules, self._files, self._effects, self._events)
        self._is_stopped = False
        self._busy = threading.Lock()  # held while the mirror may change

    def run(self, command: list[str]) -> Effects:
        started_at = time.time()
        seccomp.libc.prctl(_ADOPT_ORPHANS, 1, 0, 0, 0)
        # Jupyter signals the kernel's whole group. A handler, unlike SIG_IGN, is not passed on to the kernel.
        signal.signal(signal.SIGINT, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_is_stopped", True))
        with ThreadPoolExecutor(1) as thread:  # the filter stays on the thread that installs it
            listener, kernel = thread.submit(_start, command, self._mirror.own(self._rules.folder)).result()
        threading.Thread(target=self._answer_calls, args=[seccomp.HeldCall(listener)], daemon=True).start()
        try:
            self._wait_for(kernel)
        except Forbidden as forbidden:
            self._effects.refusal = str(forbidden)
        finally:
            _end_descendants()
            self._busy.acquire()
            for entry in self._files.shared_memory:
                shutil.rmtree(entry, ignore_errors=True)
                with suppress(OSError):
                    os.unlink(entry)
        self._effects.files = dict(self._mirror.changes())
        for path in self._mirror.borrowed & self._effects.files.keys():
            place = self._effects.files.pop(path)
            has_logged_a_write = path.endswith("-wal") and place and os.path.getsize(place)
            if has_logged_a_write or not SQLITE_SIDE_FILE.search(path):
                self._effects.refusal = self._effects.refusal or f"writes to {path}"
        self._keep_outside_files(started_at)
        return self._effects

    def _wait_for(self, kernel: int) -> None:
        deadline = math.inf
        with suppress(ChildProcessError):  # none is left
            while not self._is_stopped and time.monotonic() < deadline:
                self._read_traps(0.02)
                while ended := os.waitpid(-1, os.WNOHANG)[0]:
                    deadline = time.monotonic() + _LAST_WORDS if ended == kernel else deadline
        self._read_traps(0)

    def _read_traps(self, seconds: float) -> None:
        for key, _ in self._events.select(seconds):
            key.data()

    def _answer_calls(self, held: seccomp.HeldCall) -> None:
        try:
            while True:
                try:
                    held.wait()
                    held.answer(self._result(held))
                except (FileNotFoundError, InterruptedError):  # the caller has been killed
                    time.sleep(0.001)
        except Forbidden as forbidden:
            self._effects.refusal = str(forbidden)
        except Exception as error:  # noqa: BLE001  # the call stays unanswered, so nothing gets out
            self._effects.refusal = f"made a call that could not be confined ({error!r})"
        self._is_stopped = True

    def _result(self, held: seccomp.HeldCall) -> int | None:
        call = FILE_CALLS.get(held.number)
        try:
            if call and self._files.is_plain_read(held, call):
                return None
            with self._busy:
                if call:
                    return self._files.answer(held, call)
                return self._check_signal(held) if held.number == KILL else self._network.answer(held)
        except OSError as error:
            return -(error.errno or errno.EIO)

    def _check_signal(self, held: seccomp.HeldCall) -> int | None:
        pid = held.signed(0)
        if held.signed(1) and pid and not self._rules.unconfined:
            with suppress(psutil.Error):
                target = psutil.Process(abs(pid))
                if psutil.Process() not in (target, *target.parents()):
                    raise Forbidden(f"signals process {target.pid} ({target.name()}), which it didn't start")
        return None

    def _keep_outside_files(self, started_at: float) -> None:
        """Copy what an unconfined trial wrote elsewhere, before the next one overwrites it."""
        for number, path in enumerate(self._files.written_outside):
            copy = f"{self._rules.scratch}/{SHADOWS}/outside-{number}"
            if "/__pycache__" in path or not os.path.isfile(path) or os.path.getmtime(path) < started_at - 1:
                continue
            if has_room(self._rules.scratch, os.path.getsize(path)):
                self._effects.files[path] = shutil.copy2(path, copy)
            else:
                self._effects.note_contact(path)


def _start(command: list[str], folder: str) -> tuple[int, int]:
    """Return the descriptor on which the command's calls arrive, and its process id."""
    environment = os.environ | {"PWD": folder, "JPY_PARENT_PID": str(os.getpid())}
    os.chdir(folder)
    warnings.simplefilter("ignore")  # about forking a process that has threads
    listener = seccomp.install(HELD)
    if pid := os.fork():
        return listener, pid
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        print(f"{command[0]}: {error.strerror}", file=sys.stderr)
    finally:
        os._exit(127)


def _end_descendants() -> None:
    while children := psutil.Process().children(recursive=True):
        for child in children:
            with suppress(psutil.Error):
                child.kill()
        with suppress(ChildProcessError):
            os.wait()


if __name__ == "__main__":
    _, rules, record, *command = sys.argv
    Path(record).write_text(json.dumps(asdict(Supervisor(Rules(**json.loads(rules))).run(command))))

"""Starts, feeds and stops the sampler, from the kernel."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import signal
import sys
from pathlib import Path
from typing import Any

from jupyter_memwatch import clock
from jupyter_memwatch.recorder.sampler import SamplerSettings
from jupyter_memwatch.recorder.writer import Writer
from jupyter_memwatch.unpatched import os, private_copy

_subprocess = private_copy("subprocess")

# The launcher forks and exits, so the sampler is not the kernel's child: os.wait() would hang on a
# child, and VS Code signals every child. The sampler ends with the kernel, and so ignores signals.
# With -S and without the working directory, no .pth file or notebook's own json.py is loaded.
_PROGRAM = """
import os, sys, _signal
for stop in (_signal.SIGINT, _signal.SIGTERM): _signal.signal(stop, _signal.SIG_IGN)
if sys.platform != "win32" and (pid := os.fork()):
    os.write(1, b"%d" % pid); os._exit(0)
sys.path[:] = [*filter(None, sys.path), *sys.argv[4:]]
from jupyter_memwatch.recorder.sampler import main; main(*sys.argv[1:4])
"""
_SHORT_LIFE = 5.0  # seconds
_FREE_RESTARTS = 3
_EXIT_SECONDS = 2.0


class SamplerProcess:
    """Never waits for the sampler to answer, and starts another when it finds it gone."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._launcher: Any = None  # the sampler inherits its pipes; on Windows it is the sampler
        self._sent: SamplerSettings | None = None
        self._heard = b""
        self._is_adopted = False  # orphans become the children of a kernel that is PID 1 or a subreaper
        self._marked = 0
        self._started_at = 0.0
        self._short_lives = 0
        self.pid: int | None = None
        self.problem: str | None = None

    @property
    def is_outdated(self) -> bool:
        """Whether the journal was deleted and made again since the sampler opened its files."""
        return self._marked != self._writer.times_marked

    def send(self, settings: SamplerSettings) -> None:
        if self._launcher and (self.is_outdated or not (self.pid and self._is_alive())):
            self._note_loss("it exited")
        if self._launcher is None:
            self._start()
        if self._launcher and settings != self._sent:
            with contextlib.suppress(OSError):  # gone, or stalled; then the next call tries again
                os.write(self._launcher.stdin.fileno(), json.dumps(settings).encode() + b"\n")
                self._sent = settings

    def guard_message(self, cell: int) -> str | None:
        """The first reason that the guard gave for interrupting this cell."""
        self._is_alive()
        heard, self._heard = self._heard, b""
        with contextlib.suppress(ValueError):
            said = map(json.loads, heard.splitlines())
            return next((str(reason) for serial, reason in said if serial == cell), None)
        return None

    def stop(self) -> None:
        if self.pid and self._is_alive():  # the id of a dead sampler may be another process's by now
            with contextlib.suppress(OSError):
                os.kill(self.pid, getattr(signal, "SIGKILL", signal.SIGTERM))  # it buffers nothing
            deadline = clock.monotonic() + _EXIT_SECONDS
            while self._is_alive() and clock.monotonic() < deadline:
                clock.sleep(0.001)
        if self.pid and self._is_adopted and not self._is_alive():
            with contextlib.suppress(ChildProcessError):
                os.waitpid(self.pid, 0)
        self.release()

    def release(self) -> None:
        """Close our ends of the pipes, and leave the process alone."""
        launcher, self._launcher, self._sent, self.pid = self._launcher, None, None, None
        if launcher:
            launcher.stdin.close()
            launcher.stdout.close()

    def _is_alive(self) -> bool:
        """Also takes in what the sampler has said. Its output ends when it does."""
        if self._launcher is None:
            return False
        if sys.platform == "win32":
            return self._launcher.poll() is None
        while said := self._launcher.stdout.read(256):  # small, since this also runs when no memory is left
            self._heard += said
        return said is None

    def _note_loss(self, cause: str) -> None:
        self.stop()
        self._short_lives = self._short_lives + 1 if clock.monotonic() - self._started_at < _SHORT_LIFE else 0
        self.problem = f"The sampler won't run ({cause}), so the curve is coarse and the guard can't act."

    def _start(self) -> None:
        excess = self._short_lives - _FREE_RESTARTS
        if excess > 0 and clock.monotonic() < self._started_at + min(2**excess, 300):
            return
        self._started_at, self._marked = clock.monotonic(), self._writer.times_marked
        try:
            self._launch()
        except OSError as error:
            self._note_loss(error.strerror or str(error))
        except ValueError:  # the launcher gave no id
            self._note_loss("it exited")
        else:
            self.problem = None

    def _launch(self) -> None:
        lock = self._writer.lock
        arguments = [str(os.getpid()), self._writer.journal.folder, str(lock or ""), *_import_paths()]
        # In a venv on Windows, sys.executable is a launcher, which would count as a child of the kernel.
        python = vars(sys)["_base_executable" if sys.platform == "win32" else "executable"]
        self._launcher = launcher = _subprocess.Popen(
            [python, "-S", "-c", _PROGRAM, *arguments],
            bufsize=0,
            stdin=_subprocess.PIPE,
            stdout=_subprocess.PIPE,
            stderr=_subprocess.DEVNULL,
            pass_fds=[lock] if lock else [],
            start_new_session=True,  # out of reach of the signals meant for the kernel's group
            creationflags=getattr(_subprocess, "CREATE_NO_WINDOW", 0),
        )
        if sys.platform == "win32":
            self.pid = launcher.pid
            return
        os.set_blocking(launcher.stdin.fileno(), False)
        os.set_blocking(launcher.stdout.fileno(), False)
        launcher.wait()
        # The sampler says nothing before its first settings, so this is the id alone.
        self.pid = int(launcher.stdout.read(64) or b"")
        with contextlib.suppress(ChildProcessError):
            self._is_adopted = os.waitpid(self.pid, os.WNOHANG)[0] == 0


def _import_paths() -> list[str]:
    folders = []
    for name in ("jupyter_memwatch", "psutil", "pynvml"):
        spec = importlib.util.find_spec(name)
        if spec and spec.origin:
            folders.append(str(Path(spec.origin).parents[1 if spec.submodule_search_locations else 0]))
    return list(dict.fromkeys(folders))

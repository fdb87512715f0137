"""The folder that holds a command's trials. It goes, with their processes, however the command ends."""

from __future__ import annotations

import os
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from jupyter_memwatch.errors import Refusal

MARK = "MEMWATCH_TRIAL"  # in the environment of a trial's processes, with the scratch folder as its value

_SECONDS_TO_END = 3


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Have a second process make and remove the folder, since SIGKILL leaves this one no chance."""
    with (
        _signals_as_exits(),
        subprocess.Popen(
            [sys.executable, "-m", __name__, _parent_folder()],
            cwd=Path(__file__).parents[2],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        ) as janitor,
    ):
        assert janitor.stdin
        assert janitor.stdout
        try:
            if not (name := janitor.stdout.readline().rstrip(b"\n")):
                raise Refusal(f"Can't make a scratch folder in {_parent_folder()}. Set TMPDIR to another.")
            yield Path(os.fsdecode(name))
        finally:
            janitor.stdin.close()
            janitor.wait()


@contextmanager
def _signals_as_exits() -> Iterator[None]:
    """Unwind on SIGTERM and SIGHUP, so that all is gone by the time that the command has ended."""
    numbers = (getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name))
    handled = [number for number in numbers if signal.getsignal(number) is signal.SIG_DFL]  # not under nohup
    for number in handled:
        signal.signal(number, lambda number, _frame: sys.exit(128 + number))
    try:
        yield
    finally:
        for number in handled:
            signal.signal(number, signal.SIG_DFL)


def _parent_folder() -> str:
    """Avoid a /tmp that is in memory, where a trial's files would count against the limit."""
    folder = os.path.realpath(tempfile.gettempdir())
    in_memory = (one.mountpoint for one in psutil.disk_partitions(all=True) if one.fstype == "tmpfs")
    if "TMPDIR" not in os.environ and folder in in_memory and os.access("/var/tmp", os.W_OK):
        return "/var/tmp"
    return folder


def end_processes(scratch: Path) -> None:
    """Send SIGTERM first, so that the supervisor ends the processes that have dropped the mark."""
    for end in (psutil.Process.terminate, psutil.Process.kill):
        marked = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if process.environ().get(MARK) == str(scratch):
                    marked.append(process)
        for process in marked:
            with suppress(psutil.Error):
                end(process)
        psutil.wait_procs(marked, _SECONDS_TO_END)


def remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    for parent, folders, files in os.walk(folder):  # a trial may have left some read-only
        for name in folders + files * (sys.platform == "win32"):
            if not Path(parent, name).is_symlink():
                Path(parent, name).chmod(stat.S_IRWXU)
    shutil.rmtree(folder, ignore_errors=True)


def _clean_up_after_parent(parent_folder: str) -> None:
    scratch = Path(tempfile.mkdtemp(prefix="memwatch-", dir=parent_folder))
    try:
        os.write(1, os.fsencode(scratch) + b"\n")
        sys.stdin.buffer.read()
    finally:
        end_processes(scratch)
        remove(scratch)


if __name__ == "__main__":
    _clean_up_after_parent(sys.argv[1])

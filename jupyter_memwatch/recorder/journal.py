"""Where journals live, whether their kernels do, and when they go. docs/storage.md has the format."""

from __future__ import annotations

import contextlib
import re
import shutil
import sys
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import TypeVar

import psutil

from jupyter_memwatch import clock, codec
from jupyter_memwatch.messages import JournalStatus
from jupyter_memwatch.privacy.mask import Mask
from jupyter_memwatch.probes.death import is_zombie
from jupyter_memwatch.recorder import log
from jupyter_memwatch.recorder.notebooks import present_path, root
from jupyter_memwatch.unpatched import os, private_copy

if sys.platform != "win32":
    fcntl = private_copy("fcntl")

Record = TypeVar("Record")

FORMAT = 1
KERNEL_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,127}")

_NAME = re.compile(rf"({KERNEL_ID.pattern})\.(\d{{13}}-[0-9a-f]{{8}})")
_DAY = 24 * 3600
_KEEP_SECONDS: dict[JournalStatus, int] = {"off": 7 * _DAY, "dead": 30 * _DAY}
_KEEP_COUNT = 20  # of each status


@dataclass(frozen=True)
class Header:
    format: int = FORMAT
    kernel_id: str | None = None
    notebook: str | None = None
    pid: int | None = None
    pid_started_at: float | None = None
    locked: bool = True  # whether the kernel holds a lock on `running`
    masked: bool = False  # whether its texts were masked as they were written


@dataclass(frozen=True)
class Ending:
    """What the sampler saw when the kernel ended."""

    t: float
    signal: int | None = None
    exit_code: int | None = None
    oom_kill: bool = False  # the system's count of out-of-memory kills rose at that moment


class Journal:
    """The files of one kernel process."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.name = folder.name
        self.kernel_id, _, self.token = folder.name.partition(".")
        self.header_path = folder / "journal.json"
        self.events_path = folder / "events.jsonl"
        self.samples_path = folder / "samples.jsonl"
        self.state_path = folder / "snapshot.json"
        self.ending_path = folder / "ending.json"
        self.running_path = folder / "running"
        self._header: Header | None = None

    @classmethod
    def new(cls, kernel_id: str | None) -> Journal:
        """A name for one; nothing is created."""
        prefix = kernel_id if kernel_id and KERNEL_ID.fullmatch(kernel_id) else f"process-{os.getpid()}"
        return cls(root() / f"{prefix}.{int(clock.now() * 1000):013d}-{os.urandom(4).hex()}")

    @property
    def is_from_vs_code(self) -> bool:
        """VS Code runs a local kernel with no server, and restarts it by killing it."""
        return self.kernel_id.startswith(("v2-", "v3"))

    @property
    def is_marked_running(self) -> bool:
        return os.access(self.running_path, os.F_OK)

    def header(self) -> Header:
        self._header = self._header or decode(Header, log.parse(log.read(self.header_path)))
        return self._header or Header()

    def notebook(self) -> str | None:
        return present_path(self.kernel_id, self.header().notebook)

    def masked(self, record: Record) -> Record:
        """Return what was read from this journal, fit to be shown."""
        return record if self.header().masked else Mask(knows_keys=False).hide_record(record)

    def ending(self) -> Ending | None:
        return decode(Ending, log.parse(log.read(self.ending_path)))

    def status(self) -> JournalStatus:
        if self._is_alive():
            return "watching"
        if sys.platform == "win32" and self.is_from_vs_code and self.ending() is None:
            return "off"  # VS Code kills the kernel and the sampler together; a crash spares the sampler
        return "dead" if self.is_marked_running else "off"

    def last_written(self) -> float:
        times = [0.0]
        for path in (self.folder, self.events_path, self.samples_path):
            with contextlib.suppress(OSError):
                times.append(os.stat(path).st_mtime)
        return max(times)

    def mark_running(self) -> int | None:
        """Returns a descriptor whose lock says "alive", or None on a system or disk without locks.

        Unlike a pid, a lock is never reused and means the same in every container.
        """
        draft = self.running_path.with_suffix(".new")
        descriptor = os.open(draft, os.O_RDWR | os.O_CREAT, 0o600)
        locked = _lock(descriptor, exclusive=True)
        if not locked:
            os.close(descriptor)
        try:
            log.patiently(os.replace, draft, self.running_path)
        except OSError:
            if locked:
                os.close(descriptor)
            raise
        return descriptor if locked else None

    def mark_ended(self) -> None:
        """The mark is a deletion, because that works on a full disk too."""
        with contextlib.suppress(OSError):
            log.patiently(os.unlink, self.running_path)

    def _is_alive(self) -> bool:
        header = self.header()
        try:
            with log.open_to_read(self.running_path) as running:
                locked = _lock(running.fileno(), exclusive=False) if header.locked else None
            if locked is not None:
                return not locked
            process = psutil.Process(header.pid or -1)
            same = abs(process.create_time() - (header.pid_started_at or 0)) < 2  # clocks are adjusted
            return same and not is_zombie(process)
        except (OSError, ValueError, OverflowError, psutil.Error):
            return False


def journals(kernel_id: str | None = None, folder: Path | None = None) -> list[Journal]:
    """Those that this release can read, newest first. The header is the last file to be made."""
    whole = (one for one in _all_in(folder or root(), kernel_id) if os.access(one.header_path, os.R_OK))
    return sorted((one for one in whole if one.header().format <= FORMAT), key=attrgetter("token"))[::-1]


def newest_journals() -> dict[str, Journal]:
    """Return one for each kernel id, and read none."""
    return {one.kernel_id: one for one in sorted(_all_in(root(), None), key=attrgetter("token"))}


def journals_of(*, notebook: str | None, kernel_id: str | None) -> list[Journal]:
    """Those of that notebook or that kernel id, newest first."""
    notebook = present_path(kernel_id, notebook)
    return [
        journal
        for journal in journals()
        if (notebook and notebook == journal.notebook())
        or (kernel_id and kernel_id in (journal.kernel_id, journal.header().kernel_id))
    ]


def prune(folder: Path, now: float) -> None:
    """Delete the journals of kernels long gone. Crashes are kept longer, and counted apart."""
    ended: dict[JournalStatus, list[tuple[float, Path]]] = {status: [] for status in _KEEP_SECONDS}
    for journal in _all_in(folder, None):
        if (status := journal.status()) in ended:
            ended[status].append((journal.last_written(), journal.folder))
    for status, found in ended.items():
        for rank, (written, path) in enumerate(sorted(found, reverse=True)):
            if rank >= _KEEP_COUNT or now - written > _KEEP_SECONDS[status]:
                shutil.rmtree(path, ignore_errors=True)


def decode(kind: type[Record], plain: object) -> Record | None:
    """Return None for a damaged record."""
    try:
        return codec.from_plain(kind, plain)
    except ValueError:
        return None


def _all_in(folder: Path, kernel_id: str | None) -> list[Journal]:
    try:
        paths = [folder / name for name in os.listdir(folder)]
    except OSError:
        return []
    named = ((path, _NAME.fullmatch(path.name)) for path in paths)
    return [Journal(path) for path, name in named if name and kernel_id in (None, name[1])]


def _lock(descriptor: int, *, exclusive: bool) -> bool | None:
    """Whether we got the lock; None where there are no locks."""
    if sys.platform == "win32":
        return None
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        return None
    return True

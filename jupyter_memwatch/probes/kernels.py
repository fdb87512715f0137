"""Which processes are this user's kernels, and which belong to each. It asks no kernel and no server."""

from __future__ import annotations

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import PurePath
from typing import NamedTuple

import psutil

from jupyter_memwatch import clock
from jupyter_memwatch.unpatched import os

_LAUNCHERS = {"ipykernel", "ipykernel_launcher", "colab_kernel_launcher"}
_CONNECTION_FILE = re.compile(r"(?:--?f=)?(.*kernel-[^/\\]+\.json)")
_SETTLED = 5  # seconds; a younger process may yet run another program


class KernelProcess(NamedTuple):
    pid: int
    connection_file: str
    notebook: str | None  # as it was named when the kernel started
    server: int | None  # the process that started it

    @property
    def kernel_id(self) -> str | None:
        return PurePath(self.connection_file).stem.removeprefix("kernel-") or None


class _Seen(NamedTuple):
    process: psutil.Process
    parent: int
    kernel: KernelProcess | None
    is_settled: bool


class KernelFinder:
    """Reads each process once, so that asking again costs little however many the machine has."""

    def __init__(self) -> None:
        self._seen: dict[int, _Seen | None] = {}  # None for another user's

    def families(self) -> dict[KernelProcess, list[int]]:
        """Return each kernel with its descendants. One that another kernel started counts by itself."""
        try:
            self._seen = {pid: self._see(pid) for pid in psutil.pids()}
        except OSError:  # /proc is hidden, as under a fake file system
            return {}
        own = {pid: seen for pid, seen in self._seen.items() if seen}
        children = defaultdict(list)
        for pid, seen in own.items():
            children[seen.parent].append(pid)
        # A fork, or the program under a wrapper, has its kernel's command line too.
        oldest: dict[object, KernelProcess] = {}
        for seen in sorted((one for one in own.values() if one.kernel), key=_age):
            assert seen.kernel
            oldest.setdefault(seen.kernel.connection_file or _first_of_line(seen, own), seen.kernel)
        kernels = {kernel.pid for kernel in oldest.values()}

        def under(pid: int) -> Iterator[int]:
            for child in set(children.pop(pid, ())) - kernels:
                yield child
                yield from under(child)

        return {kernel: list(under(kernel.pid)) for kernel in oldest.values()}

    def _see(self, pid: int) -> _Seen | None:
        if pid in self._seen:
            known = self._seen[pid]
            if known is None or (known.is_settled and (not known.kernel or known.process.is_running())):
                return known
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if _is_this_accounts(process):
                is_settled = clock.now() - process.create_time() > _SETTLED
                return _Seen(process, process.ppid(), as_own_kernel(process), is_settled)
        return None


def looks_like_a_kernel(words: Sequence[str]) -> bool:
    return any(flag == "-m" and module in _LAUNCHERS for flag, module in pairwise(words))


def as_own_kernel(process: psutil.Process) -> KernelProcess | None:
    """Return None unless it is a kernel of this user's. Raises psutil.Error if it can't be read."""
    words = process.cmdline()
    file = next((found[1] for found in map(_CONNECTION_FILE.fullmatch, words) if found), "")
    if not (file or looks_like_a_kernel(words)) or not _is_this_accounts(process):
        return None
    environment = process.environ()
    server = environment.get("JPY_PARENT_PID", "")
    # A hub can run all of its users under one account.
    if environment.get("JUPYTERHUB_USER") != os.environ.get("JUPYTERHUB_USER"):
        return None
    if not (looks_like_a_kernel(words) or (server and "--existing" not in words)):
        return None  # it only names a connection file, as a console does
    file = file or next((word.removeprefix("--f=") for word in words if word.endswith(".json")), "")
    notebook = environment.get("JPY_SESSION_NAME") or None
    return KernelProcess(process.pid, file, notebook, int(server) if server.isdecimal() else None)


def _is_this_accounts(process: psutil.Process) -> bool:
    if psutil.WINDOWS:
        return process.username() == psutil.Process().username()
    return bool(process.uids().real == os.getuid())


def _age(seen: _Seen) -> tuple[float, int]:
    return seen.process.create_time(), seen.process.pid


def _first_of_line(seen: _Seen, own: dict[int, _Seen]) -> int:
    """Identify a kernel that names no connection file, and its forks with it."""
    while (parent := own.get(seen.parent)) and parent.kernel and not parent.kernel.connection_file:
        seen = parent
    return seen.process.pid

"""The user's kernels, watched or not, against the limit that they share."""

from __future__ import annotations

import contextlib
import json
import urllib.request
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from http.client import HTTPException
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from jupyter_memwatch import clock
from jupyter_memwatch.messages import Kernel, Kernels
from jupyter_memwatch.model import Ram
from jupyter_memwatch.probes import cuda, nvml
from jupyter_memwatch.probes.children import ChildMemory, Shares, descendants, memory_of
from jupyter_memwatch.probes.kernels import KernelFinder, KernelProcess
from jupyter_memwatch.probes.limits import Limits, read_ram
from jupyter_memwatch.probes.neighbours import vram_by_process
from jupyter_memwatch.recorder.journal import Journal, newest_journals
from jupyter_memwatch.unpatched import os

_SERVER_SECONDS = 1.5
_RECHECK_GPUS = 15  # seconds; listing every kernel's open files is most of a census's cost


class Activity(NamedTuple):
    """What a kernel's server knows of it."""

    notebook: str | None
    last: float
    is_busy: bool


Activities = Mapping[str, Activity]  # by kernel id


class Census:
    """Keep one for repeated use: the first count costs more than the rest."""

    def __init__(self) -> None:
        self._finder, self._shares, self._limits = KernelFinder(), Shares(), Limits(os.getpid())
        self._own_shares = Shares()
        self._uses_gpu, self._gpus_due = False, 0.0

    def take(self, ask: Callable[[Iterable[KernelProcess]], Activities]) -> Kernels:
        families = self._finder.families()
        shares = self._shares.read([pid for family in families.values() for pid in family], quick=False)
        activities, journals, vram = ask(families), newest_journals(), self._vram(families)
        kernels = []
        for process, family in families.items():
            if (memory := memory_of(process.pid)) is None or not memory.rss:
                continue
            children = sum(shares.get(pid, 0) for pid in family)
            on_gpus = sum(sum(vram.get(pid, {}).values()) for pid in (process.pid, *family))
            name = process.kernel_id or f"process-{process.pid}"
            sizes = {"ram": memory.rss + children, "children": children, "vram": on_gpus or None}
            kernels.append(_describe(process, activities.get(name), journals.get(name), sizes))
        kernels.sort(key=lambda one: -one.ram)
        return Kernels(tuple(kernels), self._shared_limit())

    def _shared_limit(self) -> Ram:
        # A server's children are its kernels and terminals, which count against its MEM_LIMIT.
        pids = descendants(os.getpid()) if os.environ.get("MEM_LIMIT") else ()
        own = sum(self._own_shares.read(pids, quick=False).values())
        return read_ram(self._limits, ChildMemory(own, own), only_shared=True)

    def _vram(self, families: Mapping[KernelProcess, list[int]]) -> Mapping[int, Mapping[str, int]]:
        """Let a card that no kernel has open sleep."""
        if clock.monotonic() >= self._gpus_due:
            pids = (pid for kernel, family in families.items() for pid in (kernel.pid, *family))
            self._uses_gpu = nvml.is_installed() and cuda.may_be_used_by(pids)
            self._gpus_due = clock.monotonic() + _RECHECK_GPUS
        return vram_by_process(None) if self._uses_gpu else {}


def _describe(
    process: KernelProcess, activity: Activity | None, journal: Journal | None, sizes: Mapping[str, Any]
) -> Kernel:
    journal = journal if journal and journal.status() == "watching" else None
    last = activity.last if activity else None
    if last is None and journal:
        with contextlib.suppress(OSError):  # a running cell writes here every few seconds
            last = os.stat(journal.events_path).st_mtime
    return Kernel(
        pid=process.pid,
        kernel_id=process.kernel_id,
        notebook=(activity and activity.notebook) or (journal and journal.notebook()) or process.notebook,
        idle_seconds=None if last is None else max(0.0, clock.now() - last),
        is_busy=bool(activity and activity.is_busy),
        is_watched=journal is not None,
        **sizes,
    )


def activities_in(kernels: Iterable[Mapping[str, Any]], sessions: Iterable[Mapping[str, Any]]) -> Activities:
    """Read the models of a Jupyter server's kernels and sessions."""
    # A console may share a notebook's kernel.
    ranked = sorted((one for one in sessions if one["kernel"]), key=lambda one: one["type"] == "notebook")
    paths = {session["kernel"]["id"]: session["path"] for session in ranked}
    return {
        kernel["id"]: Activity(
            paths.get(kernel["id"]),
            datetime.fromisoformat(kernel["last_activity"].replace("Z", "+00:00")).timestamp(),
            kernel["execution_state"] == "busy",
        )
        for kernel in kernels
    }


def ask_their_servers(kernels: Iterable[KernelProcess]) -> Activities:
    """Ask the running servers that started these kernels, as `jupyter server list` finds them."""
    if os.environ.get("MEMWATCH_BATCH"):  # a confined run would be stopped for it
        return {}
    files = {
        Path(one.connection_file).with_name(f"jpserver-{one.server}.json")
        for one in kernels
        if one.connection_file and one.server and psutil.pid_exists(one.server)
    }
    found: dict[str, Activity] = {}
    for file in files:
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, HTTPException):
            server = json.loads(file.read_bytes())
            found |= activities_in(_get(server, "kernels"), _get(server, "sessions"))
    return found


def _get(server: Mapping[str, Any], what: str) -> Any:
    request = urllib.request.Request(f"{server['url']}api/{what}?no_track_activity=1")
    request.add_unredirected_header("Authorization", f"token {server['token']}")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # no proxy may see the token
    with direct.open(request, timeout=_SERVER_SECONDS) as response:
        return json.load(response)

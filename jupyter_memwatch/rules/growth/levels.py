"""How full each source of memory is: RAM, worker processes, or a GPU by its UUID.

RAM leaves out file-backed pages, which a memory map adds and the system can take back. VRAM is the
live tensors where they are known, since a framework's pool only ever grows.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import psutil

from jupyter_memwatch import clock
from jupyter_memwatch.messages import Sample
from jupyter_memwatch.model import RAM, Epoch
from jupyter_memwatch.probes.children import Children
from jupyter_memwatch.probes.malloc import read_malloc
from jupyter_memwatch.rules.growth.trend import PARTS
from jupyter_memwatch.unpatched import os

WORKERS = "workers"

_REST_PER_WALK, _REST_AT_FIRST = 40, 8  # times the walk's own cost
_MALLOC_SHARE, _MALLOC_CREDIT = 0.002, 0.02  # of the time that passes; seconds


def after_epoch(epoch: Epoch, firm: int) -> dict[str, int]:
    vram = {uuid: span.end for uuid, gpu in epoch.vram.items() if (span := gpu.own)}
    return _known({RAM: firm, WORKERS: epoch.children, **vram})


def floors(samples: Sequence[Sample]) -> dict[str, int]:
    lowest: dict[str, int] = {}
    for sample in samples:
        vram = {uuid: now.process if now.live is None else now.live for uuid, now in sample.gpus.items()}
        levels = _known({RAM: sample.rss - (sample.file or 0), WORKERS: sample.children, **vram})
        for source, level in levels.items():
            lowest[source] = min(level, lowest.get(source, level))
    return lowest


class Allocated:
    """What malloc has handed out. It walks every free block to say, so the readings are rationed."""

    def __init__(self) -> None:
        self._due = 0.0

    def read(self) -> int | None:
        now, started = clock.monotonic(), clock.thread_time()
        if now < self._due:
            return None
        malloc = read_malloc()
        cost = clock.thread_time() - started
        self._due = max(self._due, now - _MALLOC_CREDIT / _MALLOC_SHARE) + cost / _MALLOC_SHARE
        return malloc.in_use + malloc.mapped if malloc else None


class Workers:
    """A fork that copies its parent's pages grows without a change in its resident size.

    Only a walk of its page tables shows that, and the sampler's are too far apart for a trend.
    """

    def __init__(self) -> None:
        self.have_changed = False  # one has ended between the last two readings
        self._pids: set[int] = set()
        self._due = 0.0

    def read(self, known: int) -> dict[str, int]:
        """Return nothing while resting. Rests are brief until the `known` readings suffice for a trend."""
        if clock.monotonic() < self._due:
            return {}
        started = clock.thread_time()
        children = Children(os.getpid()).read()
        pids = {child.pid for child in psutil.Process().children()}
        self.have_changed, self._pids = not self._pids <= pids, pids
        rest = _REST_AT_FIRST if known < 2 * PARTS else _REST_PER_WALK
        self._due = clock.monotonic() + (clock.thread_time() - started) * rest
        return _known({WORKERS: children.pss if children else None})


def _known(levels: Mapping[str, int | None]) -> dict[str, int]:
    return {source: level for source, level in levels.items() if level is not None}

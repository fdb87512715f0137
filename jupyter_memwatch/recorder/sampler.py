"""The process that draws the curve and guards the kernel. A thread would be blind while C code holds the GIL.

The kernel sends its SamplerSettings on standard input. The guard's reasons go back on standard output.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import signal
import sys
import threading
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

from jupyter_memwatch import clock, codec
from jupyter_memwatch.model import GpuReading
from jupyter_memwatch.overflow.family import Family, total_overflow
from jupyter_memwatch.probes import cuda, nvml
from jupyter_memwatch.probes.children import ChildMemory, Children, descendants
from jupyter_memwatch.probes.death import DeathWatch, parent_of
from jupyter_memwatch.probes.limits import Limit, Limits, last_reserve
from jupyter_memwatch.probes.process import Memory, ProcessMemory
from jupyter_memwatch.recorder import log
from jupyter_memwatch.recorder.curve import ClusterFigures, CurveWriter, GpuFigures, Row
from jupyter_memwatch.recorder.guard import Guard
from jupyter_memwatch.recorder.journal import Ending, Journal, prune

BUSY_SECONDS = 0.05
IDLE_SECONDS = 1.0

_LEVEL_BUSY, _LEVEL_IDLE = 0.24, 5.0  # seconds between rows while the figures stand still
_NOISE = 2**20
_ORPHAN_SECONDS = 5  # ipykernel looks for its parent once a second


class SamplerSettings(NamedTuple):
    """Each message is whole, so a new sampler needs only the last."""

    busy: bool = False  # from a cell's start until a moment after its end, so quick cells need no message
    # These four are set only while a guarded cell runs.
    guard: int | None = None
    cell: int = 0  # its serial
    start: int = 0  # the kernel's firm memory when it began
    start_overflow: int = 0
    clusters: dict[str, ClusterFigures] | None = None
    family: int | None = None  # the id of the C library's shared memory
    overflows: bool = False  # so the guard acts only if that can't keep up
    mem_limit: str | None = None
    visible_devices: str | None = None
    live: dict[str, GpuFigures] | None = None  # the frameworks' GpuReadings; None until a GPU is in use


class Sampler:
    def __init__(self, kernel: int, journal: Journal) -> None:
        self._kernel, self._journal = kernel, journal
        self._death, self._parent = DeathWatch(kernel), parent_of(kernel)
        self._had_parent_at = -math.inf
        self._memory, self._limits = ProcessMemory(kernel), Limits(kernel)
        self._curve = CurveWriter(journal.samples_path)
        self._settings = SamplerSettings(*json.loads(sys.stdin.readline()))
        self._hung_up = threading.Event()
        self._wake, self._wake_children, self._wake_gpus = (threading.Event() for _ in range(3))
        self._children = Children(kernel)
        self._child_memory: ChildMemory | None = None
        self._gpus: tuple[float, dict[str, tuple[int | None, int | None, int | None]]] = (0.0, {})
        self._guard: tuple[int, Guard, int] | None = None  # a cell, its guard, its children's size at first
        self._last_written = self._last_taken = Row(0.0, 0)
        self._tightest: Limit | None = None
        self._kills = [(clock.monotonic(), self._limits.kills())] * 2

    def run(self) -> None:
        """Until the kernel ends."""
        clear_out = partial(prune, self._journal.folder.parent, clock.now())
        for job in (self._listen, self._watch_children, self._watch_gpus, clear_out):
            threading.Thread(target=job, daemon=True).start()
        with contextlib.suppress(psutil.Error):
            while not (self._hung_up.is_set() or self._death.has_ended()):
                self._wake.clear()
                busy, wait = self._settings.busy, self._sample()
                self._hung_up.wait(wait)  # a burst of short cells must not mean a burst of samples
                if not (busy or self._hung_up.is_set()):
                    self._wake.wait(IDLE_SECONDS - wait)
        self._record_ending()

    def _listen(self) -> None:
        for line in sys.stdin:
            before, self._settings = self._settings, SamplerSettings(*json.loads(line))
            self._wake.set()
            if before.busy != self._settings.busy:
                self._wake_children.set()
                self._wake_gpus.set()
        self._hung_up.set()
        self._wake.set()

    def _watch_children(self) -> None:
        cost = 0.0
        while True:
            self._wake_children.clear()
            started = clock.thread_time()
            self._child_memory = self._children.read(without=os.getpid())
            last_cost, cost = cost, clock.thread_time() - started
            self._limits.server.refresh(self._settings.mem_limit, quick=False)
            # One walk of the page tables must not hide for seconds that the workers have ended.
            busy = max(0.2 if self._settings.guard else 0.5, min(min(cost, last_cost) * 200, 2))
            self._rest(self._wake_children, busy=busy, idle=3)

    def _watch_gpus(self) -> None:
        driver, is_installed = nvml.Driver(), nvml.is_installed()
        while is_installed and not driver.absent:
            self._wake_gpus.clear()
            asked = clock.now()
            if self._settings.live is not None or self._has_gpu_open():
                cards = driver.read(self._settings.visible_devices)
                ours = nvml.process_tree(self._kernel) if any(card.processes for card in cards) else ()
                self._gpus = asked, {card.uuid: (card.used, card.held_by(ours), card.free) for card in cards}
            else:  # let the card sleep
                driver.close()
                self._gpus = asked, dict.fromkeys(self._gpus[1], (None, None, None))
            busy = 0.25 if driver.is_open else 0.5
            self._rest(self._wake_gpus, busy=30 if driver.problem else busy, idle=IDLE_SECONDS)

    def _has_gpu_open(self) -> bool:
        if sys.platform != "linux":
            return False
        return any(map(cuda.has_device_open, (self._kernel, *descendants(self._kernel, os.getpid()))))

    def _rest(self, wake: threading.Event, *, busy: float, idle: float) -> None:
        clock.sleep(busy)
        if not self._settings.busy:
            wake.wait(max(0, idle - busy))

    def _sample(self) -> float:
        """Take a sample, and return the time until the next."""
        settings, children, (gpus_t, gpus) = self._settings, self._child_memory, self._gpus
        family = None if settings.family is None else Family.attach(settings.family)
        now, memory = round(clock.now(), 3), self._memory.read()
        if not memory.rss:  # it is exiting
            return BUSY_SECONDS
        if children and settings.guard:  # a child that has just ended must not count against this cell
            children = self._children.recount()
        private = children.private if children else 0
        limits = self._limits.read(memory.firm + private, settings.mem_limit)
        self._tightest = limits[0]
        may_stop = children and (not settings.overflows or (family and family.is_stuck))
        wait = self._guard_cell(settings, memory, private, limits) if may_stop else BUSY_SECONDS

        live = {uuid: GpuReading(*figures) for uuid, figures in (settings.live or {}).items()}
        figures = {uuid: [None, own.process, own.live, None] for uuid, own in live.items()}
        for uuid, (used, ours, free) in gpus.items():
            figures[uuid] = [used, ours, live[uuid].live if uuid in live else None, free]
        reserved = {uuid: own.reserved for uuid, own in live.items()}
        row = Row(now, memory.rss, memory.file, None, limits[0].headroom, round(gpus_t, 4), figures or None)
        row = row._replace(
            clusters=settings.clusters, reserved=reserved or None, overflow=total_overflow() or None
        )
        if children:
            row = row._replace(children=children.pss, children_private=private)
        self._write_if_news(row, _LEVEL_BUSY if settings.busy else _LEVEL_IDLE)
        if clock.monotonic() - self._kills[1][0] >= 1:
            self._kills = [self._kills[1], (clock.monotonic(), self._limits.kills())]
        if self._parent and not self._parent.has_ended():
            self._had_parent_at = clock.monotonic()
        return wait

    def _write_if_news(self, row: Row, seconds: float) -> None:
        last, previous, self._last_taken = self._last_written, self._last_taken, row
        pairs = (row.rss, last.rss), (row.children, last.children), (row.overflow, last.overflow)
        moved = any(abs((now or 0) - (then or 0)) > _NOISE for now, then in pairs)
        moved |= (row.clusters, row.reserved, row.gpus) != (last.clusters, last.reserved, last.gpus)
        moved |= abs((row.available or 0) - (last.available or 0)) > max(_NOISE, (row.available or 0) // 20)
        if moved and previous is not last:
            self._curve.add(previous)  # the end of the level stretch, or the curve would slope across it
        if moved or abs(row.t - last.t) >= seconds:
            self._last_written = row
            self._curve.add(row)

    def _guard_cell(
        self, settings: SamplerSettings, memory: Memory, private: int, limits: list[Limit]
    ) -> float:
        if settings.guard is None:
            return BUSY_SECONDS
        if self._guard is None or self._guard[0] != settings.cell:
            self._guard = settings.cell, Guard(settings.start + private), private
        _, guard, private_at_first = self._guard
        # What the guard has put on disk, to keep the kernel alive, counts as if it were still in RAM.
        rescued = 0 if settings.overflows else max(0, memory.overflow - settings.start_overflow)
        stop = guard.check(clock.monotonic(), memory.firm + rescued + private, settings.guard, limits)
        if stop and self._settings.cell == settings.cell:
            reason = stop.message(file=memory.file or 0, children=private)
            with contextlib.suppress(OSError):
                os.write(sys.stdout.fileno(), json.dumps([settings.cell, reason]).encode() + b"\n")
            # Children that do the growing must stop too. Jupyter's stop button signals the same group.
            blame_children = private - private_at_first > memory.firm - settings.start
            with contextlib.suppress(OSError):
                whole_group = blame_children and os.getpgid(self._kernel) == self._kernel
                os.kill(-self._kernel if whole_group else self._kernel, signal.SIGINT)
        return min(BUSY_SECONDS, guard.wait)

    def _record_ending(self) -> None:
        deadline = clock.monotonic() + 10  # a large process takes a while to die
        while not self._death.has_ended():
            if clock.monotonic() > deadline:
                return
            clock.sleep(0.001)
        code = self._death.exit_code()
        kills_before, kills = self._kills[0][1], self._limits.kills()
        ending = Ending(
            t=clock.now(),
            signal=-code if code is not None and code < 0 else None,
            exit_code=code if code is not None and code >= 0 else None,
            oom_kill=kills is not None and kills_before is not None and kills > kills_before,
        )
        # SIGTERM is how a busy kernel is shut down, unless it comes from a daemon such as earlyoom.
        limit = self._tightest
        starved = limit and limit.source == "host" and limit.headroom <= 2 * last_reserve(limit.size)
        # Where the signal can't be seen, VS Code's Restart is far likelier than a crash.
        assumed = code is None and self._journal.is_from_vs_code and sys.platform != "win32"
        if (ending.signal == signal.SIGTERM or assumed or self._followed_its_server(code)) and not (
            starved or ending.oom_kill
        ):
            self._journal.mark_ended()
        with contextlib.suppress(OSError):
            log.replace(self._journal.ending_path, codec.dumps(ending))

    def _followed_its_server(self, code: int | None) -> bool:
        """Tell whether the kernel left because its server had, as when a hub stops one. It exits with 1."""
        is_soon_after = clock.monotonic() - self._had_parent_at < _ORPHAN_SECONDS
        is_orphan = self._parent is not None and self._parent.has_ended()
        return is_orphan and (code == 1 or (code is None and is_soon_after))


def main(kernel: str, folder: str, lock: str) -> None:
    try:
        Sampler(int(kernel), Journal(Path(folder))).run()
    finally:
        if lock:
            os.close(int(lock))  # now, since a stalled driver can hold up the exit
    os._exit(0)  # and Python would wait for the thread that reads standard input

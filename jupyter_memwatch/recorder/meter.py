"""Brings the three sources of figures to the open spans: the system's counters, the GPUs and the samples."""

from __future__ import annotations

import bisect
import math
import weakref
from dataclasses import astuple

from jupyter_memwatch import clock
from jupyter_memwatch.overflow.family import Family, total_overflow
from jupyter_memwatch.probes.process import Memory, ProcessMemory
from jupyter_memwatch.recorder import curve, log
from jupyter_memwatch.recorder.curve import Row
from jupyter_memwatch.recorder.gpus import CELL_WAIT, GpuWatch
from jupyter_memwatch.recorder.journal import Journal
from jupyter_memwatch.recorder.spans import OpenSpan

_TRIVIAL_SECONDS = 0.003  # too short to have taken VRAM, unless a framework says that it did
_FOLLOW_SECONDS = 0.01  # samples come no faster
_FRESH_SECONDS = 0.0005  # too short to take or to free more than a megabyte or two


class Meter:
    """Each memory's one peak counter is folded into every open span before a reset. Not thread-safe."""

    def __init__(self, journal: Journal, gpus: GpuWatch) -> None:
        self._journal, self._gpus = journal, gpus
        self._process: ProcessMemory | None = None
        self._open: set[weakref.ref[OpenSpan]] = set()  # an interrupt can leave one that nobody will end
        self._position: log.Position | None = None
        self._read_at = self._followed_at = -math.inf
        self._rows: list[Row] = []
        self.generation = 0  # changes whenever rows are dropped or replaced
        self.latest = Memory(0, None, None)
        self._is_mark_spoilt = False
        self.reset_peak = True
        self.exact = False  # the high-water mark can be reset

    def begin(self, *, asks_driver: bool = False, may_share: bool = False) -> OpenSpan:
        """Open a span. With `may_share`, a fresh reading of RAM serves as its start."""
        if has_gpu := not self._gpus.absent:
            if asks_driver and self._gpus.is_outdated:
                self._gpus.refresh(CELL_WAIT)
            self._update_gpus(reset=self.reset_peak)
        self._read(may_share=may_share)
        has_overflowed = self.latest.overflow_peak
        if self._process and Family.current:
            self.latest = self._process.reset_overflow_peaks(self.latest)
        if self._process and self.exact and (has_overflowed or self.latest.high_water != self.latest.rss):
            self.exact = self._process.reset_peak(self.latest)
            self.latest = self.latest._replace(high_water=self.latest.rss) if self.exact else self.latest
        span = OpenSpan(self.latest, exact=self.exact)
        if has_gpu:
            span.see_gpus(self._gpus.readings(), {})
        self._open.add(weakref.ref(span, self._open.discard))
        return span

    def update(self, *, may_share: bool = False) -> None:
        self._read(may_share=may_share)
        if not self._gpus.absent:
            self._update_gpus()
        elif not self.exact:
            self._follow_if_due()

    def end(
        self, span: OpenSpan, *, asks_driver: bool = False, thrift: int = 0, may_share: bool = False
    ) -> None:
        """Close a span. With `may_share`, a fresh reading of RAM serves as its end.

        The GPU's driver is asked only if the span lasted `thrift` times as long as asking takes.
        """
        self.update(may_share=may_share)
        if asks_driver and not self._gpus.absent:
            lives = filter(None, (one.live for one in span.vram.values()))
            has_moved = any(live.peak > min(live.start, live.end) for live in lives)
            if (
                clock.now() - span.started_at >= max(_TRIVIAL_SECONDS, thrift * self._gpus.cost)
                or (has_moved and not thrift)
                or self._gpus.is_outdated
            ):
                self._gpus.refresh(CELL_WAIT)
                self._update_gpus()
        self.forget(span)

    def forget(self, span: OpenSpan) -> None:
        self._open.discard(weakref.ref(span))

    def rows(self, since: float = 0.0) -> list[Row]:
        self._follow()
        return self._rows[bisect.bisect_right(self._rows, since, key=lambda row: row.t) :]

    def latest_row(self) -> Row | None:
        self._follow()
        return self._rows[-1] if self._rows else None

    def add_own_row(self, available: int | None) -> None:
        """Take a sample in the kernel, for when the sampler's samples don't arrive."""
        rss, file = self.latest[:2]
        gpus = {uuid: astuple(now)[:5] for uuid, now in self._gpus.readings().items()}
        self._rows.append(
            Row(clock.now(), rss, file, None, available, 0.0, gpus or None, overflow=total_overflow() or None)
        )
        if len(self._rows) > curve.MAX_STORED:
            self._rows, self.generation = curve.thin(self._rows, curve.KEPT), self.generation + 1

    def close(self, *, if_unused: bool = False) -> None:
        if self._process and not (if_unused and self._open):
            self._process.close()
            self._process = None

    def _spans(self) -> list[OpenSpan]:
        return [span for reference in tuple(self._open) if (span := reference())]

    def _read(self, *, may_share: bool) -> None:
        if self._process is None:
            self._process = ProcessMemory(reset_peak=self.reset_peak)
            self.latest, self.exact = self._process.read(), self._process.resets_peak
        elif may_share and clock.monotonic() - self._read_at < _FRESH_SECONDS:
            return
        record = self.latest.high_water
        self.latest, self._read_at = self._process.read(), clock.monotonic()
        high_water = self.latest.high_water
        # Without resets, the high-water mark still gives the peak of a span that raised it.
        self._is_mark_spoilt |= bool(self.latest.overflow_peak)  # by overflow's pages
        is_raised = (high_water or 0) > (record or 0) and not self._is_mark_spoilt
        known = high_water if self.exact or is_raised else None
        for span in self._spans():
            span.see(self.latest, known)

    def _update_gpus(self, *, reset: bool = False) -> None:
        self._follow_if_due()
        peaks, readings = self._gpus.read_live(reset=reset), self._gpus.readings()
        for span in self._spans():
            span.see_gpus(readings, peaks)

    def _follow_if_due(self) -> None:
        if clock.monotonic() - self._followed_at >= _FOLLOW_SECONDS:
            self._follow()

    def _follow(self) -> None:
        chunk = log.follow(self._journal.samples_path, self._position)
        self._position, self._followed_at = chunk.end, clock.monotonic()
        if not (rows := curve.rows_in(chunk.records)):
            return
        if chunk.from_start and self._rows:
            self._rows, self.generation = [], self.generation + 1
        for row in rows:
            while self._rows and self._rows[-1].t > row.t:  # the clock has been set back
                self._rows.pop()
                self.generation += 1
            self._rows.append(row)
        self._gpus.see(rows[-1])
        for span in self._spans():
            for row in rows:
                if row.t >= span.started_at and not span.exact:
                    span.peak = max(span.peak, row.rss)
                if row.gpus and row.gpus_t >= span.started_at:
                    span.see_driver(row.readings())

"""Start, end and peak of stretches of time that nest: cell, statement, epoch, measurement."""

from __future__ import annotations

import math
import weakref
from collections.abc import Mapping

from jupyter_memwatch import clock
from jupyter_memwatch.model import GpuReading, Span, Vram
from jupyter_memwatch.probes.process import Memory, ProcessMemory

_NOISE = 2**20
_FRESH_SECONDS = 0.0005  # too short to take or to free more than `_NOISE`


class OpenSpan:
    def __init__(self, first: Memory, *, exact: bool) -> None:
        self.started_at, self._began = clock.now(), clock.monotonic()
        self.seconds = 0.0  # up to the last reading
        self.first = self.last = first
        self.peak = first.rss
        self.exact = exact  # the peak is the system's own high-water mark
        self.has_vram = False
        self._gpus: dict[str, list[Span | None]] = {}  # device, process, live

    @property
    def ram(self) -> Span:
        return Span(self.first.rss, self.last.rss, self.peak)

    @property
    def kept(self) -> int:
        """Return how much the memory has risen, leaving out the pages of files."""
        return self.last.firm - self.first.firm

    @property
    def vram(self) -> dict[str, Vram]:
        return {uuid: Vram(*spans) for uuid, spans in self._gpus.items()}

    def see(self, reading: Memory, high_water: int | None) -> None:
        """Move the end to this reading. `high_water` is the system's mark, if it was set within the span."""
        self.last, self.seconds = reading, clock.monotonic() - self._began
        self.peak = max(self.peak, reading.rss, high_water or 0)
        self.exact = self.exact or high_water is not None

    def see_gpus(self, readings: Mapping[str, GpuReading]) -> None:
        """Move the ends to these readings, which cover every visible GPU."""
        gpus = {}
        for uuid, reading in readings.items():
            device, process, live = self._gpus.get(uuid, (None, None, None))
            # A process or framework that first shows up on a GPU that we knew of had nothing there.
            first = 0 if uuid in self._gpus else None
            gpus[uuid] = [
                _extend(device, reading.device, None),
                _extend(process, reading.process, first),
                _extend(live, reading.live, first),
            ]
        self._gpus = gpus

    def see_gpu_peaks(self, readings: Mapping[str, GpuReading]) -> None:
        """Raise the peaks to readings from some moment of the span."""
        for uuid, reading in readings.items():
            spans = self._gpus.get(uuid, [])
            for index, (span, value) in enumerate(
                zip(spans, (reading.device, reading.process, reading.live), strict=False)
            ):
                if span and value and value > span.peak:
                    spans[index] = Span(span.start, span.end, value)


class Spans:
    """There is one high-water mark, so it is folded into every open span before it is reset."""

    def __init__(self, *, reset_peak: bool) -> None:
        self._process = ProcessMemory(reset_peak=reset_peak)
        self.latest: Memory = self._process.read()
        self._read_at = -math.inf
        self._open: list[weakref.ref[OpenSpan]] = []  # an interrupt can leave one that nobody will end

    @property
    def open(self) -> list[OpenSpan]:
        return [span for reference in self._open if (span := reference())]

    @property
    def exact(self) -> bool:
        return self._process.resets_peak

    @property
    def is_fresh(self) -> bool:
        """Tell whether the latest reading still holds, as when one statement follows another."""
        return clock.monotonic() - self._read_at < _FRESH_SECONDS

    def begin(self, *, may_share: bool = False) -> OpenSpan:
        """Open a span. With `may_share`, a fresh reading serves as its start."""
        if not (may_share and self.is_fresh):
            self.update()
        rss, file, high_water = self.latest
        if self.exact and high_water != rss:
            self._process.reset_peak(self.latest)
            self.latest = Memory(rss, file, rss) if self.exact else self.latest
        span = OpenSpan(self.latest, exact=self.exact)
        self._open.append(weakref.ref(span))
        return span

    def drop(self, span: OpenSpan) -> None:
        self._open = [reference for reference in self._open if reference() not in (span, None)]

    def update(self) -> None:
        record = self.latest.high_water
        self.latest, self._read_at = self._process.read(), clock.monotonic()
        high_water = self.latest.high_water
        # Without resets, the high-water mark still gives the peak of a span that raised it.
        known = high_water if self.exact or (high_water or 0) > (record or 0) else None
        for span in self.open:
            span.see(self.latest, known)

    def close(self) -> None:
        self._process.close()


def is_new_peak(peak: int, *, over: int, start: int) -> bool:
    """Tell whether a statement made the peak, rather than inheriting it and adding a few pages."""
    return peak - over > max(_NOISE, (over - start) // 50)


def _extend(span: Span | None, value: int | None, first: int | None) -> Span | None:
    if value is None:
        return None
    if span is None:
        return Span(value if first is None else first, value, value)
    return Span(span.start, value, max(span.peak, value))

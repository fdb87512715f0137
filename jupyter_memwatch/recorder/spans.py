"""Start, end and peak of stretches of time that nest: cell, statement, epoch, measurement."""

from __future__ import annotations

import math
from collections.abc import Mapping

from jupyter_memwatch import clock
from jupyter_memwatch.model import GpuReading, Span, Vram
from jupyter_memwatch.probes.process import Memory
from jupyter_memwatch.recorder.live_vram import PeakBounds

_NOISE = 2**20


class OpenSpan:
    def __init__(self, first: Memory, *, exact: bool) -> None:
        self.started_at, self._began = clock.now(), clock.monotonic()
        self.seconds = 0.0  # up to the last reading
        self.first = self.last = first
        self.peak, self._overflow_peak, self._need_peak = first.rss, first.overflow, first.need
        self.exact = exact  # the peak is the system's own high-water mark
        self._vram_at_most: dict[str, float] = {}
        self.vram: Mapping[str, Vram] = {}  # by UUID; replaced at each change, since records share it

    @property
    def ram(self) -> Span:
        return Span(self.first.rss, self.last.rss, self.peak)

    @property
    def overflow(self) -> Span | None:
        return (
            Span(self.first.overflow, self.last.overflow, self._overflow_peak)
            if self._overflow_peak
            else None
        )

    @property
    def need(self) -> Span:
        """RAM and overflow together, which is what explains a peak and what an edit lowers."""
        return Span(self.first.need, self.last.need, max(self.peak, self._need_peak))

    @property
    def kept(self) -> int:
        """Return how much the memory has risen, leaving out the pages of files."""
        return self.last.firm + self.last.overflow - self.first.firm - self.first.overflow

    def see(self, reading: Memory, high_water: int | None) -> None:
        """Move the end to this reading. `high_water` is the system's mark, if it was set within the span."""
        self.last, self.seconds = reading, clock.monotonic() - self._began
        self.peak = max(self.peak, reading.rss, high_water or 0)
        self.exact = self.exact or high_water is not None
        if reading.overflow_peak:
            self._overflow_peak = max(self._overflow_peak, reading.overflow_peak)
            self._need_peak = max(self._need_peak, reading.need_peak)

    def see_gpus(self, readings: Mapping[str, GpuReading], peaks: Mapping[str, PeakBounds]) -> None:
        """Move the ends to these readings, which cover every visible GPU. `peaks` are of live tensors."""
        vram = {}
        for uuid, reading in readings.items():
            known = self.vram.get(uuid, Vram())
            # A process or framework that first shows up on a GPU that we knew of had nothing there.
            first = 0 if uuid in self.vram else None
            least, most = peaks.get(uuid, (0, 0))
            if first is None and uuid in peaks:  # the driver was slow to list it, so a peak may have gone by
                most = math.inf
            most = self._vram_at_most[uuid] = max(most, self._vram_at_most.get(uuid, 0))
            live = _raised(_extend(known.live, reading.live, first), least)
            device, process = (
                _extend(known.device, reading.device, None),
                _extend(known.process, reading.process, first),
            )
            vram[uuid] = Vram(device, process, live, sampled=live is None or live.peak < most)
        self.vram = vram

    def see_driver(self, readings: Mapping[str, GpuReading]) -> None:
        """Raise the driver's peaks to readings from some moment of the span."""
        vram = dict(self.vram)
        for uuid in vram.keys() & readings.keys():
            known, now = vram[uuid], readings[uuid]
            device, process = _raised(known.device, now.device), _raised(known.process, now.process)
            vram[uuid] = Vram(device, process, known.live, known.sampled)
        self.vram = vram


def is_new_peak(peak: int, *, over: int, start: int) -> bool:
    """Tell whether a statement made the peak, rather than inheriting it and adding a few pages."""
    return peak - over > max(_NOISE, (over - start) // 50)


def _raised(span: Span | None, value: int | None) -> Span | None:
    return Span(span.start, span.end, value) if span and value and value > span.peak else span


def _extend(span: Span | None, value: int | None, first: int | None) -> Span | None:
    if value is None:
        return None
    if span is None:
        return Span(value if first is None else first, value, value)
    return Span(span.start, value, max(span.peak, value))

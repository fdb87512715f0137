"""Start, end and peak of stretches of time that nest: cell, statement, epoch, measurement."""

from __future__ import annotations

import weakref
from collections.abc import Mapping

from jupyter_memwatch import clock
from jupyter_memwatch.model import GpuReading, Span, Vram
from jupyter_memwatch.probes.process import Memory, ProcessMemory

_NOISE = 2**20


class OpenSpan:
    def __init__(self, rss: int, *, exact: bool) -> None:
        self.started_at = clock.now()
        self.start = self.end = self.peak = rss
        self.exact = exact  # the peak is the system's own high-water mark
        self.has_vram = False
        self._gpus: dict[str, list[Span | None]] = {}  # device, process, live

    @property
    def ram(self) -> Span:
        return Span(self.start, self.end, self.peak)

    @property
    def vram(self) -> dict[str, Vram]:
        return {uuid: Vram(*spans) for uuid, spans in self._gpus.items()}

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
        self._open: list[weakref.ref[OpenSpan]] = []  # an interrupt can leave one that nobody will end

    @property
    def open(self) -> list[OpenSpan]:
        return [span for reference in self._open if (span := reference())]

    @property
    def exact(self) -> bool:
        return self._process.resets_peak

    def begin(self, *, with_last: bool = False) -> OpenSpan:
        """`with_last` starts it at the same moment as the span begun last, which saves a reading."""
        if not with_last:
            self.update()
            self._process.reset_peak(self.latest)
        span = OpenSpan(self.latest.rss, exact=self.exact)
        self._open.append(weakref.ref(span))
        return span

    def drop(self, span: OpenSpan) -> None:
        self._open = [reference for reference in self._open if reference() not in (span, None)]

    def update(self) -> None:
        record = self.latest.high_water
        self.latest = rss, _, high_water = self._process.read()
        # Without resets, the high-water mark still gives the peak of a span that raised it.
        known = high_water if self.exact or (high_water or 0) > (record or 0) else None
        for span in self.open:
            span.end, span.peak = rss, max(span.peak, rss, known or 0)
            span.exact = span.exact or known is not None

    def close(self) -> None:
        self._process.close()


def is_new_peak(peak: int, *, over: int, start: int) -> bool:
    """Whether a statement made the peak, rather than inheriting it and adding a few pages."""
    return peak - over > max(_NOISE, (over - start) // 50)


def _extend(span: Span | None, value: int | None, first: int | None) -> Span | None:
    if value is None:
        return None
    if span is None:
        return Span(value if first is None else first, value, value)
    return Span(span.start, value, max(span.peak, value))

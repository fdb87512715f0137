"""The memory of the kernel and its child processes together, over a cell.

A child adds its private pages, so that what a fork shares with the kernel counts once.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from itertools import groupby

from jupyter_memwatch import clock
from jupyter_memwatch.model import Span
from jupyter_memwatch.probes.children import ChildMemory, may_have_children
from jupyter_memwatch.recorder.curve import Row
from jupyter_memwatch.recorder.meter import Meter
from jupyter_memwatch.recorder.spans import OpenSpan

_TRIVIAL_SECONDS = 0.02  # too short for children to have changed much, or to have come and gone
_FRESH_SECONDS = 1.0
_STALE_SECONDS = 0.6  # the sampler repeats its figure for the children for about this long


class Totals:
    def __init__(self, meter: Meter, children: Callable[[], ChildMemory | None]) -> None:
        self._meter, self._children = meter, children
        self._at_start = self._latest = 0
        self._read_at = 0.0
        self._had_children = True  # as far as is known

    def begin_cell(self) -> None:
        self._at_start = self._read(is_trivial=True) if self._had_children else 0

    def end_cell(self, span: OpenSpan) -> Span:
        is_trivial = clock.now() - span.started_at < _TRIVIAL_SECONDS
        at_end = self._read(is_trivial=is_trivial)
        if is_trivial and not (self._at_start or at_end):
            return span.ram
        rows = [] if is_trivial else self._meter.rows(span.started_at)
        return total_of(span.ram, rows, at_start=self._at_start, at_end=at_end)

    def _read(self, *, is_trivial: bool) -> int:
        self._had_children = self._has_children()
        if not self._had_children:
            self._latest, self._read_at = 0, 0.0
        elif not is_trivial or clock.monotonic() - self._read_at >= _FRESH_SECONDS:
            children = self._children()
            self._latest, self._read_at = children.private if children else 0, clock.monotonic()
        return self._latest

    def _has_children(self) -> bool:
        if sys.platform != "linux":  # listing them there means reading every process, so ask the sampler
            row = self._meter.latest_row()
            return bool(row and row.children)
        return may_have_children()


def total_of(ram: Span, rows: Sequence[Row], *, at_start: int, at_end: int) -> Span:
    """From the kernel's figures, the samples in between, and what the children added at either end."""
    start, end = ram.start + at_start, ram.end + at_end
    pairs = _with_children(rows, at_start, at_end)
    at_peak = max(pairs)[1] if pairs else min(at_start, at_end)
    return Span(start, end, max(start, end, ram.peak + at_peak, *map(sum, pairs)))


def _with_children(rows: Sequence[Row], at_start: int, at_end: int) -> list[tuple[int, int]]:
    """Each sample's resident size, with what the children can be trusted to have added then.

    Workers that have just ended must not be added to a kernel that is growing with their results.
    """
    runs = [list(run) for _, run in groupby(rows, key=lambda row: (row.children, row.children_private))]
    # The first run repeats a reading from before the cell.
    levels = [at_start, *(run[0].children_private or 0 for run in runs[1:]), at_end]
    pairs = []
    for run, level, following in zip(runs, levels, levels[1:], strict=False):
        for row in run:
            is_fresh = row is run[0] or row.t < run[-1].t - _STALE_SECONDS
            pairs.append((row.rss, level if is_fresh else min(level, following)))
    return pairs

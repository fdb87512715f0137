"""The frameworks' figures for each card, and what they show of its peak since they were last read."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from jupyter_memwatch.model import GpuReading
from jupyter_memwatch.probes.allocators import Usage


class PeakBounds(NamedTuple):
    """The two are equal where a counter gives the peak."""

    least: int
    most: float


def added_up(usages: Sequence[Usage]) -> GpuReading:
    """Join the frameworks on one card."""
    reserved = None
    if not any(usage.framework == "tensorflow" and usage.peak for usage in usages):
        reserved = sum(usage.reserved or usage.live for usage in usages)
    live, chief = sum(usage.live for usage in usages), max(usages, key=lambda usage: usage.live)
    limit = chief.limit and chief.limit + live - chief.live
    return GpuReading(
        live=live, reserved=reserved, fragments=sum(one.fragments for one in usages), limit=limit
    )


def peak_between(before: Sequence[Usage], usages: Sequence[Usage]) -> PeakBounds:
    """Bound one card's peak. Two frameworks need not have had theirs at one moment."""
    earlier = {usage.framework: usage for usage in before}
    pairs = [(earlier.get(one.framework, Usage(one.framework, one.index, 0, 0)), one) for one in usages]
    bounds, floors = [_bounds(*pair) for pair in pairs], [min(old.live, new.live) for old, new in pairs]
    least = sum(floors) + max(one.least - floor for one, floor in zip(bounds, floors, strict=True))
    return PeakBounds(least, sum(one.most for one in bounds))


def _bounds(old: Usage, new: Usage) -> PeakBounds:
    if new.recent_peak is not None:
        return PeakBounds(new.recent_peak, new.recent_peak)
    if new.peak is None:
        return PeakBounds(new.live, max(new.reserved or math.inf, old.reserved or 0))
    if new.peak != old.peak:  # a record; or the user's reset, which may have hidden more
        return PeakBounds(new.peak, new.peak if new.peak > (old.peak or 0) else math.inf)
    is_idle = new.requests is not None and new.requests == old.requests
    return PeakBounds(new.live, new.live if is_idle else new.peak)

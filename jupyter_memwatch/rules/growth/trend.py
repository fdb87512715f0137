"""Tell a steady rise from warm-up, a pool that fills, one large load, and a sawtooth."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median
from typing import NamedTuple

PARTS = 5  # so five epochs are the fewest that can show a trend


class Point(NamedTuple):
    step: float  # an epoch, a call or a second
    t: float
    level: int
    allocated: int | None = None  # of RAM, what malloc has handed out


@dataclass(frozen=True)
class Trend:
    per_step: float
    per_second: float
    grown: int
    seconds: float


def steady_rise(points: Sequence[Point], least: int) -> Trend | None:
    """Find the longest stretch, up to the last point, in which the level rose steadily by `least` or more.

    Blocks that malloc keeps and reuses move the resident size in leaps, which can hide a leak or double
    its rate. Its count of bytes in use has no such noise, so that decides where it explains the rise.
    """
    resident = _climb(points, least)
    counted = [(point, point.allocated) for point in points if point.allocated is not None]
    exact = _climb([point._replace(level=allocated) for point, allocated in counted], least)
    if exact is None:
        return resident
    lowest = min(point.level for point in points if point.t >= counted[-1][0].t - exact.seconds - 1e-6)
    unwritten = points[-1].level - lowest < exact.grown / 2
    elsewhere = _climb([point._replace(level=point.level - allocated) for point, allocated in counted], least)
    return resident if unwritten or (resident and elsewhere) else exact


def _climb(points: Sequence[Point], least: int) -> Trend | None:
    if not points or points[-1].level - min(point.level for point in points) < least:
        return None
    for length in _window_lengths(len(points)):
        window = points[-length:]
        # The lowest level of each part: a leak lifts the floor, and passing work does not.
        parts = [window[length * part // PARTS : length * (part + 1) // PARTS] for part in range(PARTS)]
        floors = [Point(part[0].step, part[0].t, min(point.level for point in part)) for part in parts]
        slopes = [(b.level - a.level) / (b.step - a.step) for a, b in pairwise(floors)]
        slope, first, last = median(slopes), floors[0], floors[-1]
        if slope <= 0 or min(slopes) < slope / 3 or slopes[-1] < slope * 0.6:
            continue
        if slope * (last.step - first.step) < least:
            continue
        if length < len(points) and _has_been_here(points[:-length], last.level):
            continue
        slope = min(slope, (slopes[-2] + slopes[-1]) / 2)  # warm-up adds to the early ones
        seconds = max(window[-1].t - first.t, 1e-6)
        steps = window[-1].step - first.step
        grown = min(round(slope * steps), window[-1].level - first.level)
        return Trend(slope, slope * steps / seconds, grown, seconds)
    return None


def _window_lengths(count: int) -> Iterator[int]:
    length = count
    while length > PARTS:
        yield length
        length = length * 2 // 3
    if count >= PARTS:
        yield PARTS


def _has_been_here(earlier: Sequence[Point], level: int) -> bool:
    """Recognise a climb back to an earlier height, which is garbage between two collections."""
    return any(point.level >= level for point in earlier)

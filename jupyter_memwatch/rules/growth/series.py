"""The levels of memory over one cell, from epoch to epoch, call to call and second to second."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from jupyter_memwatch import clock
from jupyter_memwatch.model import RAM
from jupyter_memwatch.rules.facts import Facts
from jupyter_memwatch.rules.growth.levels import WORKERS, Workers
from jupyter_memwatch.rules.growth.trend import PARTS, Point, steady_rise
from jupyter_memwatch.rules.growth.wording import Rise
from jupyter_memwatch.training.runs import Unit

_MAX_POINTS = 400
_LONG = 30  # seconds, after which a rise is no warm-up
_UNITS = ("seconds", "predict", "evaluate", "fit", "epochs")  # from the least telling to the most


@dataclass(eq=False)
class Series:
    """One stretch of work, and the level of each source over it."""

    unit: Unit
    trains: bool = True  # a library has reported this work as training
    is_timed: bool = False  # its steps are seconds, and not epochs or calls
    builds_model: bool = False
    steps: int = 0  # readings
    position: int = 0  # epochs or calls, of which one reading can cover several
    points: dict[str, list[Point]] = field(default_factory=dict)
    rises: dict[str, Rise] = field(default_factory=dict)

    def is_leak(self, rise: Rise, min_bytes: int) -> bool:
        """Tell whether the rise is suspect in itself, however much room is left."""
        is_large = rise.is_large(min_bytes)
        if not self.is_timed:
            return self.trains or is_large
        return self.trains and (is_large or rise.source == WORKERS or rise.trend.seconds >= _LONG)


class CellSeries:
    def __init__(self) -> None:
        self.by_unit: dict[str, Series] = {}
        self.workers = Workers()
        self._earlier: dict[str, tuple[Series, Rise]] = {}  # of finished series, by source

    def restart(self, unit: str, series: Series, facts: Facts) -> None:
        if finished := self.by_unit.get(unit):
            for rise in finished.rises.values():
                self._remember(finished, rise, facts)
        self.by_unit[unit] = series

    def add(
        self, series: Series, facts: Facts, levels: Mapping[str, int], step: float, allocated: int | None
    ) -> bool:
        """Add a reading, and return whether a rise has begun or ended."""
        series.steps += 1
        had = set(series.rises)
        # Fewer steps show less, so they must show more.
        least = facts.min_bytes * (4 if series.steps < 4 * PARTS else 1)  # under 20 readings
        for source, level in levels.items():
            points = series.points.setdefault(source, [])
            points.append(Point(step, clock.now(), level, allocated if source == RAM else None))
            if len(points) > _MAX_POINTS:  # thin the older half, so that a slow leak still shows
                del points[1 : _MAX_POINTS // 2 : 2]
            trend, known = steady_rise(points, least), series.rises.pop(source, None)
            if trend and known:
                series.rises[source] = replace(known, trend=trend)
            elif trend:
                label, origin = _label(facts, source), facts.running_origin()
                series.rises[source] = Rise(source, label, series.unit, trend, origin)
            if known and source == WORKERS:
                # They end with each epoch, which hides the rise. The next ones may have caught up by now.
                fell = level < points[-2].level - known.trend.grown / 2
                if fell or (series.is_timed and self.workers.have_changed):
                    self._remember(series, known, facts)
        return had != set(series.rises)

    def rises(self, facts: Facts) -> dict[str, tuple[Series, Rise]]:
        """Return each source's rise in the unit that says most."""
        rises = dict(self._earlier)
        for series in filter(None, map(self.by_unit.get, _UNITS)):
            for source, rise in series.rises.items():
                if source not in rises or series.is_leak(rise, facts.min_bytes):
                    rises[source] = (series, rise)
        return rises

    def _remember(self, series: Series, rise: Rise, facts: Facts) -> None:
        if series.trains and series.is_leak(rise, facts.min_bytes):
            self._earlier[rise.source] = (series, rise)


def runs_out_soon(rise: Rise, headroom: int | None) -> bool:
    """Tell whether memory will run out soon at this rate."""
    return is_short(headroom, rise.trend.grown, has_lasted=rise.trend.seconds >= _LONG)


def is_short(headroom: int | None, grown: int, *, has_lasted: bool) -> bool:
    """Tell whether as much growth again would use up the room; for a lasting rise, ten times as much."""
    return headroom is not None and headroom <= grown * (10 if has_lasted else 1)


def _label(facts: Facts, source: str) -> str:
    labels = {gpu.uuid: f"VRAM on GPU {gpu.index}" for gpu in facts.readings.gpus(fresh=False)}
    return {RAM: "RAM", WORKERS: "The RAM of worker processes", **labels}.get(source, "VRAM")

"""`growth`: memory that rises steadily.

In a recorded training run that is suspect in itself. Anywhere else it may be data that is being loaded,
so it is reported only if room is short.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

from jupyter_memwatch import clock, libraries
from jupyter_memwatch.heap import safe
from jupyter_memwatch.libraries.tf_data import shuffle_bytes
from jupyter_memwatch.model import RAM, Cell, Finding, Remedy
from jupyter_memwatch.probes.process import own_memory
from jupyter_memwatch.rules.base import Claim, Holds, Rule, rise_in, until_rerun
from jupyter_memwatch.rules.facts import Facts
from jupyter_memwatch.rules.growth.culprit import find_culprit, large_holders
from jupyter_memwatch.rules.growth.levels import WORKERS, Allocated, after_epoch, floors
from jupyter_memwatch.rules.growth.series import CellSeries, Series, is_short, runs_out_soon
from jupyter_memwatch.rules.growth.trend import PARTS
from jupyter_memwatch.rules.growth.wording import Rise, leak_remedies, rising, rose, rose_in, worker_remedies
from jupyter_memwatch.rules.scan import Scan
from jupyter_memwatch.training.runs import EPOCH, EpochEnds, Event, RunBegins, RunEnds, Tick, Unit

_QUICK_CELL = 0.2  # seconds
_REPORT_EVERY = 2  # seconds
_LED_TO_A_FAILURE = 30  # seconds for which a rise is remembered; drawing a traceback can take many


class _Seen(NamedTuple):
    at: float
    series: Series
    rise: Rise
    line: int | None  # of the statement


class Growth(Rule):
    def __init__(self) -> None:
        self._series, self._malloc = CellSeries(), Allocated()
        self._thread = threading.get_ident()
        self._levels: dict[str, int] = {}  # at the end of the latest epoch
        self._allocated: int | None = None  # likewise
        self._began = self._sampled_to = self._report_due = 0.0
        self._rising: dict[str, Finding] = {}  # by source
        self._shown: dict[str, _Seen] = {}  # by source
        self._unshown: dict[str, _Seen] = {}  # likewise; large, but with room to spare
        self._line: int | None = None  # of the latest statement
        self._concluded: dict[tuple[str, bool], Finding] = {}  # by source, and whether it names a variable
        self._run: RunBegins | None = None  # the latest
        self._sizes: dict[int, float] = {}  # of large lists and arrays, by id, as scans last saw them
        self._sizes_before = self._sizes

    def on_scan(self, facts: Facts, scan: Scan) -> list[Claim]:
        seen = large_holders(scan.heap, facts.min_bytes)
        self._sizes = seen if scan.heap.graph.complete else self._sizes | seen
        return []

    def on_cell_begin(self) -> None:
        self._sizes_before = self._sizes
        self._thread = threading.get_ident()
        self._began = self._sampled_to = clock.now()
        self.on_stop()  # a tick or a thread may have outlasted the last cell

    def on_stop(self) -> None:
        if self._series.by_unit:
            self._series, self._rising, self._shown, self._unshown = CellSeries(), {}, {}, {}

    def on_progress(self, facts: Facts, event: Event) -> list[Claim]:
        changed = None
        if isinstance(event, RunBegins):
            self._run = event
        match event:
            case RunBegins(kind="fit", style=style):
                series = Series(style.step, builds_model=style.builds_model)
                self._series.restart("epochs", series, facts)
            case EpochEnds(kind=kind, epoch=epoch, firm=firm, covers=covers):
                self._levels, self._allocated = after_epoch(epoch, firm), self._malloc.read()
                if kind == "fit":
                    changed = self._add_step(facts, "epochs", Series(EPOCH), covers)
            case RunEnds(kind=kind, style=style):
                unit = Unit(f"{'an' if kind == 'evaluate' else 'a'} {kind} call")
                trains = kind != "predict" and not style.builds_model
                changed = self._add_step(facts, kind, Series(unit, trains=trains))
            case Tick(in_run=in_run):
                changed = self._add_samples(facts, self._run if in_run else None)
        if changed is None or not (changed or not self._rising or clock.monotonic() >= self._report_due):
            return []
        return self._report(facts)

    def wants_full_scan(self, facts: Facts, cell: Cell) -> bool:
        """Ask for one after a rise, since the cell need not name a list that a callback fills."""
        return bool(self._series.by_unit and (self._series.rises(facts) or self._before_failure(facts, cell)))

    def on_cell_end(self, facts: Facts, cell: Cell) -> Iterator[Claim]:
        """Turn what was rising into what rose."""
        cell_series = self._series
        if not cell_series.by_unit:
            return
        fatal = self._before_failure(facts, cell)
        self.on_stop()
        if any(series.trains and series.steps >= PARTS for series in cell_series.by_unit.values()):
            # This training replaces the last one as the evidence for a leak that no variable explains.
            self._concluded = {key: finding for key, finding in self._concluded.items() if key[1]}
        for source, (series, rise) in (fatal | cell_series.rises(facts)).items():
            if concluded := _conclude(facts, series, rise, self._sizes_before, failed=source in fatal):
                finding, holds = concluded
                self._concluded[source, bool(finding.names)] = finding
                holds = until_rerun(cell, partial(self._is_latest, finding, holds))
                covers = frozenset([f"workers in {cell.serial}"] if source == WORKERS else [])
                yield Claim(finding, holds, rise_in(cell), covers, is_unfinished=cell.status != "ok")

    def _before_failure(self, facts: Facts, cell: Cell) -> dict[str, tuple[Series, Rise]]:
        """Return the rises that were under way as the cell failed. Readings after the failure are level."""
        if cell.status == "ok":
            return {}
        latest = self._shown
        # One large request can fail while there still seems to be room.
        if facts.error is not None and libraries.shortage_in(facts.error) and (failed := facts.peak):
            same = {source: one for source, one in self._unshown.items() if one.line == failed.top_level_line}
            latest = same | latest
        return {
            source: (seen.series, seen.rise)
            for source, seen in latest.items()
            if source in self._rising or clock.monotonic() - seen.at < _LED_TO_A_FAILURE
        }

    def _is_latest(self, finding: Finding, holds: Holds, now: Facts) -> bool:
        return finding in self._concluded.values() and holds(now)

    def _add_step(self, facts: Facts, unit: str, if_new: Series, count: int = 1) -> bool:
        series = self._series.by_unit.setdefault(unit, if_new)
        series.position += count
        return self._series.add(series, facts, self._levels, series.position, self._allocated)

    def _add_samples(self, facts: Facts, run: RunBegins | None) -> bool | None:
        if clock.now() - self._began < _QUICK_CELL or (stack := safe.stack_of(self._thread)) is None:
            return None
        is_importing = any(safe.frame_module(frame).startswith("importlib._bootstrap") for frame in stack)
        del stack
        cell = facts.running_cell()
        line = (cell and cell.line) or self._line  # it has none while its traceback is drawn
        # Other frameworks' pools fill within an epoch, so only their whole epochs are judged as training.
        trains = run is not None and run.kind == "fit" and run.style.frees_each_step
        series = self._series.by_unit.get("seconds")
        if series is None or line != self._line or trains != series.trains or is_importing:
            series = Series(Unit("a second"), trains=trains, is_timed=True)
            self._series.restart("seconds", series, facts)
        self._line = line
        if not (samples := facts.readings.samples(self._sampled_to)):
            return None
        self._sampled_to, levels = samples[-1].t + 1e-3, floors(samples)
        # A close look at the workers is costly, so take it only where their rise would be reported.
        may_matter = trains or is_short(samples[-1].available, levels.get(WORKERS, 0), has_lasted=True)
        if may_matter and levels.pop(WORKERS, 0) >= facts.min_bytes:
            levels |= self._series.workers.read(len(series.points.get(WORKERS, ())))
        return self._series.add(series, facts, levels, samples[-1].t, None)

    def _report(self, facts: Facts) -> list[Claim]:
        found = {}
        for source, (series, rise) in self._series.rises(facts).items():
            headroom = _headroom(facts, source)
            if series not in self._series.by_unit.values():
                found[source] = rising(rise, None)
            elif series.is_leak(rise, facts.min_bytes) or runs_out_soon(rise, headroom):
                found[source] = rising(rise, headroom)
            if source in found:
                self._shown[source] = _Seen(clock.monotonic(), series, rise, self._line)
            elif rise.is_large(facts.min_bytes):
                self._unshown[source] = _Seen(clock.monotonic(), series, rise, self._line)
        self._rising, self._report_due = found, clock.monotonic() + _REPORT_EVERY
        return [Claim(finding, lambda _: self._rising is found) for finding in found.values()]


def _conclude(
    facts: Facts, series: Series, rise: Rise, sizes_before: Mapping[int, float], *, failed: bool
) -> tuple[Finding, Holds] | None:
    source = rise.source
    culprit = find_culprit(facts, source, rise.trend.grown, sizes_before)
    # Outside training, keeping the data may be the purpose, so it counts only if room is short.
    is_too_much = runs_out_soon(rise, _headroom(facts, source))
    # Trees add up by design, so among boosting rounds only a list that filled is a leak.
    if series.builds_model and not (failed or is_too_much or (culprit and culprit.parts)):
        return None
    if culprit and (failed or series.trains or is_too_much):
        return rose_in(rise, culprit), culprit.is_still_full
    if not failed and (culprit or not series.is_leak(rise, facts.min_bytes)):
        return None
    finding = rose(
        rise,
        _remedies(facts, series, source),
        was_scanned=bool(facts.scan and facts.scan.heap.graph.complete),
    )
    # Memory that went with the loop's end says nothing of the leak, which is still in the code.
    halfway = series.points[source][-1].level - rise.trend.grown / 2
    has_stayed = source == RAM and own_memory().firm >= halfway
    return finding, lambda _: not has_stayed or own_memory().firm >= halfway


def _remedies(facts: Facts, series: Series, source: str) -> list[Remedy]:
    if series.is_timed and not series.trains:
        return []  # it may be a file that is being read, which is no leak
    if series.builds_model:
        return [Remedy("The model itself may be what grows: train for fewer rounds, or make it smaller.")]
    if source == WORKERS:
        return worker_remedies(_strings(facts))
    return leak_remedies(_shuffled(facts) if source == RAM else None)


def _strings(facts: Facts) -> str | None:
    """Return the name of a large list of strings."""
    for name in facts.variables.large:
        value = facts.namespace.get(name)
        if type(value) is list and value and type(value[0]) is str:
            return name
    return None


def _shuffled(facts: Facts) -> tuple[str, int] | None:
    sizes = ((name, shuffle_bytes(facts.namespace.get(name))) for name in sorted(facts.lineage.touched))
    return max((pair for pair in sizes if pair[1] >= facts.min_bytes), key=lambda pair: pair[1], default=None)


def _headroom(facts: Facts, source: str) -> int | None:
    if source in (RAM, WORKERS):
        return None if facts.readings.protection.mode == "disk" else facts.readings.ram().available
    gpu = next((gpu for gpu in facts.readings.gpus(fresh=False) if gpu.uuid == source), None)
    if gpu and gpu.unified and (available := facts.readings.ram().available) is not None:
        return available + gpu.now.cached
    return gpu.now.headroom if gpu else None

"""Finds, among the runs of the cells, a record of what Run All would do."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

from jupyter_memwatch.model import RAM, Span
from jupyter_memwatch.peaks.history import CellRun, History
from jupyter_memwatch.peaks.steps import Step
from jupyter_memwatch.plan.choice import NOISE
from jupyter_memwatch.source.cell import Source
from jupyter_memwatch.source.names import Function, stored, words
from jupyter_memwatch.source.script import CodeCell

Runs = list[CellRun | None]  # one for each cell; None if it has not run as it now reads
_Setting = ast.Assign | ast.AnnAssign | Function | ast.ClassDef


class Misfit(Exception):
    """Its text says why the record does not fit the notebook."""


def whole_run(history: History, cells: Sequence[CodeCell], latest: Runs) -> Runs:
    """Prefer each cell's latest run. A rerun starts with old results in memory, so try its first run next."""
    for cell, run in zip(cells, latest, strict=True):
        old = None if run or cell.is_fixed else history.latest.get(cell.cell_id or "")
        if old and _has_moved(old):
            raise Misfit(f"Cell {old.execution_count} was edited after it ran")
    first = [run and (run.first or run) for run in latest]
    earliest = {run.source: run for run in reversed(first) if run}
    unrepeated = [run if run and earliest[run.source] is run else None for run in first]
    for runs in (latest, first, unrepeated, _without_late_levels(history, unrepeated)):
        ran = list(filter(None, runs))
        if not (reason := _out_of_order(ran) or _disturbed(history, ran)):
            return _with_stand_ins(cells, runs)
    raise Misfit(reason)


def _has_moved(run: CellRun) -> bool:
    """Tell whether a run took or freed memory. One that was merely slow has steps too."""
    spans = (span for step in run.steps for span in step.spans.values())
    return any(max(span.peak - span.start, span.start - span.end) >= NOISE for span in spans)


def _without_late_levels(history: History, runs: Runs) -> Runs:
    """Drop the steps of a cell that ran after one below it and changed nothing. Only its level is wrong."""
    changing = {one.execution_count for one in history.changes if abs(one.size) >= NOISE}
    found, earliest_below = list(runs), sys.maxsize
    for index, run in reversed(list(enumerate(runs))):
        if run and run.steps and (count := run.execution_count or 0) < earliest_below:
            earliest_below = count
        elif run and not _has_moved(run) and run.execution_count not in changing:
            found[index] = replace(run, steps=[])
    return found


def _out_of_order(runs: Sequence[CellRun]) -> str | None:
    latest_above = 0  # of the cells with steps
    assigned: dict[str, int] = {}  # when a cell above last assigned or defined each name
    for run in runs:
        count = run.execution_count or 0
        inputs = words(run.source) if _has_moved(run) else ()
        if run.steps and count < max([latest_above, *(assigned.get(word, 0) for word in inputs)]):
            return f"Cell {count} ran before a cell above it"
        latest_above = count if run.steps else latest_above
        assignments = (one for one in Source(run.source).statements if isinstance(one, _Setting))
        assigned |= dict.fromkeys(stored(*assignments), count)
    return None


def _disturbed(history: History, runs: Sequence[CellRun]) -> str | None:
    """Look for a step that took memory after other runs or clicks had changed the variables."""
    counts = {run.execution_count for run in runs}
    rose = {step.started_at for run in runs for step in run.steps if step.most_rise >= NOISE}
    by_others = accumulate(0 if one.execution_count in counts else one.size for one in history.changes)
    pairs = zip(history.changes, by_others, strict=True)
    if any(one.at in rose and abs(size) >= NOISE for one, size in pairs):
        return "Some cells ran after a rerun, a deleted cell or a fix had changed the variables"
    return None


def _with_stand_ins(cells: Sequence[CodeCell], runs: Runs) -> Runs:
    """Expect a cell with no run to do what an earlier cell with the same source did."""
    found: Runs = []
    by_source: dict[str, CellRun] = {}
    level = 0
    for number, (cell, run) in enumerate(zip(cells, runs, strict=True), 1):
        if run is None and not cell.is_fixed and (model := by_source.get(cell.source)):
            run = CellRun(cell.source, -number, cell.cell_id, list(_repeated(model, -number, level)))
        elif run and run.steps:
            by_source[cell.source], level = run, run.steps[-1].ram.end
        found.append(run)
    return found


def _repeated(model: CellRun, count: int, level: int) -> Iterator[Step]:
    """Yield a run's steps under a count of their own. They start from this level, and return to it."""
    for step in model.steps:
        span = Span(level, level, level + max(0, step.ram.peak - model.steps[-1].ram.end))
        if peak := step.peak_at:
            callers = (at if at.function else replace(at, execution_count=count) for at in peak.callers)
            peak = replace(peak, callers=tuple(callers), others=())
        yield replace(step, execution_count=count, spans={RAM: span}, heap=None, peak_at=peak)

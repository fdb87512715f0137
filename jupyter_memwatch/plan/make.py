"""From a notebook's cells and the record of its run to the plan."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from itertools import combinations

from jupyter_memwatch.messages import CellChange, CellPeak, Forecast, Plan, PlannedEdit, Splice
from jupyter_memwatch.mistakes import propose
from jupyter_memwatch.mistakes.base import Safety, Suggestion, edited
from jupyter_memwatch.mistakes.evidence import Evidence
from jupyter_memwatch.model import Finding
from jupyter_memwatch.plan.advice import advice
from jupyter_memwatch.plan.choice import choose
from jupyter_memwatch.plan.forecast import levels
from jupyter_memwatch.plan.on_gpu import GpuPlan
from jupyter_memwatch.source.script import CellText, CodeCell
from jupyter_memwatch.text import format_size

_FEW_EDITS = 6  # up to this many, every subset gets a forecast
_NOTABLE = 0.1  # of the expected peak; a narrower range says nothing that "about" does not
_BLIND = "unless a later cell needs it"
_BLIND_CAUTION = "The notebook can't be read from here. A later cell that uses a deleted name would fail."
_CAUTIONS = {
    Safety.EXACT: "",
    Safety.RUN_ALL: "Rerunning one cell alone may then fail, or give other values.",
    Safety.UNSURE: "It is meant to keep the results, but only a run can show that.",
    Safety.CHANGES_VALUES: "Results may differ, and later code may not expect that.",
}


def make_plan(
    evidence: Evidence, findings: Sequence[Finding] = (), notes: Sequence[str] = (), *, is_whole: bool = True
) -> Plan:
    """Without `is_whole`, cells that are not known may follow."""
    cells = [one.cell for one in evidence.script.cells]
    if not evidence.steps:
        return Plan(recorded_peak=0, expected_peak=0, notes=("No cell has moved much memory while watched.",))
    edits = choose(evidence, propose(evidence))
    if gpu := GpuPlan.of(evidence):
        edits = sorted([*edits, *gpu.edits(edits)], key=lambda edit: not edit.exact)
    ran = [cell for cell in evidence.script.cells if cell.cell.execution_count and not cell.cell.is_fixed]
    recorded = _cell_peaks(evidence, ran, [])
    forecasts = {some: _cell_peaks(evidence, ran, [edits[at] for at in some]) for some in _subsets(edits)}
    expected = [forecasts[tuple(range(count))] for count in range(1, len(edits) + 1)]
    final = expected[-1] if edits else recorded
    if asked := [placed.step.asked for placed in evidence.steps if placed.step.ran_out]:
        more = f" They leave out the {format_size(max(asked))} that it asked for." * any(asked)
        notes = [*notes, f"A cell ran out of memory, so the true peak is higher than the figures here.{more}"]
    may_stay = int(min(max((edit.effect.may_stay for edit in edits), default=0), max(recorded) - max(final)))
    peaks = zip(ran, recorded, final, strict=True)
    return Plan(
        recorded_peak=max(recorded),
        expected_peak=max(final),
        edits=tuple(
            _planned(cells, edit, max(peaks), is_whole=is_whole)
            for edit, peaks in zip(edits, expected, strict=True)
        ),
        forecasts=tuple(
            Forecast(some, peaks, gpu.peak([edits[at] for at in some]) if gpu else None)
            for some, peaks in forecasts.items()
        ),
        recorded_vram=gpu.peak([]) if gpu else None,
        expected_vram=gpu.peak(edits) if gpu else None,
        cells=tuple(CellPeak(one.cell.cell_id, one.cell.label, *pair) for one, *pair in peaks),
        advice=advice(evidence, edits, findings),
        notes=tuple(notes),
        may_stay=may_stay if may_stay >= _NOTABLE * max(final) else 0,
        ran_out=bool(asked),
    )


def changes(cells: Sequence[CodeCell], old: Sequence[str], new: Sequence[str]) -> Iterator[CellChange]:
    for cell, before, after in zip(cells, old, new, strict=True):
        if before != after:
            lines = list(difflib.unified_diff(before.splitlines(), after.splitlines(), n=1, lineterm=""))
            diff = "\n".join(" …" if line.startswith("@@") else line for line in lines[3:])
            yield CellChange(cell.cell_id, cell.label, before, after, diff)


def _planned(
    cells: Sequence[CodeCell], edit: Suggestion, expected_peak: int, *, is_whole: bool
) -> PlannedEdit:
    sources = [cell.source for cell in cells]
    is_blind = not is_whole and edit.unbinds_a_global
    safety = max(edit.safety, Safety.UNSURE) if is_blind else edit.safety
    return PlannedEdit(
        kind=edit.kind,
        summary=edit.text,
        names=tuple(sorted(edit.names)),
        exact=safety is Safety.EXACT,
        safety=_BLIND if is_blind and safety is Safety.UNSURE else safety.words,
        caution=_BLIND_CAUTION if is_blind and safety is Safety.UNSURE else _CAUTIONS[safety],
        changes=tuple(changes(cells, sources, edited(sources, [edit]))),
        splices=tuple(Splice(cells[one.cell].cell_id, *astuple(one)[1:]) for one in edit.replacements),
        expected_peak=expected_peak,
    )


def _subsets(edits: Sequence[Suggestion]) -> list[tuple[int, ...]]:
    """List the choices to forecast. A long plan gets its prefixes, and each edit alone or after Apply all."""
    indexes = range(len(edits))
    if len(edits) <= _FEW_EDITS:
        return [subset for last in indexes for subset in combinations(indexes, last + 1)]
    exact = {index for index in indexes if edits[index].exact}
    likely = (subset for index in indexes for subset in (indexes[: index + 1], {index}, exact | {index}))
    return sorted({tuple(sorted(subset)) for subset in likely})


def _cell_peaks(evidence: Evidence, cells: list[CellText], edits: list[Suggestion]) -> tuple[int, ...]:
    """Return each cell's peak. One that moved no memory stays at the level that the last one left."""
    level = evidence.steps[0].step.ram.start
    highest: dict[CellText, float] = {}
    ends: dict[CellText, float] = {}
    for placed, (peak, end) in zip(evidence.steps, levels(evidence, edits), strict=True):
        cell = placed.statements[0].cell
        unknown = placed.rise - placed.step.rise  # the guess for a statement that ran out
        highest[cell], ends[cell] = max(highest.get(cell, 0), peak - unknown, end), end
    peaks = []
    for cell in cells:
        peaks.append(int(highest.get(cell, level)))
        level = int(ends.get(cell, level))
    return tuple(peaks)

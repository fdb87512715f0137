"""`peak`, `blowup`, `sparse` and `strings`: a line that spiked, or that took far more than it needs."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import replace

from jupyter_memwatch import libraries
from jupyter_memwatch.heap import safe
from jupyter_memwatch.libraries.errors import trace_of
from jupyter_memwatch.mistakes.base import Blame
from jupyter_memwatch.model import Cell, Command, PeakAt, Remedy
from jupyter_memwatch.peaks.steps import Step
from jupyter_memwatch.peaks.words import describe_place
from jupyter_memwatch.plan.cards import MORE_TO_TRY, Explanation
from jupyter_memwatch.rules.base import (
    Claim,
    Holds,
    Rule,
    card,
    origin_of,
    overflow_remedies,
    peak_in,
    rise_in,
    until_rerun,
)
from jupyter_memwatch.rules.facts import Facts
from jupyter_memwatch.text import format_size
from jupyter_memwatch.training.advice import Ways

_MAX_LINES = 3  # of a cell
_SPIKE_SHARE = 0.1  # of the cell's peak; a smaller spike would not be what kills the kernel
_OVERFLOW = "If it must run as it is with less RAM, let what doesn't fit go to disk:"
_PLAN = Command("plan").remedy("For the edits that lower the notebook's peak:")


class Peak(Rule):
    def on_cell_end(self, facts: Facts, cell: Cell) -> Iterator[Claim]:
        highest = cell.peak_at
        if highest is None or highest.failed or _was_stopped_in_a_step(facts):
            return
        available = facts.readings.ram().available
        has_spiked = cell.spike >= _SPIKE_SHARE * cell.ram.peak and facts.matters(cell.spike, available)
        # Several statements can start on one line, and each line gets one card.
        by_line = {step.line: step for step in sorted(facts.steps(), key=lambda step: step.rise)}
        ranked = sorted(by_line.values(), key=lambda step: (step.line != highest.top_level_line, -step.rise))
        for step in ranked[:_MAX_LINES]:
            is_spike = has_spiked and step.line == highest.top_level_line
            peak = None if step.call.startswith("import ") else step.peak_at
            # The lines under a statement may split its rise between them.
            if peak and (is_spike or facts.matters(step.rise, available)):
                explanation = facts.explain(step)
                is_much = 3 * step.rise >= cell.ram.peak or explanation.diagnosis.kind == "sparse"
                is_notable = explanation.is_notable and is_much and not _trains(cell)
                is_unexplained = (is_spike or is_notable) and not _is_a_training_step(facts, step)
                if is_unexplained or explanation.diagnosis.blame is Blame.WASTE:
                    yield _claim(facts, cell, peak, explanation)


def _trains(cell: Cell) -> bool:
    """A framework's first steps take much memory whatever the data, and have findings of their own."""
    return any(run.kind == "fit" and run.framework != "sklearn" for run in cell.runs)


def _was_stopped_in_a_step(facts: Facts) -> bool:
    """The guard's card describes that step."""
    error = facts.error if facts.readings.protection.message else None
    return error is not None and isinstance(libraries.call_in(trace_of(error), facts.namespace), Ways)


def _is_a_training_step(facts: Facts, step: Step) -> bool:
    """Such a peak has a card of its own, with its parts."""
    inside = (one.parts for one in facts.training.in_cell if step.covers(one.at))
    return any(parts.accounts_for(step.ram) for parts in inside)


def _ways_on(facts: Facts, explanation: Explanation) -> list[Remedy]:
    """Lead to the plan only if it has an edit for this peak, and to overflow if no edit is known."""
    ways = [*explanation.remedies, *[MORE_TO_TRY] * explanation.has_trials]
    ways += [*[_PLAN] * (explanation.has_plan and facts.planner.fits())]
    has_code = any(one.code and not one.action for one in ways)
    return [*ways, *(() if has_code else overflow_remedies(facts, _OVERFLOW))]


def _claim(facts: Facts, cell: Cell, peak: PeakAt, explanation: Explanation) -> Claim:
    diagnosis, is_waste = explanation.diagnosis, explanation.diagnosis.blame is Blame.WASTE
    count = cell.execution_count
    ran = "" if count in (None, peak.execution_count) else f" in cell {count},"
    top = cell.ram.peak if cell.peak_at and cell.peak_at.top_level_line == peak.top_level_line else peak.top
    is_about_it = is_waste or (diagnosis.kind == "sparse" and any(one.code for one in explanation.remedies))
    names = diagnosis.names or tuple(_made_on(facts, cell, peak.top_level_line) if is_about_it else ())
    finding = card(
        f"{diagnosis.kind}:{cell.serial}:{peak.top_level_line}",
        f"Peak {format_size(top)}{ran} {describe_place(peak)}: {peak.source}\n{diagnosis.cause}",
        *_ways_on(facts, explanation),
        origin=origin_of(peak, cell),
        gain=max(peak.rise, cell.spike) if is_waste or explanation.is_notable else cell.spike,
    )
    finding = replace(finding, names=names, cause=diagnosis.cause, peaked_in=cell.serial)
    # Waste is the cause of what it made, and of the rise. A mere spike covers nothing.
    covers = frozenset(names if is_about_it else ()) | rise_in(cell if is_waste else None)
    holds = until_rerun(cell, _while_its_results_last(facts, cell))
    return Claim(
        finding, holds, peak_in(cell), covers, removes_the_data=any(one.code for one in explanation.remedies)
    )


def _made_on(facts: Facts, cell: Cell, line: int) -> Iterator[str]:
    for name in facts.variables.large:
        origin = facts.lineage.origin(name)
        if origin and (origin.execution_count, origin.line) == (cell.execution_count, line):
            yield name


def _while_its_results_last(facts: Facts, cell: Cell) -> Holds:
    """Keep the card while some variable still comes from the cell, since its next run would peak again."""
    present = [name for name in facts.lineage.touched if name in facts.namespace]
    data = [name for name in present if not safe.is_a(facts.namespace[name], type(sys))]
    before = {name: facts.identity([name]) for name in sorted(data or present)[:8]}

    # A call may have changed a variable in place, and what is made from that comes from the cell too.
    origins = {name: facts.lineage.origin(name) for name in before}

    def comes_from_it(now: Facts, name: str) -> bool:
        steps = now.lineage.lineage(name) if name in now.namespace else ()
        is_derived = any(
            step.execution_count == cell.execution_count or step == origins[name] for step in steps
        )
        return is_derived or now.identity([name]) == before[name]

    return lambda now: any(comes_from_it(now, name) for name in before)

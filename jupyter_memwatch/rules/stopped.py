"""`guard`: the guard stopped a cell. `growth`: what that cell made is still in memory."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from jupyter_memwatch import libraries
from jupyter_memwatch.libraries.errors import trace_of
from jupyter_memwatch.model import RAM, Cell, Origin
from jupyter_memwatch.rules.base import (
    DELETE,
    Claim,
    Rule,
    card,
    data_card,
    for_a_while,
    offer,
    overflow_remedies,
    rise_in,
    until_rerun,
)
from jupyter_memwatch.rules.facts import Facts
from jupyter_memwatch.rules.failed_step import failed_step
from jupyter_memwatch.text import cell_name, format_size


class Stopped(Rule):
    _latest = ""  # the id of the one `guard` finding that still holds

    def wants_full_scan(self, facts: Facts, cell: Cell) -> bool:
        return _was_stopped(facts)

    def on_cell_end(self, facts: Facts, cell: Cell) -> Iterator[Claim]:
        if not _was_stopped(facts):
            return
        protection = facts.readings.protection
        if protection.message and protection.mode == "stop":
            yield self._stop(facts, cell)
        if not facts.variables.listed:
            return
        before = {one.name: one.bytes for one in facts.variables_before.listed}
        growth = {one.name: one.bytes - before.get(one.name, 0) for one in facts.variables.listed}
        variable = max(facts.variables.listed, key=lambda one: growth[one.name])
        name, grown = variable.name, growth[variable.name]
        if grown < facts.min_bytes:  # it grew in a function, so the traceback has it, and has its own card
            return
        message = f"{name} had grown by {format_size(grown)} when the guard stopped the cell."
        delete = offer(DELETE, "free", [name], variable.reclaimable)
        finding = data_card(facts, "growth:stopped", [name], message, delete, gain=grown)
        finding = replace(finding, urgent=True)
        half = variable.bytes / 2
        holds = until_rerun(cell, lambda now: name in now.namespace and now.variables.size(name) > half)
        yield Claim(finding, holds, covers=rise_in(cell), quotes=True, show_at_once=True, is_unfinished=True)

    def _stop(self, facts: Facts, cell: Cell) -> Claim:
        key = self._latest = f"guard:{cell.serial}"
        line, source = cell.peak_line or 1, cell.peak_source or cell.title
        message = f"The guard stopped {cell_name(cell.execution_count)}, near the limit."
        remedies = list(overflow_remedies(facts))
        # A refused allocation has an error's card, which describes the step.
        trace = (
            trace_of(facts.error)
            if facts.error is not None and not libraries.shortage_in(facts.error)
            else ()
        )
        if step := failed_step(facts, trace, RAM):
            message, remedies = f"{message} {step.cause}", [*step.let_go, *step.remedies, *remedies]
        finding = card(key, message, *remedies, urgent=True)
        origin = Origin(cell.execution_count, cell.cell_id, line, source)
        finding = replace(finding, origin=origin, failed_in=cell.cell_id, by_guard=True)
        return Claim(finding, for_a_while(cell, lambda _: self._latest == key), show_at_once=step is not None)


def _was_stopped(facts: Facts) -> bool:
    if facts.error is None:
        return False
    protection = facts.readings.protection
    return bool(protection.message or (protection.refused and libraries.shortage_in(facts.error)))

"""`growth`: a statement that ran again built its new value while the name still held the old one."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from jupyter_memwatch.model import Cell, Finding, Remedy, Variable
from jupyter_memwatch.rules.base import Claim, Holds, Rule, data_card, peak_in, until_rerun
from jupyter_memwatch.rules.facts import Facts
from jupyter_memwatch.text import format_size, in_cell


class Rerun(Rule):
    def on_cell_end(self, facts: Facts, cell: Cell) -> Iterator[Claim]:
        for new in facts.variables.listed if facts.scan else ():
            old = facts.variables_before.get(new.name) if new.name in facts.lineage.touched else None
            if old and (finding := _finding(facts, cell, old, new)):
                yield Claim(finding, until_rerun(cell, _while_same(facts, new.name)), covers=peak_in(cell))


def _while_same(facts: Facts, name: str) -> Holds:
    before = facts.identity([name])
    return lambda now: now.identity([name]) == before


def _finding(facts: Facts, cell: Cell, old: Variable, new: Variable) -> Finding | None:
    was, now, name, overlap = old.origin, new.origin, new.name, min(old.bytes, new.bytes)
    if was is None or now is None or was == now or now.execution_count != cell.execution_count:
        return None
    if was.source != now.source and (was.cell_id is None or was.cell_id != now.cell_id):
        return None
    if cell.peak_line not in (None, now.line) or cell.ram.peak - cell.ram.end < 0.8 * overlap:
        return None
    if overlap < facts.min_bytes or not facts.source or not (found := facts.source.statement_at(now.line)):
        return None
    statement, text = found
    so_far = facts.source.statements[: facts.source.statements.index(statement) + 1]
    uses = sum(isinstance(node, ast.Name) and node.id == name for one in so_far for node in ast.walk(one))
    # Any other use up to here has dropped the old value already, or needs it.
    if uses != 1 or not isinstance(statement, ast.Assign | ast.AnnAssign):
        return None
    if not facts.matters(overlap, facts.readings.ram().available):
        return None
    message = (
        f"The old {name}, {format_size(old.bytes)}, stayed in memory while the new one was made"
        f"{in_cell(now)}, so running it again peaked at {format_size(cell.ram.peak)}."
    )
    remedy = Remedy("Let go of the old value first:", f"{name} = None\n{text}")
    return data_card(facts, "growth:rerun", [name], message, remedy, gain=overlap)

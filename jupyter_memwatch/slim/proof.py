"""A proof needs more than equal results: the edited lines ran, and what they affect was compared."""

from __future__ import annotations

import ast
import difflib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from jupyter_memwatch.mistakes.base import Safety, Suggestion
from jupyter_memwatch.mistakes.evidence import Evidence
from jupyter_memwatch.runner.compare import Comparison
from jupyter_memwatch.runner.inside.lines import Lines
from jupyter_memwatch.runner.trial import Trial
from jupyter_memwatch.source.names import EVERY_NAME, Function
from jupyter_memwatch.source.script import CodeCell, Script, Statement, blocks_of

_COMPUTE_NOTHING = ("del", "display")


def edited_lines(old: Sequence[str], new: Sequence[str]) -> list[Lines]:
    """Return the new or changed statements that may not run even if their cell does."""
    changed = [_changed_lines(*pair) for pair in zip(old, new, strict=True)]
    found = []
    for statement in Script(map(CodeCell, new)).statements.values():
        node, cell, blocks = statement.node, statement.cell.index, blocks_of(statement.node)
        last = max(node.lineno, blocks[0][0].lineno - 1) if blocks else statement.last_line
        if changed[cell].isdisjoint(range(statement.first_line, last + 1)):
            continue
        if isinstance(node, Function):  # a new decorator
            found.append((cell, node.body[0].lineno, statement.last_line))
        elif statement.parent:
            found.append((cell, statement.first_line, last))
    return found


def _changed_lines(old: str, new: str) -> set[int]:
    """A line that was only indented, under a new `with`, has not changed."""
    if old == new:
        return set()
    before, after = ([line.strip() for line in text.split("\n")] for text in (old, new))
    changes = difflib.SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
    return {line + 1 for tag, _, _, start, end in changes if tag != "equal" for line in range(start, end)}


@dataclass
class _Reach:
    made: set[str] = field(default_factory=set)  # the variables that the edited code itself makes
    names: set[str] = field(default_factory=set)
    cells: set[int] = field(default_factory=set)


def uncompared(edit: Suggestion, evidence: Evidence, comparison: Comparison, trial: Trial) -> str | None:
    """Name something that the edit can affect, and that could not be compared."""
    if edit.kind in _COMPUTE_NOTHING or not (comparison.gaps or trial.contacts):
        return None
    reach = _reach(edit, evidence, set(trial.variables))
    if edit.safety <= Safety.RUN_ALL:  # it is sure to keep what it makes, and so all that follows
        reach = _Reach(names=reach.made)
    for gap in comparison.gaps:
        subject = gap.subject
        if subject.name in reach.names if subject.kind == "variable" else subject.cell in reach.cells:
            return f"{gap}."
    sent = (address for address, cell in trial.contacts.items() if cell >= min(reach.cells, default=cell + 1))
    return next((f"What is sent to {address} can't be compared." for address in sent), None)


def _reach(edit: Suggestion, evidence: Evidence, variables: set[str]) -> _Reach:
    """Follow the names from the edit to the notebook's end. Any call may change what it is given."""
    edited = {statement.position for statement in _edited_statements(edit, evidence.script)}
    reach, functions = _Reach(), set[str]()
    for statement in evidence.script.top[min(edited) :]:
        flow, is_edited = evidence.flows[statement.position], statement.position in edited
        is_reached = EVERY_NAME in flow.reads or not reach.names.isdisjoint(flow.reads)
        may_be_read = (evidence.liveness.is_pinned(one, statement) for one in reach.names - functions)
        if not (is_edited or is_reached or any(may_be_read)):
            continue
        reach.names |= flow.changes
        if isinstance(statement.node, Function | ast.ClassDef):
            functions |= flow.changes if is_edited or functions & flow.reads else set()
            continue
        reach.names |= flow.reads & variables
        reach.cells.add(statement.cell.index)
        if is_edited or functions & flow.reads:
            reach.made |= flow.changes
    return reach


def _edited_statements(edit: Suggestion, script: Script) -> Iterator[Statement]:
    yield edit.at
    for change in edit.replacements:
        for statement in script.top:
            cell, node = statement.cell, statement.node
            if cell.index == change.cell and cell.start(node) <= change.start <= cell.end(node):
                yield statement

"""An edit: a few replacements in the cells' text, and what they are expected to do to memory."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import groupby

from jupyter_memwatch.source.script import Statement

WHOLE = ""  # as a part of memory: all of it


class Safety(IntEnum):
    """How sure it is that an edit keeps the notebook's results. Lower is safer."""

    EXACT = 0  # the same values, and every cell can still be rerun alone
    RUN_ALL = 1  # the same values from top to bottom, but some cell can't be rerun alone
    UNSURE = 2  # meant to keep the values, but only a run can show it
    CHANGES_VALUES = 3

    @property
    def words(self) -> str:
        return ("exact", "same results on Run All", "may change values", "changes values")[self]


@dataclass(frozen=True)
class Replacement:
    cell: int
    start: int
    end: int
    text: str
    rank: int = 0  # orders insertions at one place
    deletes: str = ""  # a name that follows the text, so that several can share one `del`


@dataclass(frozen=True)
class Shrink:
    """A name's memory is smaller, and so is that of whatever is computed from it."""

    position: int  # from the end of this top-level statement
    name: str
    factors: Mapping[str, float]  # by part
    at_once: bool = True  # false if the statement first makes it at its full size


@dataclass(frozen=True, kw_only=True)
class Effect:
    """Positions count top-level statements. Visits count those that were recorded."""

    releases: Sequence[tuple[int, str]] = ()  # a holder lets go before the statement at this position
    reuses: Sequence[tuple[int, str]] = ()  # or during it
    shrinks: Sequence[Shrink] = ()
    cuts: Mapping[tuple[int, str], float] = field(default_factory=dict)  # off a visit's rise, by cause
    scales: Mapping[tuple[int, str], float] = field(default_factory=dict)  # of a visit's rise, by cause
    no_workers_from: int | None = None  # a visit


@dataclass(frozen=True, kw_only=True, eq=False)
class Edit:
    kind: str
    summary: str
    safety: Safety
    at: Statement
    replacements: Sequence[Replacement]
    effect: Effect
    claims: frozenset[Hashable] = frozenset()  # no other edit may claim or need these
    needs: frozenset[Hashable] = frozenset()
    may_slow: bool = False

    @property
    def exact(self) -> bool:
        return self.safety is Safety.EXACT

    @property
    def key(self) -> tuple[int, str]:
        """Stays the same when other edits move the lines."""
        return self.at.cell.index, self.summary

    def conflicts_with(self, other: Edit) -> bool:
        return bool(self.claims & (other.claims | other.needs) or self.needs & other.claims)


def applied(sources: Sequence[str], edits: Iterable[Edit]) -> list[str]:
    """The cells with these edits, which must not conflict."""
    result = list(sources)
    every = (one for edit in edits for one in edit.replacements)
    ordered = sorted(every, key=lambda one: (one.cell, one.start, one.end, one.rank, one.text, one.deletes))
    for cell, replacements in groupby(ordered, key=lambda one: one.cell):
        source, pieces, done = sources[cell], [], 0
        newline = "\r\n" if "\r\n" in source else "\n"
        for (start, end, text), same in groupby(replacements, key=lambda one: (one.start, one.end, one.text)):
            if deleted := ", ".join(one.deletes for one in same if one.deletes):
                text = text.format(deleted)
            pieces += [source[done:start], text.replace("\r\n", "\n").replace("\n", newline)]
            done = end
        result[cell] = "".join(pieces) + source[done:]
    return result


def replacing(statement: Statement, node: ast.stmt | ast.expr | ast.keyword, text: str) -> Replacement:
    cell = statement.cell
    return Replacement(cell.index, cell.start(node), cell.end(node), text)


def inserting(statement: Statement, offset: int, text: str) -> Replacement:
    return Replacement(statement.cell.index, offset, offset, text)


def lines_before(statement: Statement, *lines: str) -> Replacement:
    """Only for a statement that starts its line."""
    text = "".join(f"{statement.indent}{line}\n" for line in lines)
    return inserting(statement, statement.cell.line_start(statement.first_line), text)


def lines_after(statement: Statement, *lines: str) -> Replacement:
    """Only for a statement that ends its line. A comment on that line stays where it is."""
    offset = statement.cell.line_end(statement.last_line)
    text = "".join(f"\n{statement.indent}{line}" for line in lines)
    innermost_first = -2 * len(list(statement.ancestors)) + 1000
    return Replacement(statement.cell.index, offset, offset, text, rank=innermost_first)


def with_keyword(statement: Statement, call: ast.Call, argument: str) -> Replacement:
    """Adds an argument after a call's last one."""
    cell = statement.cell
    close = cell.end(call) - 1
    given: list[ast.expr | ast.keyword] = [*call.args, *call.keywords]
    if not given:
        return inserting(statement, close, argument)
    last = max(map(cell.end, given))
    rest = cell.text[last:close]
    # A node's range leaves out the parentheses around it.
    return inserting(statement, last + rest.partition("#")[0].rfind(")") + 1, f", {argument}")


def as_operand(statement: Statement, node: ast.expr) -> str:
    """An expression's code, in parentheses unless `.method()` can follow it as it is."""
    code = statement.cell.code(node)
    is_atom = isinstance(node, ast.Name | ast.Attribute | ast.Call | ast.Subscript)
    return code if is_atom and not _needs_brackets(code) else f"({code})"


def as_value(statement: Statement, node: ast.expr) -> str:
    """An expression's code, fit to stand right of an equals sign."""
    code = statement.cell.code(node)
    return f"({code})" if _needs_brackets(code) or isinstance(node, ast.NamedExpr) else code


def _needs_brackets(code: str) -> bool:
    """Whether it may break a line outside its own brackets."""
    return "\n" in code


def rewriting(statement: Statement) -> frozenset[Hashable]:
    """What an edit claims when it changes the text of a statement."""
    return frozenset([("text", statement)])


def adding_beside(statement: Statement) -> frozenset[Hashable]:
    """What an edit needs when it adds a line at a statement's indent."""
    return frozenset([("indent", statement)])


def has_comment(statement: Statement, node: ast.stmt | ast.expr) -> bool:
    """Whether rebuilding this code from its parts might lose one."""
    return "#" in statement.cell.code(node)

"""The one way to change a cell: new text for ranges of the old, so that the rest keeps its layout."""

from __future__ import annotations

import ast
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from jupyter_memwatch.source.cell import Source
from jupyter_memwatch.source.script import CellText, Script, Statement

_SHORT_CELL = 12  # lines


@dataclass(frozen=True)
class Replacement:
    cell: int
    start: int
    end: int
    text: str
    rank: int = 0  # orders insertions at one place
    deletes: str = ""  # a name that follows the text, so that several can share one `del`


def applied(sources: Sequence[str], every: Iterable[Replacement]) -> list[str]:
    """Return the cells with these replacements, which must not overlap."""
    result = list(sources)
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


def excerpt(script: Script, replacements: Sequence[Replacement], *, whole_if_short: bool = False) -> str:
    """Return the statements that change, as they then read. A short cell, given whole, is easier to paste."""
    cells = [script.cells[index] for index in sorted({one.cell for one in replacements})]
    parts = []
    for cell in cells:
        own = [one for one in replacements if one.cell == cell.index]
        is_whole = whole_if_short and len(cell.lines) <= _SHORT_CELL
        code = _lines_with(cell, own, [1, len(cell.lines)]) if is_whole else _least_code(script, cell, own)
        parts.append(f"# In {cell.cell.label}:\n{code}" if cells[1:] else code)
    return "\n\n".join(parts)


def _least_code(script: Script, cell: CellText, replacements: Sequence[Replacement]) -> str:
    """Take in the blocks around the first change until the lines can stand alone."""
    lines = [cell.text.count("\n", 0, offset) + 1 for one in replacements for offset in (one.start, one.end)]
    changed = [one for line in sorted(lines) for one in script.on_line(cell, line)]
    lines += (line for one in changed for line in (one.first_line, one.last_line))
    code = _lines_with(cell, replacements, lines)
    for outer in changed[0].ancestors if changed else ():
        if not code[:1].isspace() and Source(code).statements:
            break
        code = _lines_with(cell, replacements, [*lines, outer.first_line, outer.last_line])
    return code


def _lines_with(cell: CellText, replacements: Sequence[Replacement], lines: Sequence[int]) -> str:
    start, end = cell.line_start(min(lines)), cell.line_end(max(lines))
    moved = (replace(one, cell=0, start=one.start - start, end=one.end - start) for one in replacements)
    return textwrap.dedent(applied([cell.text[start:end]], moved)[0].replace("\r\n", "\n")).strip("\n")


def replacing(statement: Statement, node: ast.stmt | ast.expr | ast.keyword, text: str) -> Replacement:
    cell = statement.cell
    return Replacement(cell.index, cell.start(node), cell.end(node), text)


def inserting(statement: Statement, offset: int, text: str) -> Replacement:
    return Replacement(statement.cell.index, offset, offset, text)


def lines_before(statement: Statement, *lines: str) -> Replacement:
    """Add lines above a statement that starts its line."""
    text = "".join(f"{statement.indent}{line}\n" for line in lines)
    return inserting(statement, statement.cell.line_start(statement.first_line), text)


def lines_after(statement: Statement, *lines: str) -> Replacement:
    """Add lines below a statement that ends its line. A comment on that line stays where it is."""
    offset = statement.cell.line_end(statement.last_line)
    text = "".join(f"\n{statement.indent}{line}" for line in lines)
    innermost_first = -2 * len(list(statement.ancestors)) + 1000
    return Replacement(statement.cell.index, offset, offset, text, rank=innermost_first)


def with_keywords(statement: Statement, call: ast.Call, **values: str) -> list[Replacement]:
    """Set a call's keywords. New ones go after its last argument."""
    cell = statement.cell
    present = (one for one in call.keywords if one.arg in values)
    changes = [replacing(statement, one.value, values.pop(one.arg or "")) for one in present]
    added, close = ", ".join(f"{name}={code}" for name, code in values.items()), cell.end(call) - 1
    given: list[ast.expr | ast.keyword] = [*call.args, *call.keywords]
    if not (given and added):
        return [*changes, inserting(statement, close, added)]
    last = max(map(cell.end, given))
    # A node's range leaves out the parentheses around it.
    offset = last + cell.text[last:close].partition("#")[0].rfind(")") + 1
    return [*changes, inserting(statement, offset, f", {added}")]


def as_operand(statement: Statement, node: ast.expr) -> str:
    """Return an expression's code, in parentheses unless `.method()` can follow it as it is."""
    code = statement.cell.code(node)
    is_atom = isinstance(node, ast.Name | ast.Attribute | ast.Call | ast.Subscript)
    return code if is_atom and "\n" not in code else f"({code})"


def as_value(statement: Statement, node: ast.expr) -> str:
    """Return an expression's code, fit to stand right of an equals sign. A line break needs parentheses."""
    code = statement.cell.code(node)
    return f"({code})" if "\n" in code or isinstance(node, ast.NamedExpr) else code


def has_comment(statement: Statement, node: ast.stmt | ast.expr) -> bool:
    """Tell whether rebuilding this code from its parts might lose one."""
    return "#" in statement.cell.code(node)

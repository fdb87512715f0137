"""A notebook's code cells as one program, with each statement's place in the text as typed."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import count

from jupyter_memwatch.source.cell import Source
from jupyter_memwatch.source.names import Function, all_nodes, parameters, stored

_MAX_DEPTH = 100  # of a syntax tree, so that reading it stays within Python's limit on recursion
_MAX_KEPT = 10_000  # characters; the tree of a longer cell takes too much memory to keep
_RETURN_NONE = ("print", "display", "plt.show")
_RUNS_ITS_BODY = re.compile(r"\s*%%(time|capture|memwatch|prun)\b[^\n]*\n")
# IPython strips indents and prompts from such cells, so Python's columns are not the typed ones.
_RESHAPED = re.compile(r"\A(\s*\n)?([ \t]+\S|>>>|In \[)|\r(?!\n)|\f")


@dataclass(frozen=True)
class CodeCell:
    source: str
    label: str = ""
    cell_id: str | None = None
    execution_count: int | None = None  # of the recorded run of this very source
    may_stop: bool = False  # it is expected to raise, or may be skipped, so nothing in it is sure to run
    is_fixed: bool = False  # it is known, but can't be edited
    # What else the record calls it: other counts, or a file's path.
    aliases: tuple[int | str | None, ...] = ()


@lru_cache(maxsize=512)
def _parsed(text: str, _occurrence: int) -> tuple[list[ast.stmt], bool]:
    """Return a cell's statements, on their typed lines, and whether their columns are the typed ones too.

    Two cells that read the same need nodes of their own, so they differ in `_occurrence`.
    """
    source = Source(text)
    while _RUNS_ITS_BODY.match(source.text):
        source = source.body()
    body, typed_line = [] if _is_too_deep(source.statements) else source.statements, cache(source.typed_line)
    for node in (node for statement in body for node in ast.walk(statement)):
        if isinstance(node, ast.stmt | ast.expr | ast.keyword):
            node.lineno, node.end_lineno = typed_line(node.lineno), typed_line(node.end_lineno or 0)
    return body, not (_RESHAPED.search(source.text) or source.text.lstrip().startswith("%%"))


class CellText:
    def __init__(self, index: int, cell: CodeCell, occurrence: int) -> None:
        self.index, self.cell, self.text = index, cell, cell.source
        self.lines = self.text.split("\n")
        self.statements: list[Statement] = []  # all of them, in the order of the text
        parse = _parsed if len(self.text) <= _MAX_KEPT else _parsed.__wrapped__
        self.body, has_true_columns = parse(self.text, occurrence)
        self.is_editable = has_true_columns and not (cell.is_fixed or cell.may_stop)

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.text))]

    def line_start(self, line: int) -> int:
        return self._line_starts[line - 1]

    def line_end(self, line: int) -> int:
        return self.line_start(line) + len(self.lines[line - 1].removesuffix("\r"))

    def is_continued(self, line: int) -> bool:
        return line > 0 and self.lines[line - 1].rstrip("\r").endswith("\\")

    def start(self, node: ast.stmt | ast.expr | ast.keyword) -> int:
        return self._offset(node.lineno, node.col_offset)

    def end(self, node: ast.stmt | ast.expr | ast.keyword) -> int:
        return self._offset(node.end_lineno or 0, node.end_col_offset or 0)

    def code(self, node: ast.stmt | ast.expr | ast.keyword) -> str:
        return self.text[self.start(node) : self.end(node)]

    def code_with(self, outer: ast.stmt | ast.expr, inner: ast.stmt | ast.expr, code: str) -> str:
        """Return an expression's code, with other code in place of one of its parts."""
        before = self.text[self.start(outer) : self.start(inner)]
        return before + code + self.text[self.end(inner) : self.end(outer)]

    def _offset(self, line: int, column: int) -> int:
        """Python counts columns in UTF-8 bytes."""
        return self.line_start(line) + len(self.lines[line - 1].encode()[:column].decode(errors="ignore"))


@dataclass(eq=False)
class Statement:
    node: ast.stmt
    cell: CellText
    block: Sequence[ast.stmt]  # itself and its siblings; at the top level, its cell's statements
    parent: Statement | None
    position: int  # of its top-level statement, among all the notebook's

    @property
    def ancestors(self) -> Iterator[Statement]:
        if self.parent:
            yield self.parent
            yield from self.parent.ancestors

    @cached_property
    def scope(self) -> Statement | None:
        """Return the function or class that it is in."""
        return next((one for one in self.ancestors if isinstance(one.node, Function | ast.ClassDef)), None)

    @property
    def first_line(self) -> int:
        return min(one.lineno for one in (self.node, *getattr(self.node, "decorator_list", ())))

    @property
    def last_line(self) -> int:
        line = self.node.end_lineno or 0
        while line < len(self.cell.lines) and self.cell.lines[line - 1].endswith("\\") and self.has_magic:
            line += 1
        return line

    @cached_property
    def has_magic(self) -> bool:
        return any(isinstance(one, ast.Name) and one.id == "get_ipython" for one in all_nodes(self.node))

    @property
    def is_editable(self) -> bool:
        """Tell whether it can be edited. After `if c:` on one line, a run can't show that it ran."""
        shares_header = self.parent is not None and self.indent is None
        return self.cell.is_editable and not self.has_magic and not shares_header

    @property
    def indent(self) -> str | None:
        """Return that of its block, or None if the block shares a line with its header."""
        first = self.block[0]
        before = self.cell.lines[first.lineno - 1].encode()[: first.col_offset].decode(errors="ignore")
        is_elif = self.cell.lines[first.lineno - 1].startswith("elif", len(before))
        is_continued = self.cell.is_continued(first.lineno - 1)
        return None if before.strip() or is_continued or (is_elif and isinstance(first, ast.If)) else before

    @property
    def starts_line(self) -> bool:
        index = self.block.index(self.node)
        if self.indent is None or self.cell.is_continued(self.node.lineno - 1):
            return False
        return index == 0 or (self.block[index - 1].end_lineno or 0) < self.node.lineno

    @property
    def ends_line(self) -> bool:
        following = self.block[self.block.index(self.node) + 1 :][:1]
        if self.indent is None or self.cell.is_continued(self.last_line):
            return False
        return not following or following[0].lineno > self.last_line

    @property
    def is_shown(self) -> bool:
        """Tell whether its value is the cell's output, which a statement after it would hide."""
        node = self.node
        if self.parent or node is not self.block[-1] or not isinstance(node, ast.Expr):
            return False
        is_none = isinstance(node.value, ast.Call) and ast.unparse(node.value.func) in _RETURN_NONE
        is_silenced = not self.has_magic and self.cell.text[self.cell.end(node) :].lstrip().startswith(";")
        return not is_none and not is_silenced

    def is_local(self, name: str) -> bool:
        return any(name in one._locals for one in self.ancestors)

    @cached_property
    def _locals(self) -> set[str]:
        return parameters(self.node) | stored(*self.node.body) if isinstance(self.node, Function) else set()

    def covers(self, line: int) -> bool:
        return self.first_line <= line <= self.last_line


class Script:
    def __init__(self, cells: Iterable[CodeCell]) -> None:
        seen = defaultdict[str, Iterator[int]](count)
        self.cells = [CellText(index, cell, next(seen[cell.source])) for index, cell in enumerate(cells)]
        self.top: list[Statement] = []
        self.statements: dict[ast.stmt, Statement] = {}  # all of them, in the order of the text
        self._mentioned: dict[str, bool] = {}
        self._by_run = {
            key: cell
            for cell in self.cells
            for key in {cell.cell.execution_count} - {None} | {*cell.cell.aliases}
        }
        for cell in self.cells:
            for node in cell.body:
                self.top.append(self._add(Statement(node, cell, cell.body, None, len(self.top))))

    def _add(self, statement: Statement) -> Statement:
        self.statements[statement.node] = statement
        statement.cell.statements.append(statement)
        for block in blocks_of(statement.node):
            for node in block:
                self._add(Statement(node, statement.cell, block, statement, statement.position))
        return statement

    def cell_of(self, run: int | str | None) -> CellText | None:
        """Return the cell that ran with this execution count, or that stands for this file."""
        return self._by_run.get(run)

    def on_line(self, cell: CellText | None, line: int) -> list[Statement]:
        """Return the innermost statements on a line."""
        found = [one for one in cell.statements if one.covers(line)] if cell else []
        parents = {one.parent for one in found}
        return [one for one in found if one not in parents]

    def onward_from(self, statement: Statement) -> Iterator[Statement]:
        """Yield a statement and the rest of its block. The top level is one block, across the cells."""
        if statement.parent:
            return map(self.statements.__getitem__, statement.block[statement.block.index(statement.node) :])
        return map(self.top.__getitem__, range(statement.position, len(self.top)))

    def back_from(self, statement: Statement) -> Iterator[Statement]:
        """Yield those above a statement in its block, the nearest first."""
        if statement.parent:
            above = statement.block[: statement.block.index(statement.node)]
            return map(self.statements.__getitem__, reversed(above))
        return map(self.top.__getitem__, reversed(range(statement.position)))

    def mentions(self, pattern: str) -> bool:
        if pattern not in self._mentioned:
            self._mentioned[pattern] = any(re.search(pattern, cell.text) for cell in self.cells)
        return self._mentioned[pattern]


def blocks_of(node: ast.stmt) -> list[list[ast.stmt]]:
    parts = (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ()))
    blocks = (getattr(part, name, None) for part in parts for name in ("body", "orelse", "finalbody"))
    return [block for block in blocks if block]


def _is_too_deep(statements: Sequence[ast.AST]) -> bool:
    level = list(statements)
    for _ in range(_MAX_DEPTH):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    return bool(level)

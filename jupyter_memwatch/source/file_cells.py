"""A script as cells: one for each line on which a top-level statement starts."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from jupyter_memwatch.source.cell import Source

_MAIN_GUARDS = ("__name__ == '__main__'", "'__main__' == __name__")


class FileCell(NamedTuple):
    line: int
    text: str  # after as many blank lines as keep its own at their numbers in the file
    nodes: list[ast.stmt]


class FileSource(Source):
    """Its compiled code has the file's line numbers, where IPython's starts at the first line of code."""

    @property
    def _leading_blanks(self) -> int:
        return 0


def file_cells(text: str, tree: ast.Module) -> list[FileCell]:
    groups: list[list[ast.stmt]] = []
    for node in _statements(tree.body):
        if groups and _first_line(node) <= (groups[-1][-1].end_lineno or 0):
            groups[-1].append(node)
        else:
            groups.append([node])
    lines = text.split("\n")
    return [_cell(lines, group) for group in groups]


def _statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Take what stands under the main guard for statements of their own, since most of the work is there."""
    for node in body:
        if (
            isinstance(node, ast.If)
            and ast.unparse(node.test) in _MAIN_GUARDS
            and node.body[0].lineno > (node.test.end_lineno or 0)
        ):
            yield from node.body
        else:
            yield node


def _first_line(node: ast.stmt) -> int:
    return min(one.lineno for one in (node, *getattr(node, "decorator_list", ())))


def _cell(lines: list[str], nodes: list[ast.stmt]) -> FileCell:
    first = _first_line(nodes[0])
    own = lines[first - 1 : nodes[-1].end_lineno]
    indent = re.split(r"\S", own[0], maxsplit=1)[0]
    return FileCell(first, "\n" * (first - 1) + "\n".join(line.removeprefix(indent) for line in own), nodes)

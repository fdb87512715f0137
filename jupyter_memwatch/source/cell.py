"""A cell as typed, and the Python that IPython makes of it."""

from __future__ import annotations

import ast
import re
from functools import cached_property

from jupyter_memwatch.source.parse import parse

ONLY_OUR_MAGICS = re.compile(r"(?:\s*(?:#|%memwatch\b|%load_ext jupyter_memwatch).*$)*\s*", re.MULTILINE)


class Source:
    def __init__(self, text: str, first_line: int = 1) -> None:
        """`first_line` is where `text` starts, if it is only a part of a cell."""
        self.text = text
        self.first_line = first_line

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @property
    def _leading_blanks(self) -> int:
        return self.text.count("\n", 0, len(self.text) - len(code)) if (code := self.text.lstrip()) else 0

    def typed_line(self, python_line: int) -> int:
        """Return where a line of the Python stands in the cell.

        IPython drops leading blank lines, and joins a magic that is continued with backslashes.
        """
        index = self._leading_blanks
        if "\\\n" not in self.text:
            return self.first_line + index + python_line - 1
        last = len(self.lines) - 1
        for python in self._python.split("\n")[: python_line - 1]:
            while index < last and self.lines[index].endswith("\\") and not python.endswith("\\"):
                index += 1
            index += 1
        return self.first_line + index

    def body(self) -> Source:
        """Return what follows the first line, as a cell magic receives it."""
        start = self._leading_blanks + 1
        return Source("\n".join(self.lines[start:]), self.first_line + start)

    def excerpt(self, node: ast.stmt) -> str:
        first, last = (self.typed_line(n) - self.first_line for n in (node.lineno, node.end_lineno or 0))
        return " ".join(line.strip() for line in self.lines[first : last + 1])

    @cached_property
    def _python(self) -> str:
        from IPython.core.inputtransformer2 import TransformerManager  # most cells are plain Python

        try:
            return str(TransformerManager().transform_cell(self.text))
        except (SyntaxError, ValueError, RuntimeError):  # such as a bad indent, or too many magics
            return self.text

    @cached_property
    def statements(self) -> list[ast.stmt]:
        """Return the top-level statements; none if the cell is not valid."""
        tree = parse(self._plain) or parse(self._python)  # transforming costs more than parsing
        return tree.body if tree else []

    def statement_at(self, line: int) -> tuple[ast.stmt, str] | None:
        """Return the top-level statement that starts on this typed line, and its whole text."""
        for node in self.statements:
            if self.typed_line(node.lineno) == line:
                python = self._plain if parse(self._plain) else self._python
                return node, ast.get_source_segment(python, node) or ""
        return None

    @property
    def _plain(self) -> str:
        return "\n".join(self.lines[self._leading_blanks :])

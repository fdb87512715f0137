"""The line that set a peak, as a library sees it when it looks for the cause and writes the remedy."""

from __future__ import annotations

import ast
import re
import sys
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.heap.names import parse_name
from jupyter_memwatch.heap.slots import resolve
from jupyter_memwatch.model import PeakAt, Remedy, Value
from jupyter_memwatch.source.parse import parse
from jupyter_memwatch.text import format_size

_BLOWUP = 5  # times its inputs
_SHORT_CELL = 12  # lines; such a cell is given whole, so that it can be pasted over the old one
_MAGIC_LINE = re.compile(r"^([ \t]*)(?:[%!]|\w+ *= *[%!]).*$", re.MULTILINE)

Kind = TypeVar("Kind", bound=ast.AST)


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    cause: str
    remedies: Sequence[Remedy] = ()  # the one that saves most comes first
    kind: str = "peak"  # of the finding
    names: tuple[str, ...] = ()  # the variables that it is about, if not the line's own target
    is_mistake: bool = True  # if not, it gets a word only after a spike or a failure


class Site:
    def __init__(self, peak: PeakAt, text: str, namespace: Mapping[str, Any], size: int) -> None:
        """`text` is the cell or file that the line is in. `size` is what the line added, or asked for."""
        self.peak, self.size, self.namespace, self._text = peak, size, namespace, text
        self.tree = parse(text) or parse(_MAGIC_LINE.sub(r"\1pass", text)) or ast.Module([], [])
        self._around = [
            node
            for node in ast.walk(self.tree)
            if isinstance(node, ast.stmt) and node.lineno <= peak.line <= (node.end_lineno or 0)
        ]
        # Of several statements on one line, the one with the call.
        simple = [node for node in self._around if not hasattr(node, "body")]
        named = [node for node in simple if peak.call and calls_in(node, peak.call.rpartition(".")[2])]
        self.statement: ast.AST = next(iter(named or simple or self._around[::-1]), self.tree)

    @property
    def target(self) -> str | None:
        """What the statement assigns to."""
        return self.code(self.statement.targets[0]) if isinstance(self.statement, ast.Assign) else None

    @property
    def inputs(self) -> int:
        """The bytes that go into the line, as far as they are known."""
        read = {
            node.id
            for node in ast.walk(self.statement)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
        }
        named = sum(local.bytes for local in self.peak.locals if local.name in read)
        return sum(one.bytes for one in self.peak.arguments) or named

    @property
    def is_blowup(self) -> bool:
        return self.size >= _BLOWUP * self.inputs

    def against_inputs(self) -> str:
        """Such as "1.27 GB from 1.3 MB of input"."""
        return format_size(self.size) + (f" from {format_size(self.inputs)} of input" if self.inputs else "")

    def call(self, package: str, *names: str) -> ast.Call | None:
        """The statement's call of one of these functions, if the memory went into that package."""
        seen = [self.peak.call or "", *self.peak.library_calls]
        if self.peak.call is None or any(name.startswith(f"{package}.") for name in seen):
            return next(iter(calls_in(self.statement, *names)), None) if package in sys.modules else None
        return None

    def enclosing(self, kind: type[Kind] | tuple[type[Kind], ...]) -> list[Kind]:
        """Outermost first."""
        return [node for node in self._around if isinstance(node, kind)]

    def code(self, node: ast.AST) -> str:
        start, end = self._span(node)
        return self._text[start:end]

    def value(self, node: ast.AST | None) -> Any:
        """What a global name or path means, or None. It runs no code."""
        try:
            name = parse_name(self.code(node)) if node else None
            if name is None or self.peak.file or name.variable in self._local_names():
                return None
            return resolve(name, self.namespace).get()
        except (Refusal, KeyError):
            return None

    def with_keywords(self, call: ast.Call, **values: str) -> str:
        """The call's text, with these keywords set."""
        kept = [
            self.code(part)
            for part in (*call.args, *call.keywords)
            if getattr(part, "arg", None) not in values
        ]
        added = [f"{key}={text}" for key, text in values.items()]
        return f"{self.code(call.func)}({', '.join([*kept, *added])})"

    def edited(self, changes: Mapping[Any, str], *, imports: str = "") -> str:
        """Code to put in place of the old: the whole cell if it is short, or else the changed statements."""
        spans = sorted((self._span(node), text) for node, text in changes.items())
        first, last = 0, len(self._text)
        if self.peak.file or self._text.count("\n") >= _SHORT_CELL:
            statements = [self._span(self._statement_of(node)) for node in changes]
            first, last = min(statements)[0], max(end for _, end in statements)
            first = self._text.rfind("\n", 0, first) + 1
        text = self._text[:last]
        for (start, end), new in reversed(spans):
            line = self._text[self._text.rfind("\n", 0, start) + 1 :]
            indent = line[: len(line) - len(line.lstrip(" \t"))]
            text = text[:start] + new.replace("\n", "\n" + indent) + text[end:]
        body = textwrap.dedent(text[first:]).strip()
        magic, _, rest = body.partition("\n") if body.startswith("%%") else ("", "", body)
        return "\n".join(filter(None, [magic, imports and f"{imports}\n", rest]))

    def block(self, node: ast.stmt) -> str:
        """A statement's text, without the indent that it has in the cell."""
        return textwrap.dedent(" " * node.col_offset + self.code(node))

    def filled_list(self) -> tuple[Value, ast.For, ast.expr] | None:
        """If the line appends to a list that holds most of the memory: the list, the loop and the item."""
        for loop in self.enclosing(ast.For)[-1:]:
            for call in calls_in(loop, "append"):
                name = self.code(call.func).removesuffix(".append")
                local = next((local for local in self.peak.locals if local.name == name), None)
                if local and len(call.args) == 1 and local.bytes >= min(self.size, self.peak.rise) / 4:
                    return local, loop, call.args[0]
        return None

    def _local_names(self) -> set[str]:
        nodes = [node for function in self.enclosing(ast.FunctionDef) for node in ast.walk(function)]
        stored = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        return stored | {node.arg for node in nodes if isinstance(node, ast.arg)}

    def _statement_of(self, node: ast.AST) -> ast.AST:
        holders = (one for one in ast.walk(self.tree) if isinstance(one, ast.stmt) and node in ast.walk(one))
        return list(holders)[-1]

    def _span(self, node: Any) -> tuple[int, int]:
        lines = self._text.split("\n")

        def offset(line: int, column: int) -> int:  # the parser counts bytes
            return (
                sum(map(len, lines[: line - 1])) + line - 1 + len(lines[line - 1].encode()[:column].decode())
            )

        return offset(node.lineno, node.col_offset), offset(node.end_lineno, node.end_col_offset)


def calls_in(node: ast.AST, *names: str) -> list[ast.Call]:
    calls = (one for one in ast.walk(node) if isinstance(one, ast.Call))
    return [
        call for call in calls if (getattr(call.func, "attr", None) or getattr(call.func, "id", "")) in names
    ]


def keyword(call: ast.Call, *names: str) -> ast.expr | None:
    return next((one.value for one in call.keywords if one.arg in names), None)


def argument(call: ast.Call, position: int, *names: str) -> ast.expr | None:
    return keyword(call, *names) or next(iter(call.args[position : position + 1]), None)


def receiver(call: ast.Call) -> ast.expr | None:
    return call.func.value if isinstance(call.func, ast.Attribute) else None

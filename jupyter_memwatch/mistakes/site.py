"""One statement as a mistake sees it: its source, the peaks that it was part of, and its data."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.heap.names import parse_name
from jupyter_memwatch.heap.slots import resolve
from jupyter_memwatch.mistakes.base import Suggestion
from jupyter_memwatch.mistakes.evidence import Evidence
from jupyter_memwatch.source.names import calls_in, surely_run, uses
from jupyter_memwatch.source.replace import Replacement, lines_before, replacing, with_keywords
from jupyter_memwatch.source.script import Statement, blocks_of
from jupyter_memwatch.text import format_size

_BLOWUP = 5  # times its inputs


class Site:
    def __init__(self, evidence: Evidence, statement: Statement, namespace: Mapping[str, Any]) -> None:
        """`namespace` has the kernel's variables for a card, and is empty for the plan."""
        self.evidence, self.statement, self._namespace = evidence, statement, namespace
        self.node, self.code = statement.node, statement.cell.code
        self.peaks = evidence.peaks_at(statement)
        blamed = (placed.step for placed, _ in self.peaks if placed.blamed is statement)
        step = max(blamed, key=lambda step: step.started_at, default=None)
        self.peak = step.peak_at if step else None  # the latest for which this very line is most to blame
        self.size = max(self.peak.rise, step.asked) if step and self.peak else 0  # what it added or asked for
        self.locals = self.peak.locals if self.peak else ()
        self.calls = list(filter(None, (self.peak.call, *self.peak.library_calls))) if self.peak else []

    @property
    def assignment(self) -> tuple[str, ast.expr] | None:
        """Return the two sides of a `name = value` that can be edited."""
        match self.node:
            case ast.Assign(targets=[ast.Name(id=name)], value=value) if self.statement.is_editable:
                return name, value
        return None

    @property
    def inputs(self) -> int:
        """Count the bytes that go into the line, as far as they are known."""
        read, passed = uses(self.node).now, self.peak.arguments if self.peak else ()
        named = (one for one in self.locals if one.name in read)
        return max(sum(one.bytes for one in values) for values in (passed, named))

    @property
    def is_blowup(self) -> bool:
        return self.size >= _BLOWUP * self.inputs

    def against_inputs(self) -> str:
        """Return words such as "1.27 GB from 1.3 MB of input"."""
        return format_size(self.size) + (f" from {format_size(self.inputs)} of input" if self.inputs else "")

    def call(self, package: str, *names: str) -> ast.Call | None:
        """Return the line's call of one of these functions, if its peak's memory went into that package."""
        is_unseen = self.peak and not self.peak.call and package in sys.modules
        if is_unseen or any(name.startswith(f"{package}.") for name in self.calls):
            return next(iter(calls_in(self.node, *names)), None)
        return None

    def live(self, node: ast.expr | None) -> Any:
        """Return what a global name or path means in the kernel, or None. It runs no code."""
        with suppress(Refusal, KeyError):
            name = parse_name(self.code(node)) if node and self._namespace else None
            if name and not self.statement.is_local(name.variable):
                return resolve(name, self._namespace).get()
        return None

    def parts_at_peak(self) -> Iterable[ast.AST]:
        """Return the parts that are sure to run, of a simple statement that peaked and can be edited."""
        is_fit = self.peaks and self.statement.is_editable and not blocks_of(self.node)
        return surely_run(self.node) if is_fit else ()

    def call_with(self, call: ast.Call, function: str, *more: str) -> str:
        """Write a call of another function with the same arguments, and more."""
        given = [*map(self.code, call.args), *map(self.code, call.keywords)]
        return f"{function}({', '.join([*given, *more])})"

    def suggest(self, text: str, *replacements: Replacement) -> Suggestion:
        """Return a suggestion that needs judgement, with its code if the line can take it."""
        can_edit = self.statement.is_editable and self.statement.indent is not None
        return Suggestion(text, self.statement, replacements if can_edit else ())

    def replace(self, node: ast.stmt | ast.expr, code: str) -> Replacement:
        return replacing(self.statement, node, code)

    def set_keywords(self, call: ast.Call, **values: str) -> list[Replacement]:
        return with_keywords(self.statement, call, **values)

    def add_above(self, *lines: str) -> Replacement:
        return lines_before(self.statement, *lines)

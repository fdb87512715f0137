"""One statement as a mistake sees it: its source, the peaks that it was part of, and its data."""

from __future__ import annotations

import ast
import builtins
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any

from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.heap.names import parse_name
from jupyter_memwatch.heap.slots import resolve
from jupyter_memwatch.mistakes.axes import Tracer, needs_all_rows
from jupyter_memwatch.mistakes.base import Effect, Safety, Suggestion
from jupyter_memwatch.mistakes.evidence import Evidence
from jupyter_memwatch.mistakes.prices import price, share_of
from jupyter_memwatch.model import Value
from jupyter_memwatch.peaks.settings import takes_a_pair
from jupyter_memwatch.peaks.sizes import outline
from jupyter_memwatch.source.liveness import root_name
from jupyter_memwatch.source.names import Function, all_nodes, called_name, calls_in, stored, surely_run, uses
from jupyter_memwatch.source.replace import Replacement, lines_before, replacing, with_keywords
from jupyter_memwatch.source.script import Statement, blocks_of

_ROWS_ON_RECORD = 4096  # a result with this many is large enough for a survey
_NEARBY = 12  # statements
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
        self.asked = step.asked if step else 0
        self.size = max(self.peak.rise, self.asked) if self.peak else 0  # what it added or asked for
        self.has_failed = bool(self.peak and self.peak.failed)
        self.asked_shape = step.asked_shape if step else None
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
    def result(self) -> tuple[str, ast.expr] | None:
        """Return the same, or of `a, b = call()` the name that gets the largest value, and the call."""
        match self.node:
            case ast.Assign(targets=[ast.Tuple()], value=ast.Call() as call) if (
                self.made and self.statement.is_editable
            ):
                return max(self.made.values(), key=lambda one: one.bytes).name, call
        return self.assignment

    def at(self, statement: Statement) -> Site:
        return Site(self.evidence, statement, self._namespace)

    @cached_property
    def rise(self) -> int:
        """Count what the line added to its highest peak, with what it was refused."""
        return max((share_of(self.statement, placed) for placed, _ in self.peaks), default=0)

    @cached_property
    def data(self) -> dict[str, Value]:
        """Describe the data that the line reads. For a card, the kernel fills in what the record lacks."""
        found = self.evidence.data_at(self.statement)
        for name in sorted(uses(self.node).now - found.keys() - stored(self.node)):
            if value := outline(name, self.live(ast.Name(name))):
                found[name] = value
        return found

    @cached_property
    def sources(self) -> list[Value]:
        """List the data that the line reads, and then what the loops and calls around it read."""
        around = (
            one for placed, _ in self.peaks[:1] for one, _ in reversed(placed.stack) if self.statement.scope
        )
        loops = (one for one in self.statement.ancestors if isinstance(one.node, ast.For))
        outer = [
            one
            for at in loops
            for name, one in self.at(at).data.items()
            if name in uses(getattr(at.node, "iter", None)).now
        ]
        outer += (
            one for at in around if at.scope is not self.statement.scope for one in self.at(at).data.values()
        )
        return list({one.name: one for one in (*self.data.values(), *outer)}.values())

    @cached_property
    def made(self) -> dict[str, Value]:
        """Describe what the line bound, as far as that is on record."""
        found = {name: self.evidence.made_by(name, self.statement) for name in sorted(stored(self.node))}
        return {name: value for name, value in found.items() if value and not self.has_failed}

    @property
    def results(self) -> int:
        return sum(one.bytes for one in self.made.values())

    @property
    def inputs(self) -> int:
        """Count the bytes that go into the line. Return 0 if they are unknown."""
        # An object whose method is called may hold what the call has made.
        receivers = {root_name(one.func) for one in all_nodes(self.node) if isinstance(one, ast.Call)}
        passed = [
            one for one in (self.peak.arguments if self.peak else ()) if one.shape or one.name != "self"
        ]
        named = [one for one in self.data.values() if one.shape or one.length or one.name not in receivers]
        return max(sum(one.bytes or 8 * (one.length or 0) for one in values) for values in (passed, named))

    @property
    def is_blowup(self) -> bool:
        return 0 < _BLOWUP * self.inputs <= self.size

    def call(self, package: str, *names: str) -> ast.Call | None:
        """Return the line's call of one of these functions, if its peak's memory went into that package."""
        is_unseen = self.peak and not self.peak.call and package in sys.modules
        if is_unseen or any(name.startswith(f"{package}.") for name in self.calls):
            return next(iter(calls_in(self.node, *names)), None)
        return None

    def live(self, node: ast.expr | None) -> Any:
        """Return what a global name or path means in the kernel, or None. It runs no code."""
        with suppress(Refusal, KeyError):
            name = parse_name(ast.unparse(node)) if node and self._namespace else None
            if name and not self.statement.is_local(name.variable):
                return resolve(name, self._namespace).get()
        return None

    def knows(self, statement: Statement, also: Collection[str] = ()) -> bool:
        """Tell whether no name that a line reads can be an array of a shape that we don't know."""
        has_looked = any(one.step.peak_at and one.step.peak_at.shapes for one, _ in self.peaks)
        unknown = uses(statement.node).now - {*also, *self.at(statement).data, *vars(builtins)}
        return all(has_looked if statement.is_local(one) else one in self._namespace for one in unknown)

    def tracer(self) -> Tracer:
        self.teach(tracer := Tracer({}, self.evidence.imports.modules))
        tracer.whole_only = _looking_across_rows(self.evidence)
        return tracer

    def neighbours(self) -> set[str]:
        """Name what the lines above gave to this line's objects, as X in `explainer = Explain(X)`."""
        linked, modules = set(uses(self.node).now), self.evidence.imports.modules
        for one in islice(self.evidence.script.back_from(self.statement), _NEARBY):
            is_call = isinstance(one.node, ast.Expr) and root_name(one.node.value) in linked
            if is_call or stored(one.node) & (linked - modules):
                linked |= uses(one.node).now
        return linked

    def teach(self, tracer: Tracer) -> None:
        """Add the shapes of what goes into the line, and of what came out."""
        tracer.data |= self.data
        name, value = self.result or ("", None)
        called = (self.peak.call or "").rpartition(".")[2] if self.peak else ""
        if value and (made := self.made.get(name)) and (made.shape or made.length):
            tracer.results[value] = made.shape or (made.length or 0,)
        elif self.asked_shape and (failed := calls_in(self.node, called)):
            rows = {(one.shape or (one.length,))[0] for one in self.data.values()}
            tracer.results |= {failed[0]: self.asked_shape} if self.asked_shape[0] in rows else {}
        if self.peaks or self.statement.scope or (value in tracer.results):
            tracer.may_be_row_wise.update(all_nodes(self.node))
        placed = self.evidence.own_step(self.statement)
        is_long = any((one.shape or (one.length or 0,))[0] >= _ROWS_ON_RECORD for one in self.data.values())
        if placed and placed.step.heap and value not in tracer.results and not self.made and is_long:
            tracer.may_be_row_wise.discard(value)  # its result is too small to have a row for each row
        tracer.pairing.update(
            one.owner for one in (self.peak.settings if self.peak else ()) if one.role == "pairs with"
        )
        if isinstance(value, ast.Call) and takes_a_pair(self.live(value.func)):
            tracer.pairing.add(called_name(value))

    def maker_of(self, name: str) -> Statement | None:
        """Return the plain assignment above that last bound a name, also inside a `with`."""
        script = self.evidence.script
        found = next((one for one in script.back_from(self.statement) if name in stored(one.node)), None)
        if found and isinstance(found.node, ast.With):
            found = next(
                (script.statements[one] for one in found.node.body[::-1] if name in stored(one)), None
            )
        return found if found and self.at(found).assignment else None

    def stackings(self) -> list[ast.Call]:
        """Return the calls at a peak that make one array of a list, and do no more."""
        calls = (
            calls_in(self.node, "array", "asarray", "stack")
            if self.peaks and self.statement.starts_line
            else []
        )
        meaning, is_simple = (
            self.evidence.imports.meaning,
            self.statement.is_editable and not blocks_of(self.node),
        )
        plain = (one for one in calls if is_simple and len(one.args) == 1 and not one.keywords)
        return [one for one in plain if meaning(one.func, self.statement).startswith("numpy.")]

    def module(self, name: str, at: Statement | None = None) -> tuple[str, list[Replacement]]:
        """Return what a module is called in the notebook, and the line that imports it if none does."""
        at = at or self.statement
        if alias := self.evidence.imports.alias(name, at):
            return alias, []
        return name, [replace(lines_before(at, f"import {name}"), rank=-2)]

    def price(
        self, lines: Sequence[Statement], smaller: Mapping[str, Statement] | None = None, leaves: float = 0
    ) -> Effect | None:
        return price(self.evidence, lines, smaller or {}, leaves)

    def guess(
        self,
        kind: str,
        text: str,
        effect: Effect | None,
        changes: Sequence[Replacement],
        *,
        runs: bool,
        is_provable: bool = True,
    ) -> Suggestion | None:
        """Return an edit for slim to try. One that it can't prove is only shown, if it surely runs."""
        if effect is None or not (runs or is_provable):
            return None
        safety = Safety.GUESS if is_provable else Safety.JUDGEMENT
        return Suggestion(
            text, self.statement, changes, safety, kind=kind, effect=effect, may_slow=True, runs=runs
        )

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


@lru_cache(maxsize=1)
def _looking_across_rows(evidence: Evidence) -> set[str]:
    functions = [one for one in evidence.script.statements if isinstance(one, Function)]
    found = {one.name for one in functions if needs_all_rows(one, evidence.imports.modules)}
    return found | {one.name for one in functions if found & evidence.liveness.through_calls([one.name])}

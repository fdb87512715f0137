"""Joins the source to the record of its run."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from jupyter_memwatch.model import CodeLine, PeakAt, Value
from jupyter_memwatch.peaks.steps import CONTAINERS, LARGE, Heap, Holding, Step
from jupyter_memwatch.source.liveness import Liveness, may_change
from jupyter_memwatch.source.names import Function, called_name, own_nodes, stored, uses
from jupyter_memwatch.source.script import Script, Statement

_SCALAR_FUNCTIONS = {f"numpy.{name}" for name in ("sqrt", "log", "log2", "log10", "exp", "power", "float64")}


@dataclass(frozen=True, eq=False)
class Visit:
    """A recorded step, and the source that it ran."""

    index: int
    step: Step
    statements: tuple[Statement, ...]  # several if a cell magic ran them
    before: Heap
    after: Heap
    held_before: Heap  # `before`, with the aliases and views that were made since without moving memory
    stack: tuple[tuple[Statement, Mapping[str, Value]], ...]  # at the peak, with each scope's values
    rise: int  # for a step that ran out of memory, a guess that makes it the highest


@dataclass(frozen=True)
class Flow:
    """The names of one top-level statement."""

    reads: frozenset[str]
    binds: frozenset[str]
    changes: frozenset[str]  # those that it binds or adds to


class Evidence:
    def __init__(self, script: Script, steps: Iterable[Step]) -> None:
        self.script, self.liveness = script, Liveness(script)
        self.imports = self.liveness.imports
        self.flows = [
            Flow(self.liveness.reads(one.node), frozenset(stored(one.node)), frozenset(may_change(one.node)))
            for one in script.top
        ]
        self.visits: list[Visit] = []
        placed = [(statements, step) for step in steps if (statements := self._statements_of(step))]
        highest = max((step.peak for _, step in placed), default=0)
        # %%capture leaves steps of its own around those of its body, which say more.
        placed.sort(key=lambda pair: (pair[0][-1].position, len(pair[0]), -pair[1].rise))
        for statements, step in placed:
            if not self.visits or statements[0].position > self.visits[-1].statements[-1].position:
                self._add_visit(statements, step, highest)
        sized = {name for visit in self.visits for name in visit.after.values}
        # Only these statements matter to a forecast.
        self.positions = [
            at for at, flow in enumerate(self.flows) if not sized.isdisjoint(flow.reads | flow.changes)
        ]
        self._by_position = {one.position: visit for visit in self.visits for one in visit.statements}

    @cached_property
    def acting_at_end(self) -> frozenset[str]:
        """Name the globals and outputs that ever held an object whose end has an effect."""
        heaps = (visit.step.heap for visit in self.visits if visit.step.heap)
        return frozenset(name for heap in heaps for name in heap.acting_at_end)

    @cached_property
    def watches_ends(self) -> bool:
        """Tell whether the notebook's own code can notice when an object ends."""
        return self.script.mentions(r"\b(weakref|__del__)\b")

    @cached_property
    def widening(self) -> frozenset[int]:
        """Find the statements that compute with a numpy scalar, which turns float32 into float64."""
        sized = {name for visit in self.visits for name in visit.after.values}
        return frozenset(
            one.position
            for one in self.script.top
            for node in own_nodes([one.node])
            if isinstance(node, ast.BinOp)
            for side in (node.left, node.right)
            if isinstance(side, ast.Call) and self.imports.meaning(side.func, one) in _SCALAR_FUNCTIONS
            if sized.isdisjoint(uses(side).now)
        )

    def sightings(self, name: str, statement: Statement) -> Iterator[Value]:
        """Yield what the record shows of a global, from a top-level statement until it is bound again."""
        for position in range(statement.position, len(self.flows)):
            if position > statement.position and name in self.flows[position].binds:
                return
            if (visit := self._by_position.get(position)) and name in visit.after.values:
                yield visit.after.values[name]

    def visit_of(self, statement: Statement) -> Visit | None:
        """That of the top-level statement that it is, or is in."""
        return self._by_position.get(statement.position)

    def own_visit(self, statement: Statement) -> Visit | None:
        """The visit of a top-level statement, if nothing else in that visit binds the same names."""
        visit = None if statement.parent else self.visit_of(statement)
        others = (one for one in visit.statements if one is not statement) if visit else ()
        mine = self.flows[statement.position].binds
        return None if any(mine & self.flows[one.position].binds for one in others) else visit

    def peaks_in(self, scope: Statement | None) -> Iterator[tuple[Visit, Statement, Mapping[str, Value]]]:
        """The peaks at which a function, or the top level, was running: its line and its values then."""
        for visit in self.visits:
            for statement, values in visit.stack:
                if statement.scope is scope:
                    yield visit, statement, values

    def value_before(self, name: str, statement: Statement) -> Value | None:
        """What a global meant when a top-level statement began."""
        for position in reversed(range(statement.position)):
            visit = self._by_position.get(position)
            if visit and visit.step.heap and visit.statements[-1].position == position:
                return visit.after.values.get(name)
            if name in self.flows[position].binds:
                break
        return None

    def heap_after(self, name: str, statement: Statement) -> Heap | None:
        """The first heap that shows a global as a top-level statement left it."""
        for position in range(statement.position, len(self.flows)):
            if position > statement.position and name in self.flows[position].binds:
                break
            visit = self._by_position.get(position)
            if visit and visit.step.heap and visit.statements[-1].position == position:
                return visit.after
        return None

    def value_after(self, name: str, statement: Statement) -> Value | None:
        if heap := self.heap_after(name, statement):
            return heap.values.get(name)
        return None if name in self.flows[statement.position].binds else self.value_before(name, statement)

    def assignments(self) -> Iterator[tuple[Statement, str, ast.expr]]:
        """Every `name = value` that can be edited."""
        for statement in self.script.statements.values():
            match statement.node:
                case ast.Assign(targets=[ast.Name(id=name)], value=value) if statement.is_editable:
                    yield statement, name, value

    def reached_from(self, visit: Visit) -> list[Statement]:
        """The statements that a visit may have run: its own, and those of the functions that it names."""
        found = {one.node: None for one in (*visit.statements, *(line for line, _ in visit.stack))}
        pending = [node for node in found if not isinstance(node, Function | ast.ClassDef)]
        reached: dict[ast.stmt, None] = {}
        for node in pending:
            for part in own_nodes([node]):
                if isinstance(part, ast.stmt):
                    reached[part] = None
                for definition in self._definitions.get(called_name(part), ()):
                    pending += (one for one in definition.body if one not in pending)
        return [statement for node, statement in self.script.statements.items() if node in reached]

    @cached_property
    def _definitions(self) -> dict[str, list[Function]]:
        """By the name that a call would use, which for __init__ is its class's."""
        definitions = defaultdict(list)
        for statement in self.script.statements.values():
            if isinstance(node := statement.node, Function):
                owner = statement.parent.node if statement.parent and node.name == "__init__" else node
                definitions[getattr(owner, "name", "")].append(node)
        return dict(definitions)

    def _statements_of(self, step: Step) -> tuple[Statement, ...]:
        if step.execution_count is None:
            return ()
        cell = [one for one in self.script.top if one.cell.cell.execution_count == step.execution_count]
        starting = [one for one in cell if one.first_line == step.line][step.ordinal :][:1]
        return tuple(starting or [one for one in cell if one.covers(step.line)][:1] or cell)

    def _add_visit(self, statements: tuple[Statement, ...], step: Step, highest: int) -> None:
        before = self.visits[-1].after if self.visits else Heap()
        after = self._with_opaque(step, before, statements) if step.heap else before
        lines = ((self.script.at(at.execution_count, at.line), values) for at, values in _lines(step.peak_at))
        stack = tuple((statement, values) for statement, values in lines if statement)
        if not any(statement.scope is None for statement, _ in stack) and len(statements) == 1:
            stack = ((statements[0], {}), *stack)
        stack = tuple((one, values if one.scope else {**before.values, **values}) for one, values in stack)
        rise = max(step.rise, highest - step.ram.start + highest // 2) if step.ran_out else step.rise
        changed = {name for one in statements for name in self.flows[one.position].changes}
        held = _with_later_holders(before, after, {*changed, f"Out[{step.execution_count}]"})
        self.visits.append(Visit(len(self.visits), step, statements, before, after, held, stack, rise))

    def _with_opaque(self, step: Step, before: Heap, statements: tuple[Statement, ...]) -> Heap:
        """Charges what the walk can't see, such as the pixels of images, to the container that grew."""
        assert step.heap
        values, flows = dict(step.heap.values), [self.flows[one.position] for one in statements]
        opaque = {
            holding.holders[0]: holding.bytes
            for holding in before.holdings
            if isinstance(holding, _Opaque) and holding.holders[0] in values
            if not any(holding.holders[0] in flow.binds for flow in flows)
        }
        unexplained = step.ram.end - step.ram.start - (step.heap.bytes + sum(opaque.values()) - before.bytes)
        grown = [name for flow in flows for name in flow.changes if _holds_objects(values.get(name))]
        if grown and unexplained >= 2 * LARGE:
            name = max(grown, key=lambda name: values[name].bytes)
            opaque[name] = opaque.get(name, 0) + unexplained
        for name, size in opaque.items():
            values[name] = replace(values[name], bytes=values[name].bytes + size)
        return Heap(values, (*step.heap.holdings, *(_Opaque((name,), size) for name, size in opaque.items())))


def _lines(peak: PeakAt | None) -> Iterator[tuple[CodeLine, Mapping[str, Value]]]:
    """Yield the lines whose memory was there at the top, ending with the stack of the one most to blame."""
    if peak is None:
        return
    # The locals were sized on the way up, and a graph goes on growing until the top.
    rise, seen = peak.top - peak.start, (peak.looked_rss or peak.top) - peak.start
    growth = max(1, rise / max(seen, LARGE))
    if any(one.length and one.graph_bytes for one in peak.locals):
        # A walk may not finish a list of graphs, so they get all that the other variables don't explain.
        others = sum(one.bytes - one.graph_bytes for one in peak.locals if one.function)
        growth = max(growth, (rise - others) / sum(one.graph_bytes for one in peak.locals))
    grown = [replace(one, graph_bytes=int(one.graph_bytes * growth)) for one in peak.locals]
    for line in (*(other.at for other in peak.others), *peak.callers):
        yield line, {one.name: one for one in grown if one.function == line.function}


def _with_later_holders(before: Heap, after: Heap, changed: set[str]) -> Heap:
    """What a statement left alone was held, when it began, as the survey after it shows."""
    touched = [holding for holding in before.holdings if changed.intersection(holding.holders)]
    involved = {name for holding in touched for name in holding.holders}
    earlier = [holding for holding in before.holdings if involved.intersection(holding.holders)]
    later = (
        replace(holding, holders=tuple(name for name in holding.holders if name not in changed))
        for holding in after.holdings
        if involved.isdisjoint(holding.holders)
    )
    return Heap(before.values, (*earlier, *(holding for holding in later if holding.holders)))


class _Opaque(Holding):
    pass


def _holds_objects(value: Value | None) -> bool:
    if value is None or value.type not in CONTAINERS:
        return False
    package, dot, _ = value.item_type.partition(".")
    return bool(dot) and package not in ("numpy", "pandas", "torch")

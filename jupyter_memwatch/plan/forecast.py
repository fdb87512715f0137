"""The peak of each recorded statement, as it would be with some edits.

A statement starts lower by whatever the edits have freed or shrunk so far. Its rise shrinks as its
results do, or as its inputs do if it keeps little.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping

from jupyter_memwatch.mistakes.base import WHOLE, Edit, Shrink
from jupyter_memwatch.mistakes.evidence import Evidence, Flow, Visit
from jupyter_memwatch.model import FLOAT64, GRAPH, INT64, Value
from jupyter_memwatch.peaks.steps import ARRAY, FRAME, Heap, Holding

Factors = Mapping[str, float]

_THREADS_SHARE = 0.25  # of what worker processes took: a guess at their working data, which threads need too


def forecast(evidence: Evidence, edits: Iterable[Edit]) -> list[float]:
    """The peak of each of `evidence.visits`."""
    return [peak for peak, _ in levels(evidence, edits)]


def levels(evidence: Evidence, edits: Iterable[Edit]) -> list[tuple[float, float]]:
    """The peak of each visit, and what it leaves."""
    return _Forecast(evidence, edits).run()


class _Forecast:
    def __init__(self, evidence: Evidence, edits: Iterable[Edit]) -> None:
        self._evidence = evidence
        self._releases, self._reuses = defaultdict[int, set[str]](set), defaultdict[int, set[str]](set)
        self._shrinks = defaultdict[int, list[Shrink]](list)
        self._cuts = defaultdict[int, dict[str, float]](dict)
        self._scales = defaultdict[int, dict[str, float]](dict)
        self._no_workers_from = len(evidence.visits)
        for effect in (edit.effect for edit in edits):
            for position, name in effect.releases:
                self._releases[position].add(name)
            for position, name in effect.reuses:
                self._reuses[position].add(name)
            for shrink in effect.shrinks:
                self._shrinks[shrink.position].append(shrink)
            for (visit, cause), size in effect.cuts.items():
                self._cuts[visit][cause] = max(size, self._cuts[visit].get(cause, size))
            for (visit, cause), factor in effect.scales.items():
                self._scales[visit][cause] = factor
            if effect.no_workers_from is not None:
                self._no_workers_from = min(self._no_workers_from, effect.no_workers_from)
        self._gone: set[str] = set()
        self._factors: dict[str, Factors] = {}
        self._slack = 0.0  # what allocators kept of earlier rises, and now would not
        self._position = 0

    def run(self) -> list[tuple[float, float]]:
        found = []
        positions = sorted({*self._evidence.positions, *self._releases, *self._shrinks})
        for visit in self._evidence.visits:
            first = visit.statements[0].position
            for position in positions[bisect_left(positions, self._position) : bisect_left(positions, first)]:
                self._position = position
                self._begin_statement()
                self._run_statement(None)
                self._end_statement()
            self._position = first
            (peak, end), workers = self._levels(visit), self._workers(visit)
            found.append((peak + workers, end + workers))
        return found

    def _levels(self, visit: Visit) -> tuple[float, float]:
        ram, flows = visit.step.ram, [self._evidence.flows[one.position] for one in visit.statements]
        self._begin_statement()
        start = ram.start - self._saved(visit.held_before) - self._slack
        inputs = self._sizes({name for flow in flows for name in flow.reads}, visit.before)
        self._run_statement(visit)
        while self._position < visit.statements[-1].position:
            self._end_statement()
            self._begin_statement()
            self._run_statement(visit)
        made = {name for flow in flows for name in flow.changes}
        rise = self._rise(visit, inputs, self._sizes(made, visit.step.heap or Heap()))
        kept = ram.end - ram.start - (visit.after.bytes - visit.before.bytes)
        if kept > 0:
            self._slack += kept * max(0, 1 - rise / max(visit.rise, 1))
        else:
            self._slack = max(0, self._slack + kept)
        end = ram.end - self._saved(visit.after) - self._slack
        self._end_statement()
        return max(start + rise, end), end

    def _rise(self, visit: Visit, inputs: tuple[float, float], outputs: tuple[float, float]) -> float:
        is_by_outputs = outputs[0] > min(visit.step.rise / 4, inputs[0]) and not visit.step.ran_out
        recorded, expected = outputs if is_by_outputs else inputs
        ratio = expected / recorded if recorded > visit.step.rise / 10 else 1
        rise = max(0, visit.rise - sum(self._cuts[visit.index].values()))
        return rise * ratio * math.prod(self._scales[visit.index].values())

    def _workers(self, visit: Visit) -> float:
        if visit.index < self._no_workers_from:
            return visit.step.workers
        earlier = self._evidence.visits[: self._no_workers_from][-1:]
        others = min(visit.step.workers, sum(one.step.workers for one in earlier))
        share = _THREADS_SHARE if visit.index == self._no_workers_from else 0
        return others + share * (visit.step.workers - others)

    def _begin_statement(self) -> None:
        self._gone |= self._releases.get(self._position, set())

    def _run_statement(self, visit: Visit | None) -> None:
        flow = self._evidence.flows[self._position]
        self._gone = (self._gone - flow.binds) | self._reuses.get(self._position, set())
        if self._factors:
            inherited = _lowest(self._factors.get(name, {}) for name in flow.reads)
            inherited.pop(WHOLE, None)
            for name in flow.changes:
                self._factors.pop(name, None)
                if inherited:
                    is_widened = self._position in self._evidence.widening or (
                        visit and _is_widened(name, flow, visit)
                    )
                    self._factors[name] = {**inherited, FLOAT64: 1.0} if is_widened else inherited
        self._shrink(at_once=True)

    def _end_statement(self) -> None:
        self._shrink(at_once=False)
        self._position += 1

    def _shrink(self, *, at_once: bool) -> None:
        for shrink in self._shrinks.get(self._position, ()):
            if shrink.at_once == at_once:
                self._factors[shrink.name] = _lowest([self._factors.get(shrink.name, {}), shrink.factors])

    def _saved(self, heap: Heap) -> float:
        saved = 0.0
        for holding in heap.holdings:
            if self._gone.issuperset(holding.holders):
                saved += holding.bytes
            elif not self._factors.keys().isdisjoint(holding.holders):
                holders = [self._factors.get(name, {}) for name in holding.holders]
                # One narrowed holder shows that a buffer is narrowed, but any holder keeps a graph.
                factors = _lowest(holders) | {GRAPH: max(one.get(GRAPH, 1) for one in holders)}
                saved += holding.bytes - _size(holding, factors)
        return saved

    def _sizes(self, names: set[str], heap: Heap) -> tuple[float, float]:
        """As recorded, and with the edits."""
        values = [(heap.values[name], self._factors.get(name, {})) for name in names & heap.values.keys()]
        return sum(value.bytes for value, _ in values), sum(_size(*pair) for pair in values)


def _size(memory: Holding | Value, factors: Factors) -> float:
    saved = sum(size * (1 - factors.get(part, 1)) for part, size in memory.parts.items())
    return (memory.bytes - saved) * factors.get(WHOLE, 1)


def _lowest(several: Iterable[Factors]) -> dict[str, float]:
    lowest: dict[str, float] = {}
    for factors in several:
        for part, factor in factors.items():
            lowest[part] = min(factor, lowest.get(part, 1))
    return lowest


def _is_widened(name: str, flow: Flow, visit: Visit) -> bool:
    """An array made from a frame with integer columns is float64, even if its floats are float32."""
    made = visit.after.values.get(name)
    inputs = (visit.before.values[one] for one in flow.reads & visit.before.values.keys())
    return bool(
        made and made.type == ARRAY and any(one.type == FRAME and INT64 in one.parts for one in inputs)
    )

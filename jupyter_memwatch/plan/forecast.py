"""The peak of each recorded statement, as it would be with some edits.

A statement starts lower by whatever the edits have freed or shrunk so far. Its rise shrinks as its
results do, or as its inputs do if it keeps little.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import pairwise

from jupyter_memwatch.mistakes.base import WHOLE, Effect, Shrink, Suggestion
from jupyter_memwatch.mistakes.evidence import Evidence, Flow, PlacedStep
from jupyter_memwatch.model import FLOAT64, GRAPH, INT64, Value
from jupyter_memwatch.peaks.steps import ARRAY, FRAME, Heap, Holding

Factors = Mapping[str, float]

_THREADS_SHARE = 0.25  # of what worker processes took: a guess at their working data, which threads need too


def forecast(evidence: Evidence, edits: Iterable[Suggestion]) -> list[float]:
    """Return the peak of each of `evidence.steps`."""
    return [peak for peak, _ in levels(evidence, edits)]


def levels(evidence: Evidence, edits: Iterable[Suggestion]) -> list[tuple[float, float]]:
    """Return the peak of each step, and what it leaves."""
    return _Forecast(evidence, edits).run()


class _Forecast:
    def __init__(self, evidence: Evidence, edits: Iterable[Suggestion]) -> None:
        self._evidence = evidence
        self._releases, self._reuses = defaultdict[int, set[str]](set), defaultdict[int, set[str]](set)
        self._shrinks = defaultdict[int, list[Shrink]](list)
        self._cuts = defaultdict[int, dict[str, float]](dict)
        self._scales = defaultdict[int, dict[str, float]](dict)
        effect = sum((edit.effect for edit in edits), Effect())
        self._no_workers_from = effect.no_workers_from
        for position, name in effect.releases:
            self._releases[position].add(name)
        for position, name in effect.reuses:
            self._reuses[position].add(name)
        for shrink in effect.shrinks:
            self._shrinks[shrink.position].append(shrink)
        for (index, cause), size in effect.cuts.items():
            self._cuts[index][cause] = size
        for (index, cause), factor in effect.scales.items():
            self._scales[index][cause] = factor

        self._gone: set[str] = set()
        self._factors: dict[str, Factors] = {}
        self._changed: set[str] = set()  # names that are gone or shrunk, or no longer are, since `_saved`
        self._savings: dict[int, float] = {}  # of the present heap's holdings, by their numbers
        self._numbers = defaultdict[str, set[int]](set)  # of those holdings, by holder
        self._saving = 0.0
        self._holdings, heap_changes = _heap_changes(evidence)
        self._heap_changes = iter(heap_changes)
        self._slack = 0.0  # what allocators kept of earlier rises, and now would not
        self._position = 0

    def run(self) -> list[tuple[float, float]]:
        found = []
        positions = sorted({*self._evidence.positions, *self._releases, *self._shrinks})
        for placed in self._evidence.steps:
            first = placed.statements[0].position
            for position in positions[bisect_left(positions, self._position) : bisect_left(positions, first)]:
                self._position = position
                self._begin_statement()
                self._run_statement(None)
                self._end_statement()
            self._position = first
            (peak, end), workers = self._levels(placed), self._workers(placed)
            found.append((peak + workers, end + workers))
        return found

    def _levels(self, placed: PlacedStep) -> tuple[float, float]:
        ram, flows = placed.step.ram, [self._evidence.flows[one.position] for one in placed.statements]
        self._begin_statement()
        start = ram.start - self._saved() - self._slack
        inputs = self._sizes({name for flow in flows for name in flow.reads}, placed.before)
        self._run_statement(placed)
        while self._position < placed.statements[-1].position:
            self._end_statement()
            self._begin_statement()
            self._run_statement(placed)
        rise = self._rise(placed, inputs, self._sizes(placed.changes, placed.step.heap or Heap()))
        kept = ram.end - ram.start - (placed.after.bytes - placed.before.bytes)
        if kept > 0:
            self._slack += kept * max(0, 1 - rise / max(placed.rise, 1))
        else:
            self._slack = max(0, self._slack + kept)
        end = ram.end - self._saved() - self._slack
        self._end_statement()
        return max(start + rise, end), end

    def _rise(self, placed: PlacedStep, inputs: tuple[float, float], outputs: tuple[float, float]) -> float:
        is_by_outputs = outputs[0] > min(placed.step.rise / 4, inputs[0]) and not placed.step.ran_out
        recorded, expected = outputs if is_by_outputs else inputs
        ratio = expected / recorded if recorded > placed.step.rise / 10 else 1
        rise = max(0, placed.rise - sum(self._cuts[placed.index].values()))
        return rise * ratio * math.prod(self._scales[placed.index].values())

    def _workers(self, placed: PlacedStep) -> float:
        if placed.index < self._no_workers_from:
            return placed.step.workers
        earlier = self._evidence.steps[: self._no_workers_from][-1:]
        others = min(placed.step.workers, sum(one.step.workers for one in earlier))
        share = _THREADS_SHARE if placed.index == self._no_workers_from else 0
        return others + share * (placed.step.workers - others)

    def _begin_statement(self) -> None:
        self._gone.update(released := self._releases.get(self._position, ()))
        self._changed.update(released)

    def _run_statement(self, placed: PlacedStep | None) -> None:
        flow = self._evidence.flows[self._position]
        self._gone.difference_update(flow.binds)
        self._gone.update(reused := self._reuses.get(self._position, ()))
        self._changed.update(flow.changes, reused)
        if self._factors:
            inherited = _lowest(self._factors.get(name, {}) for name in flow.reads)
            inherited.pop(WHOLE, None)
            for name in flow.changes:
                self._factors.pop(name, None)
                if inherited:
                    is_widened = placed and _is_widened(name, flow, placed)
                    is_widened = is_widened or self._position in self._evidence.widening
                    self._factors[name] = {**inherited, FLOAT64: 1.0} if is_widened else inherited
        self._shrink(at_once=True)

    def _end_statement(self) -> None:
        self._shrink(at_once=False)
        self._position += 1

    def _shrink(self, *, at_once: bool) -> None:
        for shrink in self._shrinks.get(self._position, ()):
            if shrink.at_once == at_once:
                self._changed.add(shrink.name)
                self._factors[shrink.name] = _lowest([self._factors.get(shrink.name, {}), shrink.factors])

    def _saved(self) -> float:
        """Move on to the next heap, and return what the edits save of it. Count only what has changed."""
        stale = {number for name in self._changed for number in self._numbers.get(name, ())}
        for number in next(self._heap_changes):
            for name in self._holdings[number].holders:
                self._numbers[name] ^= {number}
            if number in self._savings:
                self._saving -= self._savings.pop(number)
                stale.discard(number)
            else:
                stale.add(number)
        for number in stale:
            self._saving -= self._savings.get(number, 0)
            self._savings[number] = self._saved_of(self._holdings[number])
            self._saving += self._savings[number]
        self._changed.clear()
        return self._saving

    def _saved_of(self, holding: Holding) -> float:
        if self._gone.issuperset(holding.holders):
            return holding.bytes
        holders = [self._factors.get(name, {}) for name in holding.holders]
        # One narrowed holder shows that a buffer is narrowed, but any holder keeps a graph.
        factors = _lowest(holders) | {GRAPH: max(one.get(GRAPH, 1) for one in holders)}
        return holding.bytes - _size(holding, factors)

    def _sizes(self, names: set[str], heap: Heap) -> tuple[float, float]:
        """Return the sizes as recorded, and with the edits."""
        values = [(heap.values[name], self._factors.get(name, {})) for name in names & heap.values.keys()]
        return sum(value.bytes for value, _ in values), sum(_size(*pair) for pair in values)


@lru_cache(maxsize=1)
def _heap_changes(evidence: Evidence) -> tuple[list[Holding], list[set[int]]]:
    """Number the holdings, and list those that come or go at the start and at the end of each step."""
    numbers: dict[Holding, int] = {}
    heaps = (heap for placed in evidence.steps for heap in (placed.held_before, placed.after))
    present = [{numbers.setdefault(one, len(numbers)) for one in heap.holdings} for heap in heaps]
    return list(numbers), [old ^ new for old, new in pairwise([set(), *present])]


def _size(memory: Holding | Value, factors: Factors) -> float:
    saved = sum(size * (1 - factors.get(part, 1)) for part, size in memory.parts.items())
    return (memory.bytes - saved) * factors.get(WHOLE, 1)


def _lowest(several: Iterable[Factors]) -> dict[str, float]:
    lowest: dict[str, float] = {}
    for factors in several:
        for part, factor in factors.items():
            lowest[part] = min(factor, lowest.get(part, 1))
    return lowest


def _is_widened(name: str, flow: Flow, placed: PlacedStep) -> bool:
    """Tell whether an array is made from a frame with integer columns, which turn float32 into float64."""
    made = placed.after.values.get(name)
    inputs = (placed.before.values[one] for one in flow.reads & placed.before.values.keys())
    has_integers = any(one.type == FRAME and INT64 in one.parts for one in inputs)
    return bool(made and made.type == ARRAY and has_integers)

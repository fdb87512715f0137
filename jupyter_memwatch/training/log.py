"""The steps that were measured in the running cell. It hands the highest of each run to the recorder."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from types import CodeType, FrameType
from typing import NamedTuple

from jupyter_memwatch import clock
from jupyter_memwatch.model import RAM, CodeLine, Parts
from jupyter_memwatch.probes.process import own_memory
from jupyter_memwatch.recorder.recorder import Recorder
from jupyter_memwatch.training.calls import Call
from jupyter_memwatch.training.steps import StepBook, TrainingStep

Trace = Sequence[tuple[FrameType, int]]  # frames and their lines, outermost first

_MAX_RUNS = 40  # of a cell
_SAME = 0.98
_TIDY, _SPLINTERED = 0.9, 0.7  # shares of the RAM that a step takes which are its tensors


class Trained(NamedTuple):
    """A run's highest step."""

    step: TrainingStep
    parts: Parts
    capacity: int | None  # the most that the memory can hold
    largest_batch: int | None
    at: float


class TrainingLog:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self.book = recorder, StepBook()
        self._by_run: dict[object, Trained] = {}
        # Those who know the shell and the libraries set these.
        self.locate: Callable[[CodeType, int], CodeLine | None] = lambda *_: None
        self.call_in: Callable[[Trace], Call | None] = lambda _: None
        self.failed_step: Callable[[Trace, Call, str], TrainingStep | None] = lambda *_: None

    @property
    def in_cell(self) -> list[Trained]:
        return list(self._by_run.values())

    def begin_cell(self) -> None:
        self._by_run = {}

    def highest(self, run: object) -> TrainingStep | None:
        return known.step if (known := self._by_run.get(run)) else None

    def add(self, run: object, step: TrainingStep, *, kept_by_malloc: int | None = None) -> None:
        known = self._by_run.get(run)
        is_highest = known is None or _replaces(known.step, step)
        is_new = is_highest or (known and step.batch_size != known.step.batch_size)
        if is_new and (step.is_split or step.memory != RAM):  # the other has a copy of the input in it
            self.book.add(step)
        parts = replace(step.parts, cache=kept_by_malloc)
        if known and not is_highest:
            step, parts = known.step, known.parts
        parts = parts if step.memory == RAM else self._with_the_pool(parts)
        capacity = self.capacity_for(step, max(kept_by_malloc or 0, parts.cache or 0) * (step.memory == RAM))
        largest = self.book.largest_batch(step, capacity)
        self._by_run[run] = Trained(step, parts, capacity, largest, clock.now())
        if len(self._by_run) > _MAX_RUNS:
            del self._by_run[min(self._by_run, key=lambda key: self._by_run[key].parts.peak)]
        self._recorder.note_step(step.batch_size, parts, largest)

    def capacity_for(self, step: TrainingStep, kept_by_malloc: int = 0) -> int | None:
        """Return the most that the step's memory can hold, with all that is in it."""
        if step.memory != RAM:
            return self._recorder.gpu_now(step.memory).capacity
        ram, protection = self._recorder.ram(), self._recorder.protection
        if ram.available is None:
            return None
        limit = ram.rss + ram.available
        if protection.mode == "stop" and protection.size:
            limit = min(limit, protection.size + (own_memory().file or 0))
        # What malloc keeps grows with the tensors. Where it keeps much, it keeps more as the steps go by.
        own = max(1, step.peak - step.other)
        share = own / (own + kept_by_malloc)
        return step.other + int((limit - step.other) * (share if share > _TIDY else min(share, _SPLINTERED)))

    def _with_the_pool(self, parts: Parts) -> Parts:
        """Add what the kernel holds on a GPU on top of the peak."""
        now = self._recorder.gpu_now(parts.memory)
        if now.reserved is None:
            return parts
        unused = max(0, now.reserved - parts.peak)
        fragments, context = min(unused, now.fragments), now.process and max(0, now.process - now.reserved)
        return replace(parts, cache=unused - fragments, fragments=fragments, context=context)


def _replaces(known: TrainingStep, step: TrainingStep) -> bool:
    """An optimizer's first step is unlike the rest, so the second stands for the run unless it is smaller."""
    is_second = step.footprint.has_state and not known.footprint.has_state
    if is_second and _saved(step) >= _SAME * _saved(known):
        return True
    return step.peak - step.other >= known.peak - known.other


def _saved(step: TrainingStep) -> float:
    return sum(op.saved for op in step.footprint.ops)

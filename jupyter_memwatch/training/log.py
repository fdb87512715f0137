"""The steps that were measured in the running cell. It hands the highest of each run to the recorder."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from types import CodeType, FrameType
from typing import NamedTuple

from jupyter_memwatch import clock
from jupyter_memwatch.model import RAM, CodeLine, Parts
from jupyter_memwatch.recorder.recorder import Recorder
from jupyter_memwatch.training.calls import Call
from jupyter_memwatch.training.steps import StepBook, TrainingStep

Trace = Sequence[tuple[FrameType, int]]  # frames and their lines, outermost first

_MAX_RUNS = 40  # of a cell
_NOISE = 0.02


class Trained(NamedTuple):
    """A run's highest step."""

    step: TrainingStep
    parts: Parts
    capacity: int | None  # the most that the memory can hold
    largest_batch: int | None
    at: float

    @property
    def resident(self) -> int:
        return self.parts.peak + (self.parts.cache or 0)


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
        if is_highest or (known and step.batch_size != known.step.batch_size):
            self.book.add(step)
        parts = replace(step.parts, cache=kept_by_malloc)
        if known and not is_highest:
            step, parts = known.step, known.parts
        capacity, parts = self._beside(parts)
        largest = self.book.largest_batch(step, capacity)
        self._by_run[run] = Trained(step, parts, capacity, largest, clock.now())
        if len(self._by_run) > _MAX_RUNS:
            del self._by_run[min(self._by_run, key=lambda key: self._by_run[key].parts.peak)]
        self._recorder.note_step(step.batch_size, parts, largest)

    def _beside(self, parts: Parts) -> tuple[int | None, Parts]:
        """Return the memory's capacity, and the parts with what is held on top of them."""
        if parts.memory == RAM:
            ram = self._recorder.ram()
            # What malloc keeps grows with the tensors, so only that share of the RAM can hold them.
            share = parts.peak / max(1, parts.peak + (parts.cache or 0))
            return None if ram.available is None else int((ram.rss + ram.available) * share), parts
        now = self._recorder.gpu_now(parts.memory)
        if now.reserved is not None:
            unused = max(0, now.reserved - parts.peak)
            fragments = min(unused, now.fragments)
            context = now.process and max(0, now.process - now.reserved)
            parts = replace(parts, cache=unused - fragments, fragments=fragments, context=context)
        return now.capacity, parts


def _replaces(known: TrainingStep, step: TrainingStep) -> bool:
    """An optimizer's first step is unlike the rest, so the second stands for the run even if it is no higher."""
    is_second = step.footprint.has_state and not known.footprint.has_state
    return step.peak >= known.peak * (1 - _NOISE if is_second else 1)

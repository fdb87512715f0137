"""Records each top-level statement as a step."""

from __future__ import annotations

from dataclasses import replace

from jupyter_memwatch import libraries
from jupyter_memwatch.codec import dumps
from jupyter_memwatch.heap.nodes import AFTER_CELL, ON_DEMAND
from jupyter_memwatch.heap.scan import Namespace
from jupyter_memwatch.heap.walk import walk
from jupyter_memwatch.model import RAM, PeakAt, Span
from jupyter_memwatch.peaks.history import History
from jupyter_memwatch.peaks.narrowing import ValueReader
from jupyter_memwatch.peaks.steps import DEEP, LARGE, Heap, Step
from jupyter_memwatch.peaks.survey import DeepLook, Surveyor
from jupyter_memwatch.probes.limits import ROOM_FOR_NUMPY, ROOM_TO_WALK, address_space
from jupyter_memwatch.probes.process import Memory
from jupyter_memwatch.recorder.spans import OpenSpan
from jupyter_memwatch.source.cell import Source
from jupyter_memwatch.source.names import WORD
from jupyter_memwatch.unpatched import os

# A statement that kept less than this, and was quicker, can't have filled memory that malloc had spare.
NOISE, _QUICK = 2**18, 0.003

_ARRAYS = 12  # stand for a longer list; each tensor has a graph to walk
_NEWEST = 2000  # variables that a survey looks at, beside those that the cell names
_LONG = 0.05  # seconds; such a statement is kept in the history even if the kernel did not grow
_WALK_SHARE = 0.05  # of the statement's own time
_WALK_RATE = 4e9  # a second of walking for this many bytes that the statement moved
# Seconds for a survey under `run`. Nobody waits there, and a live kernel's 6 ms can be lost to one stall.
_LOGGED_WALK, _LOGGED_READ = 0.1, 1.0


class StepLog:
    """Only a statement that may have moved memory, or took long, costs more than a comparison."""

    def __init__(self, namespace: Namespace, history: History) -> None:
        self._namespace = namespace
        self.history = history
        self._line = self._ordinal = 0
        self._span = OpenSpan(Memory(0, 0, 0), exact=False)  # of the statement that began last
        self._surveyed_at = 0  # the resident size then
        self._largest_rise = 0
        self._names = 0  # how many variables there were before the statement
        self._surveyor = Surveyor()
        self.at_start = Heap()  # of the running cell
        self._log: int | None = None
        self._surveys, self._in_depth = True, False
        self._is_running = False  # a statement, and there is a log

    def log_to(self, path: str, *, surveys: bool = True, in_depth: bool = False) -> None:
        """Record every statement in a file that outlives the kernel. Only slim needs them `in_depth`."""
        self._surveys, self._in_depth = surveys, in_depth
        self._log = os.open(path, os.O_WRONLY | os.O_APPEND)

    def begin_cell(self, source: Source, execution_count: int | None, cell_id: str | None) -> None:
        self._line, self.at_start = 0, self._surveyor.latest
        self.history.begin_cell(source.text, execution_count, cell_id)

    def begin_statement(self, line: int, span: OpenSpan) -> None:
        self._ordinal = self._ordinal + 1 if line == self._line else 0
        self._line, self._span, self._names = line, span, len(self._namespace.variables)
        if self._log is not None:
            self._is_running = True
            self.see_peak(None)

    def see_peak(self, peak: PeakAt | None) -> None:
        """Log the running statement as the one that ran out, until it ends. Any thread may call it."""
        if self._is_running:
            start = self._span.first.need
            ram = Span(start, start, peak.top if peak else start)
            self._write(replace(self._step(peak), spans={RAM: ram}, ran_out=True))

    def end_statement(self, peak: PeakAt | None) -> Step | None:
        """Return the statement's step, or None if it moved no memory and took no time."""
        span, self._is_running = self._span, False
        rise = span.need.peak - span.first.need
        has_moved = peak is not None or max(rise, abs(span.last.need - self._surveyed_at)) >= LARGE
        has_moved |= any(one.peak - min(one.start, one.end) >= LARGE for one in _live(span).values())
        if has_moved or self._log is not None or span.seconds >= _LONG or self._may_have_reused():
            self._largest_rise = max(self._largest_rise, rise)
            return self._survey_and_keep(self._step(peak), has_moved=has_moved)
        return self._step(peak) if abs(span.kept) >= NOISE or span.seconds >= _QUICK else None

    def end_cell(self, error: BaseException | None, peak: PeakAt | None) -> None:
        """`peak` is the place that raised the error."""
        self.history.running.failed = error is not None
        shortage = libraries.shortage_in(error) if error is not None else None
        if shortage:
            step = replace(self._step(peak), ran_out=shortage.where != "vram", asked=shortage.size or 0)
            step = replace(step, ran_out_on_gpu=shortage.where == "vram")
            self._keep(replace(step, asked_shape=shortage.shape, asked_dtype=shortage.dtype or ""))

    def _may_have_reused(self) -> bool:
        """New data can fill memory that an allocator kept from an earlier rise, and then nothing moves."""
        least = _QUICK if len(self._namespace.variables) > self._names else _LONG
        return self._largest_rise >= 8 * LARGE and self._span.seconds >= least

    def _survey_and_keep(self, step: Step, *, has_moved: bool) -> Step:
        self._write(step)  # the survey may be what tips the kernel over
        if self._surveys and (
            has_moved or self._may_have_reused() or (self._in_depth and step.seconds > 0.001)
        ):
            step = replace(step, heap=self._survey(step))
            self._surveyed_at = step.ram.end
        self._keep(step)
        return step

    def _step(self, peak: PeakAt | None) -> Step:
        return Step(
            execution_count=self.history.running.execution_count,
            line=self._line,
            ordinal=self._ordinal,
            started_at=self._span.started_at,
            seconds=self._span.seconds,
            spans={RAM: self._span.need, **_live(self._span)},
            peak_at=peak,
        )

    def _survey(self, step: Step) -> Heap | None:
        if (room := address_space()) < ROOM_TO_WALK:
            return None
        in_depth, can_read = self._in_depth, room >= ROOM_FOR_NUMPY
        budget = min(max(AFTER_CELL.seconds, step.seconds * _WALK_SHARE), ON_DEMAND.seconds)
        # A model has enough objects to use up any budget, so walk for long only where there is much to find.
        moved = max(span.peak - min(span.start, span.end) for span in step.spans.values())
        to_walk = min(max(AFTER_CELL.seconds, moved / _WALK_RATE), budget)
        to_read = 2 * budget
        if self._log is not None:
            to_walk, to_read = ON_DEMAND.seconds if in_depth else max(to_walk, _LOGGED_WALK), _LOGGED_READ
        effort = replace(AFTER_CELL, seconds=to_walk, arrays=_ARRAYS)
        named = dict.fromkeys(WORD.findall(self.history.running.source[:20_000]))
        roots = self._namespace.roots([*named, *self._surveyor.latest.values], newest=_NEWEST)
        with walk(roots, effort, libraries.adapter_for) as graph:
            reader = ValueReader(to_read, in_full=in_depth)
            look = DeepLook(step.rise, named) if can_read and step.rise >= DEEP else None
            return self._surveyor.survey(graph, self._namespace.variables, reader if can_read else None, look)

    def _keep(self, step: Step) -> None:
        self.history.add(step)
        self._write(step)

    def _write(self, step: Step) -> None:
        if self._log is not None:
            os.write(self._log, f"{dumps(step)}\n".encode())


def _live(span: OpenSpan) -> dict[str, Span]:
    return {uuid: vram.live for uuid, vram in span.vram.items() if vram.live}

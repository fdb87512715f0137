"""The line of a cell's VRAM peak, and the variables that were on the GPU then."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from jupyter_memwatch.model import CodeLine, PeakAt, Span, Value
from jupyter_memwatch.peaks.steps import LARGE, Heap, Step
from jupyter_memwatch.recorder.spans import is_new_peak
from jupyter_memwatch.training.log import Trained

_MAX_VARIABLES = 8


def vram_peak(
    steps: Sequence[Step], at_start: Heap, trained: Sequence[Trained], line_of: Callable[[int], CodeLine]
) -> PeakAt | None:
    """`at_start` is from before the first of these steps."""
    risen = [(span.peak - span.start, uuid) for step in steps for uuid, span in step.vram.items()]
    rise, uuid = max(risen, default=(0, ""))
    if rise < LARGE:
        return None
    step, before = _highest([one for one in steps if uuid in one.vram], uuid, at_start)
    span = step.vram[uuid]
    inside = (one.parts for one in trained if one.parts.memory == uuid and step.covers(one.at))
    at = next((one.at for one in inside if one.peak >= 0.99 * span.peak), None) or line_of(step.line)
    peak = PeakAt(**vars(at), call=None, locals=_alive(span, before, step.heap or before))
    return replace(
        peak, start=span.start, top=span.peak, rise=span.peak - span.start, top_level_line=step.line
    )


def _highest(steps: Sequence[Step], uuid: str, heap: Heap) -> tuple[Step, Heap]:
    """Return the step that made the peak, with the heap before it. Later ones only inherit its level."""
    found = steps[0], heap
    for step in steps:
        span = step.vram[uuid]
        if is_new_peak(span.peak, over=found[0].vram[uuid].peak, start=span.start):
            found = step, heap
        heap = step.heap or heap
    return found


def _alive(span: Span, before: Heap, after: Heap) -> tuple[Value, ...]:
    """Unless a statement ends at its peak, only what it had at both ends is sure to have been there."""
    alive = list(after.values.values())
    if is_new_peak(span.peak, over=span.end, start=span.start):
        both = ((one, before.values[one.name]) for one in alive if one.name in before.values)
        alive = [min(pair, key=lambda one: one.gpu_bytes) for pair in both]
    largest = sorted((one for one in alive if one.gpu_bytes >= LARGE), key=lambda one: -one.gpu_bytes)
    return tuple(
        replace(one, bytes=one.gpu_bytes, bulk=None, by_dtype=None) for one in largest[:_MAX_VARIABLES]
    )

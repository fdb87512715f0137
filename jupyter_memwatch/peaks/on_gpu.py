"""The line of a cell's VRAM peak, and the variables that were on the GPU then."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from jupyter_memwatch.model import CodeLine, PeakAt
from jupyter_memwatch.peaks.steps import LARGE, Heap, Step
from jupyter_memwatch.recorder.spans import is_new_peak
from jupyter_memwatch.training.log import Trained

_MAX_VARIABLES = 8


def vram_peak(
    steps: Sequence[Step], at_start: Heap, trained: Sequence[Trained], line_of: Callable[[int], CodeLine]
) -> PeakAt | None:
    """`at_start` is from before the first of these steps. A later step only inherits the level."""
    rises = {
        uuid: span.peak - span.start for step in sorted(steps, key=_most) for uuid, span in step.vram.items()
    }
    if max(rises.values(), default=0) < LARGE:
        return None
    uuid, highest, before, found = max(rises, key=rises.__getitem__), None, at_start, at_start
    for step in (one for one in steps if uuid in one.vram):
        span = step.vram[uuid]
        if highest is None or is_new_peak(span.peak, over=highest.vram[uuid].peak, start=span.start):
            highest, found = step, before
        before = step.heap or before
    assert highest
    span, after = highest.vram[uuid], (highest.heap or found).values
    # What a statement made or dropped may have come after its peak, or gone before.
    has_stayed = not is_new_peak(span.peak, over=span.end, start=span.start)
    alive = [one for name, one in after.items() if has_stayed or name in found.values]
    alive = (
        alive
        if has_stayed
        else [min(one, found.values[one.name], key=lambda one: one.gpu_bytes) for one in alive]
    )
    largest = sorted((one for one in alive if one.gpu_bytes >= LARGE), key=lambda one: -one.gpu_bytes)
    values = tuple(
        replace(one, bytes=one.gpu_bytes, bulk=None, by_dtype=None) for one in largest[:_MAX_VARIABLES]
    )
    inside = (one.parts for one in trained if one.parts.memory == uuid and highest.covers(one.at))
    at = next((one.at for one in inside if one.peak >= 0.99 * span.peak), None) or line_of(highest.line)
    peak = PeakAt(**vars(at), call=None, locals=values, top_level_line=highest.line)
    return replace(peak, start=span.start, top=span.peak, rise=span.peak - span.start)


def _most(step: Step) -> int:
    return max((span.peak - span.start for span in step.vram.values()), default=0)

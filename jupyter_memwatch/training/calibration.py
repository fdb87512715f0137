"""Fits a step's footprint to what was measured in each phase.

On a GPU a counter gives each peak. In RAM, the resident peak includes what malloc has freed and kept, so
it only bounds the tensors' peak. There the replay decides, within those bounds.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from jupyter_memwatch.model import RAM, Phase
from jupyter_memwatch.recorder.spans import OpenSpan
from jupyter_memwatch.training.footprint import Footprint
from jupyter_memwatch.training.steps import TrainingStep


class Level(NamedTuple):
    """One memory over one phase."""

    start: int  # in use. In RAM these two count from an unknown base.
    end: int
    resident: int  # at the end; on a GPU, the same as `end`
    peak: int
    start_resident: int = 0
    is_exact: bool = False  # no peak went unseen
    is_point: bool = False  # only its end was seen
    is_known: bool = True

    @property
    def rise(self) -> int:
        return self.end - self.start


def level_of(
    span: OpenSpan | None, memory: str, before: int | None, after: int | None, *, is_point: bool = False
) -> Level:
    """`before` and `after` are what malloc had in use, if it says."""
    if span and memory == RAM:
        need = span.need
        end = need.end if after is None else after
        start = end if is_point else need.start if before is None else before
        return Level(start, end, need.end, need.peak, need.start, span.exact and not is_point, is_point)
    vram = span.vram.get(memory) if span else None
    if vram is None or (live := vram.live) is None:
        return Level(0, 0, 0, 0, is_known=False)
    return Level(
        live.start, live.end, live.end, live.peak, live.start, not (vram.sampled or is_point), is_point
    )


def calibrated(
    step: TrainingStep,
    levels: Mapping[Phase, Level],
    *,
    gradients: tuple[int, int],
    still_held: int,
    had_state: bool,
    idle: int,
) -> tuple[TrainingStep, int | None]:
    """Return the step as measured, and in RAM what malloc kept on top of its peak.

    `gradients` are those before the backward pass and at the end. The end has no graph, and so tells
    what else is in the memory. `idle` is what malloc had freed and kept by then.
    """
    forward, last = levels["forward"], levels.get("optimizer") or levels["backward"]
    footprint = replace(step.footprint, gradients=gradients[1], has_state=had_state)
    at_end = gradients[1] + footprint.state + still_held
    other = max(0, last.resident - idle - step.weights - at_end)
    base = other + step.weights

    def in_use(figure: int) -> int:
        return figure - last.end + at_end

    def peak_of(phase: Phase, expected: float) -> float:
        if (level := levels.get(phase)) is None:
            return expected
        kept = max(
            level.resident - base - in_use(level.end), level.start_resident - base - in_use(level.start)
        )
        least = level.peak - base - (max(0, kept) if step.memory == RAM else 0)
        return min(max(expected, least), level.peak - base if level.is_exact else math.inf)

    activations = in_use(forward.end) - gradients[0] - footprint.state * had_state
    footprint = replace(footprint, loose=max(0, activations - footprint.activations))
    footprint = _with_forward(footprint, peak_of("forward", 0), in_use(forward.start), still_held)
    backward, update = (sum(footprint.moments()[phase]) for phase in ("backward", "optimizer"))
    excess = peak_of("backward", backward) - backward
    scratch = max(0, peak_of("optimizer", update) - update + footprint.update_scratch)
    measured = replace(footprint, backward_excess=excess, update_scratch=scratch)
    in_half = step.in_half and replace(
        measured,
        ops=step.in_half.ops,
        held=step.in_half.held,
        forward_scratch=_in_half(measured, step.in_half),
    )
    is_exact = step.memory != RAM and all(level.is_exact or level.is_point for level in levels.values())
    step = replace(step, other=other, footprint=measured, in_half=in_half, estimated=not is_exact)
    return step, max(0, max(one.peak for one in levels.values()) - step.peak) if step.memory == RAM else None


def _with_forward(footprint: Footprint, peak: float, start: int, still_held: int) -> Footprint:
    """A loop may clear the gradients only after the forward pass, which shows in how high that went."""
    if peak <= start:  # that was the last step's end
        return footprint
    scratch = peak - sum(footprint.moments()["forward"])
    clears_late = not footprint.accumulates and scratch >= 0.95 * footprint.gradients
    clears_late &= peak >= start + 0.95 * footprint.activations - still_held
    return replace(
        footprint,
        clears_late=clears_late,
        forward_scratch=max(0, scratch - footprint.gradients * clears_late),
    )


def _in_half(measured: Footprint, in_half: Footprint) -> float:
    return measured.forward_scratch * min(
        1, in_half.activations / max(1, measured.activations - measured.loose)
    )

"""A training step as it was measured, and the largest batch that two such steps predict."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from jupyter_memwatch.model import CodeLine, Parts, Phase
from jupyter_memwatch.training.calls import Call
from jupyter_memwatch.training.footprint import Footprint, Op

# Of the largest batch by the forecast, since fragments take a share of the memory that no forecast has.
_MARGIN, _WIDE_MARGIN = 0.85, 0.7
_MOST_TIMES = 2**20
_APART = 0.8  # a line through closer batch sizes would mostly show noise
_ALIKE = 1.25  # further apart, two steps' activations for each sample are of different inputs
_MAX_MODELS = 32


class Padding(NamedTuple):
    share: float
    length: int  # of the rows, with their padding
    longest: int  # without


class Optimizer(NamedTuple):
    name: str = "the optimizer"
    can_fuse: bool = False
    largest_weight: int = 0


@dataclass(frozen=True, kw_only=True)
class TrainingStep:
    """It keeps none of the user's objects."""

    memory: str
    call: Call
    batch_size: int | None
    weights: int
    other: int = 0
    footprint: Footprint
    in_half: Footprint | None = None  # under autocast; None if it is on, or would fail
    optimizer: Optimizer = field(default=Optimizer())
    padding: Padding | None = None
    at: CodeLine | None = None  # the line of the peak
    estimated: bool = False
    is_split: bool = True  # else `footprint.held` is all that the step made, of whatever kind
    failed_in: Phase | None = None

    @property
    def model(self) -> Hashable:
        """Return what steps of one model, trained in one way, have in common."""
        sizes = self.weights, self.footprint.gradients, len(self.footprint.ops)
        return self.memory, *sizes, self.optimizer, self.in_half is None

    @property
    def peak(self) -> int:
        return self.peak_with(self.footprint)

    @property
    def steady(self) -> Footprint:
        """Return the footprint of a step that is not the optimizer's first."""
        return replace(self.footprint, has_state=True)

    @property
    def parts(self) -> Parts:
        footprint = self.footprint
        parts = Parts(memory=self.memory, weights=self.weights, other=self.other, peak=self.peak, at=self.at)
        if not self.is_split:
            return replace(parts, optimizer=footprint.state, unsplit=int(footprint.held))
        gradients, state, activations, _ = map(int, footprint.moments()[footprint.phase])
        rest = max(0, self.peak - self.other - self.weights - gradients - state - activations)
        parts = replace(
            parts, gradients=gradients, optimizer=state, activations=activations, temporaries=rest
        )
        return replace(parts, phase=footprint.phase, estimated=self.estimated)

    def peak_with(self, footprint: Footprint) -> int:
        return int(self.other + self.weights + footprint.peak)

    def at_batch(self, size: int) -> TrainingStep:
        factor = size / (self.batch_size or size)
        in_half = self.in_half and self.in_half.scaled(factor)
        return replace(self, batch_size=size, footprint=self.footprint.scaled(factor), in_half=in_half)


class StepBook:
    """The highest step of each model, at its largest batch size and at one other."""

    def __init__(self) -> None:
        self._by_model: dict[Hashable, list[TrainingStep]] = {}

    def add(self, step: TrainingStep) -> None:
        if not step.batch_size:
            return
        known = [one for one in self._by_model.pop(step.model, ()) if _are_alike(one, step)]
        by_size = {one.batch_size or 0: one for one in (*known, step)}
        self._by_model[step.model] = [by_size[size] for size in sorted(by_size)[-2:]]
        if len(self._by_model) > _MAX_MODELS:
            del self._by_model[next(iter(self._by_model))]

    def has_two_sizes(self, step: TrainingStep) -> bool:
        return len(self._by_model.get(step.model, ())) == 2

    def latest(self, memory: str, weights: int, gradients: int) -> TrainingStep | None:
        """Find the model that was trained last, of those with these sizes."""
        steps = (known[-1] for known in reversed(self._by_model.values()))
        wanted = memory, weights, gradients
        return next(
            (one for one in steps if (one.memory, one.weights, one.footprint.gradients) == wanted), None
        )

    def largest_batch(self, step: TrainingStep, capacity: int | None) -> int | None:
        """`capacity` is the most that the memory can hold, with all that is in it now."""
        if capacity is None or not self.has_two_sizes(step):
            return None
        small, large = self._by_model[step.model]
        room = capacity - step.other - step.weights
        limit = min(_by_replay(large, room), _by_lines(small, large, room))
        # A size that ran needs no margin.
        has_run = max((one.batch_size or 0 for one in (small, large) if one.steady.peak <= room), default=0)
        return max(_rounded_down(limit * margin(large)), has_run)


def margin(step: TrainingStep) -> float:
    """Be more careful where the graph doesn't show how the backward pass goes, as in a compiled step."""
    return _MARGIN if _is_detailed(step.footprint.ops) else _WIDE_MARGIN


def _is_detailed(ops: Sequence[Op]) -> bool:
    return sum(op.gradients > 0 for op in ops) > 1


def _are_alike(one: TrainingStep, other: TrainingStep) -> bool:
    def for_each_sample(step: TrainingStep) -> float:
        footprint = step.footprint
        return (sum(op.saved for op in footprint.ops) or footprint.held) / (step.batch_size or 1)

    less, more = sorted(map(for_each_sample, (one, other)))
    return not one.is_split or more <= _ALIKE * less


def _by_replay(step: TrainingStep, room: int) -> float:
    low, high, footprint = 0.0, 1.0, step.steady
    while high < _MOST_TIMES and footprint.scaled(high).peak <= room:
        low, high = high, 4 * high
    for _ in range(10):
        middle = (low + high) / 2
        low, high = (middle, high) if footprint.scaled(middle).peak <= room else (low, middle)
    return low * (step.batch_size or 0)


def _by_lines(small: TrainingStep, large: TrainingStep, room: int) -> float:
    """Draw a line for each phase. One for the whole step would be flat while the optimizer sets the peak."""
    few, many = small.batch_size or 0, large.batch_size or 0
    limits = [float("inf")]
    if few <= _APART * many and small.footprint.accumulates == large.footprint.accumulates:
        for lower, higher in zip(
            small.steady.moments().values(), large.steady.moments().values(), strict=True
        ):
            # Gradients that are cleared late may have been missing from the first step's forward pass.
            rise = sum(higher) - sum(lower) - max(0, higher.gradients - lower.gradients)
            limits += [many + (room - sum(higher)) * (many - few) / rise] if rise > 0 else []
    return max(0, min(limits))


def _rounded_down(size: float) -> int:
    """Keep two digits, since more would claim too much."""
    unit: int = 10 ** max(0, len(str(int(size))) - 2)
    return int(size) // unit * unit

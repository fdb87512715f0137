"""What a training step holds at each moment, and what it would hold after a change.

The backward pass is replayed from the sizes in the autograd graph. Whatever a counter measured beyond
that replay is carried along, so the unchanged step comes out as it was measured.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

from jupyter_memwatch.model import Phase


class Op(NamedTuple):
    """One operation of the forward pass. The first five sizes grow with the batch."""

    saved: float = 0  # activations that it is the first to keep, and so the last to free
    scratch: float = 0  # the activations' gradients, while its backward pass runs
    takes: float = 0  # its input, which a checkpoint here would keep
    shares: float = 0  # activations that it keeps, and that an earlier operation keeps too
    recomputed: float = 0  # activations that are missing until the backward pass gets here
    gradients: int = 0  # of the weights that it is the last to use
    spare: int = 0  # of weights that a later operation uses too, until they are added up
    copies: int = 0  # of weights, in a narrower type
    block: int | None = None  # which of the model's repeated blocks it is in
    squared: float = 0  # the share of its sizes that is attention's scores


class Moment(NamedTuple):
    """What a step holds beside the weights."""

    gradients: float
    optimizer: float
    activations: float
    temporaries: float


@dataclass(frozen=True, kw_only=True)
class Footprint:
    ops: Sequence[Op] = ()
    held: float = 0  # the batch and the outputs, which variables keep for the whole step
    loose: float = 0  # activations that were measured, and that the graph doesn't show
    gradients: int = 0
    state: int = 0  # the optimizer's
    has_state: bool = True  # before the update, unlike in an optimizer's first step
    accumulates: bool = False  # the gradients are there before the backward pass
    clears_late: bool = False  # the last step's gradients are there during the forward pass
    forward_scratch: float = 0
    backward_excess: float = 0  # measured, less the replay
    update_scratch: float = 0

    @property
    def activations(self) -> float:
        return self.held + self.loose + sum(op.saved + op.copies - op.recomputed for op in self.ops)

    @property
    def peak(self) -> float:
        return max(map(sum, self.moments().values()))

    @property
    def phase(self) -> Phase:
        moments = self.moments()
        return max(reversed(moments), key=lambda phase: sum(moments[phase]))

    def moments(self) -> dict[Phase, Moment]:
        """Return the highest moment of each phase."""
        state, old = self.state * self.has_state, self.gradients * (self.accumulates or self.clears_late)
        return {
            "forward": Moment(old, state, self.activations, self.forward_scratch),
            "backward": _with_excess(max(self._replay(state), key=sum), self.backward_excess),
            "optimizer": Moment(self.gradients, self.state, self.held, self.update_scratch),
        }

    def scaled(self, factor: float) -> Footprint:
        """Change the batch size. Where the replay overshot, don't count on it to overshoot by more."""
        ops = [Op._make((*(size * factor for size in op[:5]), *op[5:])) for op in self.ops]
        excess = self.backward_excess * (factor if self.backward_excess > 0 else min(factor, 1))
        sizes = {name: getattr(self, name) * factor for name in ("held", "loose", "forward_scratch")}
        return replace(self, ops=ops, backward_excess=excess, **sizes)

    def shortened(self, factor: float) -> Footprint:
        """Change the length of the sequences. Attention's scores go with its square."""
        footprint = self.scaled(factor)
        ops = [
            op._replace(saved=op.saved * kept, scratch=op.scratch * kept)
            for op in footprint.ops
            for kept in [1 - op.squared * (1 - factor)]
        ]
        return replace(footprint, ops=ops)

    def checkpointed(self) -> Footprint:
        """Keep only each block's input, and compute the rest again when the backward pass needs it."""
        ops: list[Op] = []
        for block, same in groupby(self.ops, key=lambda op: op.block):
            inside = list(same)
            if block is not None:
                first = inside[0]
                if first.shares or first.saved < first.takes:  # it doesn't keep its input by itself
                    inside[0] = first._replace(saved=first.saved + first.takes)
                inside[-1] = inside[-1]._replace(
                    recomputed=sum(op.saved + op.copies for op in inside) - first.takes
                )
            elif ops:  # what it shared with the block before is now its own
                inside[0] = inside[0]._replace(saved=inside[0].saved + inside[0].shares)
            ops += inside
        return replace(self, ops=ops)

    def _replay(self, state: int) -> Iterator[Moment]:
        activations, gradients = self.activations, self.gradients * self.accumulates
        yield Moment(gradients, state, activations, 0)
        for op in reversed(self.ops):
            activations += op.recomputed
            gradients += 0 if self.accumulates else op.gradients
            yield Moment(
                gradients, state, activations, op.scratch + op.spare + op.gradients * self.accumulates
            )
            activations -= op.saved + op.copies


def _with_excess(moment: Moment, excess: float) -> Moment:
    """A compiled step is one operation, whose activations and gradients were not all there at once."""
    temporaries = moment.temporaries + excess
    if temporaries >= 0:
        return moment._replace(temporaries=temporaries)
    if moment.activations > moment.gradients:
        return moment._replace(gradients=max(0, moment.gradients + temporaries), temporaries=0)
    return moment._replace(activations=max(0, moment.activations + temporaries), temporaries=0)

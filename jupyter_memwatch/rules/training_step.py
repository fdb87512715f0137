"""`step`: what a training step's peak is made of, which batch would fit, and what would lower it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from jupyter_memwatch.model import RAM, Cell, Finding, Origin
from jupyter_memwatch.peaks.training_words import describe_fit, describe_padding, describe_step, named_parts
from jupyter_memwatch.rules.base import Claim, Rule, card, until_rerun
from jupyter_memwatch.rules.facts import Facts
from jupyter_memwatch.text import format_size
from jupyter_memwatch.training.advice import advise
from jupyter_memwatch.training.log import Trained

_UNSPLIT = "gradients, activations and temporaries"


class StepParts(Rule):
    def __init__(self) -> None:
        self._latest: Finding | None = None

    def on_cell_end(self, facts: Facts, cell: Cell) -> Iterator[Claim]:
        trained = max(facts.training.in_cell, key=lambda one: one.parts.peak, default=None)
        if trained is None:
            return
        self._latest = None
        own, left = (
            trained.parts.peak - trained.parts.other,
            trained.capacity and trained.capacity - trained.parts.peak,
        )
        is_known = trained.step.is_split or trained.parts.memory != RAM
        if cell.status == "error" or not (is_known and facts.matters(own, left)):
            return
        finding = self._latest = _finding(facts, cell, trained)
        model = trained.step.call.model
        yield Claim(
            finding,
            until_rerun(cell, lambda now: self._latest is finding and (not model or model in now.namespace)),
        )


def _finding(facts: Facts, cell: Cell, trained: Trained) -> Finding:
    step, parts, at = trained.step, trained.parts, trained.parts.at
    name, size = max((one for one in named_parts(parts).items() if one[0] != "other"), key=lambda one: one[1])
    sentences = [
        f"Its largest part is {format_size(size)} of {_UNSPLIT if size == parts.unsplit else name}.",
        "The optimizer sets the peak, so a smaller batch won't lower it." * (parts.phase == "optimizer"),
        describe_padding(step),
        describe_fit(trained.largest_batch),
    ]
    cause = " ".join(filter(None, sentences))
    headline = describe_step(parts, step.batch_size, facts.readings.gpus(fresh=False))
    kept = (parts.cache or 0) if parts.memory == RAM else 0
    remedies = advise(step, trained.capacity, kept) if step.is_split else step.call.lighter_steps(parts)
    is_in_cell = at is not None and at.file is None
    origin = Origin(at.execution_count, at.cell_id, at.line, at.source) if at and is_in_cell else None
    finding = card(f"step:{cell.serial}", f"{headline}\n{cause}", *remedies, origin=origin, gain=size / 2)
    return replace(finding, cause=cause, parts=parts)

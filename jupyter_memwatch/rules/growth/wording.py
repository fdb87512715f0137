"""The words for a rise in memory."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from jupyter_memwatch.model import RAM, Command, Finding, Origin, Remedy
from jupyter_memwatch.rules.base import DELETE, card, offer
from jupyter_memwatch.rules.growth.culprit import Culprit
from jupyter_memwatch.rules.growth.levels import WORKERS
from jupyter_memwatch.rules.growth.trend import Trend
from jupyter_memwatch.text import format_duration, format_size, in_cell, listing
from jupyter_memwatch.training.runs import Unit

_SOON = 3600  # seconds

_INTERRUPT = Remedy(
    "If it won't finish in time, interrupt it now: the variables survive, and the one that grew is named."
)
_GUARD = Command("guard").remedy(
    "The guard does that for you, just short of the limit. Turn it on before the next run."
)
_LOOK_FOR_A_LIST = Remedy(
    "Look for a list or cache that a callback, layer, generator or function adds to at each step."
)
_TF_DATA = Remedy(
    "With tf.data, cache() and a large shuffle buffer hold the data set: "
    "cache to a file, and shrink the buffer."
)


@dataclass(frozen=True)
class Rise:
    source: str
    label: str  # RAM, for one
    unit: Unit
    trend: Trend
    origin: Origin | None

    def is_large(self, min_bytes: int) -> bool:
        return self.trend.grown >= 8 * min_bytes


def rising(rise: Rise, headroom: int | None) -> Finding:
    """Word a rise that is still going on."""
    trend = rise.trend
    so_far = f"rising by {_rate(rise)}: {format_size(trend.grown)} so far."
    message, is_urgent = f"{rise.label} is {so_far}", False
    if headroom is not None:
        seconds, steps = headroom / trend.per_second, int(headroom / trend.per_step)
        epochs = f", or {steps:,} more {rise.unit.plural}" if rise.unit.plural else ""
        lasts = f"lasts about {format_duration(seconds)}{epochs}"
        message += f" At this rate the {format_size(headroom)} that is left {lasts}."
        is_urgent = seconds < _SOON
    remedies = (_INTERRUPT, _GUARD) if rise.source in (RAM, WORKERS) else (_INTERRUPT,)  # the guard reads RAM
    finding = _finding(rise, message, remedies)
    return replace(finding, in_hindsight=f"{rise.label} was {so_far}", urgent=is_urgent)


def rose_in(rise: Rise, culprit: Culprit) -> Finding:
    """Word a rise that has ended, and with which something in the notebook grew."""
    grown = sum(part.grown for part in culprit.parts) or culprit.grown
    message = f"{_rose_by(rise)}, and {listing(culprit.names)} grew by {format_size(grown)}."
    fixes = (offer(DELETE, "free", [culprit.variable], culprit.reclaimable),) if culprit.is_data else ()
    return replace(_finding(rise, message, _keep_less(culprit)), names=culprit.names, fixes=fixes)


def rose(rise: Rise, remedies: list[Remedy], *, was_scanned: bool) -> Finding:
    """Word a rise that has ended, and with which nothing in the notebook grew. `remedies` are for a leak."""
    message = f"{_rose_by(rise)}, {format_size(rise.trend.grown)} or more in all."
    if remedies and was_scanned and rise.source != WORKERS:
        message += " No variable in the notebook grew with it."
    return _finding(rise, message, remedies)


def _finding(rise: Rise, message: str, remedies: Iterable[Remedy]) -> Finding:
    key = f"growth:{rise.source}:{rise.origin.execution_count if rise.origin else ''}"
    return card(key, message, *remedies, origin=rise.origin, gain=rise.trend.grown)


def worker_remedies(strings: str | None) -> list[Remedy]:
    """`strings` names a large list of strings, which workers copy by reading it."""
    return [
        Remedy(
            "A forked worker copies each Python object that it so much as reads. "
            "Keep the data set's index in one numpy array, not in a list or dict.",
            strings and f"import numpy as np\n\n{strings} = np.array({strings})",
        ),
        Remedy("Or use fewer workers."),
    ]


def leak_remedies(shuffled: tuple[str, int] | None) -> list[Remedy]:
    """`shuffled` is a tf.data.Dataset that the cell used, and the size of its shuffle buffer."""
    if shuffled:
        return [_shrink_buffer(*shuffled), _LOOK_FOR_A_LIST]
    return [_LOOK_FOR_A_LIST, _TF_DATA] if "tensorflow" in sys.modules else [_LOOK_FOR_A_LIST]


def _keep_less(culprit: Culprit) -> Iterator[Remedy]:
    less = "a number rather than an array, the last few only, or files on disk"
    text = f"Keep less in {listing(culprit.names)}: {less}."
    code = "\n".join(f"{part.name}.clear()" for part in culprit.parts if part.items)
    if code:
        text += " Or run this now, and wherever the items have been used, such as at the end of each epoch:"
    yield Remedy(text, code or None)
    for part in culprit.parts:
        if part.graphs > 1:
            text = f"{part.name} keeps the autograd graph of each step. Add up loss.item() instead. For now:"
            yield Remedy(text, f"{part.name} = {part.name}.detach()")


def _shrink_buffer(name: str, size: int) -> Remedy:
    text = (
        f"Shrink the shuffle buffer of {name}, which takes up to {format_size(size)}. "
        "Each epoch fills a new one, and the C allocator often keeps the last. To get that back:"
    )
    return Command("free").remedy(text)


def _rose_by(rise: Rise) -> str:
    return f"{rise.label} rose by {_rate(rise)}{in_cell(rise.origin)}"


def _rate(rise: Rise) -> str:
    return f"{format_size(rise.trend.per_step)} {rise.unit.each}"

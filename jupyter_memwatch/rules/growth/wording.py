"""The words for a rise in memory."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import dataclass

from jupyter_memwatch.model import Command, Finding, Origin, Remedy
from jupyter_memwatch.rules.base import DELETE, offer
from jupyter_memwatch.rules.growth.culprit import Culprit
from jupyter_memwatch.rules.growth.levels import RAM, WORKERS
from jupyter_memwatch.rules.growth.trend import Trend
from jupyter_memwatch.text import format_duration, format_size, in_cell, listing

_SOON = 3600  # seconds
_COUNTED = {"an epoch": "epochs", "a round": "rounds"}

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
    unit: str  # "an epoch", "a fit call" or "a second"
    trend: Trend
    origin: Origin | None


def _finding_id(source: str, origin: Origin | None) -> str:
    return f"growth:{source}:{origin.execution_count if origin else ''}"


def rising(rise: Rise, headroom: int | None) -> Finding:
    """The finding while memory is still rising."""
    trend = rise.trend
    so_far = f"rising by {_rate(rise)}: {format_size(trend.grown)} so far."
    message = f"{rise.label} is {so_far}"
    left = None if headroom is None else headroom / trend.per_second
    if headroom is not None and left is not None:
        steps = _COUNTED.get(rise.unit)
        epochs = f", or {int(headroom / trend.per_step):,} more {steps}" if steps else ""
        message += (
            f" At this rate the {format_size(headroom)} that is left lasts about "
            f"{format_duration(left)}{epochs}."
        )
    remedies = (
        Remedy(
            "If it won't finish in time, interrupt it now: the variables survive, "
            "and the one that grew is named."
        ),
        Command("guard").remedy(
            "The guard does that for you, just short of the limit. Turn it on before the next run."
        ),
    )
    offered = remedies if rise.source in (RAM, WORKERS) else remedies[:1]  # the guard watches RAM
    return Finding(
        id=_finding_id(rise.source, rise.origin),
        kind="growth",
        message=message,
        in_hindsight=f"{rise.label} was {so_far}",
        origin=rise.origin,
        remedies=offered,
        gain=trend.grown,
        urgent=left is not None and left < _SOON,
    )


def rose_in(rise: Rise, culprit: Culprit) -> Finding:
    """The finding once the cell has ended, if something in the notebook grew with the rise."""
    grown = sum(part.grown for part in culprit.parts) or culprit.grown
    return Finding(
        id=_finding_id(rise.source, rise.origin),
        kind="growth",
        names=culprit.names,
        message=f"{_rose_by(rise)}, and {listing(culprit.names)} grew by {format_size(grown)}.",
        fixes=(offer(DELETE, "free", [culprit.variable], culprit.reclaimable),) if culprit.is_data else (),
        origin=rise.origin,
        remedies=tuple(_keep_less(culprit)),
        gain=rise.trend.grown,
    )


def rose(rise: Rise, remedies: list[Remedy]) -> Finding:
    """The finding once the cell has ended, if nothing in the notebook grew. `remedies` are for a leak."""
    message = f"{_rose_by(rise)}, {format_size(rise.trend.grown)} or more in all."
    if remedies and rise.source != WORKERS:
        message += " No variable in the notebook grew with it."
    return Finding(
        id=_finding_id(rise.source, rise.origin),
        kind="growth",
        message=message,
        origin=rise.origin,
        remedies=tuple(remedies),
        gain=rise.trend.grown,
    )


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
    text = (
        f"Keep less in {listing(culprit.names)}: a number rather than an array, the last few only, "
        "or files on disk."
    )
    code = "\n".join(f"{part.name}.clear()" for part in culprit.parts if part.items)
    if code:
        text += " Or run this now, and wherever the items have been used, such as at the end of each epoch:"
    yield Remedy(text, code or None)
    for part in culprit.parts:
        if part.graphs > 1:
            yield Remedy(
                f"{part.name} keeps the autograd graph of each step. Add up loss.item() instead. For now:",
                f"{part.name} = {part.name}.detach()",
            )


def _shrink_buffer(name: str, size: int) -> Remedy:
    text = (
        f"Shrink the shuffle buffer of {name}, which takes up to {format_size(size)}. "
        "Each epoch fills a new one, and the C allocator often keeps the last. To get that back:"
    )
    return Command("free").remedy(text)


def _rose_by(rise: Rise) -> str:
    return f"{rise.label} rose by {_rate(rise)}{in_cell(rise.origin)}"


def _rate(rise: Rise) -> str:
    return f"{format_size(rise.trend.per_step)} {rise.unit}"

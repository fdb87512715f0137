"""Which of the proposed edits to make, and in what order."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from jupyter_memwatch.mistakes.base import Safety, Suggestion
from jupyter_memwatch.mistakes.evidence import Evidence
from jupyter_memwatch.plan.forecast import forecast

Edits = Sequence[Suggestion]

NOISE = 16 * 2**20
_COMPARED = 16  # edits at a time, the most promising first, so that a long notebook is planned quickly
_MOST_ALIKE, _BUNDLES = 12, 4
_NORM = 24  # the higher, the less the second highest step counts
FREE_KINDS = ("del", "display")  # they never cost memory, and may help only together


def worthwhile(peak: float) -> float:
    """Return the least gain that can be told from the difference between two runs."""
    return max(NOISE, 0.02 * peak)


def worth_a_rewrite(peak: float) -> float:
    """Return the least gain for which an owner would want a line to read differently."""
    return max(NOISE, 0.08 * peak)


def choose(evidence: Evidence, proposed: Edits) -> list[Suggestion]:
    """Choose the edits that lower the notebook's peak: the exact ones, and then the others by effect."""
    if not evidence.steps:
        return []
    proposed = list(_bundled(proposed))
    free = [edit for edit in proposed if edit.kind in FREE_KINDS]
    others = [edit for edit in proposed if edit.kind not in FREE_KINDS]
    # The exact edits can be applied without the others, so those that help by themselves stay.
    chosen = _add_what_helps(evidence, _up_to(Safety.EXACT, free), _up_to(Safety.EXACT, others))
    alone = _without_idle(evidence, chosen)
    chosen += (edit for edit in free if not edit.exact and not any(map(edit.conflicts_with, chosen)))
    for safety in (Safety.RUN_ALL, Safety.UNSURE, Safety.CHANGES_VALUES):
        if any(edit.safety is safety for edit in proposed):
            chosen = _add_what_helps(evidence, chosen, _up_to(safety, others))
    chosen = _without_idle(evidence, chosen, keep=alone)
    exact = _in_order(evidence, [], [edit for edit in chosen if edit.exact])
    return _in_order(evidence, exact, [edit for edit in chosen if not edit.exact])


def _bundled(proposed: Edits) -> Iterator[Suggestion]:
    """Join many suggestions of one kind into a few. Each forecast is linear, and so then is the plan."""
    alike = defaultdict[object, list[Suggestion]](list)
    for edit in proposed:
        alike[edit.kind, edit.safety].append(edit)
    for edits in alike.values():
        size = 1 if len(edits) <= _MOST_ALIKE else math.ceil(len(edits) / _BUNDLES)
        yield from (_joined(edits[start : start + size]) for start in range(0, len(edits), size))


def _joined(edits: Edits) -> Suggestion:
    whole, count = edits[0], 0
    for edit in edits[1:]:
        if not edit.conflicts_with(whole):
            count += 1
            whole = replace(
                whole,
                text=f"{edits[0].text}, and {count} more like it",
                replacements=[*whole.replacements, *edit.replacements],
                effect=whole.effect + edit.effect,
                claims=whole.claims | edit.claims,
                needs=whole.needs | edit.needs,
            )
    return whole


def _up_to(safety: Safety, edits: Edits) -> list[Suggestion]:
    return [edit for edit in edits if edit.safety <= safety]


def _height(evidence: Evidence, edits: Edits) -> float:
    """Return a p-norm of the peaks: close to the highest, but lower if the second highest is lower."""
    peaks = forecast(evidence, edits)
    top = max(*peaks, 1)
    return top * math.pow(sum((max(peak, 0) / top) ** _NORM for peak in peaks), 1 / _NORM)


def _add_what_helps(evidence: Evidence, chosen: list[Suggestion], others: Edits) -> list[Suggestion]:
    def with_edit(edit: Suggestion) -> list[Suggestion]:
        return [*(one for one in chosen if not one.conflicts_with(edit)), edit]

    left = [edit for edit in others if edit not in chosen]
    left.sort(key=lambda edit: _height(evidence, with_edit(edit)))
    while left:
        heights = {edit: _height(evidence, with_edit(edit)) for edit in left[:_COMPARED]}
        best = min(heights, key=heights.__getitem__)
        if heights[best] > _height(evidence, chosen) - 2**20:
            del left[:_COMPARED]
        else:
            chosen = with_edit(best)
            left.remove(best)
    return chosen


def _without_idle(evidence: Evidence, chosen: list[Suggestion], keep: Edits = ()) -> list[Suggestion]:
    """Drop edits for as long as the peak stays close to the lowest. The least safe go first."""
    lowest = present = max(forecast(evidence, chosen))
    if max(forecast(evidence, [])) - lowest < worthwhile(lowest):
        return []
    optional = (edit for edit in chosen if edit not in keep)
    for edit in sorted(optional, key=lambda one: (-one.safety, one.kind in FREE_KINDS, -one.at.position)):
        rest = [one for one in chosen if one is not edit]
        allowed = worthwhile(lowest) / (1 if edit.safety is Safety.CHANGES_VALUES else 2)
        peak = max(forecast(evidence, rest))
        if peak <= max(lowest + allowed, present):
            chosen, present = rest, peak
    return chosen


def _in_order(evidence: Evidence, first: list[Suggestion], chosen: list[Suggestion]) -> list[Suggestion]:
    left, ordered = sorted(chosen, key=lambda edit: _height(evidence, [*first, edit])), list(first)
    while left:
        ordered.append(min(left[:_COMPARED], key=lambda edit: _height(evidence, [*ordered, edit])))
        left.remove(ordered[-1])
    return ordered


def best_guess(evidence: Evidence, proposed: Edits, rival: Edits) -> Suggestion | None:
    """Return the guess that is expected to save most, if that is more than these other edits would."""
    peaks = forecast(evidence, [])

    def is_large(edit: Suggestion) -> bool:
        return max(
            old - new for old, new in zip(peaks, forecast(evidence, [edit]), strict=True)
        ) >= worth_a_rewrite(max(peaks))

    guesses = [edit for edit in proposed if edit.safety is Safety.GUESS and is_large(edit)]
    if not guesses:
        return None
    heights = {edit: _height(evidence, [edit]) for edit in guesses}
    best, present = min(guesses, key=heights.__getitem__), _height(evidence, [])
    # Of two equal peaks, each has to go before the notebook's falls.
    is_worthwhile = present - heights[best] >= worthwhile(present) / 2
    return best if is_worthwhile and (not rival or heights[best] < _height(evidence, rival)) else None

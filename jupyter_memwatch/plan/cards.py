"""What a card says about a step or an array. It shows the same suggestions that the plan ranks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from jupyter_memwatch import mistakes, privacy
from jupyter_memwatch.mistakes.base import Blame, Diagnosis, Safety, Suggestion
from jupyter_memwatch.mistakes.evidence import Evidence, PlacedStep
from jupyter_memwatch.mistakes.general.float64 import bearing_on, never_made
from jupyter_memwatch.model import Origin, Remedy
from jupyter_memwatch.peaks.steps import LARGE, Step
from jupyter_memwatch.peaks.words import alive_together
from jupyter_memwatch.plan.planner import Planner
from jupyter_memwatch.source.liveness import Ending
from jupyter_memwatch.source.names import words
from jupyter_memwatch.source.replace import excerpt

_MAX_PARTS = 4  # suggestions that each lower a part of the peak


class Explanation(NamedTuple):
    diagnosis: Diagnosis  # with every suggestion that the card shows
    remedies: tuple[Remedy, ...]


def explain(
    evidence: Evidence, step: Step, namespace: Mapping[str, Any], *, min_bytes: int, knows_later_cells: bool
) -> Explanation:
    """Lead with the diagnosis that is most to blame, or else say what was alive."""
    placed = next((one for one in evidence.steps if one.step.started_at == step.started_at), None)
    reached = evidence.reached_from(placed) if placed else []
    lines = [line for one in reached for line in (one, *one.ancestors)]
    found = {line: mistakes.diagnose(evidence, line, namespace) for line in dict.fromkeys(lines)}
    own = [one for one in found.get(placed.blamed, ()) if one.blame] if placed and placed.blamed else []
    chief = max(own, key=lambda one: one.blame, default=Diagnosis(alive_together(step, min_bytes), []))
    parts = {
        suggestion: diagnosis.cause
        for diagnoses in found.values()
        for diagnosis in diagnoses
        for suggestion in diagnosis.suggestions
        if placed and chief.blame < Blame.WASTE and _lowers(suggestion, placed)
    }
    distinct = {tuple(one.replacements): one for one in parts}
    remedies = {
        one: _remedy(evidence, one, "" if one in chief.suggestions else parts[one])
        for one in (*chief.suggestions, *sorted(distinct.values(), key=lambda one: one.safety)[:_MAX_PARTS])
        if knows_later_cells or not _unbinds_a_global(one)
    }
    return Explanation(replace(chief, suggestions=list(remedies)), tuple(remedies.values()))


def trace_float64(planner: Planner, made: Sequence[Origin], is_array: bool) -> tuple[Origin, Remedy] | None:
    """Find the nearest statement that is known to make float64, and write the one that wouldn't."""
    names = {name for origin in made for name in words(origin.source)}
    evidence = planner.evidence_with([one.execution_count for one in made], partial(bearing_on, names))
    script = evidence.script
    for origin in made:
        for statement in script.on_line(script.cell_of(origin.execution_count), origin.line):
            # Of several statements on a line, the record doesn't say which made the array.
            is_own = is_array and origin is made[0] and statement.starts_line and statement.ends_line
            if suggestion := never_made(evidence, statement, is_array=is_own):
                return origin, _remedy(evidence, suggestion, cause="The float64 need never be made.")
        if any(narrow in origin.source for narrow in ("float32", "float16", "int8")):
            break  # whatever came before was narrowed here
    return None


def _unbinds_a_global(suggestion: Suggestion) -> bool:
    return not suggestion.at.scope and any(isinstance(one, Ending) for one in suggestion.claims)


def _lowers(suggestion: Suggestion, placed: PlacedStep) -> bool:
    effect, positions = suggestion.effect, {one.position for one in placed.statements}
    return (
        any(index == placed.index and size >= LARGE for (index, _), size in effect.cuts.items())
        or any(index == placed.index and factor < 1 for (index, _), factor in effect.scales.items())
        or any(shrink.at_once and shrink.position in positions for shrink in effect.shrinks)
        or effect.no_workers_from == placed.index
    )


def _remedy(evidence: Evidence, suggestion: Suggestion, cause: str = "") -> Remedy:
    """With no `cause` it leads its card, and so gives a short cell whole."""
    text, cell = f"{cause} {suggestion.text}".strip(), suggestion.at.cell
    for index in {cell.index, *(one.cell for one in suggestion.replacements)}:
        privacy.learn(evidence.script.cells[index].text)  # the cause, text and code may quote any line of it
    if suggestion.safety < Safety.JUDGEMENT:
        text += f" ({cell.cell.label}; {suggestion.safety.words})"
    if suggestion.action:
        return suggestion.action.remedy(f"{text}:")
    if not suggestion.replacements:
        return Remedy(f"{text}.")
    return Remedy(f"{text}:", excerpt(evidence.script, suggestion.replacements, whole_if_short=not cause))

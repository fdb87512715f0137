"""What a card says about a step or an array. It shows the same suggestions that the plan ranks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from jupyter_memwatch import mistakes, privacy
from jupyter_memwatch.mistakes.account import account_of
from jupyter_memwatch.mistakes.base import Blame, Diagnosis, Safety, Suggestion
from jupyter_memwatch.mistakes.evidence import Evidence, PlacedStep
from jupyter_memwatch.mistakes.general import unused
from jupyter_memwatch.mistakes.general.float64 import bearing_on, never_made
from jupyter_memwatch.mistakes.site import Site
from jupyter_memwatch.model import Origin, Remedy
from jupyter_memwatch.peaks.steps import LARGE, Step
from jupyter_memwatch.plan.choice import choose
from jupyter_memwatch.plan.forecast import forecast
from jupyter_memwatch.plan.planner import Planner
from jupyter_memwatch.source.names import words
from jupyter_memwatch.source.replace import excerpt
from jupyter_memwatch.source.script import Statement
from jupyter_memwatch.text import format_size

_MAX_PARTS, _MAX_PRICED = 4, 24  # suggestions that each lower a part of the peak
_LEAST_SHARE = 0.1  # of a peak
MORE_TO_TRY = Remedy("jupyter memwatch slim has more to try on this line, and keeps what a run proves.")


class Explanation(NamedTuple):
    diagnosis: Diagnosis  # with every suggestion that the card shows
    remedies: tuple[Remedy, ...]
    is_notable: bool = False  # the record shows that it took far more than it needs
    has_trials: bool = False  # slim has guesses whose code may not run
    has_plan: bool = False  # the plan has an edit for this peak


def explain(
    evidence: Evidence, step: Step, namespace: Mapping[str, Any], *, knows_later_cells: bool
) -> Explanation:
    """Give the measured account, after any known mistake, and the suggestions that the record bears out."""
    placed = next((one for one in evidence.steps if one.step.started_at == step.started_at), None)
    if placed is None:
        return Explanation(Diagnosis("", []), ())
    lines = [line for one in evidence.reached_from(placed) for line in (one, *one.ancestors)]
    found = {line: mistakes.diagnose(evidence, line, namespace) for line in dict.fromkeys(lines)}
    found |= {line: list(unused.check(Site(evidence, line, {}))) for line in _last_uses(evidence, placed)}
    blamed = placed.blamed or placed.statements[0]
    chief = max((one for one in found.get(blamed, ()) if one.blame), key=lambda one: one.blame, default=None)
    account = account_of(Site(evidence, blamed, namespace), placed, chief.names if chief else ())
    causes = {
        one: diagnosis.cause
        for every in found.values()
        for diagnosis in every
        for one in diagnosis.suggestions
    }
    savings = _savings(evidence, placed, [one for one in causes if one.kind])
    is_waste = bool(chief and chief.blame is Blame.WASTE)
    priced = [one for one in _ranked(savings) if one.runs and not (is_waste and one.safety < Safety.GUESS)]
    advice = [one for one in causes if one.at is blamed and not one.kind and not causes[one]]
    leading = chief.suggestions if chief else ()
    # Words alone help only where there is no code.
    shown = [one for one in leading if one.replacements and one.runs]
    # A later call may widen a narrowed array again, so where the cause itself can be removed, say only that.
    if shown or any(one.safety is Safety.GUESS for one in priced[:1]):
        savings = {one: size for one, size in savings.items() if one.safety is not Safety.CHANGES_VALUES}
    shown += [one for one in priced if one in savings][:_MAX_PARTS]
    shown += [one for one in (*leading, *advice) if not one.replacements and (one.action or not shown)][:1]
    remedies = {
        one: _remedy(
            evidence, one, "" if one in leading else causes[one], 0 if step.ran_out else savings.get(one, 0)
        )
        for one in {tuple(one.replacements): one for one in shown}.values()
        if knows_later_cells or not one.unbinds_a_global
    }
    cause = " ".join(filter(None, (chief.cause if chief else "", account.text)))
    diagnosis = chief if chief and is_waste else replace(chief or Diagnosis("", []), kind=account.kind)
    sure = [one for one in savings if one.safety < Safety.GUESS]
    has_trials = any(one.safety is Safety.GUESS and not one.runs for one in savings)
    return Explanation(
        replace(diagnosis, cause=cause, suggestions=list(remedies)),
        tuple(remedies.values()),
        is_notable=account.kind != "peak"
        or any(one.safety is Safety.GUESS and 2 * savings[one] >= step.rise for one in priced),
        has_trials=has_trials,
        has_plan=bool(sure and choose(evidence, sure)),
    )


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


def _last_uses(evidence: Evidence, placed: PlacedStep) -> list[Statement]:
    """Return the earlier statements after which a large variable that is still there is never read."""
    held = {
        name for name, one in placed.before.values.items() if one.bytes >= _LEAST_SHARE * placed.step.ram.peak
    }
    earlier = evidence.script.top[: placed.statements[0].position] if held else []
    return [one for one in earlier if held.intersection(evidence.liveness.ending_after(one))][-_MAX_PARTS:]


def _savings(
    evidence: Evidence, placed: PlacedStep, suggestions: Sequence[Suggestion]
) -> dict[Suggestion, float]:
    """Price suggestions against the record. Keep those that take a fair part off this step's peak."""
    before = forecast(evidence, [])[placed.index] if suggestions else 0
    savings = {one: before - forecast(evidence, [one])[placed.index] for one in suggestions[:_MAX_PRICED]}
    least = max(LARGE, _LEAST_SHARE * min(placed.step.rise + placed.step.asked, placed.step.ram.peak) / 2)
    return {one: min(size, placed.step.peak) for one, size in savings.items() if size >= least}


def _ranked(savings: Mapping[Suggestion, float]) -> list[Suggestion]:
    """Put the safest first, unless one that needs a trial saves far more."""
    sure = max((size for one, size in savings.items() if one.safety < Safety.GUESS), default=0)
    return sorted(savings, key=lambda one: (-savings[one] * (savings[one] > 1.3 * sure), one.safety))


def _remedy(evidence: Evidence, suggestion: Suggestion, cause: str = "", saving: float = 0) -> Remedy:
    """With no `cause` it leads its card, and so gives a short cell whole."""
    text, cell = f"{cause} {suggestion.text}".strip(), suggestion.at.cell
    for index in {cell.index, *(one.cell for one in suggestion.replacements)}:
        privacy.learn(evidence.script.cells[index].text)  # the cause, text and code may quote any line of it
    if suggestion.safety < Safety.JUDGEMENT:
        price = f"; about {format_size(float(f'{saving:.2g}'))} less" if saving else ""
        text += f" ({cell.cell.label}; {suggestion.safety.words}{price})"
    if suggestion.action:
        return suggestion.action.remedy(f"{text}:")
    if not suggestion.replacements:
        return Remedy(f"{text}.")
    # A guess deletes what it has changed only so that a run can be compared.
    changes = [
        one for one in suggestion.replacements if not (one.deletes and suggestion.safety >= Safety.GUESS)
    ]
    return Remedy(f"{text}:", excerpt(evidence.script, changes, whole_if_short=not cause))

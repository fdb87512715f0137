"""What is left for a person to judge once the edits are in."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

from jupyter_memwatch.messages import Advice
from jupyter_memwatch.mistakes.base import Suggestion
from jupyter_memwatch.mistakes.evidence import Evidence, PlacedStep
from jupyter_memwatch.model import Finding, Value
from jupyter_memwatch.peaks.steps import Holding
from jupyter_memwatch.plan.choice import worthwhile
from jupyter_memwatch.plan.forecast import forecast
from jupyter_memwatch.text import format_size, listing

# These, and all findings with a fix, are about the running kernel. The edits do their work next time.
_COVERED = ("fit-copy", "allocator", "neighbours")
_MAX_ADVICE, _MAX_HOLDERS = 4, 3


def advice(
    evidence: Evidence, edits: list[Suggestion], findings: Iterable[Finding], tried: tuple[str, ...] = ()
) -> tuple[Advice, ...]:
    """Say what sets the peak once the edits are in, and list the findings that need judgement.

    `tried` are the texts of the remedies that slim has left out.
    """
    if not (peaks := forecast(evidence, edits)):
        return ()
    # Later statements inherit the level, so blame the first that came close to it.
    top = evidence.steps[next(at for at, peak in enumerate(peaks) if peak >= max(peaks) - worthwhile(0))]
    edited = {edit.at.cell.cell.execution_count for edit in edits}
    found = []
    for finding in findings:
        cell = finding.origin.execution_count if finding.origin else 0
        remedies = tuple(
            one for one in finding.remedies if not one.action and not any(text in one.text for text in tried)
        )
        is_lesser_spike = finding.kind == "peak" and finding.gain < top.step.rise / 2
        is_the_cause = (
            finding.cause and finding.origin and not edits and finding.gain >= top.step.rise / 2 > 0
        )
        if is_the_cause or (
            remedies and not (finding.kind in _COVERED or finding.fixes or cell in edited or is_lesser_spike)
        ):
            found.append(Advice(finding.message, remedies))
    return _what_is_left(evidence, top, is_recorded=not edits), *found[:_MAX_ADVICE]


def _what_is_left(evidence: Evidence, placed: PlacedStep, *, is_recorded: bool) -> Advice:
    line = placed.stack[-1][0] if placed.stack else placed.statements[0]
    text = textwrap.shorten(line.cell.lines[line.node.lineno - 1], 100, placeholder=" …")
    where = f"{line.cell.cell.label}, line {line.node.lineno}: {text}"
    if placed.step.ran_out:
        return Advice(f"The run stopped in {where}")
    return Advice(f"The peak that is left is in {where}{_held(evidence, placed) if is_recorded else ''}")


def _held(evidence: Evidence, placed: PlacedStep) -> str:
    # The last survey may be from before a `del` that moved no memory.
    first = placed.statements[0]
    values = {name: one for name, one in placed.before.values.items() if evidence.value_before(name, first)}
    values |= placed.after.values if placed.step.heap else {}
    for line, local in placed.stack:
        values |= {name: one for name, one in local.items() if line.scope or name not in placed.before.values}
    sizes = list(islice(largest_once(values, placed.after.holdings, placed.step.ram.peak), _MAX_HOLDERS))
    if placed.step.workers >= worthwhile(0):
        sizes.append(f"worker processes ({format_size(placed.step.workers)})")
    return f"\nAlive then: {listing(sizes)}." if sizes else ""


def largest_once(values: Mapping[str, Value], holdings: Sequence[Holding], room: int) -> Iterator[str]:
    """Word the largest variables. What they share counts under the first, and together they fit in `room`."""
    named = set[str]()
    for name, value in sorted(values.items(), key=lambda item: -item[1].bytes):
        is_passed_in = value.function and not value.made_at
        if is_passed_in and any(values[one].type == value.type for one in named):
            continue  # an argument may be a listed variable under another name, as `self` is
        shared = (one for one in holdings if name in one.holders and named.intersection(one.holders))
        size = value.bytes - (0 if value.function else sum(one.bytes for one in shared))
        if min(size, room) >= worthwhile(0):
            # A size from a sample can be too high.
            yield f"{name} ({'up to ' * (size > room)}{format_size(min(size, room))})"
            named.add(name)
            room -= size

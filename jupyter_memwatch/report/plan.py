"""The plan in words, with its diffs and the expected peak of each cell."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath

from jupyter_memwatch.messages import Advice, CellChange, CellPeak, Plan, PlannedEdit
from jupyter_memwatch.model import Snapshot
from jupyter_memwatch.plan.choice import NOISE
from jupyter_memwatch.report.markup import Rendered, code, escape, paragraph, stack
from jupyter_memwatch.text import format_size, slim_command

_BAR = 30
_TINTS = {"+": "#2da44e33", "-": "#cf222e33"}  # see-through, so that they suit a dark theme too


def plan_card(plan: Plan) -> Rendered:
    parts = [paragraph(_headline(plan), strong=True)] if plan.cells else []
    parts += _edit_cards(plan)
    if plan.edits:
        parts += (
            [_curve(plan.cells), paragraph(_proving(None))]
            if _lowers_ram(plan)
            else [paragraph("Nothing was run.")]
        )
    return stack(*parts, advice_card(plan.advice), *map(paragraph, plan.notes), gap="\n\n")


def edits_card(plan: Plan | None, snapshot: Snapshot) -> Rendered | None:
    """Give the edits alone, for a reader who has the advice beside them, and no kernel."""
    if plan is None or not plan.edits:
        return None
    closing = (
        "These edits were not tried."
        if snapshot.is_script or not _lowers_ram(plan)
        else _proving(snapshot.notebook)
    )
    parts = [
        paragraph(_headline(plan), strong=True),
        *_edit_cards(plan),
        *map(paragraph, (*plan.notes, closing)),
    ]
    return stack(*parts, gap="\n\n")


def _edit_cards(plan: Plan) -> list[Rendered]:
    vram = {one.edits: one.vram for one in plan.forecasts if _lowers_vram(plan)}
    return [_edit_card(at, edit, vram.get(tuple(range(at)))) for at, edit in enumerate(plan.edits, 1)]


def _proving(notebook: str | None) -> str:
    if notebook:
        return f"These edits were not tried. To prove them: {slim_command(PurePath(notebook).name)}"
    return "Nothing was run. To prove the edits: jupyter memwatch slim NOTEBOOK --output FILE"


def diff_card(change: CellChange) -> Rendered:
    lines = "".join(
        f'<div style="background:{_TINTS.get(line[:1], "none")}">{escape(line)}</div>'
        for line in change.diff.split("\n")
    )
    html = f'<pre style="margin:0.3em 0 0.3em 2.4em;white-space:pre-wrap">{lines}</pre>'
    return stack(paragraph(f"In {change.label}:", indent="  "), Rendered(code(change.diff).text, html))


def advice_card(advice: Sequence[Advice]) -> Rendered | None:
    return stack(paragraph("For your judgement:", strong=True), *_advice(advice)) if advice else None


def _edit_card(number: int, edit: PlannedEdit, vram: int | None) -> Rendered:
    peak = "Peak" if number == 1 else "Peak with the edits above"
    size = format_size(edit.expected_peak) + ("" if vram is None else f" of RAM, {format_size(vram)} of VRAM")
    return stack(
        paragraph(f"{number}. {edit.summary} ({edit.safety}). {peak}: {size}"),
        paragraph(edit.caution, indent="  ") if edit.caution else None,
        *map(diff_card, edit.changes),
    )


def _advice(advice: Iterable[Advice]) -> Iterator[Rendered]:
    for one in advice:
        yield paragraph(one.text, indent="  ")
        for remedy in one.remedies:
            yield paragraph(remedy.text, indent="    ")
            if remedy.code:
                yield code(remedy.code)


def _headline(plan: Plan) -> str:
    recorded, expected = format_size(plan.recorded_peak), format_size(plan.expected_peak)
    if plan.may_stay:
        most = format_size(plan.expected_peak + plan.may_stay)
        expected += f", or up to {most} in a run where the allocator can't reuse what they free"
    if not plan.edits:
        on_gpu = f" in RAM, or of {format_size(plan.recorded_vram)} in VRAM" if plan.recorded_vram else ""
        return f"No edit that is known to be safe would lower the peak of {recorded}{on_gpu}."
    edits = "This edit" if len(plan.edits) == 1 else f"These {len(plan.edits)} edits"
    vram = f"VRAM peak from {format_size(plan.recorded_vram)} to about {format_size(plan.expected_vram)}"
    peaks = [f"peak from {recorded} to about {expected}"] * _lowers_ram(plan) + [vram] * _lowers_vram(plan)
    if plan.ran_out:
        return f"Up to the failure, {edits.lower()} should lower the {', and the '.join(peaks)}."
    return f"{edits} should lower the next run's {', and its '.join(peaks)}."


def _lowers_vram(plan: Plan) -> bool:
    return (plan.expected_vram or 0) < (plan.recorded_vram or 0)


def _lowers_ram(plan: Plan) -> bool:
    return plan.expected_peak < plan.recorded_peak - NOISE or not _lowers_vram(plan)


def _curve(cells: Sequence[CellPeak]) -> Rendered:
    """The expected peaks, drawn over the recorded ones."""
    top = max(max(cell.recorded, cell.expected, 1) for cell in cells)
    width = max(len(cell.label) for cell in cells)
    rows = []
    for cell in cells:
        expected, recorded = (round(_BAR * size / top) for size in (cell.expected, cell.recorded))
        bar = ("█" * expected).ljust(recorded, "░").ljust(_BAR)
        figures = f"{format_size(cell.expected)} of {format_size(cell.recorded)}"
        rows.append(f"{cell.label:<{width}}  {bar}  {figures}")
    return stack(paragraph("Each cell's expected peak (█), and the recorded one (░):"), code("\n".join(rows)))

"""%memwatch peak: the line that set a cell's peak, the call under it, and what was alive."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.model import RAM, Cell, PeakAt, Snapshot, Value, latest_runs
from jupyter_memwatch.peaks.pace import MIN_RISE
from jupyter_memwatch.peaks.training_words import describe_fit, describe_step
from jupyter_memwatch.peaks.words import describe_line, describe_place
from jupyter_memwatch.report.cards import findings_card
from jupyter_memwatch.report.markup import Rendered, code, paragraph, stack, table
from jupyter_memwatch.report.parts import parts_bar
from jupyter_memwatch.report.tables import NO_CELLS, cell_place, held_by
from jupyter_memwatch.text import format_size


def peak_card(
    snapshot: Snapshot, execution_count: int | None, account: Callable[[Cell], str] = lambda _: ""
) -> Rendered:
    """Explain the peak of that cell, or else the highest one. `account` words one that has no card."""
    cells = [cell for cell in snapshot.cells if cell.status != "running"]
    if execution_count is not None:
        cells = [cell for cell in cells if cell.execution_count == execution_count]
        if not cells:
            hint = "`%memwatch cells` lists those that have one."
            raise Refusal(f"There is no record of cell {execution_count}. {hint}")
    else:
        cells = headline_cells(cells)
    if not cells:
        return paragraph(NO_CELLS)
    in_ram = peak_cell(cells)
    on_gpu = max(
        (cell for cell in cells if cell.vram_peak_at), key=lambda cell: cell.vram_peak or 0, default=None
    )
    cards = [_ram_card(snapshot, in_ram, account), _vram_card(snapshot, on_gpu) if on_gpu else None]
    is_on_gpu = (
        on_gpu and on_gpu.vram_peak_at and on_gpu.vram_peak_at.rise > in_ram.ram.peak - in_ram.ram.start
    )
    return stack(*(cards[::-1] if is_on_gpu else cards), gap="\n\n")


def _vram_card(snapshot: Snapshot, cell: Cell) -> Rendered:
    peak = cell.vram_peak_at
    assert peak
    size = "at least " * cell.vram_sampled + format_size(peak.top)
    title = f"VRAM peak {size} in {cell_place(cell)}, from {format_size(peak.start)} before its line."
    run = cell.training
    is_steps = run and run.parts and run.parts.memory != RAM and run.parts.peak >= 0.9 * peak.top
    return stack(
        paragraph(title, strong=True),
        *(
            []
            if is_steps
            else [paragraph(f"It was {describe_place(peak)}:"), code(peak.source), _alive(peak)]
        ),
        _training(snapshot, cell) if run and run.parts and run.parts.memory != RAM else None,
    )


def _training(snapshot: Snapshot, cell: Cell) -> Rendered | None:
    if card := next((one for one in snapshot.findings if one.id == f"step:{cell.serial}"), None):
        return findings_card([card])
    if (run := cell.training) is None or run.parts is None:
        return None
    text = f"{describe_step(run.parts, run.batch_size, snapshot.gpus)}\n{describe_fit(run.largest_batch)}"
    return stack(paragraph(text.strip()), parts_bar(run.parts))


def _alive(peak: PeakAt) -> Rendered | None:
    rows = [(one.name, one.function or "global", _type_of(one), held_by(one)) for one in peak.locals]
    return (
        table(("Alive then", "In", "Type", "Holds"), rows, left={"Alive then", "In", "Type"})
        if rows
        else None
    )


def _ram_card(snapshot: Snapshot, cell: Cell, account: Callable[[Cell], str]) -> Rendered:
    start = f"from {format_size(cell.ram.start)} at its start"
    start += f", and {format_size(cell.overflow.peak)} in overflow" if cell.overflow else ""
    title = paragraph(f"Peak {format_size(cell.ram.peak)} in {cell_place(cell)}, {start}.", strong=True)
    if cell.peaked_in_training:
        return stack(title, _training(snapshot, cell))
    if (peak := cell.peak_at) is None:
        if cell.ram.peak - cell.ram.start < MIN_RISE:
            return stack(title, paragraph("It added too little to look into."))
        return stack(title, paragraph("It is unexplained: no line was seen to add it."))
    call = f", in {peak.call}" if peak.call else ""
    did = "Memory ran out" if peak.failed else f"{format_size(peak.rise)} of it was added"
    advice = [
        replace(one, message=one.cause or one.message)  # this card has just named the place
        for one in snapshot.findings
        if not one.parts
        and one.origin
        and (one.origin.execution_count, one.origin.line) == (peak.execution_count, peak.line)
    ]
    return stack(
        title,
        paragraph(f"{did} {describe_place(peak)}{call}:"),
        code(peak.source),
        *(paragraph(f"{format_size(other.rise)} by {describe_line(other.at)}") for other in peak.others),
        _alive(peak),
        paragraph(text) if not any(one.cause for one in advice) and (text := account(cell)) else None,
        findings_card(advice) if advice else None,
        _training(snapshot, cell)
        if (run := cell.training) and run.parts and run.parts.memory == RAM
        else None,
    )


def headline_cells(cells: Sequence[Cell]) -> list[Cell]:
    """Return each cell's latest run. After a rerun, leave out those that may only inherit an old level."""
    latest = latest_runs(cells)
    if len(latest) == len(cells):
        return latest
    risen = [one for one in latest if one.need - one.ram.start >= MIN_RISE or one.vram_peak_at]
    return risen or latest[-1:]


def peak_cell(cells: Sequence[Cell]) -> Cell:
    """Return the first cell that came near the highest peak, or its cause. Later ones inherit the level."""
    highest = max(cell.need for cell in cells)
    close = [cell for cell in cells if cell.need >= 0.99 * highest]
    explained = [cell for cell in cells if cell.peak_at and cell.need >= highest - MIN_RISE]
    return close[0] if close[0].peak_at or not explained else explained[-1]


def _type_of(local: Value) -> str:
    name = local.type.rpartition(".")[2]
    if local.length is not None:
        return f"{name} of {local.length:,}"
    return name if local.shape is None else " ".join(filter(None, (name, local.dtype, str(local.shape))))

"""Tables of cells, variables and lines."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

from jupyter_memwatch.model import Account, Cell, Snapshot, Value, Variable, latest_runs
from jupyter_memwatch.recorder.spans import OpenSpan
from jupyter_memwatch.report.markup import Rendered, paragraph, shorten, stack, table
from jupyter_memwatch.text import format_change, format_size

NO_CELLS = "No cell has been watched yet. Type `%memwatch on`, then run one."

_MAX_ROWS = 60
_CODE_WIDTH = 60
_NOISE = 10**6  # Linux's counters are no finer than this


@dataclass
class LineCost:
    line: int
    source: str
    hits: int = 0
    change: int = 0
    rise: int = 0  # the most that one run of it added at its peak
    peak: int = 0
    sampled: bool = False
    vram_peak: int = 0
    vram_rise: int = 0
    vram_sampled: bool = False

    def add(self, span: OpenSpan) -> None:
        ram, lives = span.ram, [one.live for one in span.vram.values() if one.live]
        self.vram_peak = max(self.vram_peak, sum(live.peak for live in lives))
        self.vram_rise = max(self.vram_rise, sum(live.peak - live.start for live in lives))
        self.vram_sampled |= any(one.sampled for one in span.vram.values() if one.live)
        self.hits += 1
        self.change += ram.end - ram.start
        self.rise = max(self.rise, ram.peak - ram.start)
        self.peak = max(self.peak, ram.peak)
        self.sampled |= not span.exact


def cell_label(cell: Cell) -> str:
    if cell.file:
        return str(cell.execution_count)
    return f"[{' ' if cell.execution_count is None else cell.execution_count}]"


def cell_place(cell: Cell, line: int | None = None) -> str:
    """Return words such as "cell [3], line 2" or "job.py, line 40"."""
    if cell.file:
        return f"{PurePath(cell.file).name}, line {line or cell.execution_count}"
    return f"cell {cell_label(cell)}{'' if line is None else f', line {line}'}"


def held_by(value: Value | Variable) -> str:
    return ("~" if value.estimated else "") + format_size(value.bytes)


def most_notable(all_cells: Sequence[Cell], count: int) -> list[Cell]:
    """Return the latest cells and those that moved the most memory, in their order."""
    split = max(len(all_cells) - count // 3, 0)
    largest = sorted(all_cells[:split], key=lambda cell: cell.swing, reverse=True)[: count - count // 3]
    return [*sorted(largest, key=lambda cell: cell.started_at), *all_cells[split:]]


def cells(snapshot: Snapshot) -> Rendered:
    finished = [cell for cell in snapshot.cells if cell.status != "running"]
    if not finished:
        return paragraph(NO_CELLS)
    # Most of a script's statements are imports and definitions.
    shown = [one for one in finished if not one.file or _is_notable(one)] or finished[-1:]
    shown = shown if len(shown) <= _MAX_ROWS else most_notable(shown, _MAX_ROWS)
    unit, latest = "Line" if snapshot.is_script else "Cell", {cell.serial for cell in latest_runs(finished)}
    figures = ("Change", "Peak", "Peak over start", "Overflow", "With children", "VRAM peak")
    header = (unit, "Time", *figures, "Note", "Peak line")
    rows = [_cell_row(cell, is_latest=cell.serial in latest) for cell in shown]
    unwatched = snapshot.unwatched_cells
    return stack(
        table(header, rows, left={unit, "Note", "Peak line"}),
        _sampling_note(any(cell.peak_sampled or cell.vram_sampled for cell in shown)),
        _omission_note(
            len(finished) - len(shown), "quieter " + ("statement" if snapshot.is_script else "cell")
        ),
        paragraph(f"{unwatched} more ran while nothing was watching.") if unwatched else None,
    )


def _is_notable(cell: Cell) -> bool:
    with_children = cell.total.peak - cell.total.start if cell.total else 0
    has_moved = max(cell.swing, cell.change, with_children) >= _NOISE or cell.vram_peak_at is not None
    return has_moved or cell.status != "ok" or cell.seconds >= 1


def variables(snapshot: Snapshot, *, max_rows: int = _MAX_ROWS, is_past: bool = False) -> Rendered:
    """`is_past` is for a kernel that has died."""
    if not snapshot.variables:
        return stack(paragraph("No variable holds memory worth listing."), _account(snapshot.ram.account))
    shown = snapshot.variables[:max_rows]
    header = ("Name", "Type", "Holds", "Freed if deleted", "On GPU", "On workers", "Made by")
    rows = [_variable_row(variable, in_script=snapshot.is_script, is_past=is_past) for variable in shown]
    return stack(
        table(header, rows, left={"Name", "Type", "Made by"}),
        paragraph("~ is an estimate.") if any(variable.estimated for variable in shown) else None,
        _omission_note(len(snapshot.variables) - len(shown), "smaller variable"),
        _account(snapshot.ram.account),
    )


def lines(costs: Sequence[LineCost], *, title: str | None = None) -> Rendered:
    """Tabulate statements, or with a title the lines of a function."""
    header = ("Line", "Runs", "Change", "Peak", "Peak over start", "VRAM peak", "Over start", "Code")
    rows = [
        (
            str(cost.line),
            str(cost.hits) if title and cost.hits else "",
            *(_figures(cost.change, cost.peak, cost.rise, cost.sampled) if cost.hits else ("", "", "")),
            *(
                _figures(0, cost.vram_peak, cost.vram_rise, cost.vram_sampled)[1:]
                if cost.vram_peak
                else ("", "")
            ),
            shorten(cost.source, _CODE_WIDTH + 20),
        )
        for cost in costs
    ]
    return stack(
        paragraph(title, strong=True) if title else None,
        table(header, rows, left={"Code"}),
        _sampling_note(any(cost.sampled or cost.vram_sampled for cost in costs)),
    )


def _figures(change: int, peak: int, rise: int, sampled: bool) -> tuple[str, str, str]:
    def rounded(size: int) -> str:
        return format_change(size) if abs(size) >= _NOISE else "0"

    return rounded(change), ("≥" if sampled else "") + format_size(peak), rounded(rise)


def _cell_row(cell: Cell, *, is_latest: bool) -> tuple[str, ...]:
    ram = cell.ram
    peaked = cell.peak_line is not None and (cell.overflow or ram.peak - ram.start >= _NOISE)
    source = f"{cell.peak_line}: {cell.peak_source or ''}" if peaked else cell.title
    if (on_gpu := cell.vram_peak_at) and on_gpu.rise > ram.peak - ram.start:
        source = f"{on_gpu.line}: {on_gpu.source}"
    elif (inside := cell.peak_at) and cell.file and inside.file == cell.file:
        source = f"{inside.line}: {inside.source}"
    status = [cell.status] * (cell.status != "ok") + ["earlier run"] * (not is_latest)
    return (
        cell_label(cell),
        f"{cell.seconds:.2f} s",
        *_figures(ram.end - ram.start, ram.peak, ram.peak - ram.start, cell.peak_sampled),
        format_size(cell.overflow.peak) if cell.overflow else "",
        format_size(cell.total.peak) if cell.total and cell.total.peak - ram.peak >= _NOISE else "",
        _vram_peak(cell),
        ", ".join([*status, *_runs(cell), *_workers(cell)]),
        shorten(source, _CODE_WIDTH),
    )


def _vram_peak(cell: Cell) -> str:
    if cell.vram_peak is not None:
        is_live = all(vram.live or not vram.process for vram in cell.vram.values())
        return f"{'≥' * cell.vram_sampled}{format_size(cell.vram_peak)} {'live' if is_live else 'held'}"
    return "unknown" if cell.vram else ""


def _runs(cell: Cell) -> list[str]:
    if cell.run_count > len(cell.runs):
        return [f"{cell.run_count} model calls"]
    kinds = Counter(run.kind for run in cell.runs)
    return [kind if count == 1 else f"{count}× {kind}" for kind, count in kinds.items()]


def _workers(cell: Cell) -> list[str]:
    """Describe the clusters whose memory the cell moved."""
    return [
        f"workers {format_change(span.end - span.start)}, peak {'≥' * use.sampled}{format_size(span.peak)}"
        for use in cell.clusters.values()
        if (span := use.workers).peak - min(span.start, span.end) >= 10 * _NOISE
    ]


def _variable_row(variable: Variable, *, in_script: bool, is_past: bool) -> tuple[str, ...]:
    origin = variable.origin
    cell = "" if in_script or origin is None else f"[{origin.execution_count or ' '}] "
    return (
        shorten(variable.name, _CODE_WIDTH),
        shorten(f"{variable.type.rpartition('.')[2]} {variable.detail}".strip(), _CODE_WIDTH),
        held_by(variable),
        "" if is_past else format_size(variable.reclaimable),
        format_size(variable.gpu_bytes) if variable.gpu_bytes else "",
        format_size(variable.cluster_bytes) if variable.cluster_bytes else "",
        shorten(f"{cell}line {origin.line}: {origin.source}", _CODE_WIDTH + 10) if origin else "",
    )


def _account(account: Account | None) -> Rendered | None:
    if account is None:
        return None
    parts = {
        "in variables": account.variables,
        "in libraries": account.libraries,
        "kept by allocators": account.allocators,
        "backed by files": account.file_backed,
        "unexplained": account.unexplained,
    }
    figures = ", ".join(f"{format_size(size)} {where}" for where, size in parts.items())
    return paragraph(f"The kernel holds {format_size(sum(parts.values()))}: {figures}.")


def _sampling_note(sampled: bool) -> Rendered | None:
    return paragraph("≥ is a sampled peak: a brief spike may have been higher.") if sampled else None


def _omission_note(count: int, what: str) -> Rendered | None:
    return paragraph(f"{count} {what}{' is' if count == 1 else 's are'} not shown.") if count else None

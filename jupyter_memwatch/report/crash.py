"""The crash card."""

from __future__ import annotations

import time
from collections.abc import Sequence

from jupyter_memwatch.messages import Crash
from jupyter_memwatch.model import NEAR_LIMIT, Value, Variable
from jupyter_memwatch.peaks.words import describe_bulk, describe_place
from jupyter_memwatch.report import tables
from jupyter_memwatch.report.cards import RED, findings_card
from jupyter_memwatch.report.markup import Rendered, boxed, code, paragraph, shorten, stack, table
from jupyter_memwatch.text import format_duration, format_size

_BARS = "▁▂▃▄▅▆▇█"
_SPARK_WIDTH = 48
_FEWEST_ROWS, _LARGE = 5, 16 * 2**20


def no_crash(scope: str) -> Rendered:
    return paragraph(f"No crash is on record for {scope}. A kernel leaves one only if it dies while watched.")


def crash_card(crash: Crash) -> Rendered:
    snapshot = crash.snapshot
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(crash.died_at))
    whose = (
        f"The {'script' if snapshot.is_script else 'kernel of'} {snapshot.notebook}"
        if snapshot.notebook
        else "A kernel"
    )
    parts = [
        paragraph(f"{whose} died at {when}.", strong=True),
        paragraph(crash.verdict),
        *_last_place(crash),
        *_inside(crash),
    ]
    if crash.samples:
        parts += _curve(crash)
    if snapshot.variables:
        parts += [
            paragraph(_scan_heading(crash)),
            tables.variables(snapshot, max_rows=_rows_for(snapshot.variables), is_past=True),
        ]
    if snapshot.findings:
        parts += [paragraph("For the next run:"), findings_card(snapshot.findings)]
    return boxed(stack(*parts), RED)


def _last_place(crash: Crash) -> list[Rendered]:
    if crash.cell is None:
        return [paragraph("No cell was running.")]
    cell = crash.cell
    place = f"It was running {tables.cell_place(cell, cell.line)}"
    if crash.epoch is not None:
        place += f", in epoch {crash.epoch.epoch + 1} of {crash.epoch.kind}"
    return [paragraph(f"{place}:"), code(cell.line_source or cell.title)]


def _inside(crash: Crash) -> list[Rendered]:
    """Show the deepest line of the statement that was running, and the variables that it could see."""
    cell = crash.cell
    peak = cell and cell.peak_at
    if not cell or not peak or peak.top_level_line != cell.line:  # an earlier statement's peak had passed
        return []
    parts = []
    if peak.source != cell.line_source:
        call = f", calling {peak.call}" if peak.call else ""
        parts += [paragraph(f"Memory was rising {describe_place(peak)}{call}:"), code(peak.source)]
    parts += (
        paragraph(f"Inside {one.function}(), {one.name} held {describe_bulk(one)}.") for one in peak.held
    )
    if peak.locals:
        age = "" if peak.looked_at is None else f", {_age(crash.died_at - peak.looked_at)} before the end"
        parts.append(paragraph(f"Largest variables of the running code{age}:"))
        largest = peak.locals[: _rows_for(peak.locals)]
        rows = [
            (one.name, one.type, tables.held_by(one), one.function or "", _made_at(one)) for one in largest
        ]
        parts.append(
            table(("Name", "Type", "Holds", "In", "Made by"), rows, left=("Name", "Type", "In", "Made by"))
        )
    return parts


def _made_at(value: Value) -> str:
    return shorten(f"line {value.made_at.line}: {value.made_at.source}", 70) if value.made_at else ""


def _rows_for(variables: Sequence[Value | Variable]) -> int:
    return max(_FEWEST_ROWS, sum(one.bytes >= _LARGE for one in variables))


def _age(seconds: float) -> str:
    return "under 1 s" if seconds < 1 else format_duration(seconds)


def _scan_heading(crash: Crash) -> str:
    """Scans come between cells, so the cell that died may have changed or deleted these."""
    if crash.cell is None:
        return "Largest variables:"
    if crash.cell.variables is not None or crash.cell.file:
        return "Largest variables when that line began:"
    return f"Largest variables when that cell began, {_age(crash.cell.seconds)} before the end:"


def _curve(crash: Crash) -> list[Rendered]:
    """Draw it against the limit, unless that is so far off that the curve would be flat."""
    sizes = [sample.rss for sample in crash.samples]
    step = -(-len(sizes) // _SPARK_WIDTH)
    heights = [max(sizes[start : start + step]) for start in range(0, len(sizes), step)]
    limit, top = crash.snapshot.ram.limit, max(*heights, 1)
    is_near = limit is not None and limit < NEAR_LIMIT * top
    top = max(top, limit or 0) if is_near else top
    bars = "".join(_BARS[min(height * len(_BARS) // top, len(_BARS) - 1)] for height in heights)
    scale = f"the limit of {format_size(limit)}" if top == limit else format_size(top)
    return [
        paragraph(f"RAM up to the end, where a full bar is {scale}:"),
        code(f"{bars}  {format_size(sizes[-1])}"),
    ]

"""A peak's line and variables, in words."""

from __future__ import annotations

from pathlib import PurePath

from jupyter_memwatch.model import CodeLine, PeakAt, Value
from jupyter_memwatch.peaks.steps import Step
from jupyter_memwatch.text import format_size, listing


def describe_place(peak: PeakAt) -> str:
    """Return words such as "in Pipeline.train (cell 2, line 10)"."""
    where = _where(peak)
    if peak.uncertain:
        where = where.replace("line ", "near line ")
    return f"in {peak.function} ({where})" if peak.function else f"in {where}"


def describe_local(local: Value) -> str:
    """Return words such as "data (float64, 472 MB, from line 9)"."""
    what = local.dtype if local.shape is not None else local.type.rpartition(".")[2]
    if local.length is not None:
        what = f"a {what} of {local.length:,}"
    parts = [what, ("about " if local.estimated else "") + format_size(local.bytes)]
    if local.made_at:
        parts.append(f"from line {local.made_at.line}")
    return f"{local.name} ({', '.join(filter(None, parts))})"


def alive_together(step: Step, min_bytes: int) -> str:
    """Say what was measured at a peak, for when no cause is known."""
    if (peak := step.peak_at) is None:
        return ""
    size = max(peak.rise, step.asked)
    alive = [describe_local(one) for one in peak.locals if one.bytes >= max(min_bytes, size / 10)][:3]
    own = f"the {format_size(size)} that {peak.call or 'the line'} {'asked for' if peak.failed else 'added'}"
    if alive:
        return f"{listing([*alive, own])} were alive together."
    return "" if peak.failed else f"No large variable was seen beside {own}."


def describe_line(line: CodeLine) -> str:
    return f"{_where(line)}: {line.source}"


def _where(line: CodeLine) -> str:
    if line.file:
        return f"{PurePath(line.file).name}, line {line.line}"
    cell = "a cell" if line.execution_count is None else f"cell {line.execution_count}"
    return f"{cell}, line {line.line}"

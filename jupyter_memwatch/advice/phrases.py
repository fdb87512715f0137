"""Wording and thresholds that the rules about training share."""

from __future__ import annotations

from jupyter_memwatch.model import Origin


def matters(size: int, available: int | None, min_bytes: int) -> bool:
    """Whether memory that is only taken for a while is worth a word: it is large, or room is short."""
    return size >= min_bytes and (size >= 8 * min_bytes or (available is not None and size * 20 >= available))


def in_cell(origin: Origin | None) -> str:
    return "" if origin is None or origin.execution_count is None else f" in cell {origin.execution_count}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.0f} h" if seconds < 48 * 3600 else f"{seconds / 86400:.0f} days"

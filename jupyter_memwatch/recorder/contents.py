"""A journal's lines as records. Whatever is damaged, or unknown to this release, is left out."""

from __future__ import annotations

from typing import Any

from jupyter_memwatch.messages import EpochStart
from jupyter_memwatch.model import Cell, Snapshot
from jupyter_memwatch.recorder import log, retention
from jupyter_memwatch.recorder.journal import decode


def cells_in(events: list[Any]) -> list[Cell]:
    """The latest undamaged record of each cell, in order."""
    versions: dict[int, list[Any]] = {}
    for plain in _of_kind(events, "cell"):
        view = plain.get("_view")
        if type(view) is dict and type(serial := view.get("serial")) is int:
            versions.setdefault(serial, []).append(plain)
    newest_first = ((decode(Cell, plain) for plain in reversed(versions[at])) for at in sorted(versions))
    cells = [cell for records in newest_first if (cell := next(filter(None, records), None))]
    return retention.select(cells, retention.MAX_CELLS, retention.ram_peak, retention.cell_movement)


def ticks_in(events: list[Any]) -> list[EpochStart]:
    ticks = (decode(EpochStart, plain) for plain in _of_kind(events, "epoch"))
    return retention.select([tick for tick in ticks if tick], retention.MAX_TICKS, retention.tick_rank)


def state_in(data: bytes) -> Snapshot | None:
    return decode(Snapshot, log.parse(data))


def _of_kind(events: list[Any], kind: str) -> list[dict[str, Any]]:
    return [event[kind] for event in events if type(event) is dict and type(event.get(kind)) is dict]

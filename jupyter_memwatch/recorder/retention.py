"""Which cells, runs and epochs are remembered, once there are too many."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from jupyter_memwatch.messages import EpochStart
from jupyter_memwatch.model import Cell, Epoch, Run

Item = TypeVar("Item")

MAX_CELLS = 400
MAX_RUNS = 40  # of a cell
MAX_EPOCHS = 200  # of a run
MAX_CELL_EPOCHS = 400
MAX_TICKS = 400
_MAX_ALL_EPOCHS = 2000


def select(items: Sequence[Item], most: int, *scores: Callable[[Item], float]) -> list[Item]:
    """At most `most` items, in order: the first few, the highest by each score, and the latest."""
    if len(items) <= most:
        return list(items)
    kept = set(range(max(1, most // 8)))
    for score in scores:
        values, count = list(map(score, items)), max(1, most // (2 * len(scores)))
        kept.update(heapq.nlargest(count, range(len(items)), key=values.__getitem__))
    latest = (index for index in reversed(range(len(items))) if index not in kept)
    kept.update([next(latest) for _ in range(most - len(kept))])
    return [items[index] for index in sorted(kept)]


def keep(items: list[Item], item: Item, most: int, *scores: Callable[[Item], float]) -> None:
    """Append to a bounded list. It is cut by a quarter at a time, so that most calls cost nothing."""
    items.append(item)
    if len(items) > most:
        items[:] = select(items, most * 3 // 4, *scores)


def ram_peak(record: Cell | Epoch) -> int:
    return record.ram.peak


def run_peak(run: Run) -> int:
    return max(map(ram_peak, run.epochs), default=0)


def run_length(run: Run) -> int:
    """Ranks runs, so that one fit is kept in preference to many calls of predict."""
    return len(run.epochs) + (run.kind == "fit")


def shorten(runs: Sequence[Run], most_epochs: int) -> tuple[Run, ...]:
    """The same runs with about `most_epochs` between them."""
    if sum(len(run.epochs) for run in runs) <= most_epochs:
        return tuple(runs)
    each = max(4, most_epochs // len(runs))
    return tuple(replace(run, epochs=tuple(select(run.epochs, each, ram_peak))) for run in runs)


def cell_movement(cell: Cell) -> int:
    spans = [cell.ram, *(span for vram in cell.vram.values() for span in (vram.device, vram.live) if span)]
    return max(span.peak - min(span.start, span.end) for span in spans)


def tick_rank(tick: EpochStart) -> float:
    return tick.t if tick.kind == "fit" else 0


class Retained:
    """Finished cells, and the starts of epochs."""

    def __init__(self) -> None:
        self.cells: list[Cell] = []
        self.ticks: list[EpochStart] = []

    def add_cell(self, cell: Cell) -> None:
        keep(self.cells, cell, MAX_CELLS, ram_peak, cell_movement)
        if cell.runs:
            self._shorten_old_runs()

    def _shorten_old_runs(self) -> None:
        room = _MAX_ALL_EPOCHS
        for index, cell in reversed(list(enumerate(self.cells))):
            epochs = sum(len(run.epochs) for run in cell.runs)
            room -= epochs
            if room < 0 and epochs > 4:
                self.cells[index] = replace(cell, runs=shorten([max(cell.runs, key=run_peak)], 4))

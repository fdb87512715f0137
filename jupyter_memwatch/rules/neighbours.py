"""`neighbours`: memory is short here because other processes hold it. We name them and end none."""

from __future__ import annotations

from collections.abc import Sequence

from jupyter_memwatch import clock
from jupyter_memwatch.model import Cell, Finding, Gpu, Ram, Remedy
from jupyter_memwatch.probes.neighbours import Neighbour, largest
from jupyter_memwatch.rules.base import SLOW_CELL, Claim, Rule, card
from jupyter_memwatch.rules.facts import Facts
from jupyter_memwatch.rules.others import describe_others, others_in_ram, others_in_vram, remedy_for_others
from jupyter_memwatch.text import format_size

_SHORT = 0.25  # of the whole is free
_CROWDED = 0.4  # of a GPU is held by other processes
_LOOK_EVERY = 30  # seconds


class Neighbours(Rule):
    def __init__(self) -> None:
        self._found: list[Finding] = []
        self._due = 0.0

    def on_cell_end(self, facts: Facts, cell: Cell) -> list[Claim]:
        if facts.readings.protection.message:  # the guard stopped it, and that may be the others' doing
            self._due = 0.0
        elif cell.seconds < SLOW_CELL and cell.change < facts.min_bytes:
            return []
        # A driver that hangs must not hold up a quick cell.
        return self._look(facts, eager=False, at_gpus=cell.seconds >= SLOW_CELL)

    def on_review(self, facts: Facts) -> list[Claim]:
        return self._look(facts, eager=True)

    def _look(self, facts: Facts, *, eager: bool, at_gpus: bool = True) -> list[Claim]:
        ram, gpus = facts.readings.ram(), facts.readings.gpus(fresh=eager)
        on_gpu = any(map(_vram_is_short, gpus))
        if on_gpu and not at_gpus:
            return []
        if not _ram_is_short(ram) and not on_gpu:
            self._found = []
        elif eager or clock.monotonic() >= self._due:
            self._due = clock.monotonic() + _LOOK_EVERY
            self._found = find_neighbours(
                ram, gpus, largest(on_gpu=on_gpu, in_server=ram.limit_source == "MEM_LIMIT")
            )
        found = self._found
        return [Claim(finding, lambda _: self._found is found) for finding in found]


def _ram_is_short(ram: Ram) -> bool:
    return bool(others_in_ram(ram)) and (ram.available or 0) < _SHORT * (ram.limit or 0)


def _vram_is_short(gpu: Gpu) -> bool:
    now = gpu.now
    return bool(gpu.total and now.device and now.device - (now.process or 0) > _CROWDED * gpu.total)


def find_neighbours(ram: Ram, gpus: Sequence[Gpu], neighbours: Sequence[Neighbour]) -> list[Finding]:
    findings, remedy = [], remedy_for_others(neighbours)
    if _ram_is_short(ram) and (others := describe_others(neighbours, ram, None, on_gpu=False)):
        message = f"Only {format_size(ram.available)} of {format_size(ram.limit)} of RAM is free. {others}"
        findings.append(card("neighbours:ram", message, remedy, gain=others_in_ram(ram)))
    for gpu in filter(_vram_is_short, gpus):
        if others := describe_others(neighbours, ram, gpu, on_gpu=True):
            free = f"{format_size(gpu.now.free)} of {format_size(gpu.total)} free"
            message, gain = f"GPU {gpu.index} has {free}. {others}", others_in_vram(gpu, neighbours)
            findings.append(card(f"neighbours:{gpu.uuid}", message, remedy, *_move(gpu, gpus), gain=gain))
    return findings


def _move(busy: Gpu, gpus: Sequence[Gpu]) -> list[Remedy]:
    freest = max(gpus, key=lambda gpu: gpu.now.free or 0)
    if freest is busy or (freest.now.free or 0) < 2 * (busy.now.free or 0):
        return []
    text = (
        f"GPU {freest.index} has {format_size(freest.now.free)} free. To use it, run this before "
        "anything uses a GPU, which may take a restart:"
    )
    return [Remedy(text, f'import os\n\nos.environ["CUDA_VISIBLE_DEVICES"] = {freest.uuid!r}')]

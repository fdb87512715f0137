"""Judges a run's peaks against the budgets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.messages import Update
from jupyter_memwatch.model import Cell, Gpu
from jupyter_memwatch.peaks.words import describe_line
from jupyter_memwatch.probes.limits import read_ram
from jupyter_memwatch.report.markup import printable
from jupyter_memwatch.report.peak import peak_cell
from jupyter_memwatch.report.tables import cell_place
from jupyter_memwatch.text import format_size, parse_size

OVER_BUDGET = 3

_ANY_CARD = 10**12


def parse_budget(text: str | None) -> int | None:
    return None if text is None else parse_size(text, read_ram().limit)


def budget_verdict(peak: int, budget: int | None, name: str) -> str:
    if budget is None:
        return ""
    return f": {'over' if peak > budget else 'within'} the {name} of {format_size(budget)}"


class Budgets:
    def __init__(self, own: str | None, total: str | None, vram: str | None) -> None:
        self.own, self.total, self._vram = parse_budget(own), parse_budget(total), vram
        if vram is not None:
            parse_size(vram, _ANY_CARD)  # so that a slip shows before the run

    def __bool__(self) -> bool:
        return bool(self.own or self.total or self._vram)

    def judge(self, history: Update) -> int:
        """Print the peaks, and return the exit code. Our own commands count, since their memory is real."""
        is_over = self._judge_ram(history) if history.cells else False
        is_over |= self._judge_vram(history.cells, history.state.gpus if history.state else ())
        return OVER_BUDGET if is_over else 0

    def _judge_ram(self, history: Update) -> bool:
        own, cell = _highest(history.cells)
        verdict = budget_verdict(own, self.own, "budget")
        print(printable(f"\nThe peak was {format_size(own)}, in {cell_place(cell)}{verdict}."))
        is_over = self.own is not None and own > self.own
        if cell.peak_at and is_over:
            print(printable(f"It was in {describe_line(cell.peak_at)}"))
        sizes = [one.overflow.peak for one in history.cells if one.overflow]
        sizes += (sample.overflow or 0 for sample in history.samples)  # these have the workers' too
        if any(sizes):
            print(f"Beside that, up to {format_size(max(sizes))} was in overflow, on disk.")
        total, cell = _highest([replace(one, ram=one.total or one.ram) for one in history.cells])
        sentence = printable(
            f"With child processes, the peak was {format_size(total)}, in {cell_place(cell)}"
        )
        if self.total is not None:
            print(f"{sentence}{budget_verdict(total, self.total, 'total budget')}.")
        elif self.own is not None and own <= self.own < total:
            print(f"{sentence}, which is past that budget. --budget-total counts them too.")
        elif total >= 1.1 * own:
            print(f"{sentence}.")
        return is_over or (self.total is not None and total > self.total)

    def _judge_vram(self, cells: Sequence[Cell], gpus: Sequence[Gpu]) -> bool:
        """Judge live tensors, since a framework's pool grows with the card."""
        verdicts = []
        for gpu in gpus:
            spans = [(vram, cell) for cell in cells if (vram := cell.vram.get(gpu.uuid)) and vram.live]
            peaks = [vram.live.peak for vram, _ in spans if vram.live]
            if not any(peaks):
                continue
            peak, allowed = max(peaks), None if self._vram is None else parse_size(self._vram, gpu.total)
            vram, cell = next(pair for pair, size in zip(spans, peaks, strict=True) if size >= 0.99 * peak)
            line = f"\nIt was in {describe_line(cell.vram_peak_at)}" if cell.vram_peak_at else ""
            size = "at least " * vram.sampled + format_size(peak)
            verdict = budget_verdict(peak, allowed, "VRAM budget")
            print(printable(f"The peak on GPU {gpu.index} was {size}, in {cell_place(cell)}{verdict}.{line}"))
            verdicts.append(allowed is not None and peak > allowed)
        if self._vram is not None and not verdicts:
            cause = "torch, TensorFlow, JAX and CuPy had nothing on one" if gpus else "none was found"
            raise Refusal(f"No GPU was read, so the VRAM budget can't be checked: {cause}.")
        return any(verdicts)


def _highest(cells: Sequence[Cell]) -> tuple[int, Cell]:
    in_ram = [replace(cell, overflow=None) for cell in cells]
    return max(cell.ram.peak for cell in cells), peak_cell(in_ram)

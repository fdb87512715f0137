"""A cell, and a model's run in it, while they are in progress."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from jupyter_memwatch import clock
from jupyter_memwatch.model import (
    Cell,
    CellStatus,
    Epoch,
    Failure,
    Parts,
    PeakAt,
    Run,
    RunKind,
    Span,
    Variable,
)
from jupyter_memwatch.probes.children import ChildMemory
from jupyter_memwatch.recorder import retention
from jupyter_memwatch.recorder.meter import Meter
from jupyter_memwatch.recorder.spans import OpenSpan, is_new_peak
from jupyter_memwatch.source.cell import ONLY_OUR_MAGICS

MAX_SOURCE_LENGTH = 200  # of a line, as it is kept
_THRIFT = 100  # asking the GPU's driver may add 1% to an epoch


class OpenCell:
    def __init__(
        self, serial: int, execution_count: int | None, cell_id: str | None, source: str, span: OpenSpan
    ) -> None:
        self.serial, self.span = serial, span
        self.statement: OpenSpan | None = None
        self._execution_count = execution_count
        self._cell_id = None if cell_id is None else str(cell_id)[:MAX_SOURCE_LENGTH]
        self._lines = source.split("\n")  # splitlines() also breaks at characters that Python does not
        self._title = next((line for line in map(str.strip, self._lines) if line and line[0] != "#"), "")
        self._line: int | None = None
        self._peak_line: int | None = None
        self._line_peak = span.first.need
        self._runs: list[Run] = []
        self.run_count = 0
        self.total: Span | None = None  # known once it has ended
        self.peak_at: PeakAt | None = None
        self.vram_peak_at: PeakAt | None = None
        self.variables: tuple[Variable, ...] | None = None
        self.error: str | None = None
        self.file: str | None = None
        self._last_line: int | None = None
        self._is_ours = "memwatch" in source and bool(ONLY_OUR_MAGICS.fullmatch(source))

    @property
    def is_our_own(self) -> bool:
        """A lone %memwatch command may need memory to give memory back."""
        return self._title.startswith("%memwatch") and sum(bool(line.strip()) for line in self._lines) == 1

    @property
    def is_reserving(self) -> bool:
        """Tell whether the statement may ask for far more than it writes, so that the guard waits to see."""
        text = self._text(self._line) or ""
        return (text.startswith(("import ", "from ", "%memwatch")) and ";" not in text) or ".empty" in text

    def begin_statement(self, line: int, span: OpenSpan) -> None:
        self._line, self._last_line, self.statement = line, line, span

    def end_statement(self) -> None:
        self._note_peak()
        self._line = self.statement = None

    def add(self, run: Run) -> None:
        retention.keep(self._runs, run, retention.MAX_RUNS, retention.run_peak, retention.run_length)

    def record(self, status: CellStatus, open_run: Run | None = None) -> Cell:
        self._note_peak()
        span, runs = self.span, [*self._runs, open_run] if open_run else self._runs
        return Cell(
            execution_count=self._execution_count,
            cell_id=self._cell_id,
            started_at=span.started_at,
            seconds=max(0.0, clock.now() - span.started_at),
            status=status,
            ram=span.ram,
            peak_sampled=not span.exact or span.overflow is not None,
            overflow=span.overflow,
            peak_line=self._peak_line,
            vram=span.vram,
            run_count=self.run_count,
            runs=retention.shorten(runs, retention.MAX_CELL_EPOCHS) if runs else (),
            total=self.total,
            peak_at=self._in_file(self.peak_at),
            vram_peak_at=self._in_file(self.vram_peak_at),
            failure=Failure(self.error, self._last_line, self._text(self._last_line) or "")
            if self.error
            else None,
            file=self.file,
            is_ours=self._is_ours,
            variables=self.variables if status == "running" else None,
            serial=self.serial,
            title=self._title[:MAX_SOURCE_LENGTH],
            peak_source=self._text(self._peak_line),
            line=self._line,
            line_source=self._text(self._line),
            in_run=open_run is not None,
        )

    def _in_file(self, peak: PeakAt | None) -> PeakAt | None:
        """Name a script on the lines that are in it, which count as a cell's until they are recorded."""
        if peak is None or self.file is None:
            return peak
        others = tuple(replace(one, at=replace(one.at, file=one.at.file or self.file)) for one in peak.others)
        return replace(peak, file=peak.file or self.file, others=others)

    def _note_peak(self) -> None:
        if self.statement is None:
            return
        peak = self.statement.need.peak
        is_new = is_new_peak(peak, over=self._line_peak, start=self.span.first.need)
        if is_new or self._line == self._peak_line:
            self._peak_line, self._line_peak = self._line, max(peak, self._line_peak)

    def _text(self, line: int | None) -> str | None:
        if line is None or not 0 < line <= len(self._lines):
            return None
        return self._lines[line - 1].strip()[:MAX_SOURCE_LENGTH]


class MeasuredRun:
    def __init__(
        self, kind: RunKind, framework: str | None, meter: Meter, children: Callable[[], ChildMemory | None]
    ) -> None:
        self.kind, self._framework = kind, framework
        self._meter, self._children = meter, children
        self._epochs: list[Epoch] = []
        self._epoch: tuple[int, OpenSpan] | None = None
        self.step: tuple[int | None, Parts | None, int | None] = None, None, None  # as a Run has it

    def record(self) -> Run:
        return Run(self.kind, tuple(self._epochs), self._framework, *self.step)

    def begin_epoch(self, number: int) -> None:
        self.end_epoch()
        self._epoch = number, self._meter.begin(asks_driver=True)

    def end_epoch(self) -> Epoch | None:
        if self._epoch is None:
            return None
        (number, span), self._epoch = self._epoch, None
        self._meter.end(span, asks_driver=True, thrift=_THRIFT)
        children = self._children()
        epoch = Epoch(epoch=number, ram=span.ram, vram=span.vram, children=children.pss if children else None)
        retention.keep(self._epochs, epoch, retention.MAX_EPOCHS, retention.ram_peak)
        return epoch

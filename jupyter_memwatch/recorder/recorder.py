"""Measures a kernel's cells, statements and epochs, and keeps its journal and its sampler."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from dataclasses import dataclass

from jupyter_memwatch.feed import EpochTick, Sample, Update
from jupyter_memwatch.model import (
    FORMAT,
    Cell,
    CellStatus,
    Epoch,
    EpochView,
    Gpu,
    Ram,
    Run,
    RunKind,
    Snapshot,
    Span,
)
from jupyter_memwatch.probes.children import ChildMemory, Children
from jupyter_memwatch.probes.limits import Limits, read_ram
from jupyter_memwatch.recorder import curve, reader
from jupyter_memwatch.recorder.gpus import ON_DEMAND_WAIT, GpuWatch
from jupyter_memwatch.recorder.link import SamplerLink
from jupyter_memwatch.recorder.meter import Meter
from jupyter_memwatch.recorder.open_cell import OpenCell, OpenRun
from jupyter_memwatch.recorder.sampler import Orders
from jupyter_memwatch.recorder.writer import Writer

_PROGRESS_BYTES_A_SECOND = 4000  # how much of the journal a long cell may take to say how it is doing
_EPOCH_THRIFT = 100

_recorders: weakref.WeakSet[Recorder] = weakref.WeakSet()


@dataclass
class Measurement:
    """Filled in when the `with` block ends."""

    ram: Span
    sampled: bool


class Recorder:
    """One for a kernel process. Any thread may call it. While it is stopped, cells and runs are ignored."""

    def __init__(self, *, kernel_id: str | None, notebook: str | None) -> None:
        self.guard: int | None = None
        self._lock = threading.RLock()
        self._writer = Writer(kernel_id, notebook)
        self._sampler = SamplerLink(self._writer)
        self._gpus = GpuWatch()
        self._meter = Meter(self._writer.journal, self._gpus)
        self._limits, self._children = Limits(os.getpid()), Children(os.getpid())
        self._started = self._forked = False
        self._cell: OpenCell | None = None
        self._runs: list[OpenRun] = []
        self._serial = self._cell_start = 0
        self._progress_due = 0.0
        self._guard_message: str | None = None
        _recorders.add(self)

    def start(self, *, reset_peak: bool) -> None:
        with self._lock:
            if self._started or self._forked:
                return
            self._started = self._gpus.keep_open = True
            self._meter.close(if_unused=True)
            self._meter.reset_peak = reset_peak
            self._writer.state = self._writer.state or Snapshot(
                FORMAT, time.time(), self.ram(), (), (), (), ()
            )
            self._writer.open()
            self._send_orders()
            self._gpus.refresh(0)

    def stop(self) -> None:
        with self._lock:
            if not self._started:
                return
            try:
                self._end_runs()
                if self._cell:
                    self.end_cell("ok")
            finally:
                self._started, self.guard = False, None
                self._writer.close()
                self._sampler.stop()
                self._meter.close(if_unused=True)
                self._gpus.close()

    def begin_cell(self, *, execution_count: int | None, cell_id: str | None, source: str) -> None:
        with self._lock:
            if not self._started:
                return
            if self._cell:  # an interrupt kept it from being ended
                self.end_cell("interrupted")
            self._serial += 1
            self._cell = OpenCell(
                self._serial, execution_count, cell_id, source, self._meter.begin(vram=True)
            )
            self._cell_start, self._guard_message = self._meter.spans.latest.firm, None
            self._write_progress()
            self._send_orders()

    def begin_statement(self, line: int) -> None:
        with self._lock:
            if self._cell:
                self.end_statement()
                self._cell.begin_statement(line, self._meter.begin())
                self._write_progress()

    def end_statement(self) -> None:
        with self._lock:
            if self._cell and self._cell.statement:
                self._meter.end(self._cell.statement)
                self._cell.end_statement()

    def end_cell(self, status: CellStatus) -> Cell:
        """Also ends whatever statement, run or epoch is still open."""
        with self._lock:
            cell = self._cell
            if cell is None:  # watching began or ended inside it
                with self.measure() as now:
                    pass
                return Cell(None, None, time.time(), 0.0, status, now.ram, True, None, {}, 0, ())
            try:
                self._send_orders(idle=True)  # first, to call off the guard
                self._end_runs()
                self.end_statement()
                self._meter.end(cell.span)
            finally:
                self._cell = None
                self._meter.spans.drop(cell.span)
                record = cell.record(status, [])
                self._writer.write_cell(record)
            self._guard_message = self._sampler.guard_message(cell.serial) if self.guard else None
            self._send_orders()
            self._sample_if_alone()
            return record

    def begin_run(self, kind: RunKind) -> None:
        with self._lock:
            if self._started:
                self._runs.append(OpenRun(kind))
                if self._cell:
                    self._cell.run_count += 1

    def begin_epoch(self, epoch: int) -> None:
        with self._lock:
            if run := self._current_run():
                self._end_epoch(run)
                run.epoch = epoch, self._meter.begin(vram=True)
                self._writer.write_tick(EpochTick(run.epoch[1].started_at, self._serial, run.kind, epoch))
                self._write_progress(if_changed=True)

    def end_epoch(self) -> Epoch | None:
        with self._lock:
            run = self._current_run()
            return self._end_epoch(run) if run else None

    def end_run(self) -> Run | None:
        with self._lock:
            run = self._current_run()
            if run is None:
                return None
            record = self._end_run(run)
            self._write_progress(if_changed=True)
            return record

    @contextlib.contextmanager
    def measure(self, *, reset_peak: bool | None = None) -> Iterator[Measurement]:
        """A span inside whatever else is open. `reset_peak` applies only while we are stopped."""
        with self._lock:
            if reset_peak is not None and not self._started:
                self._meter.reset_peak = reset_peak
            span = self._meter.begin()
        measurement = Measurement(span.ram, sampled=True)
        try:
            yield measurement
        finally:
            with self._lock:
                self._meter.end(span)
                measurement.ram, measurement.sampled = span.ram, not span.exact
                if not self._started:
                    self._meter.close(if_unused=True)

    def cells(self) -> tuple[Cell, ...]:
        with self._lock:
            if self._cell is None:
                return tuple(self._writer.history.cells)
            self._meter.update()
            return (*self._writer.history.cells, self._cell.record("running", self._runs))

    def ram(self) -> Ram:
        return read_ram(self._limits, self._child_memory())

    def gpus(self, *, fresh: bool = True) -> tuple[Gpu, ...]:
        """Without `fresh`, the last figures known, at no cost."""
        if fresh and not self._gpus.absent:
            self._gpus.refresh(ON_DEMAND_WAIT)
            with self._lock:
                if self._started:
                    self._meter.update(vram=True)
                else:
                    self._gpus.read_live()
        return self._gpus.gpus()

    def samples(self, since: float = 0.0) -> tuple[Sample, ...]:
        with self._lock:
            rows = self._meter.rows(since)
        return tuple(row.sample() for row in curve.thin(rows, curve.MAX_SHOWN))

    def publish(self, state: Snapshot) -> None:
        with self._lock:
            self._writer.write_state(state)

    def read(self, cursor: str = "") -> Update:
        seen = reader.parse_cursor(cursor)
        if not self._writer.problem and self._writer.times_marked:
            return reader.read_journal(self._writer.journal, seen)
        with self._lock:
            status = "watching" if self._started else "off"
            return reader.read_memory(self._writer, self._meter.rows(), status, seen)

    def tick(self) -> None:
        with self._lock:
            if self._started:
                self._meter.update(vram=True)
                self._send_orders()
                self._sample_if_alone()
                if time.monotonic() >= self._progress_due:
                    self._write_progress()

    def set_guard(self, size: int | None) -> None:
        with self._lock:
            self.guard = size
            self._send_orders()

    def guard_message(self) -> str | None:
        return self._guard_message

    def notes(self) -> tuple[str, ...]:
        notes = self._gpus.notes()
        with self._lock:
            if not self._started:
                return tuple(notes)
            if self._writer.problem:
                notes.append(
                    f"The journal can't be written in {self._writer.journal.folder.parent} ({self._writer.problem}), "
                    "so the curve is coarse and a crash would leave no record."
                )
            if self._sampler.problem:
                notes.append(
                    f"The sampler won't run ({self._sampler.problem}), so the curve is coarse and the guard can't act."
                )
            if not self._meter.spans.exact:
                cause = (
                    "this system has no peak counter to reset"
                    if self._meter.reset_peak
                    else "reset_peak is off"
                )
                notes.append(f"Peaks come from samples and can miss a short spike, because {cause}.")
            if self.guard and sys.platform == "win32":
                notes.append("The guard can't interrupt a cell on Windows.")
        return tuple(notes)

    def _current_run(self) -> OpenRun | None:
        own = [run for run in self._runs if run.thread == threading.get_ident()]
        return (own or self._runs)[-1] if self._runs else None

    def _end_epoch(self, run: OpenRun) -> Epoch | None:
        if run.epoch is None:
            return None
        (number, span), run.epoch = run.epoch, None
        self._meter.end(span, thrift=_EPOCH_THRIFT)
        children = self._child_memory()
        epoch = Epoch(number, span.ram, span.vram, EpochView(time.time(), children.pss if children else None))
        run.add(epoch)
        return epoch

    def _end_run(self, run: OpenRun) -> Run:
        self._runs.remove(run)
        self._end_epoch(run)
        record = run.record()
        if self._cell:
            self._cell.add(record)
        return record

    def _end_runs(self) -> None:
        while self._runs:
            self._end_run(self._runs[-1])

    def _child_memory(self) -> ChildMemory | None:
        """Large children take long to measure, so the sampler's figure stands in."""
        children = self._children.read(without=self._sampler.pid, quick=self._started)
        if children is None:
            with self._lock:
                row = self._meter.latest_row()
            return ChildMemory(row.children, row.children) if row and row.children else None
        return children

    def _write_progress(self, *, if_changed: bool = False) -> None:
        if self._cell is None:
            return
        written = self._writer.running
        if if_changed and written and written._view.in_run == bool(self._runs):
            return
        size = self._writer.write_cell(self._cell.record("running", self._runs))
        self._progress_due = time.monotonic() + 1 + size / _PROGRESS_BYTES_A_SECOND

    def _send_orders(self, *, idle: bool = False) -> None:
        if not self._started:
            return
        cell = None if idle else self._cell
        guarded = (
            cell and not cell.is_our_own and sys.platform != "win32"
        )  # there, SIGINT would end the kernel
        self._sampler.send(
            Orders(
                cell=cell.serial if cell else 0,
                start=self._cell_start,
                guard=self.guard if guarded else None,
                mem_limit=os.environ.get("MEM_LIMIT"),
                visible_devices=self._gpus.visible_devices,
                live=self._gpus.live,
            )
        )

    def _sample_if_alone(self) -> None:
        if self._writer.problem or self._sampler.problem:
            memory, gpus = self._meter.spans.latest, self._gpus.readings()
            figures = {uuid: [now.device, now.process, now.live, now.free] for uuid, now in gpus.items()}
            available = read_ram(self._limits).available
            self._meter.add_row(
                curve.Row(time.time(), memory.rss, memory.file, None, available, 0.0, figures or None)
            )

    def _leave_to_parent(self) -> None:
        """In a forked child: the journal, the sampler and the peak counter are the parent's."""
        self._lock = threading.RLock()
        self._started, self._forked, self._cell, self._runs = False, True, None, []
        self._writer.release()
        self._sampler.release()
        self._meter.close()
        self._limits, self._children = Limits(os.getpid()), Children(os.getpid())


def _after_fork() -> None:
    for recorder in _recorders:
        recorder._leave_to_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

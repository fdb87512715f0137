"""Measures a kernel's cells, statements and epochs, and keeps its journal and its sampler."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, replace

from jupyter_memwatch import clock
from jupyter_memwatch.messages import EpochStart, JournalStatus, Sample, Update
from jupyter_memwatch.model import (
    Cell,
    CellStatus,
    Cluster,
    ClusterUse,
    Epoch,
    Gpu,
    GpuReading,
    Parts,
    PeakAt,
    Ram,
    RunKind,
    Snapshot,
    Variable,
)
from jupyter_memwatch.overflow import library
from jupyter_memwatch.overflow.family import Family
from jupyter_memwatch.probes.children import ChildMemory, Children, may_have_children
from jupyter_memwatch.probes.limits import Limits, read_ram
from jupyter_memwatch.recorder import curve, reader
from jupyter_memwatch.recorder.gpus import CELL_WAIT, ON_DEMAND_WAIT, GpuWatch
from jupyter_memwatch.recorder.meter import Meter
from jupyter_memwatch.recorder.open_cell import MeasuredRun, OpenCell
from jupyter_memwatch.recorder.protection import Protection
from jupyter_memwatch.recorder.sampler import SamplerSettings
from jupyter_memwatch.recorder.sampler_process import SamplerProcess
from jupyter_memwatch.recorder.spans import OpenSpan
from jupyter_memwatch.recorder.totals import Totals
from jupyter_memwatch.recorder.writer import Writer
from jupyter_memwatch.unpatched import os

_TRIVIAL_SECONDS = 0.003
_PROGRESS_BYTES_A_SECOND = 4000  # limits how often a running cell's record is written again


class Recorder:
    """One for a kernel process. Any thread may call it. While it is stopped, cells and runs are ignored."""

    def __init__(self, *, kernel_id: str | None, notebook: str | None) -> None:
        self._writer = Writer(kernel_id, notebook)
        self._sampler = SamplerProcess(self._writer)
        self.journal = self._writer.journal
        self.script: str | None = None  # the path of the one that is running, in place of a notebook
        self._forked = False
        self._serial = 0
        self._progress_due = 0.0
        self._bind_to_this_process()
        os.register_at_fork(after_in_child=self._leave_to_parent)

    def _bind_to_this_process(self) -> None:
        self._lock = threading.RLock()
        self._started = self._is_busy = False
        self._limits, self._children = Limits(os.getpid()), Children(os.getpid())
        self._gpus = GpuWatch(self._republish_gpus)
        self._meter = Meter(self._writer.journal, self._gpus)
        self._cell: OpenCell | None = None
        self._clusters: dict[str, curve.ClusterFigures] = {}
        self._run: MeasuredRun | None = None
        self._totals = Totals(self._meter, self._child_memory)
        self.protection = Protection(self._limits)

    def start(self, *, reset_peak: bool) -> None:
        with self._lock:
            if self._started or self._forked:
                return
            self._started = self._gpus.keep_open = True
            self._meter.close(if_unused=True)
            self._meter.reset_peak = reset_peak
            self._meter.update()
            if self._writer.state is None:  # so that even an early crash has a limit to go by
                self._writer.state = Snapshot(taken_at=clock.now(), ram=self.ram())
            self._writer.open()
            self._send_settings()
            self._gpus.refresh(0)

    def stop(self) -> None:
        with self._lock:
            if not self._started:
                return
            try:
                self.end_run()
                if self._cell:
                    self.end_cell("ok")
            finally:
                self._started = self._is_busy = False
                if not self.protection.is_for_whole_run:
                    self.protection.turn_off()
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
            self._totals.begin_cell()
            span = self._meter.begin(asks_driver=True)
            self._cell = OpenCell(self._serial, execution_count, cell_id, source, span)
            self._cell.file = self.script
            was_busy, self._is_busy, self.protection.message = self._is_busy, True, None
            self._progress_due = 0.0  # it reaches the journal with its first statement, or the next tick
            if not was_busy or self.protection.size:  # else the sampler heard within the last beat
                self._send_settings()

    def begin_statement(self, line: int) -> OpenSpan | None:
        """Return the statement's span, which each later reading brings up to date until it ends."""
        with self._lock:
            if self._cell is None:
                return None
            self.end_statement()
            span = self._meter.begin(may_share=True)
            self._cell.begin_statement(line, span)
            self._write_progress()
            self.protection.begin_statement(may_refuse=not self._cell.is_reserving)
            return span

    def end_statement(self) -> OpenSpan | None:
        with self._lock:
            if self._cell is None or (span := self._cell.statement) is None:
                return None
            library.settle()
            self._meter.end(span)
            self._cell.end_statement()
            return span

    def end_cell(self, status: CellStatus, error: str | None = None) -> Cell | None:
        """End the cell, if one is open, and whatever statement, run or epoch is still open in it."""
        with self._lock:
            if (cell := self._cell) is None:
                return None
            try:
                self.protection.end_cell()
                if self.protection.size:
                    self._send_settings(may_guard=False)  # first, to call off the guard
                self.end_run()
                self.end_statement()
                self._meter.end(cell.span, asks_driver=True, may_share=True)
                cell.total = self._totals.end_cell(cell.span)
            finally:
                self._cell, cell.error = None, error
                record = cell.record(status)
                self._writer.write_cell(record)
            self.protection.message = (
                self._sampler.guard_message(cell.serial) if self.protection.size else None
            )
            if self._gpus.in_use or self._sampler.is_outdated or record.seconds >= _TRIVIAL_SECONDS:
                self._send_settings()  # which also replaces a sampler that has died
            self._sample_if_needed()
            return record

    def note_peak(self, peak: PeakAt | None, *, at_once: bool = False) -> None:
        """`at_once` writes it to the journal now, in case the kernel is about to die."""
        with self._lock:
            if self._cell:
                self._cell.peak_at = peak
                if at_once:
                    self._meter.update()
                    self._write_progress()

    def note_variables(self, variables: tuple[Variable, ...]) -> None:
        """They reach the journal with the next statement, in case that kills the kernel."""
        with self._lock:
            if self._cell:
                self._cell.variables = variables

    def note_vram_peak(self, peak: PeakAt | None) -> None:
        with self._lock:
            if self._cell:
                self._cell.vram_peak_at = peak

    def note_step(self, batch_size: int | None, parts: Parts, largest_batch: int | None) -> None:
        """Describe the open run's highest step."""
        with self._lock:
            if self._run:
                self._run.step = batch_size, parts, largest_batch

    def next_phase(self, ending: OpenSpan | None) -> OpenSpan:
        """End one phase of a training step, if any, and open the next. A span that is dropped ends too."""
        with self._lock:
            span = self._meter.begin()  # which brings every open span up to date
            if ending:
                self._meter.forget(ending)
            return span

    def note_clusters(self, clusters: Sequence[Cluster]) -> None:
        """The sampler adds these figures to the curve until it gets newer ones."""
        with self._lock:
            self._clusters = {one.address: astuple(one.now) for one in clusters if not one.silent}
            self._send_settings()

    def note_cluster_use(self, serial: int, clusters: Mapping[str, ClusterUse]) -> None:
        with self._lock:
            self._writer.amend_cell(serial, clusters=clusters)

    def begin_run(self, kind: RunKind, framework: str | None = None) -> None:
        """Begin a run, and end any other. The caller decides which of two nested runs counts."""
        with self._lock:
            if self._started:
                self.end_run()
                self._run = MeasuredRun(kind, framework, self._meter, self._child_memory)
                if self._cell:
                    self._cell.run_count += 1

    def begin_epoch(self, epoch: int) -> None:
        with self._lock:
            if self._run:
                self._run.begin_epoch(epoch)
                self._writer.write_tick(EpochStart(clock.now(), self._serial, self._run.kind, epoch))
                self._write_progress(if_changed=True)

    def end_epoch(self) -> Epoch | None:
        with self._lock:
            return self._run.end_epoch() if self._run else None

    def end_run(self) -> None:
        with self._lock:
            self.end_epoch()
            run, self._run = self._run, None
            if run and self._cell:
                self._cell.add(run.record())
                self._write_progress(if_changed=True)

    @contextlib.contextmanager
    def measure(self, *, reset_peak: bool | None = None) -> Iterator[OpenSpan]:
        """Open a span inside whatever else is open. `reset_peak` applies only while we are stopped."""
        with self._lock:
            if reset_peak is not None and not self._started:
                self._meter.reset_peak = reset_peak
            span = self._meter.begin()
        try:
            yield span
        finally:
            with self._lock:
                self._meter.end(span)
                if not self._started:
                    self._meter.close(if_unused=True)

    def cells(self) -> tuple[Cell, ...]:
        with self._lock:
            if self._cell is None:
                return tuple(self._writer.history.cells)
            self._meter.update()
            return (*self._writer.history.cells, self._so_far(self._cell))

    @property
    def level(self) -> int | None:
        """Return the latest reading less the pages of files, or None if more than RAM needs following."""
        latest = self._meter.latest
        return None if self._gpus.in_use or latest.overflow or may_have_children() else latest.firm

    @property
    def firm(self) -> int:
        """The latest reading less the pages of files."""
        return self._meter.latest.firm

    def ram(self) -> Ram:
        return read_ram(self._limits, self._child_memory())

    def gpus(self, *, fresh: bool = True) -> tuple[Gpu, ...]:
        """Without `fresh`, the last figures known, at no cost; an idle card has none."""
        if (fresh and not self._gpus.absent) or self._gpus.has_unread_card:
            self._gpus.refresh(ON_DEMAND_WAIT, on_request=fresh)
            with self._lock:
                if self._started:
                    self._meter.update()
                    self._send_settings()  # a fix may have freed tensors
                else:
                    self._gpus.read_live()
        return self._gpus.gpus(on_request=fresh)

    def gpu_now(self, uuid: str) -> GpuReading:
        """Return figures from one moment. The driver's are left out if it is slow to answer."""
        asked = clock.now()
        self._gpus.refresh(CELL_WAIT)
        with self._lock:
            self._meter.update()
            reading = self._gpus.readings().get(uuid, GpuReading())
        return reading if self._gpus.is_read_since(asked) else replace(reading, process=None, free=None)

    def uuid_of(self, index: int) -> str | None:
        return next((gpu.uuid for gpu in self._gpus.gpus() if gpu.index == index), None)

    @property
    def ignored_devices(self) -> tuple[str | None, str | None] | None:
        return self._gpus.visible.ignored

    def samples(self, since: float = 0.0) -> tuple[Sample, ...]:
        with self._lock:
            return curve.samples(self._meter.rows(since))

    def publish(self, state: Snapshot) -> None:
        with self._lock:
            self._writer.write_state(state if state.gpus else replace(state, gpus=self._gpus.gpus()))

    def read(self, cursor: str = "") -> Update:
        with self._lock:
            status: JournalStatus = "watching" if self._started else "off"
            return reader.read_memory(self._writer, self._meter, status, reader.parse_cursor(cursor))

    def tick(self) -> None:
        with self._lock:
            if self._started:
                self._meter.update()
                self._send_settings()
                self.protection.refresh()
                self._sample_if_needed()
                if clock.monotonic() >= self._progress_due:
                    self._write_progress()

    def rest(self) -> None:
        """Let the sampler slow down, unless a cell is running."""
        with self._lock:
            if self._is_busy and self._cell is None:
                self._is_busy = False
                self._send_settings()

    @contextlib.contextmanager
    def protecting(self) -> Iterator[Protection]:
        """Change the protection, and then tell the sampler."""
        with self._lock:
            yield self.protection
            self._send_settings()

    def problems(self) -> tuple[str, ...]:
        """Say what is not working."""
        with self._lock:
            own = [self._writer.problem, self._sampler.problem, self.protection.problem]
            if not self._meter.exact:
                cause = "this system has no peak counter to reset"
                cause = cause if self._meter.reset_peak else "reset_peak is off"
                own.append(f"Peaks come from samples and can miss a short spike, because {cause}.")
            return (*filter(None, own if self._started else ()), *self._gpus.problems())

    def _republish_gpus(self) -> None:
        with self._lock:
            if self._started and self._writer.state:
                self._writer.write_state(replace(self._writer.state, gpus=self._gpus.gpus()))

    def _child_memory(self) -> ChildMemory | None:
        """Large children take long to measure, so the sampler's figure stands in."""
        children = self._children.read(without=self._sampler.pid, quick=self._started)
        if children is None:
            with self._lock:
                row = self._meter.latest_row()
            return ChildMemory(row.children, row.children_private or 0) if row and row.children else None
        return children

    def _so_far(self, cell: OpenCell) -> Cell:
        return cell.record("running", self._run.record() if self._run else None)

    def _write_progress(self, *, if_changed: bool = False) -> None:
        if self._cell is None:
            return
        written = self._writer.running
        if if_changed and written and written.in_run == bool(self._run):
            return
        size = self._writer.write_cell(self._so_far(self._cell))
        self._progress_due = clock.monotonic() + 1 + size / _PROGRESS_BYTES_A_SECOND

    def _send_settings(self, *, may_guard: bool = True) -> None:
        if not self._started:
            return
        settings = SamplerSettings(
            busy=self._is_busy,
            clusters=self._clusters or None,
            family=Family.current_id,
            overflows=self.protection.mode == "disk",
            mem_limit=os.environ.get("MEM_LIMIT"),
            visible_devices=self._gpus.visible.setting,
            live=self._gpus.for_sampler(),
        )
        cell = self._cell if may_guard and self.protection.size else None
        if cell and not cell.is_our_own and sys.platform != "win32":  # Windows has no SIGINT to send
            first = cell.span.first
            settings = settings._replace(guard=self.protection.size, cell=cell.serial)
            settings = settings._replace(start=first.firm, start_overflow=first.overflow)
        self._sampler.send(settings)

    def _sample_if_needed(self) -> None:
        if self._writer.problem or self._sampler.problem:
            self._meter.add_own_row(read_ram(self._limits).available)

    def _leave_to_parent(self) -> None:
        """In a forked child: the journal, the sampler and the peak counter are the parent's."""
        self._forked = True
        self._writer.release()
        self._sampler.release()
        self._meter.close()
        self._bind_to_this_process()

"""The kernel's side of its journal. A disk that fails is noted and tried again later, never raised."""

from __future__ import annotations

import contextlib
from collections import deque
from dataclasses import replace
from typing import Any

import psutil

from jupyter_memwatch import clock, codec, privacy
from jupyter_memwatch.messages import EpochStart
from jupyter_memwatch.model import Cell, Snapshot
from jupyter_memwatch.recorder import log
from jupyter_memwatch.recorder.journal import FORMAT, Header, Journal
from jupyter_memwatch.recorder.retention import MAX_CELLS, MAX_TICKS, Retained, keep, tick_rank
from jupyter_memwatch.unpatched import os

_REWRITE_AFTER_BYTES = 2**20
_RETRY_SECONDS = 5
_RECENT = 512
_NOTABLE = 16 * 2**20


class Writer:
    """Holds in memory all that it has written, so that it can always write the journal afresh."""

    def __init__(self, kernel_id: str | None, notebook: str | None) -> None:
        self.journal = Journal.new(kernel_id)
        self.history = Retained()
        self.running: Cell | None = None
        self.state: Snapshot | None = None  # masked
        self.problem: str | None = None
        self.lock: int | None = None  # the sampler holds it too, until it has said how the kernel ended
        self.times_marked = self.states_written = self.events_written = 0
        self.recent: deque[Cell | EpochStart] = deque(maxlen=_RECENT)  # as they were written, so masked
        started_at = psutil.Process().create_time()
        self._header = Header(FORMAT, kernel_id, notebook, os.getpid(), started_at, masked=True)
        self._events = log.Log(self.journal.events_path)
        self._is_open = self._is_marked = False
        self._notable_runs: dict[str | None, int] = {}  # serials by cell id; such a run is kept for long
        self._appended = 0
        self._retry_at = 0.0

    def open(self) -> None:
        self._is_open = True
        self._write_all()

    def close(self) -> None:
        """Mark a clean end."""
        if self._is_open:
            self.journal.mark_ended()
        self.release()

    def release(self) -> None:
        """Let go of the files and leave them as they are."""
        self._is_open = False
        self._events.close()
        self._unlock()

    def write_cell(self, cell: Cell) -> int:
        """Record a running or finished cell. Returns the bytes that this took."""
        if self.running and self.running.serial != cell.serial:  # an interrupt lost its end
            self.write_cell(replace(self.running, status="interrupted"))
        if cell.status == "running":
            self.running = cell
        else:
            self.running = None
            if earlier := self._notable_runs.pop(cell.cell_id, None):
                self.amend_cell(earlier, is_rerun=True)
            if cell.cell_id and max(cell.swing, cell.vram_peak or 0) >= _NOTABLE:
                self._notable_runs[cell.cell_id] = cell.serial
                if len(self._notable_runs) > MAX_CELLS:
                    del self._notable_runs[next(iter(self._notable_runs))]
            self.history.add_cell(cell)
        return self._append(privacy.hide_record(cell))

    def amend_cell(self, serial: int, **fields: Any) -> None:
        """Adds figures that arrived after the cell had ended. Readers take a cell's latest record."""
        cells = self.history.cells
        for index in reversed(range(len(cells))):
            if cells[index].serial == serial:
                cells[index] = replace(cells[index], **fields)
                self._append(privacy.hide_record(cells[index]))
                return

    def write_tick(self, tick: EpochStart) -> None:
        keep(self.history.ticks, tick, MAX_TICKS, tick_rank)
        self._append(tick)

    def write_state(self, state: Snapshot) -> None:
        masked = privacy.hide_record(state)
        self.state = state if masked is state else replace(masked, is_masked=True)
        self.states_written += 1
        if self._is_ready():
            try:
                log.replace(self.journal.state_path, codec.dumps(self.state))
            except OSError as error:
                self._fail(error)

    def events(self) -> list[Cell | EpochStart]:
        cells = [*self.history.cells, *([self.running] if self.running else [])]
        return [*map(privacy.hide_record, cells), *self.history.ticks]

    def _append(self, event: Cell | EpochStart) -> int:
        self.recent.append(event)
        self.events_written += 1
        line = _line(event)
        try:
            if self._is_ready():
                self._events.append(line)
                self._appended += len(line)
                if self._appended > _REWRITE_AFTER_BYTES:
                    self._rewrite_events()
        except OSError as error:
            self._fail(error)
        return len(line)

    def _is_ready(self) -> bool:
        if self._is_open and self.problem and clock.monotonic() >= self._retry_at:
            self._write_all()
        return self._is_open and not self.problem

    def _write_all(self) -> None:
        journal = self.journal
        try:
            for folder in (journal.folder.parent, journal.folder):
                os.makedirs(folder, 0o700, exist_ok=True)
            if not (self._is_marked and journal.is_marked_running):
                self._unlock()
                self.lock, self._is_marked = journal.mark_running(), True
                self.times_marked += 1
            self._rewrite_events()
            if self.state:
                log.replace(journal.state_path, codec.dumps(self.state))
            log.replace(journal.header_path, codec.dumps(replace(self._header, locked=self.lock is not None)))
        except OSError as error:
            self._fail(error)
        else:
            self.problem = None

    def _rewrite_events(self) -> None:
        self._events.rewrite(map(_line, self.events()))
        self._appended = 0

    def _fail(self, error: OSError) -> None:
        self.problem = (
            f"The journal can't be written in {self.journal.folder.parent} ({error.strerror or error}), so "
            "the curve is coarse and a crash would leave no record. Make room, or set JUPYTER_RUNTIME_DIR."
        )
        self._retry_at = clock.monotonic() + _RETRY_SECONDS

    def _unlock(self) -> None:
        descriptor, self.lock, self._is_marked = self.lock, None, False
        if descriptor is not None:
            with contextlib.suppress(OSError):
                os.close(descriptor)


def _line(event: Cell | EpochStart) -> str:
    return codec.dumps({"cell" if isinstance(event, Cell) else "epoch": event}, derive=False)

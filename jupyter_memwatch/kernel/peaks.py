"""Joins the peak tracker to the shell and to the recorder."""

from __future__ import annotations

import linecache
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from IPython.core.interactiveshell import InteractiveShell

from jupyter_memwatch import libraries
from jupyter_memwatch.errors import Faults
from jupyter_memwatch.kernel.roots import ShellNamespace
from jupyter_memwatch.model import PeakAt
from jupyter_memwatch.peaks.cell_lines import CellLines
from jupyter_memwatch.peaks.tracker import PeakTracker
from jupyter_memwatch.recorder.recorder import Recorder
from jupyter_memwatch.source.cell import Source


class ShellPeaks(PeakTracker):
    def __init__(
        self,
        shell: InteractiveShell,
        recorder: Recorder,
        faults: Faults,
        tell: Callable[[PeakAt], None],
        in_run: Callable[[], bool],
    ) -> None:
        """`tell` is called from the tracker's thread, as a peak grows."""
        self._recorder, self._tell = recorder, tell
        self.lines = CellLines(partial(_count_of_file, shell), ShellNamespace(shell).inputs)
        super().__init__(
            latest=recorder.latest_reading,
            locate=self.lines.locate,
            faults=faults,
            on_change=self._changed,
            in_run=in_run,
            fences=lambda: ShellNamespace(shell).roots().fences,
        )

    def open_cell(self, source: Source, execution_count: int | None, cell_id: str | None) -> None:
        self.lines.begin_cell(source, execution_count, cell_id)
        self.begin_cell(source.text, execution_count, cell_id)

    def close_cell(self, error: BaseException | None) -> PeakAt | None:
        """Where memory ran out, the cell's record has the line that failed."""
        peak = self.end_cell(error if error is not None and libraries.shortage_in(error) else None)
        if peak is not None:
            self._recorder.note_peak(_for_the_journal(peak))
        return peak

    def _changed(self, peak: PeakAt) -> None:
        self._recorder.note_peak(_for_the_journal(peak), at_once=True)
        self._tell(peak)


def _count_of_file(shell: InteractiveShell, file: str) -> int | None:
    counts: dict[str, int] | None = vars(shell.compile).get("_filename_map")
    if counts is not None:
        return counts.get(file)
    # IPython 7 keeps no such map, so go by the text.
    text = "".join(linecache.getlines(file)).strip()
    inputs = shell.history_manager.input_hist_parsed if shell.history_manager and text else []
    return next((count for count in reversed(range(len(inputs))) if inputs[count].strip() == text), None)


def _for_the_journal(peak: PeakAt) -> PeakAt:
    """Without the details that only the rules need."""
    return replace(peak, callers=peak.callers[-4:], library_calls=(), arguments=())

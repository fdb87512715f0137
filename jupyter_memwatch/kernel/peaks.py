"""Joins the peak tracker to the shell and to the recorder."""

from __future__ import annotations

import linecache
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from IPython.core.interactiveshell import InteractiveShell

from jupyter_memwatch import libraries
from jupyter_memwatch.errors import Faults
from jupyter_memwatch.kernel.roots import ShellNamespace, fences
from jupyter_memwatch.model import PeakAt
from jupyter_memwatch.peaks.cell_lines import CellLines
from jupyter_memwatch.peaks.on_gpu import vram_peak
from jupyter_memwatch.peaks.step_log import StepLog
from jupyter_memwatch.peaks.tracker import PeakTracker
from jupyter_memwatch.recorder.recorder import Recorder
from jupyter_memwatch.training.log import Trained


class ShellPeaks(PeakTracker):
    def __init__(
        self,
        shell: InteractiveShell,
        recorder: Recorder,
        faults: Faults,
        steps: StepLog,
        in_run: Callable[[], bool],
        lines: CellLines | None = None,
    ) -> None:
        self._recorder, self._steps = recorder, steps
        namespace = ShellNamespace(shell)
        super().__init__(
            lines or CellLines(partial(_count_of_file, shell), namespace.inputs),
            faults,
            on_change=self._changed,
            in_run=in_run,
            fences=partial(fences, shell),
        )

    def close_cell(self, error: BaseException | None) -> PeakAt | None:
        """Put the peak in the cell's record: the line that failed, where memory ran out."""
        peak = self.end_cell(error if error is not None and libraries.shortage_in(error) else None)
        if peak is not None:
            self._recorder.note_peak(_for_the_journal(peak))
        return peak

    def note_vram_peak(self, trained: Sequence[Trained]) -> None:
        steps = [step for step in self._steps.history.running.steps if step.vram]
        if steps:
            self._recorder.note_vram_peak(
                vram_peak(steps, self._steps.at_start, trained, self.lines.in_running_cell)
            )

    def _changed(self, peak: PeakAt) -> None:
        self._recorder.note_peak(_for_the_journal(peak), at_once=True)
        self._steps.see_peak(peak)


def _count_of_file(shell: InteractiveShell, file: str) -> int | None:
    counts: dict[str, int] | None = vars(shell.compile).get("_filename_map")
    if counts is not None:
        return counts.get(file)
    # IPython 7 keeps no such map, so go by the text.
    text = "".join(linecache.getlines(file)).strip()
    inputs = shell.history_manager.input_hist_parsed if shell.history_manager and text else []
    return next((count for count in reversed(range(len(inputs))) if inputs[count].strip() == text), None)


def _for_the_journal(peak: PeakAt) -> PeakAt:
    """Leave out the details that only the rules need."""
    peak = replace(
        peak, callers=peak.callers[-4:], locals=tuple(replace(one, bulk=None) for one in peak.locals)
    )
    return replace(peak, library_calls=(), arguments=(), shapes=(), held=peak.held[:1], settings=())

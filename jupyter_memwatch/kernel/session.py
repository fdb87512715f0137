"""One shell's recorder and advisor, and the snapshot that they make together."""

from __future__ import annotations

import atexit
import signal
import sys
import threading
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from IPython.core.interactiveshell import InteractiveShell
from IPython.display import display

from jupyter_memwatch import clock, libraries
from jupyter_memwatch.errors import Faults
from jupyter_memwatch.fixes import FIXES
from jupyter_memwatch.heap import safe
from jupyter_memwatch.kernel import identity
from jupyter_memwatch.kernel.advisor import Advisor
from jupyter_memwatch.kernel.background import BackgroundThread, Channel
from jupyter_memwatch.kernel.clusters import Clusters
from jupyter_memwatch.kernel.hooks import Hooks
from jupyter_memwatch.kernel.peaks import ShellPeaks
from jupyter_memwatch.kernel.roots import ShellNamespace
from jupyter_memwatch.kernel.settings import MemWatch
from jupyter_memwatch.messages import NotebookCell, Outcome, Request, Update
from jupyter_memwatch.model import CellStatus, Finding, Snapshot, users_cells
from jupyter_memwatch.near_limit import NearLimitControl
from jupyter_memwatch.peaks.cell_lines import CellLines
from jupyter_memwatch.peaks.step_log import StepLog
from jupyter_memwatch.peaks.steps import Heap
from jupyter_memwatch.recorder.recorder import Recorder
from jupyter_memwatch.recorder.spans import OpenSpan
from jupyter_memwatch.report import cards
from jupyter_memwatch.rules.variables import as_surveyed
from jupyter_memwatch.signals import signals_deferred
from jupyter_memwatch.source.cell import Source
from jupyter_memwatch.training.log import TrainingLog
from jupyter_memwatch.training.runs import ClusterChanged, Event, Runs, Tick
from jupyter_memwatch.unpatched import os

if TYPE_CHECKING:
    from jupyter_memwatch.kernel.widget import LiveDisplay

_BEATS_AFTER_A_FIX = 3  # long enough for the idle sampler to have seen the drop


class Session:
    @classmethod
    def of(cls, shell: InteractiveShell) -> Session:
        attributes: dict[str, Any] = vars(shell)
        if "_memwatch_session" not in attributes:
            attributes["_memwatch_session"] = cls(shell)
        session: Session = attributes["_memwatch_session"]
        return session

    def __init__(self, shell: InteractiveShell, lines: CellLines | None = None) -> None:
        self.shell = shell
        self.settings = MemWatch(parent=shell)
        vars(shell)["configurables"].append(self.settings)  # where %config looks
        self.kernel_id, self.notebook = identity.kernel_id(shell), identity.notebook_path(shell)
        self.faults = Faults()
        self.recorder = Recorder(kernel_id=self.kernel_id, notebook=self.notebook)
        self.training = TrainingLog(self.recorder)
        self.advisor = Advisor(shell, self.settings, self.recorder, self.training, self.faults)
        namespace = ShellNamespace(shell)
        changed = partial(self._progress, ClusterChanged())
        self.clusters = Clusters(namespace, self.settings, self.recorder, self.faults, changed)
        self.advisor.clusters = self.clusters
        self.near_limit = NearLimitControl(self.recorder, self.kernel_id, self.notebook, self.start)
        self.steps = StepLog(namespace, self.advisor.planner.history)
        self.hooks = Hooks(shell, self, self.faults)
        self.channels: set[Channel] = set()
        self.display: LiveDisplay | None = None  # what `%memwatch` left in the notebook
        self.declined = False  # the user typed `%memwatch off`
        self.unloaded_during: int | None = None  # the execution count, if that stopped the watching
        self._thread: BackgroundThread | None = None
        self._pid = os.getpid()
        self._unnoted: Heap | None = None  # the variables after the running cell's last statement
        self._published_outline: object = None
        # One lock for the advisor, the runs and publishing. Take it before the recorder's, never after.
        self._lock = threading.RLock()
        progress = self.faults.shielded(self._progress)
        self._runs = Runs(self.recorder, self.training, shell.user_ns, progress, self._lock, self.faults)
        self.peaks = ShellPeaks(shell, self.recorder, self.faults, self.steps, self._runs.is_busy, lines)
        self.advisor.overflow_in_use = self.peaks.overflow_in_use
        self.training.locate = self.peaks.lines.place
        self.training.call_in = partial(libraries.call_in, namespace=shell.user_ns)
        # Our thread may hold it at that moment, and is not copied.
        os.register_at_fork(after_in_child=lambda: setattr(self, "_lock", threading.RLock()))

    @property
    def watching(self) -> bool:
        return self._thread is not None

    def start(self) -> None:
        self.declined = False
        if self.watching:
            return
        self._catch_up()
        self.recorder.start(reset_peak=self.settings.reset_peak)
        self._thread = BackgroundThread(self._beat)
        self.faults.shield(self.peaks.start)
        self.hooks.install()
        atexit.register(self._at_exit)
        targets = [target for library in libraries.LIBRARIES for target in library.training_hooks(self._runs)]
        targets += self.faults.shield(self.clusters.start) or []
        self.faults.shield(self._runs.start, targets)
        self.faults.shield(self.near_limit.restore)
        self.publish()

    def stop(self) -> None:
        if self._thread is None:
            return
        self.hooks.remove()
        self.peaks.stop()
        self.clusters.stop()
        self._thread.stop()
        self._thread = None
        atexit.unregister(self._at_exit)
        self.faults.shield(self._runs.stop)
        with self._lock:
            self.advisor.findings.notify("on_stop")
        self.recorder.stop()
        if self.display:
            self.display.close()
        self._push()

    def snapshot(self, *, rescan: bool = True) -> Snapshot:
        if rescan:
            self.rescan()
        return replace(self._state(fresh=rescan), cells=users_cells(self.recorder.cells()))

    def history(self) -> Update:
        """All that a view would show now, whether or not we are watching."""
        snapshot = self.snapshot()
        update = self.recorder.read()
        cells = update.cells or snapshot.cells
        return replace(update, reset=True, state=replace(snapshot, cells=()), cells=cells)

    def unmasked(self, serials: Collection[str]) -> Snapshot:
        """Return what the journal has, with nothing masked, and with these cells only."""
        with self._lock:
            cells = tuple(cell for cell in self.recorder.cells() if str(cell.serial) in serials)
            return replace(self._state(), cells=cells)

    def rescan(self, *, may_wait: bool = True) -> None:
        """`may_wait` allows a moment for a cluster's scheduler to answer."""
        self._catch_up()
        if may_wait:
            self.faults.shield(self.clusters.refresh)
        with self._lock:
            self.advisor.rescan()
            self.publish()

    def run(self, command: str, arguments: str) -> Outcome:
        """A typed command about variables."""
        self._catch_up()
        outcome = self.advisor.run(command, arguments)
        if FIXES[command].changes_data:
            self._after_fix()
        return outcome

    def apply(self, click: Request) -> Outcome:
        """A clicked fix. A refusal means that the advice was stale, so that is refreshed too."""
        try:
            with self._lock:
                offer = self.advisor.clicked(click)
            return self.advisor.run_clicked(offer)
        finally:
            self._after_fix()

    def measure(self) -> AbstractContextManager[OpenSpan]:
        return self.recorder.measure(reset_peak=self.settings.reset_peak)

    def expect(self, cells: Iterable[NotebookCell]) -> None:
        """These arrive just ahead of a cell, so scan only if they change what is a leftover."""
        with self._lock:
            if self.advisor.expect(cells):
                self.rescan(may_wait=False)

    def dismiss(self, finding_id: str) -> None:
        with self._lock:
            self.advisor.findings.dismiss(finding_id)
            self.publish()

    def publish(self) -> None:
        """Hand the present state to the journal and the views. Any thread may call it."""
        with self._lock:
            if thread := self._thread:
                self._published_outline = self._outline()
                self.recorder.publish(self._state())
                thread.wake()

    def begin_cell(self, source: Source, execution_count: int | None, cell_id: str | None) -> None:
        with self._lock:
            self.faults.shield(self.advisor.begin_cell, source, execution_count, cell_id)
        self.faults.shield(self._runs.begin_cell)
        self.clusters.begin_cell()
        self.recorder.begin_cell(execution_count=execution_count, cell_id=cell_id, source=source.text)
        self.steps.begin_cell(source, execution_count, cell_id)
        self.faults.shield(self.peaks.begin_cell, source, execution_count, cell_id)
        self._wake()

    def begin_statement(self, line: int) -> None:
        with self._lock:
            self.faults.shield(self.advisor.lineage.reach, line)
            if heap := self._unnoted:
                self._unnoted = None
                known = self.advisor.variables, self.shell.user_ns, self.advisor.lineage
                self.recorder.note_variables(self.faults.shield(as_surveyed, heap, *known) or ())
        if span := self.recorder.begin_statement(line):
            self.peaks.begin_statement(line, span)
            self.steps.begin_statement(line, span)

    def end_statement(self) -> None:
        """Make the one record of the statement, from the recorder's span and the tracker's peak."""
        self.faults.shield(self._runs.end_statement)
        span = self.recorder.end_statement()
        if span and (step := self.steps.end_statement(self.peaks.end_statement())):
            self.advisor.accountant.moves.add(step, span.kept)
            self._unnoted = step.heap

    def end_cell(self, status: CellStatus, error: BaseException | None) -> None:
        # The guard's interrupt can arrive after the cell has ended by itself, as on a refused request.
        with signals_deferred(signal.SIGINT) if self.recorder.protection.size else nullcontext():
            self._end_cell(status, error)

    def _end_cell(self, status: CellStatus, error: BaseException | None) -> None:
        peak = self.faults.shield(self.peaks.close_cell, error)
        self.faults.shield(self.peaks.note_vram_peak, self.training.in_cell)
        self._unnoted = None
        cell = self.recorder.end_cell(status, None if error is None else safe.class_name(type(error)))
        self.faults.shield(self.steps.end_cell, error, peak)
        if cell is None:  # in a forked child, or if an interrupt kept the cell from being begun
            return
        self.faults.shield(self._runs.close_abandoned)
        with self._lock:
            self.faults.shield(self.clusters.end_cell, cell, self.advisor.lineage.touched)
            variables = self.advisor.variables
            more = {"peak": peak, "run_cut_short": self._runs.cut_short}
            shown = self.faults.shield(self.advisor.end_cell, cell, error, **more)
            if has_news := bool(shown) or variables is not self.advisor.variables:
                self.publish()
        self._wake()  # only now, or the last beat could come before the findings
        self._show(None if error is None else self.faults.shield(self.near_limit.explain, error), shown or ())
        if self.display:
            if cell.swing >= self.settings.min_bytes or cell.run_count:
                self.display.redraw()
            self.display.end_cell(has_news=has_news)

    def _show(self, notice: str | None, findings: Sequence[Finding]) -> None:
        if notice:
            display(cards.notice(notice))
        if findings:
            display(cards.findings_card(findings))

    def _warn(self, finding: Finding) -> None:
        sys.stderr.flush()  # so that it is a message of its own
        print(cards.warning_text(finding), file=sys.stderr, flush=True)

    def _progress(self, event: Event, *, may_warn: bool = True) -> None:
        with self._lock:
            findings = self.advisor.findings.open
            shown = self.advisor.progress(event)
            if findings != self.advisor.findings.open or isinstance(event, ClusterChanged):
                self.publish()
        for finding in shown if may_warn else ():
            self._warn(finding)

    def _catch_up(self) -> None:
        if not self.watching:
            with self._lock:
                self.advisor.replay_history()

    def _after_fix(self) -> None:
        self.faults.shield(self.rescan)
        self._wake(_BEATS_AFTER_A_FIX)
        if self.display:
            self.faults.shield(self.display.redraw)

    def _outline(self) -> object:
        """What can change in the state with no scan and no command."""
        gpus = [(gpu.uuid, gpu.lost) for gpu in self.recorder.gpus(fresh=False)]
        return self.advisor.findings.open, gpus, self._problems()

    def _publish_if_changed(self) -> None:
        if self._outline() != self._published_outline:
            self.publish()

    def _problems(self) -> tuple[str, ...]:
        return (*self.recorder.problems(), *self.faults.problems())

    def _state(self, *, fresh: bool = False) -> Snapshot:
        ram, protection = self.recorder.ram(), self.recorder.protection
        return Snapshot(
            taken_at=clock.now(),
            ram=replace(ram, account=self.advisor.accountant.account(ram.rss)),
            gpus=self.recorder.gpus(fresh=fresh),
            variables=self.clusters.with_sizes(self.advisor.variables.listed, self.advisor.lineage),
            clusters=self.clusters.facts().clusters,
            findings=self.advisor.findings.open,
            notebook=self.notebook,
            is_script=self.recorder.script is not None,
            unwatched_cells=self.advisor.unwatched_cells,
            guard=protection.size if protection.mode == "stop" else None,
            overflow_from=protection.budget,
            problems=self._problems(),
            dismissed=self.advisor.findings.dismissed,
            scan_cut_short=self.advisor.is_cut_short,
        )

    def _wake(self, beats: int = 1) -> None:
        if self._thread:
            self._thread.wake(beats)

    def _beat(self) -> bool:
        running = self.hooks.source is not None
        if running:
            self.faults.shield_repeated(self.recorder.tick)
            self.faults.shield_repeated(self.clusters.connect, in_cell=True)
            self.faults.shield_repeated(self._runs.close_abandoned)
            if (thread := self._thread) and thread.may_skip(self.recorder.level):
                return True
            self.faults.shield_repeated(self._progress, Tick(in_run=self._runs.in_run))
        else:
            self.faults.shield_repeated(self.recorder.rest)
        self.faults.shield_repeated(self._publish_if_changed)
        return self._push() or running

    def _push(self) -> bool:
        """Return whether a view has been promised another push."""
        promises = [self.faults.shield_repeated(channel.push) for channel in tuple(self.channels)]
        return any(promises)

    def _at_exit(self) -> None:
        if os.getpid() == self._pid:  # a forked child inherits our exit handler
            self.faults.shield(self.recorder.stop)

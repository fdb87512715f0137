"""Joins the heap, the rules and the fixes. Scans happen here and nowhere else: at most one after a cell."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from IPython.core.interactiveshell import InteractiveShell

from jupyter_memwatch import fixes, libraries, privacy
from jupyter_memwatch.clusters.pins import NO_CLUSTERS
from jupyter_memwatch.collector import no_collection
from jupyter_memwatch.errors import Faults, Refusal
from jupyter_memwatch.fixes.arguments import Arguments, parse_arguments
from jupyter_memwatch.fixes.base import Workspace
from jupyter_memwatch.heap.names import parse_name
from jupyter_memwatch.heap.nodes import AFTER_CELL, ON_DEMAND, WITH_OVERFLOW, Deadline
from jupyter_memwatch.heap.precision import PrecisionCheck
from jupyter_memwatch.heap.prices import Budget
from jupyter_memwatch.heap.sampling import array_bytes
from jupyter_memwatch.heap.scan import HeapScan
from jupyter_memwatch.heap.verdicts import Verdict
from jupyter_memwatch.heap.walk import Graph, walk
from jupyter_memwatch.kernel.clicks import CellsSince
from jupyter_memwatch.kernel.clusters import Clusters
from jupyter_memwatch.kernel.identity import kernel_id, notebook_path
from jupyter_memwatch.kernel.roots import ShellNamespace, largest_first
from jupyter_memwatch.kernel.settings import MemWatch
from jupyter_memwatch.messages import NotebookCell, Outcome, Request
from jupyter_memwatch.model import Cell, Finding, Offer
from jupyter_memwatch.overflow.family import total_overflow
from jupyter_memwatch.overflow.ranges import Place
from jupyter_memwatch.peaks.history import History
from jupyter_memwatch.plan.planner import Planner
from jupyter_memwatch.probes import allocators
from jupyter_memwatch.probes.limits import ROOM_FOR_NUMPY, ROOM_TO_WALK, address_space
from jupyter_memwatch.probes.process import own_need
from jupyter_memwatch.recorder.notebooks import present_path
from jupyter_memwatch.rules import RULES
from jupyter_memwatch.rules.account import Accountant
from jupyter_memwatch.rules.base import offer as button
from jupyter_memwatch.rules.facts import Facts, Readings
from jupyter_memwatch.rules.scan import Scan
from jupyter_memwatch.rules.store import Findings
from jupyter_memwatch.rules.variables import Variables, token_of
from jupyter_memwatch.source.cell import ONLY_OUR_MAGICS, Source
from jupyter_memwatch.source.later import LaterCells
from jupyter_memwatch.source.lineage import Lineage
from jupyter_memwatch.source.names import EVERY_NAME
from jupyter_memwatch.source.replay import REPLAYED_CELLS, replay
from jupyter_memwatch.source.statements import MAX_PARSED_LENGTH
from jupyter_memwatch.training.log import TrainingLog
from jupyter_memwatch.training.runs import Event

_SECONDS_AFTER_CELL, _SECONDS_ON_DEMAND = 0.004, 0.25  # for the rules, after the walk
_SECONDS_READING_VALUES = 0.15
_QUIET = 0.005  # seconds; too short to have trained, copied or started anything
_MAX_TOUCHED = 64
_NEWEST = 2000  # variables that a scan after a cell looks at, beside those known or touched


class Advisor:
    """The session's half that gives advice. The session holds its lock around each call but `run`."""

    def __init__(
        self,
        shell: InteractiveShell,
        config: MemWatch,
        readings: Readings,
        training: TrainingLog,
        faults: Faults,
    ) -> None:
        self.lineage = Lineage()
        self._cells_since = CellsSince()
        self.later = LaterCells(notebook_path(shell), partial(present_path, kernel_id(shell)))
        self.planner = Planner(History(), self.later, ShellNamespace(shell).inputs)
        self.findings = Findings([rule() for rule in RULES], faults)
        self.variables = self._variables_before = Variables()
        self.accountant = Accountant()
        self.is_cut_short = False  # the last scan was a quick one, and a full one may find more
        self.unwatched_cells = 0
        self.clusters: Clusters | None = None
        self.overflow_in_use: Callable[[], Mapping[str, Sequence[Place]]] = dict
        self._shell, self._settings, self._readings, self._faults = shell, config, readings, faults
        self._namespace, self._training = ShellNamespace(shell), training
        self._source: Source | None = None
        self._verdicts: dict[int, Verdict] = {}
        self._scanned_at: int | None = None  # RAM and overflow then
        self._inputs_seen = 1  # the input history starts with a blank

    def begin_cell(self, source: Source, execution_count: int | None, cell_id: str | None) -> None:
        self._source, self._variables_before = source, self.variables
        privacy.learn(source.text[:MAX_PARSED_LENGTH])  # the rest is read if it is ever quoted
        self.findings.notify("on_cell_begin")
        self.lineage.begin_cell(source, execution_count, cell_id)
        self.accountant.moves.begin_cell(source, self.lineage.statements)

    def end_cell(self, cell: Cell, error: BaseException | None, **more: Any) -> list[Finding]:
        """Return the findings to show under the cell. `more` are further fields of the facts."""
        self._inputs_seen = len(self._namespace.inputs())
        self.lineage.end_cell(finished=cell.status == "ok")
        outputs = self._shell.user_ns.get("_oh")
        has_output = type(outputs) is dict and cell.execution_count in outputs
        self._cells_since.note(cell, self.lineage.touched, left_an_output=has_output)
        if self._source and cell.status == "ok":
            self.later.note_run(self._source.text, cell.cell_id)
        has_changed = self._has_changed(cell, self._settings.min_bytes)
        is_quiet = cell.seconds < _QUIET and cell.status == "ok" and not (has_changed or cell.training)
        is_quiet = is_quiet and self.lineage.touched.isdisjoint(self.variables.identities)
        is_quiet = is_quiet and not (self.clusters and self.clusters.facts().clusters)
        if is_quiet and not (cell.vram or self.findings.minds(self._source.text if self._source else "")):
            return []
        facts = self._facts(cell=cell, error=error, **more)
        if is_quiet:
            return self.findings.review(facts, is_quiet=True)
        if self.findings.wants_full_scan(facts, cell):
            return self._scan(facts, quick=False)
        return self._scan(facts, quick=True) if has_changed else self.findings.review(facts)

    def rescan(self) -> None:
        self._scan(self._facts(), quick=False)

    def progress(self, event: Event) -> list[Finding]:
        """Return the findings to show at once."""
        return self.findings.progress(self._facts(), event)

    def account(self, cell: Cell) -> str:
        """Word what was measured at the peak of a cell, if that is still its latest run."""
        runs = (
            run for run in self.planner.history.latest.values() if run.execution_count == cell.execution_count
        )
        steps = (
            step
            for run in runs
            for step in run.steps
            if step.peak_at and cell.peak_at and step.line == cell.peak_at.top_level_line
        )
        step = max(steps, key=lambda one: one.rise, default=None)
        return self._facts().explain(step).diagnosis.cause if step else ""

    def expect(self, cells: Iterable[NotebookCell]) -> bool:
        """Take note of the notebook's cells. Return whether that may change what is a leftover."""
        large = self.variables.large_data
        finished = {EVERY_NAME, *(name for name in large if self.lineage.leftover_evidence(name, large))}
        before = self.later.wanted()
        self.later.tell(cells)
        if len(finished) == 1 or before is None:
            return len(finished) > 1
        return not finished.isdisjoint(before ^ (self.later.wanted() or set()))

    def clicked(self, click: Request) -> Offer:
        """Return the command of a card's button or a variable's, if that still means what was shown."""
        if click.cells:
            self.later.tell(click.cells, saw_every_run=False)
        if click.op == "fix":
            offer = self.findings.clicked(click.token, self._facts())
        elif click.token == token_of(click.target, self._namespace.variables, self.lineage):
            offer = button("", click.op, [click.target], None)
        else:
            raise Refusal(f"{click.target} now means another value, so nothing was changed. Look again.")
        names = [parse_name(name).variable for name in offer.action.arguments]
        deletes = offer.action.name == "free"
        self._cells_since.check(click.seen, names, self._namespace.variables, deletes=deletes)
        return offer

    def run(self, command: str, line: str) -> Outcome:
        """Run a command that was typed."""
        return fixes.run(self._workspace(), command, parse_arguments(line, fixes.FIXES[command].options))

    def run_clicked(self, offer: Offer) -> Outcome:
        arguments = Arguments(list(map(parse_name, offer.action.arguments)))
        before = self._held()
        outcome = fixes.run(self._workspace(offer), offer.action.name, arguments)
        self.planner.history.add_fix(self._held() - before if arguments.names else 0)
        return replace(outcome, action=offer.action)

    def _held(self) -> int:
        return own_need() + sum(usage.live for usage in allocators.read())

    def _workspace(self, clicked: Offer | None = None) -> Workspace:
        return Workspace(
            namespace=self._namespace,
            lineage=self.lineage,
            planner=self.planner,
            min_bytes=self._settings.min_bytes,
            known=[variable.name for variable in self.variables.listed],
            verdicts=self._verdicts,
            on_release=partial(self.findings.notify, "on_release"),
            cells_about=self._cells_about,
            clicked=clicked,
            clusters=self._faults.shielded(self.clusters.refresh) if self.clusters else lambda: None,
        )

    def replay_history(self) -> None:
        """Learn of the cells that ran while we weren't watching."""
        self.accountant.reopen()
        inputs = self._namespace.inputs()
        for text in inputs[self._inputs_seen :]:
            self.later.note_run(text, None)
            privacy.learn(text[:MAX_PARSED_LENGTH])
        ended = inputs[self._inputs_seen :]
        self.unwatched_cells += sum(
            "%memwatch" not in text and not ONLY_OUR_MAGICS.fullmatch(text) for text in ended
        )
        failed = getattr(self._shell.history_manager, "exceptions", None)
        self._faults.shield(replay, self.lineage, inputs, self._inputs_seen, failed)
        self._inputs_seen = len(inputs)

    def _cells_about(self, variable: str) -> list[str]:
        origin = self.lineage.origin(variable)
        ran = self._namespace.inputs()[(origin and origin.execution_count) or 0 :]
        return [*ran[-REPLAYED_CELLS:], *(cell.source for cell in self.later.cells() or ())]

    def _facts(self, **ended: Any) -> Facts:
        return Facts(
            min_bytes=self._settings.min_bytes,
            namespace=self._namespace.variables,
            lineage=self.lineage,
            later=self.later,
            planner=self.planner,
            readings=self._readings,
            training=self._training,
            variables=self.variables,
            variables_before=self._variables_before,
            clusters=self.clusters.facts() if self.clusters else NO_CLUSTERS,
            source=self._source,
            overflow_in_use=self.overflow_in_use,
            **ended,
        )

    def _has_changed(self, cell: Cell, min_bytes: int) -> bool:
        """Tell whether memory has moved since the last scan, or the cell touched a large variable."""
        touched, held = self.lineage.touched, cell.ram.end + (cell.overflow.end if cell.overflow else 0)
        if (
            self._scanned_at is None
            or self.accountant.moves.largest_in_cell >= min_bytes
            or max(abs(held - self._scanned_at), cell.change) >= min_bytes / 2
        ):
            return True
        # A new array that reuses freed memory doesn't move the resident size.
        values = map(self._shell.user_ns.get, islice(touched, _MAX_TOUCHED))
        largest = max(map(array_bytes, values), default=0)
        return largest >= min_bytes or not touched.isdisjoint(self.variables.large)

    @no_collection()
    def _scan(self, facts: Facts, *, quick: bool) -> list[Finding]:
        if (room := address_space()) < ROOM_TO_WALK:
            return self.findings.review(facts)
        reads_values = room >= ROOM_FOR_NUMPY
        quick = quick or not reads_values
        first = [*largest_first(self._shell, self.lineage.touched)[:_MAX_TOUCHED], *self.variables.large]
        roots = self._namespace.roots(first, newest=_NEWEST if quick else None)
        usage = self.accountant.read(facts.cell.seconds if quick and facts.cell else None)
        thorough = WITH_OVERFLOW if total_overflow() else ON_DEMAND
        with walk(roots, AFTER_CELL if quick else thorough, libraries.adapter_for) as graph:
            precision = PrecisionCheck(self._verdicts, 0 if quick else _SECONDS_READING_VALUES)
            deadline = Deadline(_SECONDS_AFTER_CELL if quick else _SECONDS_ON_DEMAND)
            budget = Budget(deadline, precision if reads_values else None, self._cells_about, facts.min_bytes)
            scan = self._size_variables(graph, facts, budget, quick=quick)
            if self._faults.shield(self.accountant.settle, usage, scan, self.variables, facts.namespace):
                scan = self._size_variables(graph, facts, budget, quick=quick)
                self.accountant.note_sizes(self.variables)
            budget.deadline.restart()
            shown = self.findings.review(replace(facts, variables=self.variables, scan=scan))
            self.is_cut_short = quick and not (scan.is_finished and graph.complete)
        self._scanned_at = own_need()
        return shown

    def _size_variables(self, graph: Graph, facts: Facts, budget: Budget, *, quick: bool) -> Scan:
        self.accountant.estimates.attach(graph)
        prices = {name: fix.price for name, fix in fixes.FIXES.items()}
        scan = Scan(HeapScan(graph), self.lineage, budget, prices, quick)
        self.variables = self.variables.updated(scan, facts.namespace, self.lineage)
        return scan

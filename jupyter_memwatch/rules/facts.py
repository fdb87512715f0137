"""All that a rule may know. None of it can start a scan, publish, or change data."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from jupyter_memwatch.clusters.pins import NO_CLUSTERS, ClusterFacts
from jupyter_memwatch.heap.prices import Price
from jupyter_memwatch.messages import Sample
from jupyter_memwatch.model import Cell, Command, Gpu, Origin, PeakAt, Ram, Remedy
from jupyter_memwatch.overflow.ranges import Place
from jupyter_memwatch.peaks.steps import Step
from jupyter_memwatch.plan.cards import Explanation, explain
from jupyter_memwatch.plan.planner import Planner
from jupyter_memwatch.recorder.protection import Protection
from jupyter_memwatch.rules.scan import Scan
from jupyter_memwatch.rules.variables import Variables, identity
from jupyter_memwatch.source.cell import Source
from jupyter_memwatch.source.later import LaterCells
from jupyter_memwatch.source.lineage import Lineage
from jupyter_memwatch.text import format_size, listing
from jupyter_memwatch.training.calls import Call, names_of
from jupyter_memwatch.training.log import TrainingLog


class Readings(Protocol):
    """The recorder's figures."""

    protection: Protection

    @property
    def ignored_devices(self) -> tuple[str | None, str | None] | None: ...
    def ram(self) -> Ram: ...
    def gpus(self, *, fresh: bool = True) -> tuple[Gpu, ...]: ...
    def cells(self) -> tuple[Cell, ...]: ...
    def samples(self, since: float = 0.0) -> tuple[Sample, ...]: ...


@dataclass(frozen=True, kw_only=True)
class Facts:
    """Good for one call: keep neither this nor any of the user's objects that it leads to."""

    min_bytes: int
    namespace: Mapping[str, Any]
    lineage: Lineage
    later: LaterCells
    planner: Planner
    readings: Readings
    training: TrainingLog
    variables: Variables  # as of the latest scan
    variables_before: Variables  # when the latest cell began
    clusters: ClusterFacts = NO_CLUSTERS
    source: Source | None = None  # of the latest cell
    scan: Scan | None = None  # while one is open
    overflow_in_use: Callable[[], Mapping[str, Sequence[Place]]] = dict  # by the running code's variables
    # These describe a cell that has just ended.
    cell: Cell | None = None
    error: BaseException | None = None
    peak: PeakAt | None = None  # the highest, or the line that ran out of memory
    run_cut_short: bool = False  # its last run began its batches and never finished them

    def identity(self, names: Iterable[str]) -> object:
        return identity(names, self.namespace, self.lineage)

    def steps(self) -> list[Step]:
        """Return the steps of the latest cell that spiked, grew or ran out of memory."""
        return [step for step in self.planner.history.running.steps if step.peak_at]

    def explain(self, step: Step) -> Explanation:
        evidence, is_known = self.planner.evidence_for(step), self.later.cells() is not None
        return explain(evidence, step, self.namespace, knows_later_cells=is_known)

    def running_cell(self) -> Cell | None:
        cells = self.readings.cells()
        return cells[-1] if cells and cells[-1].status == "running" else None

    def running_origin(self) -> Origin | None:
        """Return the statement that is running."""
        if (cell := self.running_cell()) is None:
            return None
        return Origin(cell.execution_count, cell.cell_id, cell.line or 1, cell.line_source or "")

    def statement(self, origin: Origin) -> str:
        """Return the whole of a statement of the latest cell; an Origin has only an excerpt."""
        found = self.source and self.source.statement_at(origin.line)
        return found[1] if found else origin.source

    def matters(self, size: int, available: int | None) -> bool:
        """Tell whether memory that is taken for a while is worth a word: it is large, or room is short."""
        is_scarce = available is not None and size * 20 >= available
        return size >= self.min_bytes and (size >= 8 * self.min_bytes or is_scarce)

    def price(self, fix: str, variable: str) -> Price:
        """Price a fix to a whole variable. With no scan open, nothing can be offered."""
        node = self.scan and self.scan.heap.graph.node_of(self.namespace.get(variable))
        return self.scan.price(fix, node, ()) if self.scan and node else Price(is_pointless=True)

    def copy_remedies(self, call: Call) -> tuple[Remedy, ...]:
        """Advise on a call that copies its input, whether or not it ran out of memory."""
        cast = {array.name: array for array in call.inputs if array.cast and array.dtype == "float64"}
        wide = filter(cast.__contains__, names_of(call.inputs))
        if not (names := tuple(name for name in wide if self.price("float32", name).is_possible)):
            return (call.feed_remedy(),)
        gain = format_size(sum(cast[name].bytes for name in names) // 2)
        text = f"Or make {listing(names)} float32, as Keras does anyway."
        text += f" That frees {gain} and saves the cast."
        return call.feed_remedy(), Command("float32", names).remedy(text)

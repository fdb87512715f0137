"""Memory that ran out on a worker, and a result that is too large to bring into the kernel."""

from __future__ import annotations

from collections.abc import Iterator

from jupyter_memwatch import libraries
from jupyter_memwatch.clusters.pins import Gather
from jupyter_memwatch.clusters.source import Kill
from jupyter_memwatch.model import Cell, Finding, Origin, Remedy
from jupyter_memwatch.rules.base import Claim, Rule, card, for_a_while, peak_in, until_rerun
from jupyter_memwatch.rules.facts import Facts
from jupyter_memwatch.text import format_size
from jupyter_memwatch.training.runs import ClusterChanged, Event

_REDUCE = Remedy("Reduce it before you compute it, or write it to disk with to_zarr or to_parquet.")
_SMALLER_TASKS = Remedy("Use smaller chunks, fewer threads a worker, or a higher memory limit.")


class WorkerFailures(Rule):
    def __init__(self) -> None:
        self._reported: tuple[Kill, ...] = ()
        self._unshown: Finding | None = None

    def on_cell_begin(self) -> None:
        self._unshown = None

    def on_progress(self, facts: Facts, event: Event) -> Iterator[Claim]:
        kills = facts.clusters.kills
        if not (new := [kill for kill in kills if kill not in self._reported]):
            return
        self._reported = kills
        cell = next(reversed(facts.readings.cells()), None)
        recent = [kill for kill in kills if kill in new or (cell and kill.t >= cell.started_at)]
        count = "A worker was" if len(recent) == 1 else f"{len(recent)} workers were"
        limits = facts.clusters.limits
        limit = f" of a limit of {format_size(min(limits))}" if len(limits) == 1 else ""
        message = (
            f"{count} killed for memory, at {format_size(max(kill.used for kill in recent))}{limit}. "
            "A killed worker's results are lost, and have to be computed again."
        )
        origin = facts.running_origin()
        self._unshown = card("cluster:killed", message, _SMALLER_TASKS, origin=origin, urgent=True)
        yield Claim(self._unshown, for_a_while(cell))

    def on_cell_end(self, facts: Facts, cell: Cell) -> Iterator[Claim]:
        if facts.error is not None and (failure := libraries.worker_failure(facts.error, facts.clusters)):
            origin = Origin(cell.execution_count, cell.cell_id, 1, cell.title)
            finding = card("cluster:failed", failure.message, *failure.remedies, origin=origin, urgent=True)
            yield Claim(finding, for_a_while(cell), show_at_once=True)
        if self._unshown:
            yield Claim(self._unshown, for_a_while(cell), show_at_once=True)


class LargeGather(Rule):
    """Joining the pieces takes as much again as the result."""

    def __init__(self) -> None:
        self._seen: tuple[Gather, Origin | None] | None = None

    def on_progress(self, facts: Facts, event: Event) -> Iterator[Claim]:
        gather = facts.clusters.gather
        if not isinstance(event, ClusterChanged) or not gather or (self._seen and self._seen[0] is gather):
            return
        self._seen = gather, facts.running_origin()
        available, limit = facts.readings.ram().available, max(facts.clusters.limits, default=None)
        if available is not None and 2 * gather.size > available:
            obstacle = f"the kernel has {format_size(available)} available"
        elif limit and 2 * gather.size > limit:
            obstacle = f"the one worker that joins them has a limit of {format_size(limit)}"
        else:
            return
        message = (
            f"Computing {gather.name or 'this'} makes one result of {format_size(gather.size)}. "
            f"With its pieces that takes about {format_size(2 * gather.size)}, and {obstacle}."
        )
        finding = _gather_finding(*self._seen, message, urgent=True)
        yield Claim(finding, for_a_while(facts.running_cell()), show_at_once=True)

    def on_cell_end(self, facts: Facts, cell: Cell) -> Iterator[Claim]:
        if self._seen is None or self._seen[0] is not facts.clusters.gather or cell.status != "ok":
            return
        gather, rise = self._seen[0], cell.ram.peak - cell.ram.start
        if rise >= 1.5 * gather.size and facts.matters(gather.size, facts.readings.ram().available):
            message = (
                f"Computing {gather.name or 'a result'} brought {format_size(gather.size)} into the kernel, "
                f"which takes about twice that on the way. The cell rose by {format_size(rise)}."
            )
            finding = _gather_finding(*self._seen, message, urgent=False)
            is_the_peak = finding.origin and finding.origin.line == cell.peak_line
            covers = peak_in(cell) if is_the_peak else frozenset()
            yield Claim(finding, until_rerun(cell), covers=covers)


def _gather_finding(gather: Gather, origin: Origin | None, message: str, *, urgent: bool) -> Finding:
    piecewise = Remedy("If you need all of it here, fetch a chunk at a time:", gather.piecewise_code)
    remedies = (_REDUCE, piecewise) if gather.piecewise_code else (_REDUCE,)
    key = f"cluster:compute:{gather.name or ''}"
    return card(key, message, *remedies, origin=origin, gain=gather.size, urgent=urgent)

"""`workers`: child processes that add much to the kernel's memory, while they work or while they idle."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterator

from jupyter_memwatch.heap import safe
from jupyter_memwatch.model import Cell, Origin, Remedy
from jupyter_memwatch.rules.base import Claim, Rule, card, until_rerun
from jupyter_memwatch.rules.facts import Facts
from jupyter_memwatch.rules.reach import reach
from jupyter_memwatch.rules.workers.starters import HINTS, IN_KERNEL, Starter, fewer_than, starters_in
from jupyter_memwatch.text import format_size, in_cell

_SHARE_OF_KERNEL = 0.15
_MAX_REMEMBERED = 50
_STOP_JOBLIB = Remedy(
    "joblib keeps its workers for five minutes, in case of another call. Stop them now:",
    "from joblib.externals.loky import get_reusable_executor\n\n"
    "get_reusable_executor(reuse=True).shutdown(wait=True)",
)


class Workers(Rule):
    hints = HINTS

    def __init__(self) -> None:
        self._earlier: deque[Starter] = deque(maxlen=_MAX_REMEMBERED)  # a loader is made long before it runs

    def on_cell_end(self, facts: Facts, cell: Cell) -> Iterator[Claim]:
        own = list(starters_in(facts.source, cell)) if facts.source else []
        if cell.total and cell.total != cell.ram:
            before, after = cell.total.start - cell.ram.start, cell.total.end - cell.ram.end
            added = max(cell.total.peak - cell.ram.peak, after)
            is_large = added - before >= max(4 * facts.min_bytes, _SHARE_OF_KERNEL * cell.ram.peak)
            if is_large and facts.matters(added - before, facts.readings.ram().available):
                left = after if after - before >= added / 4 else 0
                yield from self._claims(facts, cell, own, added, left)
        self._earlier.extend(own)

    on_quiet_cell_end = on_cell_end  # it may set n_jobs for a later cell

    def _claims(self, facts: Facts, cell: Cell, own: list[Starter], added: int, left: int) -> Iterator[Claim]:
        assert cell.total
        used = reach(facts.lineage.touched, facts.namespace)
        earlier = (one for one in reversed(self._earlier) if _still_binds(one, used, facts))
        likeliest = min(own, key=lambda one: one.may_use_threads, default=None)
        starter = likeliest or next(earlier, None) or _from_objects(used, facts)
        if starter is None and facts.clusters.clusters:
            return  # a cluster's workers are meant to hold data, and have findings of their own
        here = Origin(cell.execution_count, cell.cell_id, 1, cell.title)
        who = f"The workers of {starter.what}" if starter else "Child processes"
        message = (
            f"{who} added {format_size(added)}{in_cell(here)}, "
            f"for a total of {format_size(cell.total.peak)} with the kernel."
        )
        if left:
            message += f" They are still running, and hold {format_size(left)}."
        fewer = Remedy("Run fewer at once, or give each less data.")
        if starter:
            fewer = Remedy("Each worker has its own copy of what it uses. Ask for fewer:", starter.fewer)
        remedies, origin = _ways_to_stop(used, facts) if left else (), starter.origin if starter else here
        key = f"workers:{cell.cell_id or cell.serial}"
        finding = card(key, message, *remedies, fewer, origin=origin, gain=added)
        holds = until_rerun(cell, lambda now: not left or _held_by_children(now) >= left / 2)
        yield Claim(finding, holds, about=frozenset([f"workers in {cell.serial}"]))


def _still_binds(starter: Starter, used: list[str], facts: Facts) -> bool:
    origins = (facts.lineage.origin(name) for name in starter.binds.intersection(used))
    return any(origin and origin.execution_count == starter.origin.execution_count for origin in origins)


def _from_objects(used: list[str], facts: Facts) -> Starter | None:
    """Find an estimator or a loader that was made out of sight, as by a function in a module."""
    for name in used:
        obj, origin = facts.namespace[name], facts.lineage.origin(name)
        for keyword, none in IN_KERNEL.items():
            count = safe.attribute(obj, keyword)
            if origin and type(count) is int and count != none:
                code = f"{name}.{keyword} = {fewer_than(count, none=none)}"
                return Starter(f"{keyword}={count} in {name}", origin, frozenset([name]), code)
    return None


def _ways_to_stop(used: list[str], facts: Facts) -> Iterator[Remedy]:
    for name in used:
        obj = facts.namespace[name]
        if safe.type_name(obj) == "multiprocessing.Pool":
            yield Remedy("Stop the pool once its work is done:", f"{name}.close()\n{name}.join()")
        elif safe.type_name(obj) == "concurrent.ProcessPoolExecutor":
            yield Remedy("Stop the pool once its work is done:", f"{name}.shutdown()")
        elif safe.attribute(obj, "persistent_workers") is True:
            yield Remedy(f"persistent_workers keeps them for as long as {name} lives:", f"del {name}")
    executor = getattr(sys.modules.get("joblib.externals.loky.reusable_executor"), "_executor", None)
    if executor is not None and safe.attribute(executor, "_processes"):
        yield _STOP_JOBLIB


def _held_by_children(now: Facts) -> int:
    if now.cell and now.cell.total:
        return now.cell.total.end - now.cell.ram.end
    return now.readings.ram().children or 0

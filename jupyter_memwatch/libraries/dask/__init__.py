"""Dask: its clusters, the futures inside its collections, `compute`, and errors from its workers."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Hashable
from typing import Any

from jupyter_memwatch import privacy
from jupyter_memwatch.clusters.pins import ClusterFacts, Gather
from jupyter_memwatch.clusters.source import Source
from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.adapter import OPAQUE
from jupyter_memwatch.libraries.base import Failure, Library
from jupyter_memwatch.libraries.errors import Shortage, trace_of
from jupyter_memwatch.model import Remedy
from jupyter_memwatch.text import format_size

COMPUTE = ("dask.base", "DaskMethodsMixin", "compute")  # the method that brings a result into the kernel

_FIRST_TO_LOG_KILLS = 2024, 4, 2
_SMALLER_TASKS = (
    Remedy("Make the chunks or partitions smaller: a task holds its inputs and its result at once."),
    Remedy("Or give each worker a higher memory_limit, or fewer threads: each thread runs its own task."),
)
_PIECEWISE = """\
import numpy as np
from dask.array.core import slices_from_chunks

result = np.empty({0}.shape, {0}.dtype)
for place, chunk in zip(slices_from_chunks({0}.chunks), {0}.to_delayed().flat):
    result[place] = chunk.compute()"""


class Dask(Library):
    name = "dask"
    adapters = {"distributed.Client": OPAQUE}  # every future leads to it

    def failure(self, error: BaseException, shortage: Shortage | None, facts: ClusterFacts) -> Failure | None:
        if _is(error, "distributed.scheduler", "KilledWorker"):
            return Failure(_killed(error, facts), _SMALLER_TASKS)
        if shortage is None or shortage.where != "ram" or not _is_from_a_task(error):
            return None
        message = "Out of RAM on a Dask worker, not in the kernel."
        if shortage.size:
            message += f" A task asked for {shortage.request}."
        if len(facts.limits) == 1:
            message += f" The worker's limit is {format_size(min(facts.limits))}."
        elif facts.limits:
            least, most = format_size(min(facts.limits)), format_size(max(facts.limits))
            message += f" The workers' limits run from {least} to {most}."
        return Failure(message, _SMALLER_TASKS)


def sources() -> list[Source]:
    """List the clusters that the kernel is connected to. This runs around every cell, so it never blocks."""
    if "distributed.client" not in sys.modules:
        return []
    from jupyter_memwatch.libraries.dask.scheduler import Scheduler, running_clients

    addresses = {getattr(client.scheduler, "address", "") for client in running_clients()}
    return [Scheduler(address) for address in sorted(addresses) if address]


def work_mark() -> object:
    """Return Dask's count of futures. In a release that has none, any cell may have made one."""
    future = getattr(sys.modules.get("distributed.client"), "Future", None)
    return repr(future._counter) if future and hasattr(future, "_counter") else object()


def key_of(obj: Any) -> Hashable | None:
    """Return the key of the result that a future keeps on a worker."""
    return obj.key if _is(obj, "distributed.client", "Future") else None


def stored_float32_code(obj: Any, name: str) -> str | None:
    """Return Python that converts `obj` on the workers, if it is float64 data that is stored there."""
    whole = f'{name} = {name}.astype("float32").persist()'
    if _is_array(obj):
        return whole if obj.dtype == "float64" and _is_stored(obj) else None
    if not _is_stored_table(obj):
        return None
    if obj._meta.ndim == 1:
        return whole if obj.dtype == "float64" else None
    if 2 * sum(dtype == "float64" for dtype in obj.dtypes) < max(1, len(obj.dtypes)):
        return None
    columns = f'{name}.select_dtypes("float64").columns'
    return f'{name} = {name}.astype(dict.fromkeys({columns}, "float32")).persist()'


def gather_of(obj: Any, name: str | None, stored: int) -> Gather | None:
    """Return None if the size is unknown. `stored` is what `obj` keeps on the workers."""
    if _is_array(obj) and not math.isnan(obj.nbytes):  # a mask makes the size unknown
        return Gather(name, int(obj.nbytes), _PIECEWISE.format(name) if name else None)
    return Gather(name, stored, None) if stored and _is_stored_table(obj) else None


def _is_stored(array: Any) -> bool:
    """Tell stored chunks from a lazy array that starts from them."""
    layers = list(array.dask.layers.values())
    if len(layers) != 1 or not _is(layers[0], "dask.highlevelgraph", "MaterializedLayer"):
        return False
    return key_of(next(iter(layers[0].values()), None)) is not None


def _is(obj: object, module: str, name: str) -> bool:
    """Match this class and no subclass, whose methods may be the user's."""
    return type(obj) is getattr(sys.modules.get(module), name, None)


def _is_array(obj: object) -> bool:
    return _is(obj, "dask.array.core", "Array")


def _is_stored_table(obj: object) -> bool:
    """Asking a lazy table for its columns can run the user's functions."""
    is_table = any(_is(obj, "dask.dataframe", name) for name in ("DataFrame", "Series"))
    return is_table and safe.class_name(type(safe.attribute(obj, "_expr"))) == "FromGraph"


def _is_from_a_task(error: BaseException) -> bool:
    """The client raises a task's error again. One from receiving a result passes through its comms too."""
    places = [(safe.frame_module(frame), frame.f_code.co_name) for frame, _ in trace_of(error)]
    is_raised_again = any(
        module == "distributed.client" and name in ("_gather", "result") for module, name in places
    )
    return is_raised_again and not any(module.startswith("distributed.comm") for module, _ in places)


def _killed(error: Any, facts: ClusterFacts) -> str:
    worker = error.last_worker
    task = privacy.hide(str(error.task[0] if type(error.task) is tuple else error.task))[:80]
    limit = f" Its limit was {format_size(worker.memory_limit)}." if worker.memory_limit else ""
    message = f"Dask gave up on the task {task}, because each worker that ran it died."
    kill = next((kill for kill in facts.kills if kill.worker == worker.address), None)
    if kill:
        return f"{message} The last was killed for memory, at {format_size(kill.used)}.{limit}"
    if not _logs_kills():
        doubt = "This release of Dask records no kill for memory, which is the usual cause."
        return f"{message} {doubt}{limit}"
    return f"{message} No kill for memory is on record for the last, so it may have crashed.{limit}"


def _logs_kills() -> bool:
    version = re.findall(r"\d+", str(safe.attribute(sys.modules.get("dask"), "__version__")))
    return not version or tuple(map(int, version[:3])) >= _FIRST_TO_LOG_KILLS

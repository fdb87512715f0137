"""A Dask cluster as a source of memory, through the client that the notebook already has."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Awaitable, Callable, Collection, Hashable, Iterable, Mapping
from concurrent.futures import CancelledError, Future, TimeoutError
from contextlib import suppress
from functools import partial
from itertools import count, islice
from typing import Any

from jupyter_memwatch.clusters.source import Kill, Peak, Unanswered, Worker

_TIMEOUT_SECONDS = 5
_MAX_KEYS = 20_000  # in one question

# This runs in the nanny, which answers even while a task holds the worker's GIL.
_READ_PEAK = """
def memwatch(reset, dask_worker):
    try:
        with open(f"/proc/{dask_worker.pid}/status") as status:
            fields = dict(line.split(":", 1) for line in status)
        if reset:
            with open(f"/proc/{dask_worker.pid}/clear_refs", "w") as counter:
                counter.write("5")
        return [int(fields[name].split()[0]) * 1024 for name in ("VmRSS", "VmHWM")]
    except (OSError, KeyError):
        return None
"""
# The reset lowers a worker's ru_maxrss too, so this adds the old peak to what its own code reads.
_CARRY_PEAK = """
def memwatch(peaks, dask_worker):
    import functools, os, resource
    if not hasattr(original := resource.getrusage, "carried"):
        @functools.wraps(original)
        def getrusage(who):
            usage = original(who)
            peak = getrusage.carried.get(os.getpid(), 0) if who >= 0 else 0
            return type(usage)((*usage[:2], max(usage[2], peak), *usage[3:]))
        getrusage.carried, resource.getrusage = {}, getrusage
    carried = resource.getrusage.carried
    carried[os.getpid()] = max(carried.get(os.getpid(), 0), peaks.get(dask_worker.address, 0) >> 10)
"""
# malloc's count of free bytes includes pages that it has already returned. So this also works out what is
# resident and not in use, at about 100 bytes for each of Python's small objects, and takes the lesser.
_READ_TRIMMABLE = """
def memwatch():
    import ctypes, psutil, sys
    class Info(ctypes.Structure):
        _fields_ = [("figures", ctypes.c_size_t * 10)]
    try:
        read = ctypes.CDLL("libc.so.6").mallinfo2
    except (OSError, AttributeError):
        return 0
    read.restype = Info
    mapped, _, _, in_use, free = read().figures[4:9]
    memory = psutil.Process().memory_info()
    return max(0, min(free, memory.rss - memory.shared - mapped - in_use - 100 * sys.getallocatedblocks()))
"""


class _RemoteFunction:
    """Unpickles as the function in `source`, so a worker needs neither this package nor our Python."""

    def __init__(self, source: str) -> None:
        self._source = source

    def __reduce__(self) -> tuple[Any, ...]:
        return eval, ("exec(source, names) or names['memwatch']", {"source": self._source, "names": {}})


def running_clients() -> list[Any]:
    """Unlike Dask's default client, these include any made with set_as_default=False."""
    return [client for client in _instances("distributed.client", "Client") if client.status == "running"]


def _instances(module: str, name: str) -> list[Any]:
    """Through a copy, since another thread may add to the weak set."""
    if (cls := getattr(sys.modules.get(module), name, None)) is None:
        return []
    return [one for reference in cls._instances.data.copy() if (one := reference()) is not None]


class Scheduler:
    """Keeps no reference to a client, which closes when the user drops it."""

    engine = "Dask"

    def __init__(self, address: str) -> None:
        self.address = address
        self._all_have_nannies = False
        self._carried: dict[str, int] = {}  # each worker's highest peak
        self._sizes: dict[Hashable, int] = {}

    def workers(self) -> Mapping[str, Worker]:
        # Some releases list only five workers by default, and earlier ones take no argument.
        takes_count = "n_workers" in sys.modules["distributed"].Scheduler.identity.__code__.co_varnames
        options = {"n_workers": -1} if takes_count else {}
        entries = self._ask(lambda client: client.scheduler.identity(**options))["workers"]
        self._all_have_nannies = all(entry.get("nanny") for entry in entries.values())
        own = {one.name for one in _instances("distributed.worker", "Worker") if _is_running(one)}
        others = {key: one for key, one in entries.items() if one.get("nanny") or one["name"] not in own}
        return {address: _worker(one) for address, one in others.items()}

    def peaks(self, *, reset: bool) -> Mapping[str, Peak]:
        replies = self._run(_READ_PEAK, reset, nanny=True) if self._all_have_nannies else {}
        peaks = {address: Peak(*reply) for address, reply in replies.items() if reply}
        if reset and any(peak.highest > self._carried.get(address, 0) for address, peak in peaks.items()):
            self._carried = {one: max(peak.highest, self._carried.get(one, 0)) for one, peak in peaks.items()}
            carry = partial(_remotely, _CARRY_PEAK, [self._carried], False)
            for client in self._clients()[:1]:
                with suppress(Unanswered):
                    _on_loop(client, carry, wait=0)  # a task may be holding the worker's GIL
        return peaks

    def trimmable(self) -> int:
        return sum(self._run(_READ_TRIMMABLE, nanny=False).values()) if self._all_have_nannies else 0

    def has_pending(self) -> bool:
        states = (state for client in self._clients() for state in list(client.futures.values()))
        return any(state.status == "pending" for state in states)

    def kills(self) -> list[Kill]:
        events = self._ask(lambda client: client.scheduler.events(topic="worker-restart-memory"))
        return [Kill(t, event["worker"], event["rss"]) for t, event in events]

    def sizes(self, keys: Collection[Hashable]) -> Mapping[Hashable, int]:
        sizes: dict[Hashable, int] = {}
        for client in self._clients():
            stored = _stored(client, keys)
            sizes |= {key: self._sizes[key] for key in stored if key in self._sizes}
            if new := list(islice((key for key in stored if key not in sizes), _MAX_KEYS)):
                sizes |= _on_loop(client, partial(_nbytes, keys=new))
        self._sizes = sizes
        return sizes

    def _run(self, source: str, *arguments: object, nanny: bool) -> Any:
        return self._ask(partial(_remotely, source, arguments, nanny))

    def _clients(self) -> list[Any]:
        return [one for one in running_clients() if getattr(one.scheduler, "address", None) == self.address]

    def _ask(self, question: Callable[[Any], Awaitable[Any]]) -> Any:
        if not (clients := self._clients()):
            raise Unanswered
        return _on_loop(clients[0], question)


def _remotely(source: str, arguments: Iterable[object], in_nanny: bool, client: Any) -> Any:
    return client.run(_RemoteFunction(source), *arguments, nanny=in_nanny, on_error="ignore")


def _on_loop(client: Any, question: Callable[..., Any], wait: float = _TIMEOUT_SECONDS + 1) -> Any:
    """The coroutine is made on the client's loop: one that a stopped loop never ran would raise a warning."""
    answer: Future[Any] = Future()

    async def ask() -> None:
        try:
            answer.set_result(await asyncio.wait_for(question(client), _TIMEOUT_SECONDS))
        except Exception:  # noqa: BLE001 - a scheduler that is closing fails in many ways
            pass
        finally:
            answer.cancel()  # does nothing once there is a result

    try:
        client.loop.add_callback(ask)
        return answer.result(wait)
    except (AttributeError, RuntimeError, CancelledError, TimeoutError):
        raise Unanswered from None


async def _nbytes(client: Any, keys: list[Hashable]) -> dict[Hashable, int]:
    """The scheduler logs an error for a key that it has forgotten, so ours are held while it answers."""
    kind = sys.modules["distributed"].Future
    # With ids of our own, these leave alone the count by which a cell is seen to submit work.
    takes_id = "_id" in kind.__init__.__code__.co_varnames
    ids = ({"_id": ("memwatch", number)} if takes_id else {} for number in count())
    held = [kind(key, client, **own) for key, own in zip(_stored(client, keys), ids, strict=False)]
    try:
        sizes = await client.scheduler.nbytes(keys=[future.key for future in held], summary=False)
    finally:
        for future in held:
            future.release()
    return {key: size for key, size in sizes.items() if size >= 0}


def _stored(client: Any, keys: Collection[Hashable]) -> list[Hashable]:
    return [key for key in keys if (state := client.futures.get(key)) and state.status == "finished"]


def _is_running(worker: Any) -> bool:
    return getattr(getattr(worker, "status", None), "name", "") in ("running", "paused")


def _worker(entry: Mapping[str, Any]) -> Worker:
    metrics = entry["metrics"]
    spilled = metrics.get("spilled_bytes", {})
    return Worker(
        used=int(metrics.get("memory", 0)),
        limit=int(entry.get("memory_limit") or 0) or None,
        managed=max(0, metrics.get("managed_bytes", 0) - spilled.get("memory", 0)),
        spilled=spilled.get("disk", 0),
        is_busy=bool(metrics.get("task_counts", {}).get("executing")),
    )

"""Join the clusters' poller to the variables and to the recorder. Nothing starts until there is a client."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import Any

from jupyter_memwatch.clusters.pins import NO_CLUSTERS, ClusterFacts, Gather, KeyFinder, Pin
from jupyter_memwatch.clusters.poller import Poller
from jupyter_memwatch.collector import no_collection
from jupyter_memwatch.errors import Faults
from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.nodes import Root
from jupyter_memwatch.heap.scan import Namespace
from jupyter_memwatch.kernel.settings import MemWatch
from jupyter_memwatch.libraries import dask
from jupyter_memwatch.model import Cell, Variable
from jupyter_memwatch.recorder.recorder import Recorder
from jupyter_memwatch.rules.variables import MAX_VARIABLES, token_of
from jupyter_memwatch.source.lineage import Lineage
from jupyter_memwatch.training.calls import name_of
from jupyter_memwatch.training.method_hooks import Target
from jupyter_memwatch.unpatched import os

_SECONDS_AFTER_CELL, _SECONDS_ON_DEMAND = 0.01, 0.5  # to look for handles
_PATIENCE_SECONDS = 1.5  # of a request for fresh figures


class Clusters:
    def __init__(
        self,
        namespace: Namespace,
        settings: MemWatch,
        recorder: Recorder,
        faults: Faults,
        on_change: Callable[..., object],
    ) -> None:
        """`on_change` gets `may_warn`, which is true on the cell's thread, where a warning can be printed."""
        self._namespace, self._settings, self._recorder = namespace, settings, recorder
        self._faults, self._on_change = faults, on_change
        self._poller: Poller | None = None
        self._connecting = threading.Lock()
        self._process: int | None = None  # None while stopped; a forked child has no polling thread
        self._pins: dict[tuple[str, int], Pin] = {}  # by label, and the id of the object
        self._gather: Gather | None = None
        self._facts = NO_CLUSTERS
        self._outline: object = None
        self._in_cell = False
        self._mark: object = None  # when the cell began

    def start(self) -> list[Target]:
        self._process = os.getpid()
        self.connect()
        return [Target(*dask.COMPUTE, lambda obj, _: self._gathering(obj))]

    def stop(self) -> None:
        poller, self._poller, self._process = self._poller, None, None
        if poller:
            poller.stop()
        self._pins, self._gather = {}, None
        self._recorder.note_clusters(())

    def connect(self, *, in_cell: bool = False) -> None:
        """Start polling if there is a client. Both the cell's thread and the background thread call this."""
        if self._poller or not dask.sources() or self._process != os.getpid():
            return
        with self._connecting:
            self._poller = self._poller or Poller(
                find=dask.sources,
                may_run_code=lambda: self._settings.worker_peaks,
                on_cell=self._recorder.note_cluster_use,
                on_poll=self._polled,
                faults=self._faults,
                in_cell=in_cell,
            )

    def begin_cell(self) -> None:
        self._gather, self._in_cell = None, True
        if self._poller:
            self._mark = dask.work_mark()
            self._poller.begin_cell()

    def end_cell(self, cell: Cell, touched: frozenset[str]) -> None:
        self._in_cell = False
        self.connect(in_cell=True)
        if self._poller:
            held, has_submitted = self._poller.keys, self._mark != dask.work_mark()
            self._find_pins(self._poller, touched, _SECONDS_AFTER_CELL + min(cell.seconds / 50, 0.2))
            has_released = not frozenset(held).issubset(self._poller.keys)
            self._poller.end_cell(
                cell.serial, cell.seconds, has_submitted=has_submitted, has_released=has_released
            )

    def refresh(self) -> ClusterFacts | None:
        """Fetch fresh figures at the user's request. Return None if there is no cluster."""
        if self._poller is None or self._process != os.getpid():
            return None
        self._find_pins(self._poller, None, _SECONDS_ON_DEMAND)
        is_fresh = self._poller.refresh(_PATIENCE_SECONDS)
        return replace(self.facts(), is_fresh=is_fresh)

    def facts(self) -> ClusterFacts:
        if (poller := self._poller) is None:
            return NO_CLUSTERS if self._gather is None else ClusterFacts(gather=self._gather)
        trackers = list(poller.trackers.values())
        facts = ClusterFacts(
            clusters=tuple(one.cluster for one in trackers if one.cluster and one.cluster.worker_count),
            limits=frozenset().union(*(one.limits for one in trackers)),
            pins=tuple(pin for pin in self._pins.values() if pin.keys),
            sizes=poller.sizes,
            kills=tuple(kill for one in trackers for kill in one.kills),
            trimmable=sum(one.trimmable for one in trackers),
            gather=self._gather,
        )
        if facts != self._facts:  # an equal one has its sums worked out already
            self._facts = facts
        return self._facts

    def with_sizes(self, variables: tuple[Variable, ...], lineage: Lineage) -> tuple[Variable, ...]:
        """Add sizes on the workers. A collection is small in the kernel, so no scan may have listed it."""
        if not (self._poller and self._poller.trackers):
            return variables
        facts, listed = self.facts(), {one.name: one for one in variables}
        for pin in (pin for pin in facts.pins if pin.is_variable and facts.by_variable[pin.label]):
            small = Variable(name=pin.label, type=pin.type, estimated=True, bytes=0, reclaimable=None)
            token = token_of(pin.label, self._namespace.variables, lineage)
            listed.setdefault(pin.label, replace(small, token=token))
        sized = [replace(one, cluster_bytes=facts.by_variable.get(one.name, 0)) for one in listed.values()]
        sized.sort(key=lambda one: -(one.bytes + one.gpu_bytes + (one.cluster_bytes or 0)))
        return tuple(sized[:MAX_VARIABLES])

    def _polled(self) -> None:
        facts = self.facts()
        self._recorder.note_clusters(facts.clusters)
        step = self._settings.min_bytes
        clusters = [
            (one.address, one.worker_count, one.silent, one.now.used // step) for one in facts.clusters
        ]
        outline = clusters, facts.by_variable, len(facts.sizes), facts.kills, facts.trimmable
        if outline != self._outline:
            self._outline = outline
            self._on_change(may_warn=False)

    @no_collection()
    def _find_pins(self, poller: Poller, touched: frozenset[str] | None, seconds: float) -> None:
        """Find the results that each root keeps. Where that is skipped, its old keys stand."""
        if not dask.sources():
            self._pins, poller.keys = {}, ()
            return
        roots, pins = self._namespace.roots(), {}
        finder = KeyFinder(dask.key_of, roots.fences, seconds)
        held = [(root, root.place.get(root.key)) for root in self._roots(touched)]
        for root, obj in sorted(held, key=lambda pair: not finder.is_dasks(pair[1])):
            pin = self._pins.get(place := (root.label, id(obj)))
            is_due = pin is None or touched is None or root.label in touched or root.kind == "traceback"
            if is_due and (keys := finder.keys_in(obj)) is not None:
                pin = _pin(root, obj, keys)
            if pin and (pin.keys or root.is_hidden):
                pins[place] = pin
        self._pins, poller.keys = pins, frozenset[Hashable]().union(*(pin.keys for pin in pins.values()))

    def _roots(self, touched: frozenset[str] | None) -> Iterator[Root]:
        namespace = self._namespace
        known = {pin.label for pin in self._pins.values() if pin.is_variable}
        names = list(namespace.variables) if touched is None else touched | known
        for name in filter(namespace.is_variable, names):
            yield Root(name, "variable", namespace.variables, name)
        yield from (*namespace.traceback(), *namespace.outputs())

    def _gathering(self, obj: Any) -> None:
        is_main = self._process == os.getpid() and threading.current_thread() is threading.main_thread()
        if not (is_main and self._in_cell):  # completion looks methods up too
            return
        facts = self.facts()
        stored = next((facts.size_of(pin.keys) for (_, key), pin in self._pins.items() if key == id(obj)), 0)
        least = max(self._settings.min_bytes, self._gather.size + 1 if self._gather else 0)
        if (gather := dask.gather_of(obj, None, stored)) and gather.size >= least:
            self._gather = dask.gather_of(obj, name_of(obj, self._namespace.variables), stored)
            self._on_change(may_warn=True)


def _pin(root: Root, obj: object, keys: frozenset[Hashable]) -> Pin:
    is_variable = root.kind == "variable"
    code = dask.stored_float32_code(obj, root.label) if keys and is_variable else None
    return Pin(root.label, is_variable, safe.type_name(obj), keys, code)

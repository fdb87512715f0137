"""The part of `free` that happens on a cluster's workers."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial

from jupyter_memwatch import clock
from jupyter_memwatch.clusters.pins import NO_CLUSTERS, ClusterFacts, KeyFinder
from jupyter_memwatch.fixes.base import Result, Workspace
from jupyter_memwatch.heap.names import Name
from jupyter_memwatch.heap.nodes import Root
from jupyter_memwatch.libraries import dask
from jupyter_memwatch.text import format_size, listing

_SECONDS_TO_LOOK, _SECONDS_TO_SETTLE = 1.0, 3.0
_LEAST = 10**6


@dataclass(frozen=True)
class Release:
    before: ClusterFacts = NO_CLUSTERS
    gain: int = 0
    hidden: Sequence[Root] = ()  # IPython's references to what would otherwise go
    notes: Sequence[str] = ()


def plan_release(workspace: Workspace, names: Sequence[Name]) -> Release:
    """Plan what the workers give back if the names go or, with none, the outputs and the traceback."""
    if (before := workspace.clusters()) is None or not before.pins:
        return Release()
    namespace = workspace.namespace
    finder = KeyFinder(dask.key_of, namespace.roots().fences, _SECONDS_TO_LOOK)
    roots = (*namespace.outputs(), *namespace.traceback())
    hidden = {root: finder.keys_in(root.place.get(root.key)) or frozenset() for root in roots}
    held = [finder.keys_in(workspace.slot(name).get()) or () for name in names] or hidden.values()
    keys, going = set[Hashable]().union(*held), {name.variable for name in names}
    others = [pin for pin in before.pins if pin.is_variable and pin.label not in going and pin.keys & keys]
    freed = keys.difference(*(pin.keys for pin in others))
    notes = []
    if names and (kept := before.size_of(keys - freed)) >= _LEAST:
        holders = listing(sorted(pin.label for pin in others))
        notes.append(f"{format_size(kept)} of it stays on the workers, held by {holders}.")
    return Release(before, before.size_of(freed), [root for root in hidden if hidden[root] & freed], notes)


def report_release(workspace: Workspace, release: Release, result: Result) -> Result:
    result.notes += release.notes
    if release.gain >= _LEAST and release.before.clusters:
        result.elsewhere = partial(_measured, workspace, release)
    return result


def _measured(workspace: Workspace, release: Release) -> str:
    """Say what the workers gave back. They report about twice a second, so wait for it to show."""
    start, deadline = _held(release.before), clock.monotonic() + _SECONDS_TO_SETTLE
    expected = format_size(release.gain)
    while (after := workspace.clusters()) and after.is_fresh:
        returned = start - _held(after)
        if returned >= 0.95 * release.gain:
            return f"The workers gave back {format_size(returned)}, and hold {format_size(_held(after))}."
        if clock.monotonic() > deadline:
            return (
                f"So far the workers gave back {format_size(max(0, returned))} of {expected}. "
                "A running task, a published dataset, another client or their allocators may keep the rest."
            )
        clock.sleep(0.1)
    return f"The scheduler has not yet said whether the workers gave back {expected}."


def _held(facts: ClusterFacts) -> int:
    return sum(cluster.now.used + cluster.now.spilled for cluster in facts.clusters)

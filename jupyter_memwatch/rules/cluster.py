"""`cluster`: memory on the workers that could be given back."""

from __future__ import annotations

from collections.abc import Iterator

from jupyter_memwatch.clusters.pins import Pin
from jupyter_memwatch.model import Cell, Finding, Remedy
from jupyter_memwatch.rules.base import DELETE, Claim, Rule, offer
from jupyter_memwatch.rules.facts import Facts
from jupyter_memwatch.source.statements import ANY_NAME
from jupyter_memwatch.text import format_size, listing

_TRIM = """\
def trim():
    import ctypes

    return ctypes.CDLL("libc.so.6").malloc_trim(0)


from distributed import get_client

get_client().run(trim)"""


class OnWorkers(Rule):
    def on_cluster(self, facts: Facts) -> list[Claim]:
        return list(map(_claim, _findings(facts)))

    def on_cell_end(self, facts: Facts, cell: Cell) -> list[Claim]:
        return self.on_cluster(facts)

    def on_review(self, facts: Facts) -> list[Claim]:
        return self.on_cluster(facts)


def _claim(finding: Finding) -> Claim:
    return Claim(finding, lambda now: any(one.id == finding.id for one in _findings(now)))


def _findings(facts: Facts) -> Iterator[Finding]:
    on_workers = facts.clusters
    if on_workers.pins:
        large = {name for name, size in on_workers.by_variable.items() if size >= facts.min_bytes}
        for pin in on_workers.pins:
            is_large = pin.is_variable and pin.label in large and pin.label in facts.namespace
            if is_large and (finding := _leftover(facts, pin, large) or _float64(facts, pin)):
                yield finding
        yield from _hidden(facts)
    if on_workers.trimmable >= 4 * facts.min_bytes:
        yield Finding(
            id="cluster:trim",
            kind="cluster",
            message=f"The workers' allocators hold up to {format_size(on_workers.trimmable)} that is free.",
            remedies=(Remedy("A trim gives it back to the system, and changes no data:", _TRIM),),
            gain=on_workers.trimmable,
        )


def _leftover(facts: Facts, pin: Pin, large: set[str]) -> Finding | None:
    name, own = pin.label, facts.clusters.own_sizes[pin]
    if own < facts.min_bytes or not (evidence := facts.lineage.leftover_evidence(name, large)):
        return None
    wanted = facts.later.wanted()
    if wanted and (name in wanted or ANY_NAME in wanted):
        return None
    message = f"{name}, {format_size(own)} on the workers, {evidence}."
    return Finding(
        id=f"cluster:leftover:{name}",
        kind="cluster",
        names=(name,),
        message=message,
        fixes=(offer(DELETE, "free", [name], own),),
        origin=facts.lineage.origin(name),
        gain=own,
    )


def _float64(facts: Facts, pin: Pin) -> Finding | None:
    if pin.float32_code is None:
        return None
    name, size = pin.label, facts.clusters.by_variable[pin.label]
    others = [one for one in facts.clusters.pins if one is not pin and not one.keys.isdisjoint(pin.keys)]
    message = (
        f"{name} keeps {format_size(size)} on the workers, and float32 would save up to half. "
        "Its values weren't checked, since that would run tasks."
    )
    if others:
        message += f" The old chunks stay while {_labels(others)} can reach them."
    return Finding(
        id=f"cluster:float64:{name}",
        kind="cluster",
        names=(name,),
        message=message,
        origin=facts.lineage.origin(name),
        remedies=(Remedy("If seven digits are enough:", pin.float32_code),),
        gain=size // 2,
    )


def _hidden(facts: Facts) -> Iterator[Finding]:
    on_workers = facts.clusters
    holders = [pin for pin in on_workers.pins if not pin.is_variable and on_workers.own_sizes[pin]]
    size = on_workers.size_of(
        {key for pin in holders for key in pin.keys} - on_workers.variables_by_key.keys()
    )
    if size >= facts.min_bytes:
        yield Finding(
            id="cluster:hidden",
            kind="cluster",
            message=f"No variable holds {format_size(size)} on the workers, kept by {_labels(holders)}.",
            fixes=(offer("Drop traceback and outputs", "free", [], size),),
            remedies=(Remedy("A cell's last value is kept. End a line such as wait(X) with a semicolon."),),
            gain=size,
        )


def _labels(pins: list[Pin]) -> str:
    """IPython's _ is also in Out, under a better name."""
    labels = sorted({pin.label for pin in pins})
    return listing([label for label in labels if label.strip("_")] or labels)

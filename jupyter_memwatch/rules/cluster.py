"""`cluster`: memory on the workers that could be given back."""

from __future__ import annotations

from collections.abc import Iterator

from jupyter_memwatch.clusters.pins import Pin
from jupyter_memwatch.model import Cell, Finding, Remedy
from jupyter_memwatch.rules.base import DELETE, DROP_HISTORY, Claim, Rule, card, data_card, offer
from jupyter_memwatch.rules.facts import Facts
from jupyter_memwatch.rules.reach import leftovers
from jupyter_memwatch.text import format_size, listing, without_underscores
from jupyter_memwatch.training.runs import ClusterChanged, Event

_TRIM = """\
def trim():
    import ctypes

    return ctypes.CDLL("libc.so.6").malloc_trim(0)


from distributed import get_client

get_client().run(trim)"""


class OnWorkers(Rule):
    def on_progress(self, facts: Facts, event: Event) -> list[Claim]:
        return self.on_review(facts) if isinstance(event, ClusterChanged) else []

    def on_cell_end(self, facts: Facts, cell: Cell) -> list[Claim]:
        return self.on_review(facts)

    def on_review(self, facts: Facts) -> list[Claim]:
        return list(map(_claim, _findings(facts)))


def _claim(finding: Finding) -> Claim:
    return Claim(finding, lambda now: any(one.id == finding.id for one in _findings(now)))


def _findings(facts: Facts) -> Iterator[Finding]:
    on_workers = facts.clusters
    large = {name for name, size in on_workers.by_variable.items() if size >= facts.min_bytes}
    evidence = leftovers(facts, large)
    for pin in on_workers.pins:
        if not (pin.is_variable and pin.label in large and pin.label in facts.namespace):
            continue
        if (name := pin.label) in evidence and (own := on_workers.own_sizes[pin]) >= facts.min_bytes:
            message = f"{name}, {format_size(own)} on the workers, {evidence[name]}."
            delete = offer(DELETE, "free", [name], own)
            yield data_card(facts, "cluster:leftover", [name], message, delete, gain=own)
        elif pin.float32_code:
            yield _float64(facts, pin)
    if on_workers.pins:
        yield from _hidden(facts)
    if (idle := on_workers.trimmable) >= 4 * facts.min_bytes:
        message = f"The workers' allocators hold up to {format_size(idle)} that is free."
        remedy = Remedy("A trim gives it back to the system, and changes no data:", _TRIM)
        yield card("cluster:trim", message, remedy, gain=idle)


def _float64(facts: Facts, pin: Pin) -> Finding:
    name, size = pin.label, facts.clusters.by_variable[pin.label]
    others = [one for one in facts.clusters.pins if one is not pin and not one.keys.isdisjoint(pin.keys)]
    message = (
        f"{name} keeps {format_size(size)} on the workers, and float32 would save up to half. "
        "Its values weren't checked, since that would run tasks."
    )
    if others:
        message += f" The old chunks stay while {_labels(others)} can reach them."
    remedy = Remedy("If seven digits are enough:", pin.float32_code)
    return data_card(facts, "cluster:float64", [name], message, remedy, gain=size // 2)


def _hidden(facts: Facts) -> Iterator[Finding]:
    on_workers = facts.clusters
    holders = [pin for pin in on_workers.pins if not pin.is_variable and on_workers.own_sizes[pin]]
    keys = {key for pin in holders for key in pin.keys} - on_workers.variables_by_key.keys()
    if (size := on_workers.size_of(keys)) >= facts.min_bytes:
        message = f"No variable holds {format_size(size)} on the workers, kept by {_labels(holders)}."
        remedy = Remedy("A cell's last value is kept. End a line such as wait(X) with a semicolon.")
        drop = offer(DROP_HISTORY, "free", [], size)
        yield card("cluster:hidden", message, remedy, fixes=[drop], gain=size)


def _labels(pins: list[Pin]) -> str:
    return listing(without_underscores(sorted({pin.label for pin in pins})))

"""`pinned`: slices that keep the whole of a larger parent alive."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from jupyter_memwatch.heap.buffers import SharedBuffer
from jupyter_memwatch.heap.nodes import Node
from jupyter_memwatch.heap.ownership import CUT, Ownership
from jupyter_memwatch.heap.prices import Price
from jupyter_memwatch.model import Remedy
from jupyter_memwatch.rules.base import Claim, Rule, data_card, of_data, offer, total_gain
from jupyter_memwatch.rules.facts import Facts
from jupyter_memwatch.rules.scan import Scan, Subject
from jupyter_memwatch.text import format_size, listing

_UNUSED_SHARE = 0.25
_COPY = "Copy a slice that is to outlive its parent:"


class _Pin(NamedTuple):
    subject: Subject
    buffers: list[SharedBuffer]
    price: Price


class PinnedParent(Rule):
    def on_scan(self, facts: Facts, scan: Scan) -> Iterator[Claim]:
        seen: set[SharedBuffer] = set()
        for group in scan.subjects():
            pins = [pin for subject in group if (pin := _pin(scan, subject, seen))]
            yield from (_claim(facts, scan, [pin]) for pin in pins if pin.price.obstacle)
            if fixable := [pin for pin in pins if not pin.price.obstacle]:
                yield _claim(facts, scan, fixable)


class PinnedLazily(Rule):
    """Finds a slice that has no arrays of its own and holds its parent instead, as AnnData's does."""

    def on_scan(self, facts: Facts, scan: Scan) -> Iterator[Claim]:
        views = scan.largest(lambda node: node.adapter.lazy_slice(node.obj) is not None)
        return filter(None, (_lazy_claim(facts, scan, node) for node in views))


def _is_wasteful(scan: Scan, held: float, used: float) -> bool:
    return held - used >= max(scan.min_bytes, _UNUSED_SHARE * held)


def _pin(scan: Scan, subject: Subject, seen: set[SharedBuffer]) -> _Pin | None:
    buffers = list(filter(scan.heap.is_pinned, scan.heap.buffers_under(subject.node)))
    held, used = sum(one.resident for one in buffers), sum(map(scan.heap.used_bytes, buffers))
    is_new = sum(one.resident for one in buffers if one not in seen) >= scan.min_bytes
    if not is_new or not _is_wasteful(scan, held, used):
        return None
    seen.update(buffers)
    price = scan.price("compact", subject.node, buffers)
    return None if price.is_pointless else _Pin(subject, buffers, price)


def _claim(facts: Facts, scan: Scan, pins: list[_Pin]) -> Claim:
    pins.sort(key=lambda pin: pin.subject.name)
    first, buffers = pins[0], [buffer for pin in pins for buffer in pin.buffers]
    typed = [pin.subject.name for pin in pins]
    names = tuple(typed) if pins[1:] else scan.names(first.subject, buffers)
    held, used = sum(one.resident for one in buffers), sum(map(scan.heap.used_bytes, buffers))
    verb, keep = ("use", "keep") if names[1:] else ("uses", "keeps")
    size = format_size(held) + (" on the GPU" if buffers[0].on_gpu else "")
    parent = "their parents" if pins[1:] else "a parent"
    message = f"{listing(names)} {verb} {format_size(used)}, but {keep} all {size} of {parent} alive."
    fixes = [offer("Copy out of its parent", "compact", typed, total_gain(pin.price for pin in pins))]
    if first.price.obstacle:
        message += f" It can't be copied out from here, because {first.price.obstacle}."
        fixes = []
    lines = filter(None, (pin.subject.node.adapter.copy_code(pin.subject.name) for pin in pins))
    remedy = Remedy(_COPY, "\n".join(lines) or None)
    finding = data_card(facts, "pinned", names, message, remedy, *fixes, gain=held - used)
    # Where the parents are all that a subject holds, its dtype can wait until they are gone.
    total = sum(one.resident for pin in pins for one in scan.heap.buffers_under(pin.subject.node))
    return of_data(facts, finding, scan.holders(buffers), names if total - held < facts.min_bytes else ())


def _lazy_claim(facts: Facts, scan: Scan, node: Node) -> Claim | None:
    view, name = node.adapter.lazy_slice(node.obj), scan.heap.paths.exact_name(node)
    parent = view and scan.heap.graph.node_of(view.parent)
    if not (view and parent and name):
        return None
    holders = [holder for holder in parent.holders if holder is node or holder in node.children]
    held = Ownership(scan.heap.graph, cuts=[(holder, parent) for holder in holders]).freed(CUT).ram
    used = held * view.share
    if not _is_wasteful(scan, held, used):
        return None
    message = f"{name} uses about {format_size(used)}, but keeps all {format_size(held)} of a parent alive."
    remedy = Remedy(_COPY, node.adapter.copy_code(name))
    finding = data_card(facts, "pinned", [name], message, remedy, gain=held - used)
    return of_data(facts, finding, scan.heap.variables_holding([node]), covers=[name])

"""`float64`: data that float32 would hold in half the memory."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from jupyter_memwatch import libraries
from jupyter_memwatch.heap.buffers import SharedBuffer
from jupyter_memwatch.heap.prices import Price
from jupyter_memwatch.heap.verdicts import worst_of
from jupyter_memwatch.model import Remedy
from jupyter_memwatch.plan.cards import trace_float64
from jupyter_memwatch.rules.base import Claim, Rule, card, of_data, offer, total_gain
from jupyter_memwatch.rules.facts import Facts
from jupyter_memwatch.rules.scan import Scan, Subject
from jupyter_memwatch.text import format_size, listing, made_by


class _Wide(NamedTuple):
    subject: Subject
    buffers: list[SharedBuffer]
    price: Price


class Float64(Rule):
    def on_scan(self, facts: Facts, scan: Scan) -> Iterator[Claim]:
        seen: set[SharedBuffer] = set()
        for group in scan.subjects():
            found = [wide for subject in group if (wide := _wide(scan, subject, seen))]
            plain = [wide for wide in found if wide.price.is_possible and not wide.price.kept_columns]
            yield from (_claim(facts, scan, [wide]) for wide in found if wide not in plain)
            if plain:
                yield _claim(facts, scan, plain)


def _wide(scan: Scan, subject: Subject, seen: set[SharedBuffer]) -> _Wide | None:
    buffers = [one for one in scan.heap.buffers_under(subject.node) if one.is_float64 and one.is_written]
    if sum(one.resident for one in buffers if one not in seen) < scan.min_bytes:
        return None
    seen.update(buffers)
    price = scan.price("float32", subject.node, buffers)
    is_small = price.size is not None and price.size < scan.min_bytes
    return None if price.is_pointless or is_small else _Wide(subject, buffers, price)


def _claim(facts: Facts, scan: Scan, found: list[_Wide]) -> Claim:
    found.sort(key=lambda wide: wide.subject.name)
    (subject, _, price), buffers = found[0], list({one: None for wide in found for one in wide.buffers})
    typed, gain = [wide.subject.name for wide in found], total_gain(wide.price for wide in found)
    names = tuple(typed) if found[1:] else scan.names(subject, buffers)
    size = price.size or int(sum(one.resident for one in buffers))
    traced = trace_float64(facts.planner, facts.lineage.lineage(subject.name), subject.node.adapter.is_numpy)
    origin, better = traced or (subject.origin, None)

    if found[1:]:
        what = f"{listing(names)} hold {format_size(size)} of float64"
    elif subject.node.adapter.is_array and price.size is None:
        what = f"{subject.name} is float64, {format_size(size)}"
    else:
        what = f"{subject.name} holds {format_size(size)} of float64"
    sentences = [f"{what}, {made_by(origin)}." if origin else f"{what}."]
    if names[len(typed) :]:
        sentences.append(f"It shares that memory with {listing(names[1:])}.")
    sentences += _caveats(price, gain)
    worsts = [wide.price.worst for wide in found if wide.price.worst]
    cautions = [worst_of(worsts).sentence()] if worsts else []
    sentences += cautions
    if price.is_possible and buffers[0].users[0].adapter.is_numpy:
        sentences += libraries.float32_notes()

    remedies = [better] if better and not (price.damage or price.kept_columns) else []
    if price.code:
        remedies = [Remedy("Cast it with its own library:", price.code)]
    fixes = [offer("Convert to float32", "float32", typed, gain)] if price.is_possible else []
    key, message = f"float64:{subject.name}", " ".join(sentences)
    finding = card(key, message, *remedies, names=names, fixes=fixes, origin=origin)
    at_stake = 0 if price.damage else gain or size // 2
    return of_data(facts, replace(finding, caution="".join(cautions), gain=at_stake), scan.holders(buffers))


def _caveats(price: Price, gain: int | None) -> Iterator[str]:
    if price.damage:
        yield f"Leave it so: in float32, {price.damage}."
    elif price.obstacle:
        yield f"It can't be converted from here, because {price.obstacle}."
    elif gain is None:
        yield "Not all of it could be accounted for, so no figure is promised."
    if price.kept_columns:
        yield f"Columns that float32 would damage stay as they are: {listing(price.kept_columns)}."

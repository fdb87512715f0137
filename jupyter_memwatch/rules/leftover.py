"""`leftover`: large data that has served its purpose. Every source of later use must be silent."""

from __future__ import annotations

from collections.abc import Iterator

from jupyter_memwatch.heap.prices import Deletion, Price, price_deletion
from jupyter_memwatch.model import Finding
from jupyter_memwatch.rules.base import DELETE, Claim, Holds, Rule, data_card, offer, while_unchanged
from jupyter_memwatch.rules.facts import Facts
from jupyter_memwatch.rules.reach import leftovers
from jupyter_memwatch.rules.scan import Scan
from jupyter_memwatch.text import format_size, listing


class Leftover(Rule):
    def on_scan(self, facts: Facts, scan: Scan) -> Iterator[Claim]:
        """Make one finding of aliases, and none if one of them is still wanted."""
        evidence, ownership = leftovers(facts, facts.variables.large_data), scan.heap.ownership
        roots = [root for root in ownership.bits if root.kind == "variable" and root.label in evidence]
        finished, claimed = ownership.mask(roots), 0
        for root in sorted(roots, key=lambda root: root.label):
            bits = ownership.bits[root]
            if bits & claimed:
                continue
            for mask in ownership.masks_with(bits):
                is_large = ownership.tallies[mask].ram >= facts.min_bytes
                if is_large and not mask & ownership.variables & ~finished:
                    bits |= mask & finished
            group = sorted(ownership.roots_in(bits), key=lambda root: root.label)
            nodes = [scan.heap.graph.roots[one] for one in group]
            deletion = price_deletion(ownership, bits, nodes)
            if deletion.freed.ram + deletion.held_outside.ram + deletion.freed.gpu >= facts.min_bytes:
                claimed |= bits
                names = tuple(one.label for one in group)
                spill = scan.price("spill", nodes[0], ())
                finding = _finding(facts, names, evidence[names[0]], deletion, spill)
                yield Claim(finding, _while_unwanted(facts, names), covers=frozenset(names))


def _while_unwanted(facts: Facts, names: tuple[str, ...]) -> Holds:
    is_unchanged = while_unchanged(facts, names)

    def holds(now: Facts) -> bool:
        if now.cell is not None and now.scan is None:  # a trivial cell
            return True
        return is_unchanged(now) and leftovers(now, now.variables.large_data).keys() >= set(names)

    return holds


def _finding(
    facts: Facts, names: tuple[str, ...], evidence: str, deletion: Deletion, spill: Price
) -> Finding:
    name, aliases = names[0], f" (also {listing(names[1:])})" if names[1:] else ""
    ram, gpu = int(deletion.freed.ram + deletion.held_outside.ram), int(deletion.freed.gpu)
    size = f"{format_size(gpu)} on the GPU" if gpu > ram else format_size(ram)
    gain = None if gpu > ram else deletion.promise
    message = f"{name}{aliases}, {size}, {evidence}."
    if gain is None and gpu <= ram:
        message += " A library or an allocator may keep its memory, so no figure is promised."
    delete = offer(DELETE, "free", names, gain)
    move = offer("Move to disk", "spill", [name], spill.gain) if spill.gain else None
    return data_card(facts, "leftover", names, message, delete, move, gain=ram + gpu)

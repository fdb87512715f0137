"""`pinned`: a model that was deleted or replaced, and that another variable still holds."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from jupyter_memwatch.heap.nodes import Node
from jupyter_memwatch.heap.ownership import descendants
from jupyter_memwatch.heap.prices import price_deletion
from jupyter_memwatch.heap.scan import HeapScan, is_library_object
from jupyter_memwatch.model import Cell, Remedy
from jupyter_memwatch.rules.base import DELETE, Claim, Rule, data_card, of_data, offer
from jupyter_memwatch.rules.facts import Facts
from jupyter_memwatch.rules.scan import Scan
from jupyter_memwatch.text import format_size, listing

_MAX_REMEMBERED = 8


class StillHeld(Rule):
    def __init__(self) -> None:
        self._gone: dict[str, tuple[int, int]] = {}  # the ids of each object and of its type

    def wants_full_scan(self, facts: Facts, cell: Cell) -> bool:
        before, wants = facts.variables_before, False
        for name in facts.lineage.touched.intersection(before.identities).difference(before.large_data):
            variable, identity = before.get(name), before.identities[name]
            is_deleted = name not in facts.namespace and variable is not None and variable.estimated
            was_model = is_deleted or name in before.large
            if was_model and isinstance(identity, list) and facts.identity([name]) != identity:
                self._gone[name] = identity[0][:2]
                wants |= cell.ram.start - cell.ram.end < before.size(name) / 2
        self._gone = dict(list(self._gone.items())[-_MAX_REMEMBERED:])
        return wants

    def on_scan(self, facts: Facts, scan: Scan) -> Iterator[Claim]:
        graph = scan.heap.graph
        nodes = {(id(node.obj), id(type(node.obj))): node for node in graph.nodes} if self._gone else {}
        for name, ids in list(self._gone.items()):
            node = nodes.get(ids)
            if node is not None and not any(root.kind == "variable" for root in node.roots):
                yield from _claim(facts, scan.heap, name, node)
            elif not scan.is_quick:
                del self._gone[name]


def _claim(facts: Facts, heap: HeapScan, name: str, node: Node) -> Iterator[Claim]:
    weights = [one for one in descendants([node]) if one.buffer]
    holders = sorted(heap.variables_holding([node, *weights]))
    roots = [root for root in heap.ownership.bits if root.kind == "variable" and root.label in holders]
    held_by = [heap.graph.roots[root] for root in roots]
    # A list or a dictionary of models is kept on purpose.
    if not heap.variables_holding([node]) or not all(map(is_library_object, held_by)):
        return
    deletion = price_deletion(heap.ownership, heap.ownership.mask(roots), held_by)
    size = int(deletion.freed.ram + deletion.held_outside.ram + deletion.freed.gpu)
    if size < facts.min_bytes:
        return
    code = f"import gc\n\ndel {', '.join(holders)}\ngc.collect();"
    remedy = Remedy("Delete every holder, and collect the cycles among them:", code)
    message = (
        f"The old {name} was never freed, because {listing(holders)} still holds it: "
        f"{format_size(size)} in all. A new one comes on top of that."
    )
    delete = offer(DELETE, "free", holders, None if deletion.freed.gpu else deletion.promise)
    finding = data_card(facts, "pinned", holders, message, remedy, delete, gain=size)
    yield of_data(facts, replace(finding, id=f"pinned:old {name}"), holders)

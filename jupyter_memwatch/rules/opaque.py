"""`opaque`: much of the kernel's memory is inside an object that can't be walked."""

from __future__ import annotations

from collections.abc import Iterator

from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.names import is_identifier
from jupyter_memwatch.heap.nodes import Node
from jupyter_memwatch.heap.walk import MEASURED
from jupyter_memwatch.model import Finding, Remedy
from jupyter_memwatch.rules.base import DELETE, Claim, Rule, data_card, of_data, offer
from jupyter_memwatch.rules.facts import Facts
from jupyter_memwatch.rules.scan import Scan
from jupyter_memwatch.text import format_size

_SHARE_OF_KERNEL = 0.4  # a model has to live somewhere, and is worth a word only when it dominates


class Opaque(Rule):
    def on_scan(self, facts: Facts, scan: Scan) -> Iterator[Claim]:
        ownership, told = scan.heap.ownership, 0
        if not any(MEASURED in tally.pooled for tally in ownership.tallies.values()):
            return
        ram = facts.readings.ram()
        sizes = {
            root: ownership.reached(bit).pooled[MEASURED]
            for root, bit in ownership.bits.items()
            if root.kind == "variable" and is_identifier(root.label)
        }
        for root in sorted(sizes, key=lambda root: (-sizes[root], root.label)):
            node, size = scan.heap.graph.roots[root], sizes[root]
            if ownership.bits[root] & told or size < 4 * facts.min_bytes:
                continue
            advice = _database_advice(root.label, node)
            dominates = size >= _SHARE_OF_KERNEL * ram.rss or size >= (ram.available or ram.rss)
            if facts.matters(size, ram.available) and (advice or dominates):
                for mask in ownership.masks_with(ownership.bits[root]):
                    told |= mask if ownership.tallies[mask].pooled[MEASURED] else 0
                yield of_data(facts, _finding(facts, root.label, node, size, advice), [root.label])


def _finding(facts: Facts, name: str, node: Node, size: int, advice: list[Remedy]) -> Finding:
    message = (
        f"{name} ({safe.class_name(type(node.obj))}) holds about {format_size(size)} in native code. "
        "That is what the kernel grew by when it was made or changed, and so an estimate."
    )
    if advice:
        return data_card(facts, "opaque", [name], message, *advice, gain=size)
    remedy = Remedy("Once it has served, save it if need be and delete it:", f"del {name}")
    return data_card(facts, "opaque", [name], message, remedy, offer(DELETE, "free", [name], None), gain=0)


def _database_advice(name: str, node: Node) -> list[Remedy]:
    """Advise on a database, whose data, unlike a model, can stay on disk."""
    kind = safe.type_name(node.obj)
    if kind.endswith(".DuckDBPyConnection"):
        on_disk = (
            "DuckDB can query files where they are: write CREATE VIEW for CREATE TABLE. "
            'Or keep the tables in a file, with duckdb.connect("data.duckdb").'
        )
    elif kind == "sqlite3.Connection":
        on_disk = 'Keep the tables in a file, with sqlite3.connect("data.db").'
    else:
        return []
    close = "Close it after the last query. Tables that are only in memory are lost:"
    return [Remedy(on_disk), Remedy(close, f"{name}.close()")]

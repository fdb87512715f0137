"""`leftover`: large data that has served its purpose. Every source of later use must be silent."""

from __future__ import annotations

from collections.abc import Iterator
from types import FunctionType

from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.names import is_identifier
from jupyter_memwatch.heap.prices import Deletion, Price, price_deletion
from jupyter_memwatch.model import Finding
from jupyter_memwatch.rules.base import DELETE, Claim, Holds, Rule, offer, while_unchanged
from jupyter_memwatch.rules.facts import Facts
from jupyter_memwatch.rules.scan import Scan
from jupyter_memwatch.source.later import names_used_by
from jupyter_memwatch.source.statements import ANY_NAME
from jupyter_memwatch.text import format_size, listing


class Leftover(Rule):
    def on_scan(self, facts: Facts, scan: Scan) -> Iterator[Claim]:
        """Aliases make one finding, and none if one of them is still wanted."""
        evidence, ownership = _evidence(facts), scan.heap.ownership
        roots = [root for root in ownership.bits if root.kind == "variable" and root.label in evidence]
        finished, claimed = ownership.mask(roots), 0
        for root in sorted(roots, key=lambda root: root.label):
            bits = ownership.bits[root]
            if bits & claimed:
                continue
            for mask in ownership.masks_with(bits):
                if (
                    ownership.tallies[mask].ram >= facts.min_bytes
                    and not mask & ownership.variables & ~finished
                ):
                    bits |= mask & finished
            group = sorted(ownership.roots_in(bits), key=lambda root: root.label)
            nodes = [scan.heap.graph.roots[one] for one in group]
            deletion = price_deletion(ownership, bits, nodes)
            if deletion.freed.ram + deletion.held_outside.ram + deletion.freed.gpu >= facts.min_bytes:
                claimed |= bits
                names = tuple(one.label for one in group)
                finding = _finding(
                    facts, names, evidence[names[0]], deletion, scan.price("spill", nodes[0], ())
                )
                yield Claim(finding, _while_unwanted(facts, names), covers=frozenset(names))


def _evidence(facts: Facts) -> dict[str, str]:
    """Why each large variable that is finished with looks so."""
    large = facts.variables.large_data
    reasons = ((name, facts.lineage.leftover_evidence(name, large)) for name in filter(is_identifier, large))
    evidence = {name: reason for name, reason in reasons if reason}
    if not evidence:
        return {}
    wanted = _used_by_functions(facts).union(facts.later.wanted() or ())
    return {} if ANY_NAME in wanted else {name: evidence[name] for name in evidence.keys() - wanted}


def _used_by_functions(facts: Facts) -> set[str]:
    """Cells' own functions are known from their source. These can also come from %run -i or exec."""
    values = list(facts.namespace.values())
    classes = [value for value in values if type(value) is type and safe.is_users_class(value)]
    values += [member for cls in classes for member in list(safe.class_dict(cls).values())]
    values += [node.obj for node in facts.scan.heap.graph.nodes] if facts.scan else []
    functions = (
        value for value in values if type(value) is FunctionType and value.__globals__ is facts.namespace
    )
    return {name for function in functions for name in names_used_by(function.__code__)}


def _while_unwanted(facts: Facts, names: tuple[str, ...]) -> Holds:
    is_unchanged = while_unchanged(facts, names)

    def holds(now: Facts) -> bool:
        is_trivial_cell = now.cell is not None and now.scan is None
        return is_trivial_cell or (is_unchanged(now) and _evidence(now).keys() >= set(names))

    return holds


def _finding(
    facts: Facts, names: tuple[str, ...], evidence: str, deletion: Deletion, spill: Price
) -> Finding:
    name, aliases = names[0], f" (also {listing(names[1:])})" if names[1:] else ""
    ram, gpu = int(deletion.freed.ram + deletion.held_outside.ram), int(deletion.freed.gpu)
    size, gain = (
        (f"{format_size(gpu)} on the GPU", None) if gpu > ram else (format_size(ram), deletion.promise)
    )
    message = f"{name}{aliases}, {size}, {evidence}."
    if gain is None and gpu <= ram:
        message += " A library or an allocator may keep its memory, so no figure is promised."
    fixes = [offer(DELETE, "free", names, gain)]
    if spill.gain:
        fixes.append(offer("Move to disk", "spill", [name], spill.gain))
    return Finding(
        id=f"leftover:{name}",
        kind="leftover",
        names=names,
        message=message,
        fixes=tuple(fixes),
        origin=facts.lineage.origin(name),
        gain=ram + gpu,
    )

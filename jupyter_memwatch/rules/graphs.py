"""`pinned`: tensors that keep an autograd graph, or the graphs of many steps."""

from __future__ import annotations

from collections.abc import Iterator

from jupyter_memwatch import libraries
from jupyter_memwatch.heap.adapter import Role
from jupyter_memwatch.heap.buffers import visible
from jupyter_memwatch.heap.names import is_identifier
from jupyter_memwatch.heap.nodes import Node
from jupyter_memwatch.heap.scan import tensors_with_graphs
from jupyter_memwatch.model import Cell, Remedy
from jupyter_memwatch.rules.base import Claim, Rule, data_card, of_data, offer, rise_in
from jupyter_memwatch.rules.facts import Facts
from jupyter_memwatch.rules.scan import Scan
from jupyter_memwatch.text import format_size, listing

_MANY_STEPS = 8  # fewer may be the terms of one loss
_LOOPED = 0.02  # seconds; a quicker cell only looked at the tensor
_MAX_VARIABLES, _MAX_ITEMS = 8, 100_000
_IN_THE_LOOP = Remedy("In the loop, keep loss.item(), not the tensor, and validate under torch.no_grad().")


class KeptGraphs(Rule):
    def wants_full_scan(self, facts: Facts, cell: Cell) -> bool:
        """Ask for one after a loop, since a quick scan stops short of a long graph's end."""
        if cell.seconds < _LOOPED or cell.change < facts.min_bytes / 2:
            return False
        return any(_steps(facts.namespace.get(name)) >= _MANY_STEPS for name in facts.lineage.touched)

    def on_scan(self, facts: Facts, scan: Scan) -> Iterator[Claim]:
        heap = scan.heap
        # Many small graphs add up, as in a list of losses.
        steps = (node for node in heap.graph.nodes if node.adapter.role is Role.GRAPH)
        large = (node for node in steps if heap.ownership.totals[node] >= facts.min_bytes / 64)
        roots = {heap.paths.roots[node] for node in large}
        claimed: set[str] = set()
        for root in sorted(roots, key=lambda root: root.label)[:_MAX_VARIABLES]:
            is_named = root.kind == "variable" and is_identifier(root.label) and root.label not in claimed
            if not is_named or not scan.has_time():
                continue
            if claim := _claim(facts, scan, root.label, heap.graph.roots[root]):
                claimed.update(claim.finding.names)
                yield claim


def _claim(facts: Facts, scan: Scan, name: str, node: Node) -> Claim | None:
    if not (tensors := tensors_with_graphs(node)):
        return None
    names = tuple(dict.fromkeys([name, *scan.heap.graph_sharers(node)]))
    # Not the variable's size: a graph also reaches the weights and the input, which stay anyway.
    price, steps, variable = scan.price("compact", node, ()), _steps(node.obj), facts.variables.get(name)
    size = price.size or 0
    if price.size is None and steps >= _MANY_STEPS and variable:
        size = variable.reclaimable or 0
    if size < facts.min_bytes:
        return None
    held = format_size(size) + (" on the GPU" if price.on_gpu else "")
    remedies = [_IN_THE_LOOP]
    if steps >= _MANY_STEPS:
        each = format_size(size / steps)
        message = f"{name} keeps the autograd graph of {steps} steps, {held}: it grew by {each} a step."
        detached = f"[value.detach() for value in {name}]" if type(node.obj) is list else f"{name}.detach()"
        remedies += [] if names[1:] else [Remedy("To let go of the graph now:", f"{name} = {detached}")]
    else:
        own = format_size(sum(map(visible, tensors)))
        message = f"{name} is {own}, but keeps {held} of activations for a backward()."
    if names[1:]:
        message += f" It shares the graph with {listing(names[1:])}."
    fixes = [offer("Detach from the graph", "compact", names, price.gain)] if price.is_possible else []
    finding = data_card(facts, "pinned", names, message, *remedies, *fixes, gain=size)
    explains_rise = steps >= _MANY_STEPS and name in facts.lineage.touched
    return of_data(facts, finding, names, covers=rise_in(facts.cell if explains_rise else None))


def _steps(value: object) -> int:
    """Count the steps whose graphs a tensor sums up, or a list of tensors collects."""
    if type(value) is not list or not value:
        return libraries.adapter_for(type(value)).graph_steps(value)
    kind = type(value[-1])
    adapter = libraries.adapter_for(kind)
    items = value[:_MAX_ITEMS] if adapter.is_array else ()
    return sum(type(item) is kind and adapter.graph_steps(item) > 0 for item in items)

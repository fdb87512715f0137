"""%memwatch compact: lets go of the parent that slices pin, and of the graph that tensors pin."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from jupyter_memwatch import libraries
from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.fixes.arguments import Arguments
from jupyter_memwatch.fixes.base import (
    Blocked,
    Fix,
    Result,
    Workspace,
    check_in_ram,
    headroom,
    representatives,
    too_many_pieces,
    why_hint,
)
from jupyter_memwatch.fixes.change import Change
from jupyter_memwatch.fixes.overlaps import find_nested, view_inside
from jupyter_memwatch.fixes.rebinding import HeldOutside, Rebinding, plan_rebinding
from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.buffers import SharedBuffer
from jupyter_memwatch.heap.names import Name
from jupyter_memwatch.heap.nodes import Node
from jupyter_memwatch.heap.ownership import CUT, Ownership, Tally
from jupyter_memwatch.heap.prices import Budget, Price, promise
from jupyter_memwatch.heap.scan import HeapScan, graph_of, has_unread_parts, tensors_with_graphs
from jupyter_memwatch.text import format_size, listing


class _Copies(NamedTuple):
    rebinding: Rebinding
    nested: dict[Node, Node]  # each slice that lies inside another, with that other


class Compact(Fix):
    name = "compact"
    usage = "NAME ..."
    summary = "copy slices out of the parent that they pin"

    def price(self, scan: HeapScan, node: Node, buffers: Sequence[SharedBuffer], budget: Budget) -> Price:
        """Price the copies or, with no buffers, the detaching of every variable that shares the graph."""
        try:
            if not buffers:
                sharers = scan.graph_sharers(node).values()
                tensors = [one for sharer in sharers for one in tensors_with_graphs(sharer)]
                _, freed = _plan_detachment(scan, tensors)
                gain = None if freed.gpu else promise(freed)
                return Price(gain=gain, size=int(freed.ram + freed.gpu), on_gpu=bool(freed.gpu))
            few, scale = representatives(node, buffers)
            for buffer in few:
                _plan_copies(scan, buffer)
        except HeldOutside:
            return Price(is_pointless=True)  # the unknown holder may be using the rest of the parent
        except Blocked as blocked:
            return Price(obstacle=str(blocked))
        if few[0].on_gpu or few[0].pool or has_unread_parts(node):
            return Price(obstacle=too_many_pieces(node))
        gain = int(scale * sum(buffer.resident - scan.used_bytes(buffer) for buffer in few))
        return Price(gain=gain, obstacle=too_many_pieces(node))

    def apply(self, workspace: Workspace, arguments: Arguments) -> Result:
        copies: dict[SharedBuffer, _Copies] = {}
        attached: list[Node] = []
        result = Result("")
        with workspace.scan(arguments.names, every_array=True) as scan:
            for name in arguments.names:
                node = workspace.node(scan, name)
                try:
                    if node and (tensors := tensors_with_graphs(node)):
                        attached += tensors
                        code = f"{name} = {name}.detach()" if tensors == [node] else None
                    else:
                        copies |= {buffer: _plan_copies(scan, buffer) for buffer in _pinned(scan, name, node)}
                        code = node.adapter.copy_code(str(name)) if node else None
                except Blocked as blocked:
                    raise Refusal(f"{name} can't be compacted, because {blocked}. {why_hint(name)}") from None
                result.code += [code] if code else []
            detachments, freed = _plan_detachment(scan, attached) if attached else ([], Tally())
            unused = sum(buffer.resident - scan.used_bytes(buffer) for buffer in copies)
            workspace.keep_promise(freed.ram + unused)
            needed, room = sum(scan.used_bytes(buffer) for buffer in copies if not buffer.on_gpu), headroom()
            if needed > room:
                cause = f"the copies need {format_size(needed)}, and only {format_size(room)} can be spared"
                raise Refusal.because(cause, "Free something first.")
            others = scan.names_of(next(iter(copies)).users) if len(copies) == 1 else []
            compacted = dict.fromkeys([*map(str, arguments.names), *others])
            result.summary = f"Compacted {listing(list(compacted))}"
            change = Change(workspace.namespace, scan, list(copies))
            for plan in copies.values():
                change.add(plan.rebinding, _copier(plan.nested))
            for rebinding in detachments:
                # Not detach(): a detached view would still hold its base, and so the base's graph.
                change.add(rebinding, lambda tensor: tensor.data)
            change.commit()
        if detachments:
            result.notes.append("The tensors keep their values, but backward() no longer goes through them.")
        result.dropped = list(change.dropped)
        return result


def _pinned(scan: HeapScan, name: Name, node: Node | None) -> list[SharedBuffer]:
    buffers = scan.buffers_under(node) if node else []
    pinned = list(filter(scan.is_pinned, buffers))
    if any(buffer.weight > 1 for buffer in pinned):
        raise Blocked("it holds too many arrays to check them all")
    if pinned:
        return pinned
    sharers = [other for buffer in buffers[:1] for other in scan.names_of(buffer.users) if other != str(name)]
    if node and node.adapter.copy_template and sharers:
        users = listing(sharers)
        raise Blocked(f"the rest of its parent is in use by {users}, so a copy would only add memory")
    raise Refusal(f"{name} pins no larger parent, so there is nothing to compact. Nothing was changed.")


def _plan_copies(scan: HeapScan, buffer: SharedBuffer) -> _Copies:
    check_in_ram(scan, buffer)
    rebinding = plan_rebinding(scan, buffer, keep_hidden=False)
    for node in rebinding.arrays:
        if not node.adapter.can_copy(node.obj):
            raise Blocked(f"{scan.paths.describe(node)} ({safe.type_name(node.obj)}) can't be copied exactly")
    return _Copies(rebinding, find_nested(scan, buffer, rebinding))


def _copier(nested: Mapping[Node, Node]) -> Callable[[Any], Any]:
    """Return a function from each slice to its copy, or to a view of the copy of the slice around it."""
    outers, made = {id(inner.obj): outer.obj for inner, outer in nested.items()}, dict[int, Any]()

    def copy(array: Any) -> Any:
        outer = outers.get(id(array), array)
        if id(outer) not in made:
            made[id(outer)] = libraries.adapter_for(type(outer)).copy(outer)
        return made[id(outer)] if outer is array else view_inside(array, outer, made[id(outer)])

    return copy


def _plan_detachment(scan: HeapScan, tensors: list[Node]) -> tuple[list[Rebinding], Tally]:
    """Return a rebinding for each tensor, and the memory that only their graphs hold."""
    tensors = list(dict.fromkeys(tensors))
    rebindings = [plan_rebinding(scan, SharedBuffer([], [one], [one]), keep_hidden=True) for one in tensors]
    cuts = [(tensor, step) for tensor in tensors for step in graph_of(tensor)]
    return rebindings, Ownership(scan.graph, cuts=cuts).freed(CUT)

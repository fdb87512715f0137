"""Puts new arrays in the place of old ones, everywhere or nowhere."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from graphlib import TopologicalSorter
from typing import Any

from jupyter_memwatch.fixes.addresses import check_no_bare_address
from jupyter_memwatch.fixes.base import Blocked
from jupyter_memwatch.fixes.frames import FrameEditor
from jupyter_memwatch.fixes.rebinding import Rebinding
from jupyter_memwatch.fixes.threads import Unchanged
from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.adapter import Role
from jupyter_memwatch.heap.buffers import SharedBuffer, is_view
from jupyter_memwatch.heap.nodes import REMOVE, Node, Root
from jupyter_memwatch.heap.paths import is_instance_dict
from jupyter_memwatch.heap.scan import HeapScan, Namespace
from jupyter_memwatch.heap.slots import Slot, slots_holding
from jupyter_memwatch.signals import signals_deferred


def drop(roots: Iterable[Root]) -> None:
    for root in roots:
        if root.blank is REMOVE:
            root.place.pop(root.key, None)
        else:
            root.place[root.key] = root.blank


class Change:
    """Collects the replacements. The user's data is untouched until `commit`."""

    def __init__(self, namespace: Namespace, scan: HeapScan, buffers: Sequence[SharedBuffer]) -> None:
        """Make it before any of `buffers` is copied, so that a write meanwhile is noticed."""
        check_no_bare_address(scan, namespace.variables, buffers)
        self._unchanged = Unchanged(namespace, buffers)
        self.frames = FrameEditor()
        self.dropped: dict[Root, None] = {}
        self.is_committed = False
        self._new: dict[Node, Any] = {}
        self._rebindings: list[Rebinding] = []

    def add(self, rebinding: Rebinding, replace: Callable[[Any], Any]) -> None:
        self._rebindings.append(rebinding)
        self._new.update({node: replace(node.obj) for node in rebinding.arrays if node not in self._new})
        self.frames.include(rebinding)
        self.dropped.update(rebinding.drops)

    def commit(self) -> None:
        """Raise Blocked, with nothing changed, if one of the references can't be written to."""
        self._rebuild_tuples()
        writes = [*self._writes(), *self.frames.writes()]
        undo = [(slot, slot.get()) for slot, _ in writes]
        self._unchanged.check()
        with signals_deferred():
            done = 0
            try:
                for slot, value in writes:
                    slot.set(value)
                    done += 1
            except BaseException:
                for slot, value in undo[:done]:
                    slot.set(value)
                raise
            self.is_committed = True
            drop(self.dropped)
            self._new.clear()
            self.frames = FrameEditor()

    def _rebuild_tuples(self) -> None:
        """Rebuild inner tuples before outer ones. There is such an order, as tuples alone form no cycle."""
        tuples = {node: None for rebinding in self._rebindings for node in rebinding.tuples}
        inner = {node: [child for child in node.children if child in tuples] for node in tuples}
        for node in TopologicalSorter(inner).static_order():
            new = {id(child.obj): self._new[child] for child in node.children if child in self._new}
            items = [new.get(id(item), item) for item in tuple.__iter__(node.obj)]
            try:
                self._new[node] = tuple.__new__(type(node.obj), items)
            except TypeError:
                raise Blocked(f"a {safe.type_name(node.obj)} holds it, and can't be made again") from None

    def _writes(self) -> list[tuple[Slot, Any]]:
        named = ((root, new) for node, new in self._new.items() for root in node.roots)
        writes = [(Slot("entry", edge.place, edge.key), new) for edge, new in named]
        for holder in {one: None for rebinding in self._rebindings for one in rebinding.holders}:
            held = [child for child in holder.children if child in self._new and not is_view(holder, child)]
            new = {id(child.obj): self._new[child] for child in held}
            found = list(slots_holding(_owner(holder), set(new)))
            if Counter(id(child.obj) for child in held) - Counter(id(value) for _, value in found):
                kind = safe.type_name(holder.obj)
                raise Blocked(f"a {kind} holds it as a key, or where Python can't reach")
            writes += [(slot, new[id(value)]) for slot, value in found]
        return writes


def _owner(holder: Node) -> Any:
    """Return the object to write to. A class's dictionary must be written through the class."""
    classes = (one.obj for one in holder.holders if one.adapter.role is Role.CLASS)
    return next((cls for cls in classes if is_instance_dict(cls, holder.obj)), holder.obj)

"""Every reference that must change for some arrays to be replaced, or why one of them can't."""

from __future__ import annotations

import weakref
from contextlib import suppress
from dataclasses import dataclass, field

from jupyter_memwatch.fixes.base import Blocked
from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.adapter import Role
from jupyter_memwatch.heap.buffers import SharedBuffer, is_view
from jupyter_memwatch.heap.nodes import Node, Root
from jupyter_memwatch.heap.ownership import search
from jupyter_memwatch.heap.paths import is_instance_dict
from jupyter_memwatch.heap.scan import HeapScan, is_library_object
from jupyter_memwatch.libraries.pandas import manager
from jupyter_memwatch.text import listing

_PLAIN = (Role.CONTAINER, Role.TUPLE)


class HeldOutside(Blocked):
    """The holder is unknown. When pricing, it may be only garbage, which a fix collects before it plans."""

    def __init__(self) -> None:
        super().__init__(
            "something other than the notebook's variables holds it too, "
            "such as a library, a thread or a running function"
        )


@dataclass
class Rebinding:
    arrays: list[Node] = field(default_factory=list)  # each needs a replacement
    tuples: list[Node] = field(default_factory=list)  # each is made again around what it holds
    holders: dict[Node, None] = field(default_factory=dict)  # each has slots to write
    frames: dict[Node, None] = field(default_factory=dict)  # each gets a new block manager
    frame_parts: set[Node] = field(default_factory=set)  # what lies between those frames and the buffer
    drops: dict[Root, None] = field(default_factory=dict)  # IPython's references, to drop and not update


def plan_rebinding(scan: HeapScan, buffer: SharedBuffer, *, keep_hidden: bool) -> Rebinding:
    """Plan, or raise Blocked. `keep_hidden` also replaces arrays that only outputs hold, if all can be."""
    if any(node.outside for node in (*buffer.members, *buffer.allocations)):
        raise HeldOutside
    if weak := [_weak_holder(scan, ref) for node in buffer.members for ref in weakref.getweakrefs(node.obj)]:
        raise Blocked(f"a weak reference to it would die, in {listing(list(dict.fromkeys(weak)))}")
    if keep_hidden:
        with suppress(Blocked):
            return _Planner(scan, drop_hidden=False).plan(buffer)
    return _Planner(scan, drop_hidden=True).plan(buffer)


class _Planner:
    def __init__(self, scan: HeapScan, *, drop_hidden: bool) -> None:
        self._scan, self._drop_hidden = scan, drop_hidden
        self._result = Rebinding()
        # Holders seen before, with all their owners. Without these sets, deep nests take quadratic time.
        self._checked: set[Node] = set()
        self._outside_tables: set[Node] = set()

    def plan(self, buffer: SharedBuffer) -> Rebinding:
        queue = [user for user in buffer.users if not self._drops(user, is_array=True)]
        seen, users = set(queue), set(queue)
        for node in queue:
            is_named = bool(node.roots)
            for holder in dict.fromkeys(node.holders):
                if is_view(holder, node) or self._drops(holder):
                    continue
                if node in users and self._is_inside_table(holder):
                    self._add_frames(holder)
                    continue
                self._check(holder)
                is_named = True
                if holder.adapter.role is not Role.TUPLE:
                    self._result.holders[holder] = None
                elif holder not in seen:
                    seen.add(holder)
                    queue.append(holder)
            if is_named:
                (self._result.arrays if node in users else self._result.tuples).append(node)
        return self._result

    def _drops(self, node: Node, *, is_array: bool = False) -> bool:
        is_hidden = self._scan.is_unused if is_array else self._scan.is_hidden
        if not (self._drop_hidden and is_hidden(node)):
            return False
        ownership = self._scan.ownership
        self._result.drops.update(dict.fromkeys(ownership.roots_in(ownership.masks[node] & ownership.hidden)))
        return True

    def _check(self, holder: Node) -> None:
        """Raise Blocked, unless it is known to be safe to give this holder a new array."""
        role = holder.adapter.role
        if role is Role.TUPLE:
            if holder.outside:
                raise HeldOutside
            is_writable = not safe.attributes(holder.obj)
        else:
            is_writable = role in (Role.CONTAINER, Role.RECORD) or holder.adapter.is_numpy
        if not is_writable:
            raise self._held_by(holder)
        for node in _owners(holder, self._checked):
            if is_library_object(node) or node.adapter.role is Role.TABLE:
                raise self._held_by(node)
            self._checked.add(node)

    def _is_inside_table(self, holder: Node) -> bool:
        owners = _owners(holder, self._outside_tables)
        if any(map(_is_table_part, owners)):
            return True
        self._outside_tables.update(owners)
        return False

    def _add_frames(self, start: Node) -> None:
        """Follow pandas' own objects up to their frames, which are changed in place."""
        parts = self._result.frame_parts
        queue = [] if start in parts else [start]
        parts.add(start)
        for part in queue:
            if part.outside:
                raise HeldOutside
            if part.roots or not (part.adapter.role in _PLAIN or _is_table_part(part)):
                raise self._held_by(part)
            for holder in dict.fromkeys(part.holders):
                if self._drops(holder):
                    continue
                if frame := _frame_at(holder):
                    if manager(frame.obj) is not part.obj:
                        raise self._held_by(frame)
                    self._result.frames[frame] = None
                elif holder not in parts:
                    parts.add(holder)
                    queue.append(holder)

    def _held_by(self, node: Node) -> Blocked:
        who = f"{self._scan.paths.describe(node)} ({safe.type_name(node.obj)})"
        return Blocked(f"{who} holds it too, in a way that can't be changed safely")


def _owners(holder: Node, skipped: set[Node]) -> list[Node]:
    """Return the holder and its owners, up through plain containers and tuples to any other object."""

    def above(node: Node) -> list[Node]:
        return [one for one in node.holders if one not in skipped] if node.adapter.role in _PLAIN else []

    return [] if holder in skipped else list(search([holder], above))


def _frame_at(holder: Node) -> Node | None:
    """Return the holder if it is a data frame, or else the data frame whose `__dict__` it is."""
    if holder.adapter.role is Role.TABLE:
        return holder
    frames = (one for one in holder.holders if one.adapter.role is Role.TABLE)
    return next((frame for frame in frames if is_instance_dict(frame.obj, holder.obj)), None)


def _is_table_part(node: Node) -> bool:
    return node.adapter.role in (Role.TABLE_PART, Role.BLOCK)


def _weak_holder(scan: HeapScan, reference: object) -> str:
    if node := scan.graph.node_of(reference):
        return scan.paths.roots[node].label
    callback = reference.__callback__ if type(reference) is weakref.ref else None
    return "a weakref.finalize" if type(callback) is weakref.finalize else "a library or a cache"

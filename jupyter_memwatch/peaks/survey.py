"""Boils a walk of the heap down to plain figures: what each name means, and who holds which bytes."""

from __future__ import annotations

import sys
import weakref
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.adapter import Role
from jupyter_memwatch.heap.buffers import looks_written
from jupyter_memwatch.heap.nodes import Node, Root
from jupyter_memwatch.heap.ownership import MINOR, OUTSIDE, Ownership, descendants
from jupyter_memwatch.heap.walk import Graph
from jupyter_memwatch.model import FLOAT64, GRAPH, INT64, TEXT, Bulk, Value
from jupyter_memwatch.peaks.bulk import bulk_of
from jupyter_memwatch.peaks.contents import row_repeats
from jupyter_memwatch.peaks.narrowing import ValueReader
from jupyter_memwatch.peaks.sizes import value_of
from jupyter_memwatch.peaks.steps import ARRAY, FRAME, UNKNOWN_HOLDER, Heap, Holding

_SMALLEST_HOLDING = 2**20
_SMALLEST_VALUE = 2**14  # a list of images looks this small
_MAX_VALUES = 60
_MAPS = ("mmap", "memmap")
_CALLBACK = vars(weakref.ref)["__callback__"].__get__  # runs no code of a subclass


class DeepLook(NamedTuple):
    """What more to find out after a large rise."""

    rise: int
    names: Collection[str]  # those that the cell mentions

    def looked_into(self, value: Value, node: Node, *, is_new: bool) -> Value:
        with suppress(Exception):  # a half-made object has a size all the same
            if is_new and 20 * value.bytes >= self.rise:
                return replace(value, bulk=bulk_of(value.name, node, reads_values=True))
            if 20 * value.bytes < self.rise and not value.repeats:
                return replace(value, repeats=row_repeats(node) or 1.0)
        return value


class Surveyor:
    """Reads values, to see which narrower types would hold them, only in objects that are new."""

    def __init__(self) -> None:
        self.latest = Heap()
        self._seen: dict[tuple[str, int, int], Value] = {}  # by name, id and size

    def survey(
        self,
        graph: Graph,
        variables: Mapping[str, object],
        reader: ValueReader | None,
        deep: DeepLook | None = None,
    ) -> Heap:
        if not graph.pages.can_tell:  # an edit must not count on zeros that were never written
            for node in graph.buffers():
                if node.holders[0].adapter.is_numpy and not looks_written(node):
                    node.size = 0
        ownership = Ownership(graph)
        parts = _parts(graph, ownership)
        holdings = [
            Holding(_holders(ownership, mask), int(tally.ram), dict(parts[mask]), int(tally.gpu))
            for mask, tally in ownership.tallies.items()
            if tally.ram + tally.gpu >= _SMALLEST_HOLDING
        ]
        values: dict[str, Value] = {}
        seen, self._seen = self._seen, {}
        for root, bit in ownership.bits.items():
            size = int((reached := ownership.reached(bit)).ram + reached.gpu)
            if root.kind == "variable" and size >= _SMALLEST_VALUE and len(values) < _MAX_VALUES:
                own_parts = sum((parts[mask] for mask in ownership.masks_with(bit)), Counter[str]())
                key = root.label, id(graph.roots[root].obj), size // _SMALLEST_HOLDING
                is_new = key not in seen and size >= _SMALLEST_HOLDING
                value = _value(ownership, root, own_parts, reader if is_new else None)
                if is_new and value.shape is None:
                    value = replace(value, bulk=_sparse_inside(root.label, graph.roots[root]))
                if old := seen.get(key):
                    value = replace(value, needs_float64=old.needs_float64, columns=old.columns)
                    value = replace(value, bulk=old.bulk, repeats=old.repeats)
                if deep and root.label in deep.names:
                    value = deep.looked_into(value, graph.roots[root], is_new=is_new)
                values[root.label] = self._seen[key] = value
        heap = Heap(values, tuple(holdings), _acting_at_end(ownership))
        if not graph.complete:
            unread = {root.label for root, bit in ownership.bits.items() if ownership.reached(bit).unread}
            same = {key: value for key, value in seen.items() if id(variables.get(key[0])) == key[1]}
            missed = {key: value for key, value in same.items() if key[0] in unread or key[0] not in values}
            self._seen |= missed
            heap = _completed(heap, self.latest, {name for name, _, _ in missed})
        self.latest = heap
        return heap


def _sparse_inside(name: str, node: Node) -> Bulk | None:
    """Find the sparse matrix that an object holds, since a later line may make it dense unseen."""
    with suppress(Exception):  # a half-made object has a size all the same
        if any(safe.package_of(type(one.obj)) == "scipy" for one in descendants([node])):
            bulk = bulk_of(name, node, reads_values=False)
            return bulk if bulk and bulk.is_inside and bulk.type.startswith("scipy.") else None
    return None


def _completed(heap: Heap, earlier: Heap, missed: set[str]) -> Heap:
    """Take the variables that the walk had no time for to be as they were."""
    kept = [holding for holding in earlier.holdings if missed.intersection(holding.holders)]
    holders = {name for holding in kept for name in holding.holders} - {UNKNOWN_HOLDER} | missed
    return Heap(
        {**heap.values, **{name: value for name, value in earlier.values.items() if name in missed}},
        (*kept, *(holding for holding in heap.holdings if holders.isdisjoint(holding.holders))),
        heap.acting_at_end,
    )


def _holders(ownership: Ownership, mask: int) -> tuple[str, ...]:
    # `_` is always one of the numbered outputs too.
    labels = {one.label for one in ownership.roots_in(mask) if one.kind != "output" or one.label[0] != "_"}
    if mask & (OUTSIDE | MINOR) or not labels:
        labels.add(UNKNOWN_HOLDER)
    return tuple(sorted(labels))


def _acting_at_end(ownership: Ownership) -> tuple[str, ...]:
    """Name the holders of objects whose end does more than free memory."""
    classes = {id(type(node.obj)): type(node.obj) for node in ownership.masks}  # a hash may run user code
    acting = {key for key, cls in classes.items() if _has_finalizer(cls)}
    found = 0
    for node, mask in ownership.masks.items():
        if id(type(node.obj)) in acting or _is_weakly_held(node):
            found |= mask
    return tuple(sorted(root.label for root in ownership.roots_in(found)))


def _has_finalizer(cls: type) -> bool:
    if safe.package_of(cls) == "xarray":  # it only closes a file that it has read
        return False
    bases = safe.bases(cls)
    return any("__del__" in safe.class_dict(one) or safe.class_name(one) in _MAPS for one in bases)


def _is_weakly_held(node: Node) -> bool:
    is_data = node.adapter.is_array or node.adapter.role is Role.TABLE or node.roots
    if not is_data or not weakref.getweakrefcount(node.obj):
        return False
    # Each frame has a plain weak reference to itself. Caches and finalizers have callbacks.
    references = (one for one in weakref.getweakrefs(node.obj) if safe.is_a(one, weakref.ref))
    return node.adapter.is_numpy or any(_CALLBACK(one) is not None for one in references)


def _parts(graph: Graph, ownership: Ownership) -> defaultdict[int, Counter[str]]:
    parts = defaultdict[int, Counter[str]](Counter)
    has_graph = any(node.adapter.role is Role.GRAPH for node in graph.nodes)
    starts = graph.roots.values() if has_graph else ()
    plain = set(descendants(starts, lambda node: node.adapter.role is not Role.GRAPH))
    for node, mask in ownership.masks.items():
        if has_graph and node not in plain:
            parts[mask][GRAPH] += 0 if node.buffer and node.buffer.on_gpu else int(node.size)
            continue
        array = node.holders[0] if node.buffer and node.holders else node
        if array.adapter.is_numpy and (node.buffer or node.size >= _SMALLEST_VALUE):
            dtype = array.adapter.dtype(array.obj)
            if dtype in (FLOAT64, INT64, "object"):
                parts[mask][TEXT if dtype == "object" else dtype] += int(node.size)
        elif node.buffer and safe.package_of(type(array.obj)) == "pyarrow":
            parts[mask][TEXT] += int(node.size)
    return parts


def _value(ownership: Ownership, root: Root, parts: Counter[str], reader: ValueReader | None) -> Value:
    node, tally = ownership.graph.roots[root], ownership.reached(ownership.bits[root])
    value = value_of(root.label, node, ram=tally.ram, gpu=tally.gpu, graph=parts.pop(GRAPH, 0))
    value, obj = replace(value, by_dtype=dict(parts)), node.obj
    with suppress(Exception):  # a half-made object has a size all the same
        if node.adapter.role is Role.TABLE:
            columns = reader.columns(obj) if reader and value.type == FRAME else ()
            return replace(value, is_private=_is_private(ownership, root), columns=columns)
        if value.type == ARRAY:
            owner = obj if obj.base is None else obj.base
            is_own = type(owner) is sys.modules["numpy"].ndarray and owner.flags.owndata
            is_private = bool(is_own and obj.flags.writeable and value.order) and _is_private(ownership, root)
            is_needed = bool(reader and value.dtype == FLOAT64 and reader.needs_float64(obj))
            return replace(value, is_private=is_private, needs_float64=is_needed)
    return value


def _is_private(ownership: Ownership, root: Root) -> bool:
    bit = ownership.bits[root]
    shared = ownership.reached(bit, lambda mask: mask != bit)
    is_alone = ownership.masks[ownership.graph.roots[root]] == bit
    # Frames share small things, such as an index, with other frames.
    is_array = safe.type_name(root.place[root.key]) == ARRAY
    return is_alone and shared.ram <= (0 if is_array else _SMALLEST_VALUE)

"""The list of variables, kept up to date from scans that may be cut short."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.adapter import Role
from jupyter_memwatch.heap.names import parse_name
from jupyter_memwatch.heap.nodes import Node, Root
from jupyter_memwatch.heap.ownership import Tally, descendants
from jupyter_memwatch.heap.prices import price_deletion
from jupyter_memwatch.heap.scan import HeapScan, describe, graph_of, is_library_object
from jupyter_memwatch.heap.slots import resolve
from jupyter_memwatch.model import Variable
from jupyter_memwatch.peaks.steps import Heap
from jupyter_memwatch.rules.scan import Scan
from jupyter_memwatch.source.lineage import Lineage
from jupyter_memwatch.text import format_size

MAX_VARIABLES = 100

_SMALL, _MAX_OUTPUTS = 2**16, 16
_MAX_IN_A_CELL, _LEAST_IN_A_CELL = 24, 10**6  # they are written with each later statement
_CODE = (Role.FUNCTION, Role.CLASS, Role.MODULE)


@dataclass(frozen=True, kw_only=True)
class Variables:
    """It keeps no reference to a user's object, not even a weak one, which would stop `ndarray.resize`."""

    listed: tuple[Variable, ...] = ()  # largest first
    large: tuple[str, ...] = ()
    large_data: frozenset[str] = frozenset()  # without models, figures and functions
    identities: Mapping[str, object] = field(default_factory=dict)

    def get(self, name: str) -> Variable | None:
        return next((variable for variable in self.listed if variable.name == name), None)

    def size(self, name: str) -> int:
        """Return its RAM and VRAM together."""
        return _size(self.get(name))

    def updated(self, scan: Scan, namespace: Mapping[str, Any], lineage: Lineage) -> Variables:
        """Take in a scan. What its walk didn't finish keeps the size that an earlier one found."""
        heap, found, large_data = scan.heap, dict[str, Variable](), set[str]()
        for root in [root for root in heap.ownership.bits if root.kind == "variable"]:
            node, held = heap.graph.roots[root], heap.ownership.reached(heap.ownership.bits[root])
            is_notable = node.adapter.role not in _CODE or held.ram + held.gpu >= _SMALL
            if is_notable and len(found) < MAX_VARIABLES:
                found[root.label] = _variable(heap, root, held, lineage)
                if held.ram + held.gpu >= scan.min_bytes and _is_data(node):
                    large_data.add(root.label)
        for old in self.listed:
            name = old.name
            is_unread = name not in scan.read_in_full
            if is_unread and identity([name], namespace, lineage) == self.identities[name]:
                large_data |= self.large_data & {name}
                if _size(found.get(name)) <= _size(old):
                    found[name] = old
        listed = sorted(found.values(), key=lambda one: (-_size(one), one.name))[:MAX_VARIABLES]
        return Variables(
            listed=tuple(listed),
            large=tuple(one.name for one in listed if _size(one) >= scan.min_bytes),
            large_data=frozenset(large_data),
            identities={one.name: identity([one.name], namespace, lineage) or () for one in listed},
        )


def as_surveyed(
    heap: Heap, scanned: Variables, namespace: Mapping[str, Any], lineage: Lineage
) -> tuple[Variable, ...]:
    """List the variables in the middle of a cell. A survey is short, so the last scan fills in the rest."""
    found = {
        one.name: replace(one, reclaimable=None)
        for one in scanned.listed
        if identity([one.name], namespace, lineage) == scanned.identities[one.name]
    }
    for name, value in heap.values.items():
        if name in namespace and value.bytes + value.gpu_bytes > _size(found.get(name)):
            detail = f"{value.dtype} {value.shape}".strip() if value.shape is not None else ""
            sizes = Variable(
                name=name, type=value.type, estimated=value.estimated, bytes=value.bytes, reclaimable=None
            )
            found[name] = replace(
                sizes, gpu_bytes=value.gpu_bytes, detail=detail, origin=lineage.origin(name)
            )
    largest = sorted(found.values(), key=lambda one: -_size(one))[:_MAX_IN_A_CELL]
    return tuple(one for one in largest if _size(one) >= _LEAST_IN_A_CELL)


def identity(names: Iterable[str], namespace: Mapping[str, Any], lineage: Lineage) -> object:
    """Return a value that stays equal while the names mean the same objects, or None if one is gone.

    An id alone won't do, since a new array often gets the address of the one that it replaced.
    """
    found = []
    for name in names:
        try:
            obj = namespace[name] if name in namespace else resolve(parse_name(name), namespace).get()
        except (Refusal, KeyError):
            return None
        found.append((id(obj), id(type(obj)), lineage.origin(name)))
    return found


def token_of(name: str, namespace: Mapping[str, Any], lineage: Lineage) -> str:
    return f"{hash(str(identity([name], namespace, lineage))):x}"


def _variable(heap: HeapScan, root: Root, held: Tally, lineage: Lineage) -> Variable:
    node = heap.graph.roots[root]
    deletion = price_deletion(heap.ownership, heap.ownership.bits[root], [node])
    held, mapped = _own_share(heap, root) or held, _mapped(node)
    return Variable(
        name=root.label,
        type=safe.type_name(node.obj),
        estimated=held.estimated,
        bytes=int(held.ram + held.shared) + mapped,
        mapped=mapped,
        reclaimable=deletion.reclaimable,
        detail=describe(node)
        or (f"with {format_size(mapped)} mapped from a file" if mapped >= _SMALL else ""),
        gpu_bytes=int(held.gpu),
        is_partial=bool(held.unread),
        convertible=_is_convertible(node),
        origin=lineage.origin(root.label),
        token=token_of(root.label, root.place, lineage),
    )


def _own_share(heap: HeapScan, root: Root) -> Tally | None:
    """List weights under their model alone, and not under its optimizer, its trainer or a loss too."""
    node, ownership = heap.graph.roots[root], heap.ownership
    if not (is_library_object(node) or _has_graph(node)):
        return None
    higher = ownership.mask(
        one
        for one in ownership.bits
        if one.kind == "variable" and heap.graph.roots[one].adapter.claim > node.adapter.claim
    )
    return ownership.reached(ownership.bits[root], lambda mask: not mask & higher) if higher else None


def _has_graph(node: Node) -> bool:
    return any(graph_of(one) for one in (node, *node.children[:_MAX_OUTPUTS]))


def _mapped(node: Node) -> int:
    """Count a model's weights that are still their file's pages, which its first use reads in."""
    inside = descendants([node]) if node.adapter.claim > 1 else ()
    return int(
        sum(
            one.buffer.size * one.weight - one.size
            for one in inside
            if one.buffer and one.buffer.may_be_mapped
        )
    )


def _is_convertible(node: Node) -> bool:
    try:
        form = node.adapter.form(node.obj) if node.adapter.is_numpy or node.adapter.is_whole else None
    except Exception:  # noqa: BLE001 - a half-made object is listed all the same
        return False
    return form is not None and form.dtype == "float64"


def _is_data(node: Node) -> bool:
    """Tell data from a model, a figure or a function, which the next cell may well want again."""
    return node.adapter.is_dataset or not (is_library_object(node) or node.adapter.role in _CODE)


def _size(variable: Variable | None) -> int:
    return variable.bytes + variable.gpu_bytes if variable else 0

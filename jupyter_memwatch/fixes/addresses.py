"""Finds the references that are only a number: a pointer into a buffer, or the `id()` of an array."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.buffers import SharedBuffer
from jupyter_memwatch.heap.nodes import Node
from jupyter_memwatch.heap.scan import HeapScan, is_library_object


def check_no_bare_address(scan: HeapScan, variables: dict[str, Any], buffers: Sequence[SharedBuffer]) -> None:
    """Refuse if a pointer would dangle, or a dictionary keyed by `id()` would lose an entry."""
    allocations = filter(None, (node.buffer for buffer in buffers for node in buffer.allocations))
    ranges = [range(one.address, one.address + one.size) for one in allocations if one.address]
    ids = {id(node.obj) for buffer in buffers for node in buffer.members}
    for holder, number in _numbers(scan, variables):
        is_key = type(variables.get(holder)) is not int
        if (is_key and number in ids) or any(number in one for one in ranges):
            cause = f"{holder} has the data's address, which can't follow it"
            raise Refusal.because(cause, f"Delete {holder} first.")


def _numbers(scan: HeapScan, variables: Mapping[str, Any]) -> Iterator[tuple[str, int]]:
    for name, value in list(variables.items()):
        if type(value) is int and not name.startswith("_"):  # an address that was only shown is not in use
            yield name, value
    for node in scan.graph.nodes:
        number = None
        if safe.is_a(node.obj, (ctypes._Pointer, ctypes.c_void_p)):
            number = ctypes.c_void_p.from_address(ctypes.addressof(node.obj)).value
        elif safe.is_a(node.obj, ctypes.Array):
            number = ctypes.addressof(node.obj)
        elif type(node.obj) is dict:
            number = next(reversed(node.obj), None)
        if type(number) is int and number > 2**20 and _is_the_users(scan, node):
            holder = scan.paths.describe(node)
            keys = list(node.obj) if type(node.obj) is dict else [number]
            yield from ((holder, key) for key in keys[:1000] if type(key) is int)


def _is_the_users(scan: HeapScan, node: Node) -> bool:
    """Rule out a library's table of ids, such as pickle's memo: it is no promise that the object stays."""
    holders = scan.paths.chain(node)[:-1]
    return scan.paths.roots[node].kind == "variable" and not any(map(is_library_object, holders))

"""`python-list`: long lists of Python numbers or strings. No button: an array behaves differently."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from jupyter_memwatch.heap.sampling import spread
from jupyter_memwatch.heap.scan import is_library_object
from jupyter_memwatch.model import Remedy
from jupyter_memwatch.rules.base import Claim, Rule, data_card, of_data
from jupyter_memwatch.rules.facts import Facts
from jupyter_memwatch.rules.scan import Scan
from jupyter_memwatch.text import format_size


class _Array(NamedTuple):
    size: int
    is_text: bool = False


class PythonList(Rule):
    def on_scan(self, facts: Facts, scan: Scan) -> Iterator[Claim]:
        heap = scan.heap
        for node in scan.largest(lambda node: type(node.obj) is list):
            array, name = _as_array(node.obj), heap.paths.exact_name(node)
            size = int(heap.ownership.totals[node])
            if not array or not name or size - array.size < facts.min_bytes:
                continue
            above = heap.paths.chain(node)[:-1]
            if any(is_library_object(one) or (type(one.obj) is list and _as_array(one.obj)) for one in above):
                continue
            message = (
                f"{name} is a list of Python {'strings' if array.is_text else 'numbers'}, "
                f"about {format_size(size)}. As an array it would take about {format_size(array.size)}."
            )
            remedy = _remedy(name, array)
            finding = data_card(facts, "python-list", [name], message, remedy, gain=size - array.size)
            yield of_data(facts, finding, heap.variables_holding([node]))


def _remedy(name: str, array: _Array) -> Remedy:
    if array.is_text:
        text = "An array is also shared by forked data-loader workers, which each end up copying a list:"
        return Remedy(text, f"{name} = np.array([text.encode() for text in {name}])")
    return Remedy("Make it an array, best as it is filled:", f"{name} = np.array({name})")


def _as_array(items: list[Any], depth: int = 0) -> _Array | None:
    """Return the array that a regular nest of numbers, or a flat list of strings, would make."""
    sample = items[spread(len(items), 4 if depth else 32)]
    if not sample or depth > 3:
        return None
    if all(type(item) is float or type(item) is int for item in sample):
        return _Array(8 * len(items))
    if not depth and all(type(item) is str for item in sample):
        return _Array(len(items) * max(map(len, sample)), is_text=True)
    if all(type(item) is list or type(item) is tuple for item in sample) and len(set(map(len, sample))) == 1:
        inner = _as_array(sample[0], depth + 1)
        return inner and _Array(inner.size * len(items))
    return None

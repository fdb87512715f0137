"""Finds what no test of the values can: code, or another frame, that relies on all of float64's digits."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from jupyter_memwatch.heap.adapter import Role
from jupyter_memwatch.heap.scan import HeapScan
from jupyter_memwatch.libraries.pandas import manager
from jupyter_memwatch.source.cell import Source
from jupyter_memwatch.source.names import called_name, keyword

_HARM = {
    **dict.fromkeys(("isin", "in1d", "intersect1d", "setdiff1d"), "would no longer match its values"),
    **dict.fromkeys(("cumsum", "nancumsum", "cumprod"), "would drift"),
    **dict.fromkeys(("solve", "lstsq", "inv", "pinv", "cholesky"), "could lose every digit"),
    **dict.fromkeys(("dump", "dumps"), "would fail, since a float32 is no Python float"),
}
_ANY_OF_THEM = re.compile(rf"\b(?:{'|'.join(_HARM)})\(")
_NO_VALUES = {"shape", "size", "ndim", "dtype", "nbytes"}
_GIVES_A_SCALAR = {"mean", "sum", "min", "max", "std", "var"}
_MAX_KEY_COLUMNS, _MAX_LABELS, _MAX_SEARCHED = 2, 2000, 2**21


def harmed_use(variable: str, cells: Iterable[str]) -> str | None:
    """Say what float32 would do to a call that the notebook makes with this array."""
    for cell in filter(_ANY_OF_THEM.search, cells):
        if call := _sensitive_calls(cell).get(variable):
            return f"the notebook's {call}() {_HARM[call]}"
    return None


def join_columns(scan: HeapScan, frame: Any) -> set[str]:
    """Return the labels of columns whose values another frame has, where the two share little else."""
    own, found = _positions(frame), set[str]()
    for node in set(scan.graph.roots.values()) if own else ():
        if node.adapter.role is Role.TABLE and not scan.is_hidden(node):
            others = _positions(node.obj)
            if len(shared := own.keys() & others) <= min(_MAX_KEY_COLUMNS, len(own) - 1):
                found |= {one for one in shared if _may_match((frame, own[one]), (node.obj, others[one]))}
    return found


def _positions(frame: Any) -> dict[str, int]:
    inside = manager(frame)
    labels = inside.items.tolist() if inside.ndim == 2 and len(inside.items) <= _MAX_LABELS else ()
    return {label: at for at, label in enumerate(labels) if type(label) is str}


def _may_match(*columns: tuple[Any, int]) -> bool:
    """Look for a few of the shorter column's values in the longer, unless that would take long."""
    both = [manager(frame).iget_values(at) for frame, at in columns]
    if not all(type(one) is sys.modules["numpy"].ndarray and one.dtype == "float64" for one in both):
        return False
    short, long = sorted(both, key=len)
    return len(long) > _MAX_SEARCHED or any((long == value).any() for value in short[:: len(short) // 8 + 1])


@lru_cache(maxsize=256)
def _sensitive_calls(cell: str) -> dict[str, str]:
    """Return the call that each variable goes into."""
    found = {}
    for node in (node for statement in Source(cell).statements for node in ast.walk(statement)):
        if isinstance(node, ast.Call) and (name := called_name(node)) in _HARM:
            if name.startswith("dump"):
                is_json = ast.unparse(node.func).startswith("json.") and not keyword(node, "default", "cls")
                parts = [part for value in node.args[:1] for part in _bare_scalars(value)] if is_json else []
            else:
                parts = [node.func, *node.args]
            found.update({variable: name for part in parts for variable in _variables(part)})
    return found


def _bare_scalars(node: ast.expr) -> Iterator[ast.expr]:
    """Yield the arrays whose items or means go into a literal with no float() around them."""
    match node:
        case ast.Dict(values=items) | ast.List(elts=items) | ast.Tuple(elts=items):
            for item in items:
                yield from _bare_scalars(item)
        case ast.Subscript(value=ast.Name() as array):
            yield array
        case ast.Call(ast.Attribute(ast.Name() as array, method)) if method in _GIVES_A_SCALAR:
            yield array


def _variables(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Name):
        yield node.id
    elif getattr(node, "attr", "") not in _NO_VALUES and called_name(node) != "len":
        for child in ast.iter_child_nodes(node):
            yield from _variables(child)

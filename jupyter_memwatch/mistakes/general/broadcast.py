"""Two shapes that broadcast to one far larger than either."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from itertools import combinations

from jupyter_memwatch.mistakes.axes import Axes, Tracer, size_of
from jupyter_memwatch.mistakes.base import Blame, Diagnosis
from jupyter_memwatch.mistakes.example import Example, array
from jupyter_memwatch.mistakes.site import Site
from jupyter_memwatch.peaks.steps import ARRAY
from jupyter_memwatch.source.names import all_nodes, uses, words
from jupyter_memwatch.source.replace import as_operand

_Y, _COLUMN = array(8000), array(8000, 1)
EXAMPLES = [
    Example("error = y - guess", "error = y - guess.ravel()", y=_Y, guess=_COLUMN),
    Example("error = (y - 2 * guess) ** 2", "(y - (2 * guess).ravel())", y=_Y, guess=_COLUMN),
    Example("gaps = y[:, None] - y", "", y=_Y),  # its author asked for every pair
    Example("twice = y + y", None, y=_Y),
    Example("error = y - guess", None, y=array(80), guess=array(80, 1)),  # too small to be the peak
]

_FAR_LARGER, _WIDEST = 10, 16  # times the larger operand, and bytes a value
_ADDS_AN_AXIS = ("None", "newaxis", "reshape", "expand_dims", "unsqueeze", "matrix")
_WITH_RAVEL = {ARRAY, "torch.Tensor"}
_BROADCASTS = words("""
    add subtract multiply divide true_divide power hypot maximum minimum where isclose allclose equal
    not_equal less greater logical_and logical_or
""")

_Sides = tuple[ast.expr, ast.expr]
_Found = tuple[_Sides, list[tuple[int, ...]], tuple[int, ...]]  # with their shapes, and the result's


def check(site: Site) -> Iterator[Diagnosis]:
    if not site.peak:
        return
    tracer = site.tracer()
    pairs = [pair for node in all_nodes(site.node) for pair in _operands(node, tracer)]
    traced = ((sides, [tracer.axes(one) for one in sides], tracer.broadcast(sides)) for sides in pairs)
    found = [
        (sides, list(map(_shape, operands)), _shape(result))
        for sides, operands, result in traced
        if result and _is_the_peak(site, result, operands)
    ]
    for sides, shapes, result in found[:1] or _by_the_request(site, tracer, pairs):
        suggestions = [
            site.suggest(
                "If each value is meant to meet its own partner, flatten the column",
                site.replace(side, f"{as_operand(site.statement, side)}.ravel()"),
            )
            for side, own, other in zip(sides, shapes, shapes[::-1], strict=True)
            if len(other) == 1 and own == (*other, 1) and _can_be_flattened(site, side)
        ]
        cause = f"Shapes {shapes[0]} and {shapes[1]} broadcast to {result}."
        in_blocks = site.suggest(
            "If you mean every pair, work through the rows in blocks, and keep only what you need"
        )
        yield Diagnosis(cause, [*suggestions, in_blocks], Blame.WASTE, kind="blowup")


def _operands(node: ast.AST, tracer: Tracer) -> Iterator[_Sides]:
    match node:
        case ast.BinOp(left, operator, right) if not isinstance(operator, ast.MatMult):
            yield left, right
        case ast.Compare(left, _, [right]):
            yield left, right
        case ast.Call(func=ast.Attribute(ast.Name(module), name), args=given):
            yield from combinations(given[:3], 2) if module in tracer.modules and name in _BROADCASTS else ()


def _is_the_peak(site: Site, result: Axes, operands: Sequence[Axes | None]) -> bool:
    values = size_of(result)
    is_known = all(axis.length for axes in operands for axis in axes or ())
    is_as_large = values <= 1.1 * site.rise <= 4 * _WIDEST * values or (
        site.has_failed and values >= site.rise / _WIDEST
    )
    return is_known and is_as_large and values >= _FAR_LARGER * max(size_of(one or ()) for one in operands)


def _by_the_request(site: Site, tracer: Tracer, pairs: Sequence[_Sides]) -> list[_Found]:
    """Where an operator asked for n by n, and one side is a row of n, the other can only be a column."""
    shape = site.asked_shape or ()
    if len(shape) != 2 or shape[0] != shape[1] or not (site.peak and site.peak.operator) or site.peak.call:
        return []
    row, column = shape[:1], (shape[0], 1)
    found: list[_Found] = []
    for sides in pairs:
        is_row = [_shape(tracer.axes(one)) == row for one in sides]
        if sum(is_row) == 1 and not isinstance(sides[is_row[0]], ast.Constant | ast.Name):
            found.append((sides, [row if one else column for one in is_row], shape))
    return found if _is_inside_the_rest(found, pairs) else []


def _is_inside_the_rest(found: Sequence[_Found], pairs: Sequence[_Sides]) -> bool:
    """Tell whether no other operator ran before it, which might have been the one that asked."""
    return len(found) == 1 and all(
        sides is found[0][0] or any(found[0][0][0] in all_nodes(one) for one in sides) for sides in pairs
    )


def _can_be_flattened(site: Site, side: ast.expr) -> bool:
    """Only numpy's and torch's arrays have `ravel`, and whoever adds an axis by hand means it."""
    types = {site.data[name].type for name in uses(side).now if name in site.data}
    is_plain = not isinstance(side, ast.Name) or types <= _WITH_RAVEL
    is_other = any(one.startswith(("tensorflow.", "numpy.matrix", "scipy.")) for one in (*types, *site.calls))
    return is_plain and not is_other and not any(map(site.code(side).__contains__, _ADDS_AN_AXIS))


def _shape(axes: Axes | None) -> tuple[int, ...]:
    return tuple(axis.length for axis in axes or ())

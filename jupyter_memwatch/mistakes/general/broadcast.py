"""Two shapes that broadcast to one far larger than either."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator
from itertools import zip_longest

from jupyter_memwatch.libraries import adapter_for
from jupyter_memwatch.mistakes.base import Blame, Diagnosis
from jupyter_memwatch.mistakes.example import Example
from jupyter_memwatch.mistakes.site import Site
from jupyter_memwatch.text import format_size

_COLUMN = "y = np.ones(900); guess = y[:, None]"
EXAMPLES = [
    Example("error = y - guess", "error = y - guess.ravel()", live=_COLUMN),
    Example("gaps = y[:, None] - y", "", live=_COLUMN),
    Example("twice = y + y", None, live=_COLUMN),
]

_FAR_LARGER = 20
_FLATTEN = "If each value is meant to meet its own partner, flatten the column"
_CHUNKS = "If you do mean every pair, work through the rows in chunks, and keep only what you need of each"


def check(site: Site) -> Iterator[Diagnosis]:
    for node in ast.walk(site.node) if site.peak and site.peak.call is None else ():
        if not isinstance(node, ast.BinOp):
            continue
        left, right = _shape(site, node.left), _shape(site, node.right)
        result = tuple(map(max, zip_longest(left[::-1], right[::-1], fillvalue=1)))[::-1]
        if not (left and right) or math.prod(result) < _FAR_LARGER * max(math.prod(left), math.prod(right)):
            continue
        flattening = [
            site.suggest(_FLATTEN, site.replace(side, f"{site.code(side)}.ravel()"))
            for side, own, other in ((node.left, left, right), (node.right, right, left))
            if own == (*other, 1) and not isinstance(side, ast.Subscript)
        ]
        cause = f"Shapes {left} and {right} broadcast to {result}: {format_size(site.size)}."
        yield Diagnosis(cause, [*flattening, site.suggest(_CHUNKS)], Blame.WASTE, kind="blowup")


def _shape(site: Site, node: ast.expr) -> tuple[int, ...]:
    """Return the shape of a named array, also as `a[:, None]`; empty if unknown."""
    match node:
        case ast.Subscript(value=inner, slice=ast.Tuple(elts=parts)) if all(
            ast.unparse(part) in (":", "None", "np.newaxis") for part in parts
        ):
            lengths = iter(_shape(site, inner))
            shape = (*(next(lengths, 0) if ast.unparse(part) == ":" else 1 for part in parts), *lengths)
            return shape if all(shape) else ()
        case ast.Name(id=name) if site.statement.is_local(name):
            return next((one.shape or () for one in site.locals if one.name == name), ())
    adapter = adapter_for(type(value := site.live(node)))
    return adapter.values(value).shape if adapter.is_numpy else ()

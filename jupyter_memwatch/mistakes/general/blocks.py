"""Work that is done for all rows at once, where a block of rows at a time would give the same."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator

from jupyter_memwatch.mistakes.axes import size_of
from jupyter_memwatch.mistakes.base import Diagnosis, Suggestion
from jupyter_memwatch.mistakes.checks.chains import Chain, Piece, chains_from
from jupyter_memwatch.mistakes.example import Example, array
from jupyter_memwatch.mistakes.site import Site
from jupyter_memwatch.mistakes.writers.block_loop import BlockLoop
from jupyter_memwatch.source.names import all_nodes
from jupyter_memwatch.source.script import blocks_of

_P, _PAIRS, _CDIST = array(8000, 3), array(8000, 8000), "scipy.spatial.cdist"
EXAMPLES = [
    Example("near = cdist(P, P).argmin(1)", "[cdist(P[i : i + 300], P).argmin(1) for i in", _CDIST, P=_P),
    Example(
        "D = cdist(P, P)  # peak\nnear = D.argmin(1)",
        "    D = cdist(P[i : i + 300], P)  # peak\n    near.append(D.argmin(1))\nnear = np.concatenate(",
        _CDIST,
        P=_P,
        D=_PAIRS,
    ),
    Example("total = np.exp(P @ P.T).sum()", "total = sum(np.exp(P[i : i + 300] @ P.T).sum() for i in", P=_P),
    Example("D = cdist(P, P)", "", _CDIST, P=_P, D=_PAIRS),  # all of it may be wanted
    Example("top = (P @ P.T).std()", None, P=_P),  # no join gives that
    Example("Z = minmax_scale(P).argmax(1)", None, "sklearn.minmax_scale", P=_P),
]

_MOST_PARTS = 8
_UNKNOWN_SHARE = 1 / 8  # of the rise, for a result whose size is not on record


def check(site: Site) -> Iterator[Diagnosis]:
    statement = site.statement
    if not site.peaks or blocks_of(site.node) or not (statement.is_editable and statement.starts_line):
        return
    longest = next(filter(None, (_first(site, parts) for parts in range(_MOST_PARTS, 0, -1))), None)
    if suggestions := list(filter(None, (longest, _first(site, 0)))) or list(_advice(site)):
        yield Diagnosis("", suggestions)


def _first(site: Site, parts: int) -> Suggestion | None:
    return next(filter(None, (_suggestion(site, chain) for chain in chains_from(site, parts))), None)


def _suggestion(site: Site, chain: Chain) -> Suggestion | None:
    if not any(_is_where_it_rose(site, one) for one in chain.pieces):
        return None
    loop, lines = BlockLoop(site, chain), [one.at for one in chain.pieces]
    # Parts and their concatenation are alive together.
    whole = sum(_size(site, one) * (1 if loop.fills(one) else 2) for one in chain.results)
    smaller = {one.name: one.at for one in chain.parts} | loop.narrowed
    first = chain.pieces[0].axis.cuts[0]
    text = f"Work through {'the random draws' if first.is_count else first.name} in blocks"
    text += f", so that {chain.parts[0].name} is never whole" if chain.parts else ""
    is_sure = all(one.axis.is_sure and site.knows(one.at, smaller) for one in chain.pieces)
    runs = is_sure and all(one.made or _has_shape(one) for one in chain.results)
    runs = runs and _explains_the_request(site)
    return site.guess("blocks", text, site.price(lines, smaller, leaves=whole), loop.changes, runs=runs)


def _is_where_it_rose(site: Site, piece: Piece) -> bool:
    """Tell whether an expression has the call that took the memory, or values that are large enough to."""
    own, parts = site.at(piece.at), [one for one in all_nodes(piece.node) if isinstance(one, ast.expr)]
    tracer = own.tracer()
    made = [tracer.axes(one) or () for one in parts if not isinstance(one, ast.Name)]
    if any(axes and not all(axis.length for axis in axes) for axes in made) or piece.node is getattr(
        piece.at.node, "value", None
    ):
        return True
    return 3 * 8 * sum(map(size_of, made)) >= own.rise > 0


def _explains_the_request(site: Site) -> bool:
    """Tell whether the shapes that were followed lead to what was refused. If not, one of them is wrong."""
    tracer = site.tracer()
    made = (tracer.axes(one) or () for one in all_nodes(site.node) if isinstance(one, ast.expr))
    asked = math.prod(site.asked_shape or ())
    return any(size_of(axes) >= asked or not all(axis.length for axis in axes) for axes in made)


def _has_shape(piece: Piece) -> bool:
    return piece.is_total or all(axis.length for axis in piece.axes)


def _size(site: Site, piece: Piece) -> float:
    if piece.made or not _has_shape(piece):
        return piece.bytes if piece.made else _UNKNOWN_SHARE * site.rise
    width = 1 if isinstance(piece.node, ast.Compare) else 4 if "32" in ast.unparse(piece.node)[-12:] else 8
    return 0 if piece.is_total else width * size_of(piece.axes) / (piece.axis.length if piece.join else 1)


def _advice(site: Site) -> Iterator[Suggestion]:
    axes = site.tracer().axes(site.assignment[1]) if site.assignment and site.is_blowup else None
    if site.assignment and axes and axes[0].cuts and axes[0].is_sure and not axes[0].cuts[0].is_count:
        name, data = site.assignment[0], axes[0].cuts[0].name
        yield site.suggest(
            f"If you need only a part of {name}, or a figure for each row, work through {data} in blocks"
        )

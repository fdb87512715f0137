"""`.values` on a frame of mixed columns, which makes an object of each value."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from jupyter_memwatch.mistakes.base import Diagnosis, Effect, Safety, rewrite
from jupyter_memwatch.mistakes.example import TABLE, Example
from jupyter_memwatch.mistakes.site import Site
from jupyter_memwatch.peaks.steps import FRAME
from jupyter_memwatch.source.liveness import root_name
from jupyter_memwatch.source.replace import as_operand, has_comment

EXAMPLES = [
    Example("X = df.values.astype('float32')", "df.to_numpy(dtype='float32', copy=True)", df=TABLE),
    Example("X = df.values.astype(str)", None, df=TABLE),
]

_COPIES = 2  # of the frame, that the statement still makes: a selection of it, and the array


def check(site: Site) -> Iterator[Diagnosis]:
    line = site.statement
    for node in site.parts_at_peak():
        match node:
            case ast.Call(ast.Attribute(ast.Attribute(frame, "values"), "astype"), [dtype], []):
                name = root_name(frame)
            case _:
                continue
        cuts = {
            (placed.index, "objects"): _saving(placed.rise, values[name].bytes)
            for placed, values in site.peaks
            if name in values and values[name].type == FRAME
        }
        if cuts and "float" in ast.unparse(dtype) and not has_comment(line, node):
            code = f"{as_operand(line, frame)}.to_numpy(dtype={site.code(dtype)}, copy=True)"
            text, change = f"Convert {name} to an array in one step", site.replace(node, code)
            # Its order in memory may differ, and so a sum's last digit.
            suggestion = rewrite(line, "to_numpy", text, Safety.UNSURE, Effect(cuts=cuts), change)
            yield Diagnosis("`.values` makes one array, which `astype` then copies.", [suggestion])


def _saving(rise: int, frame: int) -> int:
    """Estimate the saving. An object and a pointer to it take four times what the number does."""
    return min(4 * frame, max(0, rise - _COPIES * frame))

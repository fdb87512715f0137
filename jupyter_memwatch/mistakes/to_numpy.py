"""Converts a frame to an array in one step. On mixed columns, `.values` makes an object of each value."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from jupyter_memwatch.mistakes.base import Edit, Effect, Safety, as_operand, has_comment, replacing, rewriting
from jupyter_memwatch.mistakes.evidence import Evidence
from jupyter_memwatch.peaks.steps import FRAME
from jupyter_memwatch.source.liveness import root_name
from jupyter_memwatch.source.names import surely_run
from jupyter_memwatch.source.script import blocks_of

_COPIES = 2  # of the frame, that the statement still makes: a selection of it, and the array


def propose(evidence: Evidence) -> Iterator[Edit]:
    for visit in evidence.visits:
        for line, values in dict(visit.stack).items():
            for node in surely_run(line.node) if line.is_editable and not blocks_of(line.node) else ():
                match node:
                    case ast.Call(ast.Attribute(ast.Attribute(frame, "values"), "astype"), [dtype], []):
                        value = values.get(root_name(frame))
                    case _:
                        continue
                if (
                    value
                    and value.type == FRAME
                    and "float" in ast.unparse(dtype)
                    and not has_comment(line, node)
                ):
                    code = f"{as_operand(line, frame)}.to_numpy(dtype={line.cell.code(dtype)}, copy=True)"
                    yield Edit(
                        kind="to_numpy",
                        summary=f"Convert {root_name(frame)} to an array in one step",
                        safety=Safety.UNSURE,  # its order in memory may differ, and so a sum's last digit
                        at=line,
                        replacements=[replacing(line, node, code)],
                        effect=Effect(cuts={(visit.index, "objects"): _saving(visit.rise, value.bytes)}),
                        claims=rewriting(line),
                    )


def _saving(rise: int, frame: int) -> int:
    """An object and a pointer to it take four times what the number does."""
    return min(4 * frame, max(0, rise - _COPIES * frame))

"""Feeds Keras through batches(), so that it doesn't copy the whole data set."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping

from jupyter_memwatch.mistakes.base import (
    Edit,
    Effect,
    Safety,
    adding_beside,
    as_operand,
    as_value,
    has_comment,
    lines_before,
    replacing,
    rewriting,
)
from jupyter_memwatch.mistakes.evidence import Evidence, Visit
from jupyter_memwatch.model import Value
from jupyter_memwatch.peaks.steps import ARRAY, FRAME, LARGE
from jupyter_memwatch.source.liveness import root_name
from jupyter_memwatch.source.names import called_name, stored, surely_run
from jupyter_memwatch.source.script import Script, Statement, blocks_of

_IMPORT = "from jupyter_memwatch import batches"
_UNFIT = {None, "sample_weight", "steps", "steps_per_epoch", "validation_steps", "validation_batch_size"}


def propose(evidence: Evidence) -> Iterator[Edit]:
    found: dict[tuple[Statement, ast.Call], dict[Visit, float]] = {}
    for visit in evidence.visits:
        for line, values in visit.stack:
            if line.is_editable and line.starts_line and not blocks_of(line.node):
                for call in surely_run(line.node):
                    if isinstance(call, ast.Call) and (size := _copied(call, visit, values)):
                        found.setdefault((line, call), {})[visit] = size
    for (statement, call), sizes in found.items():
        if edit := _edit(evidence.script, statement, call, sizes):
            yield edit


def _copied(call: ast.Call, visit: Visit, values: Mapping[str, Value]) -> float:
    """What Keras copies at this call, or 0 if it is no such call."""
    arguments = _arguments(call)
    if called_name(call) not in ("fit", "evaluate", "predict") or "x" not in arguments:
        return 0
    model, data = values.get(root_name(call.func)), values.get(getattr(arguments["x"], "id", ""))
    is_keras = (visit.step.call or "").startswith("keras") or (model and model.type.startswith("keras."))
    if not is_keras or data is None or data.type not in (ARRAY, FRAME) or data.visible < LARGE:
        return 0
    return data.visible * (1.5 if data.dtype == "float64" else 2)


def _arguments(call: ast.Call) -> dict[str, ast.expr]:
    names = ("x",) if called_name(call) == "predict" else ("x", "y")
    is_plain = len(call.args) <= len(names) and not any(isinstance(one, ast.Starred) for one in call.args)
    if not is_plain or any(one.arg in _UNFIT for one in call.keywords):
        return {}
    return dict(zip(names, call.args, strict=False)) | {one.arg or "": one.value for one in call.keywords}


def _edit(script: Script, statement: Statement, call: ast.Call, sizes: dict[Visit, float]) -> Edit | None:
    nodes, method = _arguments(call), called_name(call)
    is_imported = any(ast.unparse(one.node) == _IMPORT for one in script.top[: statement.position])
    binders = (
        node for node in script.statements if "batches" in stored(node) and _IMPORT not in ast.unparse(node)
    )
    if has_comment(statement, call) or any(binders):
        return None
    code = {name: as_value(statement, node) for name, node in nodes.items()}
    data = [code.pop(name) for name in ("x", "y") if name in code]
    options = [f"batch_size={code.pop('batch_size')}"] if "batch_size" in code else []
    shuffle = []
    if method == "fit":
        asked = code.get("shuffle", "True")
        order = {"True": '"keras"', "False": "False"}.get(asked, f'"keras" if {asked} else False')
        shuffle = [f"shuffle={order}"]
        code["shuffle"] = "False"  # or Keras would also draw the batches in a random order
    if not _can_repeat(nodes.get("shuffle"), bool) or not _can_repeat(nodes.get("batch_size"), int):
        return None
    lines = [] if is_imported else [_IMPORT]
    if "validation_split" in code:
        is_simple = all(isinstance(nodes[name], ast.Name) for name in ("x", "y") if name in nodes)
        if not is_simple or "validation_data" in code or script.mentions(r"\bn_fit\b(?! = int\(len|:\]|\])"):
            return None
        code.pop("validation_split")
        lines.append(f"n_fit = int(len({data[0]}) * (1 - {_share(statement, nodes['validation_split'])}))")
        code["validation_data"] = _batches(*(f"{one}[n_fit:]" for one in data), *options)
        data = [f"{one}[:n_fit]" for one in data]
    elif isinstance(held_out := nodes.get("validation_data"), ast.Tuple) and len(held_out.elts) == 2:
        code["validation_data"] = _batches(*(as_value(statement, one) for one in held_out.elts), *options)
    arguments = [_batches(*data, *options, *shuffle), *(f"{name}={value}" for name, value in code.items())]
    rewritten = f"{as_operand(statement, call.func)}({', '.join(arguments)})"
    return Edit(
        kind="batches",
        summary=f"Give {ast.unparse(nodes['x'])} to {method}() a batch at a time",
        safety=Safety.UNSURE,
        at=statement,
        replacements=[lines_before(statement, *lines), replacing(statement, call, rewritten)],
        effect=Effect(
            cuts={
                (visit.index, "batches"): visit.rise if visit.step.ran_out else size
                for visit, size in sizes.items()
            }
        ),
        claims=rewriting(statement),
        needs=adding_beside(statement),
        may_slow=True,
    )


def _can_repeat(node: ast.expr | None, kind: type) -> bool:
    """Tell whether an argument suits batches(), and can be evaluated twice."""
    if isinstance(node, ast.Constant):
        return type(node.value) is kind
    return node is None or not any(isinstance(part, ast.Call | ast.NamedExpr) for part in ast.walk(node))


def _share(statement: Statement, node: ast.expr) -> str:
    return statement.cell.code(node) if isinstance(node, ast.Constant) else as_operand(statement, node)


def _batches(*arguments: str) -> str:
    return f"batches({', '.join(arguments)})"

"""Rewrites a call of fit, evaluate or predict, so that batches() feeds it. The results stay the same."""

from __future__ import annotations

import ast
from collections.abc import Collection

from jupyter_memwatch.source.names import called_name, stored
from jupyter_memwatch.source.replace import (
    Replacement,
    as_operand,
    as_value,
    has_comment,
    lines_before,
    replacing,
)
from jupyter_memwatch.source.script import Script, Statement
from jupyter_memwatch.training.calls import IMPORT_BATCHES

_PARAMETERS = {
    "fit": ("x", "y", "batch_size", "epochs", "verbose", "callbacks", "validation_split", "validation_data"),
    "evaluate": ("x", "y", "batch_size", "verbose"),
    "predict": ("x", "batch_size", "verbose"),
}
_UNFIT = {"sample_weight", "steps", "steps_per_epoch", "validation_steps"}
_OTHER_N_FIT = r"\bn_fit\b(?! = int\(len|:\]|\])"


def arguments_of(call: ast.Call) -> dict[str, ast.expr]:
    """Return the arguments by name, or none unless it is a plain call of one of the three methods."""
    names = _PARAMETERS.get(called_name(call), ())
    is_plain = len(call.args) <= len(names) and not any(isinstance(one, ast.Starred) for one in call.args)
    given = dict(zip(names, call.args, strict=False)) | {one.arg or "": one.value for one in call.keywords}
    given = {name: node for name, node in given.items() if getattr(node, "value", 0) is not None}
    return given if names and is_plain and "x" in given and "" not in given else {}


def with_arguments(statement: Statement, call: ast.Call, code: dict[str, str]) -> Replacement:
    arguments = [text if name in ("x", "y") else f"{name}={text}" for name, text in code.items()]
    return replacing(statement, call, f"{as_operand(statement, call.func)}({', '.join(arguments)})")


def through_batches(
    script: Script, statement: Statement, call: ast.Call, listed: Collection[str] = (), unpacks: bool = False
) -> list[Replacement]:
    """Return no replacements if batches() can't express the call.

    A running call shows more than its source. `listed` says which of x and y is a list of arrays, and
    `unpacks` that validation_data names a pair of arrays.
    """
    nodes = arguments_of(call)
    binders = [one for one in script.statements.values() if "batches" in stored(one.node)]
    imports = [one for one in binders if ast.unparse(one.node) == IMPORT_BATCHES]
    can_repeat = _can_repeat(nodes.get("shuffle"), bool) and _can_repeat(nodes.get("batch_size"), int)
    is_fit = nodes and not _UNFIT & nodes.keys() and can_repeat and binders == imports
    if not is_fit or has_comment(statement, call) or not statement.starts_line:
        return []

    def batches(data: list[ast.expr], *options: str, rows: str = "") -> str:
        parts = [_part(statement, node, rows, name in listed) for name, node in zip("xy", data, strict=False)]
        return f"batches({', '.join([*parts, *options])})"

    is_imported = any(not one.parent and one.position < statement.position for one in imports)
    lines, rows = [] if is_imported else [IMPORT_BATCHES], ""
    data = [nodes.pop(name) for name in ("x", "y") if name in nodes]
    code = {name: as_value(statement, node) for name, node in nodes.items()}
    size = [f"batch_size={code.pop('batch_size')}"] if "batch_size" in code else []
    if called_name(call) == "fit":
        asked = code.get("shuffle", "True")
        code["shuffle"] = "False"  # or Keras would shuffle the batches too
        order = {"True": '"keras"', "False": "False"}.get(asked, f'"keras" if {asked} else False')
    other_size, held_out = code.pop("validation_batch_size", None), nodes.get("validation_data")
    held_out_size = [f"batch_size={other_size}"] if other_size else size
    if (share := code.pop("validation_split", None)) and "validation_data" not in code:
        leaves = [leaf for node in data for leaf in leaves_of(node)]
        if not all(isinstance(one, ast.Name) for one in leaves) or script.mentions(_OTHER_N_FIT):
            return []
        share = share if isinstance(nodes["validation_split"], ast.Constant | ast.Name) else f"({share})"
        lines.append(f"n_fit = int(len({statement.cell.code(leaves[0])}) * (1 - {share}))")
        code["validation_data"], rows = batches(data, *held_out_size, rows="[n_fit:]"), "[:n_fit]"
    elif isinstance(held_out, ast.Tuple | ast.List) and len(held_out.elts) == 2:
        code["validation_data"] = batches(held_out.elts, *held_out_size)
    elif held_out and unpacks and not listed:
        code["validation_data"] = batches([], f"*{as_operand(statement, held_out)}", *held_out_size)
    elif held_out and held_out_size is not size:
        return []
    fed = batches(data, *size, *([f"shuffle={order}"] if called_name(call) == "fit" else []), rows=rows)
    return [lines_before(statement, *lines), with_arguments(statement, call, {"x": fed, **code})]


def _part(statement: Statement, node: ast.expr, rows: str, is_list: bool = False) -> str:
    """Write x or y for batches(), which reads a list as samples where Keras reads it as several inputs."""
    parts = [as_value(statement, leaf) + rows for leaf in leaves_of(node)]
    if isinstance(node, ast.Dict) and all(node.keys):
        keys = (statement.cell.code(key) for key in node.keys if key)
        return "{" + ", ".join(f"{key}: {part}" for key, part in zip(keys, parts, strict=True)) + "}"
    if isinstance(node, ast.Tuple | ast.List):
        return f"({', '.join(parts)}{',' * (len(parts) == 1)})"
    return f"tuple({parts[0]})" if is_list else parts[0]


def leaves_of(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.Dict) and all(node.keys):
        return node.values
    return node.elts if isinstance(node, ast.Tuple | ast.List) else [node]


def _can_repeat(node: ast.expr | None, kind: type) -> bool:
    """Tell whether an argument suits batches(), and can be evaluated twice."""
    if isinstance(node, ast.Constant):
        return type(node.value) is kind
    return node is None or not any(isinstance(part, ast.Call | ast.NamedExpr) for part in ast.walk(node))

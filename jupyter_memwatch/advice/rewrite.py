"""The user's own call of fit, evaluate or predict, rewritten as the one to run instead."""

from __future__ import annotations

import ast
import warnings
from contextlib import nullcontext

from jupyter_memwatch.advice.calls import Call

MAX_SOURCE_LENGTH = 200_000
IMPORT_BATCHES = "from jupyter_memwatch import batches"

Arguments = dict[str, ast.expr]

_PARAMETERS = {
    "fit": (
        *("x", "y", "batch_size", "epochs", "verbose", "callbacks", "validation_split", "validation_data"),
        *("shuffle", "class_weight", "sample_weight", "initial_epoch", "steps_per_epoch"),
    ),
    "evaluate": ("x", "y", "batch_size", "verbose", "sample_weight", "steps", "callbacks"),
    "predict": ("x", "batch_size", "verbose", "steps", "callbacks"),
}


def parse(source: str) -> ast.Module | None:
    try:
        # A bad escape would be warned of a second time.
        with warnings.catch_warnings() if "\\" in source else nullcontext():
            if "\\" in source:
                warnings.simplefilter("ignore")
            return ast.parse(source) if len(source) <= MAX_SOURCE_LENGTH else None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def through_batches(call: Call) -> str | None:
    """The call with its arrays fed by batches(); None if batches() can't express it."""
    written = _written(call)
    if written is None or call.legacy or call.weighted:
        return None
    method, arguments = written
    data = [_as_tuple(arguments.pop(name), name in call.listed) for name in ("x", "y") if name in arguments]
    options = {"batch_size": arguments.pop("batch_size")} if "batch_size" in arguments else {}
    lines = [IMPORT_BATCHES, ""]

    split = arguments.pop("validation_split", None)
    held_out: list[ast.expr] | None = None
    if (given := arguments.pop("validation_data", None)) is not None:
        if isinstance(given, ast.Tuple | ast.List):
            held_out = [
                _as_tuple(part, key in call.listed) for key, part in zip("xy", given.elts, strict=False)
            ]
        elif call.validation and call.listed:
            return None
        elif call.validation:
            held_out = [ast.Starred(given)]
        else:
            arguments["validation_data"] = given
    elif split is not None and call.arrays:
        if len(call.arrays) != sum(len(_leaves(part)) for part in data):
            return None  # a name stands for several arrays, which one slice would not cut
        first = ast.unparse(_leaves(data[0])[0])
        lines.append(f"n_train = int(len({first}) * (1 - {_operand(split)}))")
        held_out = [_sliced(part, "n_train:") for part in data]
        data = [_sliced(part, ":n_train") for part in data]
    if held_out is not None:
        size = arguments.pop("validation_batch_size", None)
        arguments["validation_data"] = _batches(held_out, {"batch_size": size} if size else options)

    if call.kind == "fit":
        options = {**options, "shuffle": arguments.get("shuffle", ast.Constant(True))}
    return "\n".join([*lines, _render(method, {"x": _batches(data, options), **arguments})])


def with_batch_size(call: Call, size: int) -> str | None:
    written = _written(call)
    if written is None or not call.arrays:
        return None
    method, arguments = written
    return _render(method, {**arguments, "batch_size": ast.Constant(size)})


def _written(call: Call) -> tuple[str, Arguments] | None:
    """All up to the bracket, and each argument: from the source, or else by the notebook's names."""
    nodes = list(ast.walk(parse(call.source) or ast.Pass()))
    found = [
        node
        for node in nodes
        if isinstance(node, ast.Call)
        and isinstance(node.func, ast.Attribute)
        and node.func.attr == call.kind
        and node.lineno <= call.line <= (node.end_lineno or 0)
    ]
    if len(found) == 1:
        node, parameters = found[0], _PARAMETERS[call.kind]
        if any(isinstance(value, ast.Starred) for value in node.args) or len(node.args) > len(parameters):
            return None
        named = {keyword.arg or "**": keyword.value for keyword in node.keywords}
        arguments = dict(zip(parameters, node.args, strict=False)) | named
        arguments = {name: value for name, value in arguments.items() if ast.unparse(value) != "None"}
        usable = "x" in arguments and "**" not in arguments
        targets = next((n.targets for n in nodes if isinstance(n, ast.Assign) and n.value is node), [])
        return (" = ".join(map(ast.unparse, [*targets, node.func])), arguments) if usable else None
    names = [array.name for array in call.arrays if array.name]
    if not call.model or len(names) != len(call.arrays) or len(names) != (1 if call.kind == "predict" else 2):
        return None
    arguments = {key: ast.Name(name) for key, name in zip("xy", names, strict=False)}
    return f"{call.model}.{call.kind}", arguments | {"batch_size": ast.Constant(call.batch_size)}


def _render(method: str, arguments: Arguments) -> str:
    parts = [ast.unparse(arguments[name]) for name in ("x", "y") if name in arguments]
    parts += [f"{name}={ast.unparse(value)}" for name, value in arguments.items() if name not in ("x", "y")]
    line = f"{method}({', '.join(parts)})"
    return line if len(line) <= 88 else "\n".join([f"{method}(", *(f"    {part}," for part in parts), ")"])


def _batches(data: list[ast.expr], options: Arguments) -> ast.expr:
    return ast.Call(ast.Name("batches"), data, [ast.keyword(name, value) for name, value in options.items()])


def _as_tuple(node: ast.expr, listed: bool) -> ast.expr:
    """Keras reads a list as several inputs, and batches() as samples."""
    if isinstance(node, ast.List):
        return ast.Tuple(node.elts)
    return ast.Call(ast.Name("tuple"), [node], []) if listed else node


def _leaves(node: ast.expr) -> list[ast.expr]:
    return node.elts if isinstance(node, ast.Tuple) else node.values if isinstance(node, ast.Dict) else [node]


def _sliced(node: ast.expr, rows: str) -> ast.expr:
    if isinstance(node, ast.Tuple):
        return ast.Tuple([_sliced(part, rows) for part in node.elts])
    if isinstance(node, ast.Dict):
        return ast.Dict(node.keys, [_sliced(part, rows) for part in node.values])
    return ast.Subscript(node, ast.Name(rows))


def _operand(node: ast.expr) -> str:
    return ast.unparse(node) if isinstance(node, ast.Name | ast.Constant) else f"({ast.unparse(node)})"

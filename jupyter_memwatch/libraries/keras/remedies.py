"""Code that makes a Keras call fit: the user's own call rewritten, and changes to the model."""

from __future__ import annotations

import ast
from collections.abc import Collection

from jupyter_memwatch.libraries.errors import Shortage
from jupyter_memwatch.libraries.keras.weights import Weights
from jupyter_memwatch.model import Gpu, Remedy
from jupyter_memwatch.source.parse import parse
from jupyter_memwatch.text import format_size
from jupyter_memwatch.training.calls import IMPORT_BATCHES, Call

_Arguments = dict[str, ast.expr]
Written = tuple[str, _Arguments]  # a call's text up to its opening bracket, and its arguments by name
_PARAMETERS = {
    "fit": (
        *("x", "y", "batch_size", "epochs", "verbose", "callbacks", "validation_split", "validation_data"),
        *("shuffle", "class_weight", "sample_weight", "initial_epoch", "steps_per_epoch"),
    ),
    "evaluate": ("x", "y", "batch_size", "verbose", "sample_weight", "steps", "callbacks"),
    "predict": ("x", "batch_size", "verbose", "steps", "callbacks"),
}


def through_batches(call: Call, written: Written | None, listed: Collection[str]) -> str | None:
    """The call with its arrays fed by batches(); None if batches() can't express it."""
    if written is None:
        return None
    method, arguments = written
    data = [_as_tuple(arguments.pop(name), name in listed) for name in ("x", "y") if name in arguments]
    options = {"batch_size": arguments.pop("batch_size")} if "batch_size" in arguments else {}
    lines = [IMPORT_BATCHES, ""]

    split = arguments.pop("validation_split", None)
    held_out: list[ast.expr] | None = None
    if (given := arguments.pop("validation_data", None)) is not None:
        if isinstance(given, ast.Tuple | ast.List):
            held_out = [_as_tuple(part, key in listed) for key, part in zip("xy", given.elts, strict=False)]
        elif call.validation and listed:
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


def with_batch_size(written: Written | None, size: int) -> str | None:
    if written is None:
        return None
    method, arguments = written
    return _render(method, {**arguments, "batch_size": ast.Constant(size)})


def as_written(call: Call, source: str, line: int) -> Written | None:
    """The call as the source has it, or else rebuilt from the notebook's names; None if neither works."""
    nodes = list(ast.walk(parse(source) or ast.Pass()))
    found = [
        node
        for node in nodes
        if isinstance(node, ast.Call)
        and isinstance(node.func, ast.Attribute)
        and node.func.attr == call.kind
        and node.lineno <= line <= (node.end_lineno or 0)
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


def _render(method: str, arguments: _Arguments) -> str:
    parts = [ast.unparse(arguments[name]) for name in ("x", "y") if name in arguments]
    parts += [f"{name}={ast.unparse(value)}" for name, value in arguments.items() if name not in ("x", "y")]
    line = f"{method}({', '.join(parts)})"
    return line if len(line) <= 88 else "\n".join([f"{method}(", *(f"    {part}," for part in parts), ")"])


def _batches(data: list[ast.expr], options: _Arguments) -> ast.expr:
    return ast.Call(ast.Name("batches"), data, [ast.keyword(name, value) for name, value in options.items()])


def _as_tuple(node: ast.expr, listed: bool) -> ast.expr:
    """Keras reads a list as several inputs, and batches() as samples."""
    if isinstance(node, ast.List):
        return ast.Tuple(node.elts)
    return ast.Call(ast.Name("tuple"), [node], []) if listed else node


def _leaves(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.Tuple):
        return node.elts
    return node.values if isinstance(node, ast.Dict) else [node]


def _sliced(node: ast.expr, rows: str) -> ast.expr:
    if isinstance(node, ast.Tuple):
        return ast.Tuple([_sliced(part, rows) for part in node.elts])
    if isinstance(node, ast.Dict):
        return ast.Dict(node.keys, [_sliced(part, rows) for part in node.values])
    return ast.Subscript(node, ast.Name(rows))


def _operand(node: ast.expr) -> str:
    return ast.unparse(node) if isinstance(node, ast.Name | ast.Constant) else f"({ast.unparse(node)})"


def mixed_precision(keras: str) -> Remedy:
    """`keras` is the line that imports Keras."""
    text = (
        "Mixed precision halves the activations. Set it, then build the model again, "
        'giving its last layer dtype="float32".'
    )
    return Remedy(text, f'{keras}\n\nkeras.mixed_precision.set_global_policy("mixed_float16")')


def smaller_batch(batch: int, shortage: Shortage, free: int | None) -> int:
    """A power of two, at most half of `batch`, at which the failed tensor, its gradient and input fit."""
    share = 0.5
    if free and shortage.size:
        share = min(share, free / (3 * shortage.size))
    return 1 << max(0, int(batch * share).bit_length() - 1)


def accumulate(model: str | None, steps: int, batch: int) -> Remedy:
    text = (
        f"With that smaller batch, gradient_accumulation_steps={steps} in the optimizer "
        f"still updates the weights once every {steps * batch} samples."
    )
    code = (
        "import keras\n\n"
        f'optimizer = getattr({model}.optimizer, "inner_optimizer", {model}.optimizer)\n'
        "saved = keras.optimizers.serialize(optimizer)\n"
        f'saved["config"]["gradient_accumulation_steps"] = {steps}\n'
        f'{model}.compile_from_config({{**{model}.get_compile_config(), "optimizer": saved}})'
    )
    return Remedy(text, code if model else None)


def smaller_model(weights: Weights, *, training: bool) -> Remedy:
    if not training:
        return Remedy(f"Use a smaller model. This one has {format_size(weights.weights)} of weights.")
    total = weights.weights + weights.gradients + weights.optimizer
    text = (
        f"Use a smaller model, or freeze layers. Before any activations this one takes {format_size(total)}: "
        f"{format_size(weights.weights)} of weights, {format_size(weights.gradients)} of gradients "
        f"and {format_size(weights.optimizer)} of optimizer state."
    )
    return Remedy(text)


def is_idle(gpu: Gpu) -> bool:
    now = gpu.now
    if gpu.total is None or now.device is None or gpu.lost:
        return False
    # TensorFlow reserves every card that it sees, so its own unused pool doesn't count as work.
    return now.device - now.cached < 0.1 * gpu.total


def mirror(keras: str, model: str | None, idle: Gpu) -> Remedy:
    text = (
        f"GPU {idle.index} is idle. MirroredStrategy splits each batch between the GPUs, "
        "though each still holds the whole model. Build and compile within its scope."
    )
    code = (
        f"{keras}\nimport tensorflow as tf\n\n"
        f"weights, compiled = {model}.get_weights(), {model}.get_compile_config()\n"
        "with tf.distribute.MirroredStrategy().scope():\n"
        f"    {model} = keras.models.clone_model({model})\n"
        f"    {model}.set_weights(weights)\n"
        f"    {model}.compile_from_config(compiled)"
    )
    return Remedy(text, code if model else None)

"""Keras's predict, whose output can be far larger than its input."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from jupyter_memwatch.mistakes.base import Blame, Diagnosis
from jupyter_memwatch.mistakes.example import Example
from jupyter_memwatch.mistakes.site import Site
from jupyter_memwatch.source.names import argument, calls_in, receiver
from jupyter_memwatch.source.replace import as_operand
from jupyter_memwatch.training.calls import arrays_in

_PREDICTS = "keras.Model.predict"
EXAMPLES = [
    Example(
        "best = net.predict(X).argmax(1)",
        "concatenate([net.predict_on_batch(X[i : i + 512]).argmax(1) for",
        _PREDICTS,
    ),
    Example(
        "p = net.predict(X)  # peak\ntop = np.max(p, axis=-1)", "[np.max(net.predict_on_batch(", _PREDICTS
    ),
    Example("p = net.predict(X)", "p = (net.predict_on_batch(X[i : i + 512]) for i in range(0,", _PREDICTS),
]


def check(site: Site) -> Iterator[Diagnosis]:
    call = site.call("keras", "predict") or site.call("tf_keras", "predict")
    model, data = (receiver(call), argument(call, 0, "x")) if call else (None, None)
    if not (call and model and data and site.calls and site.is_blowup):
        return
    if site.live(data) is not None and not arrays_in(site.live(data), {}):
        return  # a data set, whose size is unknown
    rows = as_operand(site.statement, data)
    chunk = f"{site.code(model)}.predict_on_batch({rows}[i : i + 512])"
    loop = f"for i in range(0, len({rows}), 512)"
    text, changes = "Loop over chunks of the output, and keep only what you need of each", []
    numpy = site.evidence.imports.alias("numpy", site.statement)
    if reduction := _reduction(site, call):
        text, (use, whole) = "Reduce each chunk as it comes", reduction
        each = site.statement.cell.code_with(use, whole, chunk)
        changes = [site.replace(use, f"{numpy or 'np'}.concatenate([{each} {loop}])")]
        changes += [] if numpy else [site.add_above("import numpy as np")]
        if whole is not call:
            changes.append(site.replace(site.node, f"# {site.code(whole)} is no longer kept"))
    elif site.assignment and site.assignment[1] is call:
        changes = [site.replace(call, f"({chunk} {loop})")]
    cause = f"predict keeps every batch's output, and then joins them: {site.against_inputs()}."
    cause += " A smaller batch size won't help."
    yield Diagnosis(cause, [site.suggest(text, *changes)], Blame.WASTE, kind="blowup")


def _reduction(site: Site, call: ast.Call) -> tuple[ast.Call, ast.expr] | None:
    """Return the call that reduces each row of the output, and the output in it, if that is its only use."""
    name = site.assignment[0] if site.assignment and site.assignment[1] is call else None
    block = ast.Module(list(site.statement.block), [])
    mentions = [node for node in ast.walk(block) if isinstance(node, ast.Name) and node.id == name]
    for use in calls_in(block, "argmax", "max", "mean", "sum"):
        is_function = site.evidence.imports.meaning(use.func, site.statement).startswith("numpy.")
        whole = argument(use, 0) if is_function else receiver(use)
        axis = argument(use, int(is_function), "axis")
        is_only_use = whole is call or (len(mentions) == 2 and whole in mentions and site.statement.ends_line)
        if whole and is_only_use and axis and ast.unparse(axis) in ("1", "-1"):
            return use, whole
    return None

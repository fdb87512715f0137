"""Finds out, by names alone, whether a value might reach a backward pass. When in doubt, it might."""

from __future__ import annotations

import ast
from collections.abc import Collection

from jupyter_memwatch.mistakes.evidence import Evidence
from jupyter_memwatch.source.liveness import may_change
from jupyter_memwatch.source.names import Function, called_name, outer_names, own_nodes, parameters, stored
from jupyter_memwatch.source.script import Statement, blocks_of

_BACKWARD = {"backward", "manual_backward", "grad", "jacobian", "attribute", "grad_fn", "requires_grad"}
_TRAINING = _BACKWARD | {"zero_grad", "fit", "train", "retain_grad", "requires_grad_"}
_DETACHING = ("item", "detach", "numpy", "tolist", "len", "float")
_CALLED_BY_TORCH = ("forward", "__call__", "__init__")


class Gradients:
    def __init__(self, evidence: Evidence) -> None:
        self._liveness = evidence.liveness
        self._statements = list(evidence.script.statements.values())
        # Code in another file may train, and so may the notebook's functions that do any of these.
        self._training = _TRAINING | evidence.imports.from_unknown
        functions = [one.node for one in self._statements if isinstance(one.node, Function)]
        while more := {one.name for one in functions if _mentions(one, self._training)} - self._training:
            self._training |= more

    def widest_without(self, statement: Statement) -> Statement | None:
        """Return the largest statement around this one, or its whole function, that needs no gradients."""
        widest = None
        for one in (statement, *statement.ancestors):
            if _mentions(one.node, self._training) or isinstance(one.node, ast.ClassDef):
                break
            if not self._escapes(one):
                widest = one
            if isinstance(one.node, Function):
                break
        return widest

    def reach_backward(self, names: set[str], start: Statement, seen: Collection[Statement] = ()) -> bool:
        """Tell whether these names' values may reach a backward pass. `seen` are the functions so far."""
        scope, tainted = start.scope, set(names)
        if scope and self._stores_outside(names, scope):
            return True
        in_scope = (other for other in self._statements if other.scope is scope)
        others = [other for other in in_scope if start not in (other, *other.ancestors)]
        while True:
            readers = [one for one in others if tainted & self._liveness.reads(*_own_parts(one.node))]
            grown = tainted.union(*(may_change(one.node) for one in readers if not _is_detached(one.node)))
            if grown == tainted:
                break
            tainted = grown
        if any(_mentions(part, self._training - {"fit"}) for one in readers for part in _own_parts(one.node)):
            return True
        is_returned = any(isinstance(one.node, ast.Return) and not _is_detached(one.node) for one in readers)
        return bool(is_returned and scope and self._result_escapes(scope, seen))

    def _escapes(self, unit: Statement) -> bool:
        """Tell whether what a statement or a function computes may be trained on afterwards."""
        node = unit.node
        if isinstance(node, Function):
            changed = {name for one in node.body for name in may_change(one)}
            return self._result_escapes(unit) or self._stores_outside(changed, unit)
        kinds = set(map(type, own_nodes([node])))
        if kinds & {ast.Yield, ast.YieldFrom}:
            return True
        if unit.scope and self._stores_outside(may_change(node), unit.scope):
            return True
        if unit.scope and ast.Return in kinds and self._result_escapes(unit.scope):
            return True
        live = {one for one in may_change(node) if self._liveness.is_live_after(one, unit)}
        return self.reach_backward(live, unit)

    def _stores_outside(self, names: set[str], scope: Statement) -> bool:
        """Tell whether a function puts values where other code may find them, in a notebook that trains."""
        function = scope.node
        if isinstance(function, Function):
            names = names - (stored(*function.body) - parameters(function) - outer_names(function))
        return bool(names) and any(_mentions(one.node, _BACKWARD | {"fit"}) for one in self._statements)

    def _result_escapes(self, function: Statement, seen: Collection[Statement] = ()) -> bool:
        """Tell whether a result may be trained on, as it may if only a library calls the function."""
        name = getattr(function.node, "name", "")
        callers = [
            one
            for one in self._statements
            if any(called_name(node) == name for part in _own_parts(one.node) for node in ast.walk(part))
        ]
        if not callers or function in seen or name in _CALLED_BY_TORCH or name == "training_step":
            return True
        for caller in callers:
            if any(_mentions(part, self._training) for part in _own_parts(caller.node)):
                return True
            if isinstance(caller.node, ast.Return) and caller.scope:
                if self._result_escapes(caller.scope, {*seen, function}):
                    return True
            elif self.reach_backward(may_change(caller.node), caller, {*seen, function}):
                return True
        return False


def _own_parts(node: ast.stmt) -> list[ast.AST]:
    """Return a simple statement, or the header of a compound one."""
    if not blocks_of(node):
        return [node]
    return [part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr | ast.withitem)]


def _mentions(node: ast.AST, words: set[str]) -> bool:
    for part in ast.walk(node):
        if isinstance(part, ast.Attribute) and part.attr in words:
            # `model.train()` only sets a mode, where `trainer.train()` trains.
            if part.attr != "train" or "train" in ast.unparse(part.value).lower():
                return True
        elif isinstance(part, ast.Call) and _callee(part) in words:
            return True
    return False


def _callee(call: ast.Call) -> str:
    """Return f for f(), and engine for engine.update()."""
    return getattr(getattr(call.func, "value", call.func), "id", "")


def _is_detached(node: ast.stmt) -> bool:
    return called_name(getattr(node, "value", node)) in _DETACHING

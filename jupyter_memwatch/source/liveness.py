"""Where each name is last used, at the top level and in functions.

A name is live where some path may still use it. It may be deleted only where it is not live, and is
sure to be bound even if every other name has been deleted at its own end.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from jupyter_memwatch.source import names
from jupyter_memwatch.source.imports import Imports
from jupyter_memwatch.source.names import (
    COMPUTED_NAME,
    EVERY_NAME,
    Function,
    called_name,
    free_uses,
    stored,
    uses,
)
from jupyter_memwatch.source.script import Script, Statement, blocks_of

Names = frozenset[str]
Loop = ast.For | ast.AsyncFor | ast.While

_NONE: Names = frozenset()
_NAME_START = re.compile(r"(?:(?<=@)[^\W\d]\w*|[^\W\d]\w*_)(?=[{%]|$)")
_JUMPS = (ast.Return, ast.Raise, ast.Break, ast.Continue)
# Any other context manager might swallow an exception, and so skip the rest of its block.
_PLAIN_CONTEXTS = {"open", "File", "ZipFile", "load", "open_dataset", "no_grad", "inference_mode", "device"}


@dataclass(frozen=True)
class Ending:
    """The last use of a name."""

    name: str
    after: Statement


class Liveness:
    def __init__(self, script: Script) -> None:
        self._script, self.imports = script, Imports(script)
        self._calls: dict[str, set[str]] = {}  # what calling each plain function uses
        self.pinned_globals = self._find_pinned_globals()
        self._pinned: dict[Statement | None, Names] = {None: self.pinned_globals}
        self._before: dict[ast.stmt, Names] = {}
        self._after: dict[ast.stmt, Names] = {}
        self._endings: dict[Statement, list[str]] = {}
        self._analyse([one.node for one in script.top])
        for statement in script.statements.values():
            if isinstance(node := statement.node, Function):
                self._pinned[statement] = frozenset(uses(*node.body).later | names.outer_names(node))
                self._analyse(node.body)

    def ending_after(self, statement: Statement) -> Sequence[str]:
        """Return the names that may be deleted after a statement, up to the next one that binds them."""
        return self._endings.get(statement, ())

    def is_pinned(self, name: str, statement: Statement) -> bool:
        """Tell whether code that can run at any time may use it."""
        pinned = self._pinned.get(statement.scope, {EVERY_NAME})
        if COMPUTED_NAME in pinned and name.startswith(self._name_starts):
            return True
        return _has(pinned, name)

    @property
    def has_unseen_readers(self) -> bool:
        """Tell whether code that is not in the cells, or text built at run time, may read variables."""
        return bool(self.imports.from_unknown) or COMPUTED_NAME in self.pinned_globals

    def is_within_cells(self, name: str, statement: Statement) -> bool:
        """Tell whether each cell that uses a global binds it first, even with a use after this statement."""
        if _has(self._read_across_cells, name):
            return False
        if statement.parent:  # an ending in a block follows a binding in that block
            return True
        before = statement.block[: statement.block.index(statement.node) + 1]
        return name not in self._live(before, frozenset([name]), _NONE, record=False)

    @cached_property
    def _read_across_cells(self) -> Names:
        cells = self._script.cells
        return _NONE.union(*(self._live(cell.body, _NONE, _NONE, record=False) for cell in cells))

    @cached_property
    def _name_starts(self) -> tuple[str, ...]:
        """Find the starts of names that text may be built from, such as ids_ in f"@ids_{year}"."""
        nodes = (node for one in self._script.top for node in ast.walk(one.node))
        texts = (node.value for node in nodes if isinstance(node, ast.Constant))
        return tuple({name for text in texts if isinstance(text, str) for name in _NAME_START.findall(text)})

    def is_live_before(self, name: str, statement: Statement) -> bool:
        return self.is_pinned(name, statement) or _has(self._before.get(statement.node, {name}), name)

    def is_live_after(self, name: str, statement: Statement) -> bool:
        return self.is_pinned(name, statement) or _has(self._after.get(statement.node, {name}), name)

    def reads(self, *nodes: ast.AST | None) -> Names:
        """Return what running this code uses, itself or through the plain functions that it calls."""
        return self.through_calls(uses(*nodes).now)

    def through_calls(self, start: Iterable[str]) -> Names:
        found = list(set(start))
        for name in found:
            found += self._calls.get(name, set()).difference(found)
        return frozenset(found)

    def _find_pinned_globals(self) -> Names:
        """Find the globals that functions read, since the user may call any function afterwards."""
        pinned = {EVERY_NAME} if self.imports.reach_the_notebook else set()
        for node in (one.node for one in self._script.top):
            pinned |= uses(node).later
            if isinstance(node, ast.FunctionDef) and _is_plain(node):
                self._calls.setdefault(node.name, set()).update(free_uses(node).now)
        for cell in self._script.cells:
            if not cell.body:  # it may be Python of a later version
                code = (line for line in cell.lines if not line.lstrip().startswith("#"))
                pinned |= names.may_use("\n".join(code))
        return self.through_calls(pinned)

    def _analyse(self, body: Sequence[ast.stmt]) -> None:
        self._live(body, _NONE, _NONE, record=True)
        self._find_endings(body)

    def _live(self, block: Sequence[ast.stmt], live: Names, jump: Names, *, record: bool) -> Names:
        """Return what is live before a block. `jump` is what is live where control may leave it early."""
        for node in reversed(block):
            after = live | jump if self._may_stop(node) else live
            live = self._live_before(node, after, jump, record=record)
            if record:
                self._before[node], self._after[node] = live, after
        return live

    def _live_before(self, node: ast.stmt, after: Names, jump: Names, *, record: bool) -> Names:
        if self._may_stop(node):
            return after | self.reads(node)
        if isinstance(node, ast.If):
            branches = (self._live(block, after, jump, record=record) for block in (node.body, node.orelse))
            return self.reads(node.test).union(*branches)
        if isinstance(node, Loop):
            header = self.reads(*[node.test] if isinstance(node, ast.While) else [node.iter, node.target])
            bound = _NONE if isinstance(node, ast.While) else _targets(node.target)
            head = after | header | self._live(node.orelse, after, jump, record=record)
            head |= self._live(node.body, _NONE, _NONE, record=False) - bound
            if record:
                self._live(node.body, head, head | jump, record=True)
            return head
        if isinstance(node, ast.With) and _is_plain_context(node):
            return self.reads(*node.items) | self._live(node.body, after, jump, record=record)
        if isinstance(node, _JUMPS) or (blocks_of(node) and not isinstance(node, Function | ast.ClassDef)):
            return after | jump | self.reads(node)
        return (after - _bound_by(node)) | self.reads(node)

    def _find_endings(self, block: Sequence[ast.stmt]) -> tuple[Names, Names]:
        """Return the names that are sure to be bound after the block, and those that it may unbind."""
        bound = unbound = _NONE
        for node in block:
            gained, lost = self._effect(node)
            if EVERY_NAME in lost:
                bound = _NONE
            bound, unbound = (bound - lost) | gained, unbound | lost
            if isinstance(node, _JUMPS) or self._may_stop(node):
                continue
            statement = self._script.statements[node]
            ended = {name for name in bound if not self.is_live_after(name, statement)}
            self._endings[statement] = sorted(ended)
            bound, unbound = bound - ended, unbound | ended
        return bound, unbound

    def _effect(self, node: ast.stmt) -> tuple[Names, Names]:
        if self._may_stop(node):
            return _NONE, self._unbound_by(node)
        if isinstance(node, ast.If | Loop):
            (first, lost), (second, more) = map(self._find_endings, (node.body, node.orelse))
            return first & second if isinstance(node, ast.If) else _NONE, lost | more | self._unbound_by(node)
        if isinstance(node, ast.With) and _is_plain_context(node):
            gained, lost = self._find_endings(node.body)
            return gained, lost | self._unbound_by(node)
        return _bound_by(node), self._unbound_by(node)

    def _unbound_by(self, node: ast.stmt) -> Names:
        return (self.reads(node) & {EVERY_NAME}) | _deleted_by(node)

    def _may_stop(self, node: ast.stmt) -> bool:
        statement = self._script.statements[node]
        return statement.parent is None and statement.cell.cell.may_stop


def _has(found: Names | set[str], name: str) -> bool:
    return name in found or EVERY_NAME in found


@names.once_for_each_node
def _deleted_by(statement: ast.stmt) -> Names:
    found: set[str] = set()
    for node in ast.walk(statement):
        found.update(*map(_deleted_by, names.timed(node)))
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Del):
            found.add(node.id)
        elif isinstance(node, ast.ExceptHandler) and node.name:
            found.add(node.name)
    return frozenset(found)


@names.once_for_each_node
def _is_plain(function: ast.FunctionDef) -> bool:
    yields = any(isinstance(node, ast.Yield | ast.YieldFrom) for node in names.own_nodes(function.body))
    return not function.decorator_list and not yields


def _is_plain_context(node: ast.With) -> bool:
    return all(called_name(item.context_expr) in _PLAIN_CONTEXTS for item in node.items)


def _targets(target: ast.expr) -> Names:
    if isinstance(target, ast.Tuple | ast.List):
        return _NONE.union(*map(_targets, target.elts))
    if isinstance(target, ast.Starred):
        return _targets(target.value)
    return frozenset([target.id]) if isinstance(target, ast.Name) else _NONE


def _bound_by(node: ast.stmt) -> Names:
    """Return the names that a simple statement is sure to bind."""
    if isinstance(node, ast.Assign):
        return _NONE.union(*map(_targets, node.targets))
    if isinstance(node, ast.AnnAssign | ast.AugAssign) and node.value:
        return _targets(node.target)
    inner = names.timed(node)
    return _bound_by(inner[0]) if len(inner) == 1 else _NONE


@names.once_for_each_node
def may_change(node: ast.stmt) -> set[str]:
    """Return the names that a statement binds, or whose objects it plainly adds to."""
    found = stored(node)
    for part in names.own_nodes([node]):
        if isinstance(part, ast.Subscript | ast.Attribute) and isinstance(part.ctx, ast.Store):
            found.add(root_name(part))
        elif isinstance(part, ast.Call) and called_name(part) in ("append", "extend", "update", "add"):
            found.add(root_name(part.func))
    return found - {""}


def root_name(node: ast.expr) -> str:
    """Return X for X.a[0].b(), or an empty string."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""

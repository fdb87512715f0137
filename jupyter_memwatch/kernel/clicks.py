"""A click waits behind the cells that are running. This checks that it still means what it did."""

from __future__ import annotations

import dis
import gc
from collections.abc import Collection, Sequence
from types import CodeType, ModuleType
from typing import Any

from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.heap import safe
from jupyter_memwatch.model import Cell
from jupyter_memwatch.rules.reach import own_functions
from jupyter_memwatch.source.later import names_used_by
from jupyter_memwatch.source.names import EVERY_NAME
from jupyter_memwatch.text import cell_name

_MEANWHILE = "ran while the click was waiting"
_OUTPUT = "Out"  # stands for the output history


class CellsSince:
    """Remembers the last cell to fail, and the last to mention each name."""

    def __init__(self) -> None:
        self._latest: Cell | None = None
        self._failed: Cell | None = None
        self._mentioned: dict[str, tuple[int, int | None]] = {}  # its serial and execution count

    def note(self, cell: Cell, names: Collection[str], *, left_an_output: bool) -> None:
        self._latest = cell
        self._failed = self._failed if cell.status == "ok" else cell
        for name in (*names, _OUTPUT) if left_an_output else names:
            self._mentioned[name] = cell.serial, cell.execution_count

    def check(self, seen: int, names: Sequence[str], namespace: dict[str, Any], *, deletes: bool) -> None:
        """Refuse if a cell that ended after the one with serial `seen` may have changed the value.

        The caller has compared the objects. That misses a value changed in place, which only a deletion
        would lose, and a new object at the old address, which only code that we can't follow puts there.
        """
        if self._latest is None or self._latest.serial <= seen:
            return
        if self._failed and self._failed.serial > seen:
            ending = "failed" if self._failed.status == "error" else "was interrupted"
            raise _refusal(f"{cell_name(self._failed.execution_count)} {ending} while the click was waiting")
        for name in names or [_OUTPUT]:
            for mention in (name, EVERY_NAME) if deletes else (EVERY_NAME,):
                serial, count = self._mentioned.get(mention, (0, None))
                if serial > seen:
                    raise _refusal(f"{cell_name(count)} {_MEANWHILE}, and may have changed {name}")
        used_since = (namespace.get(name) for name, (serial, _) in self._mentioned.items() if serial > seen)
        if not names or not any(map(_may_hold_code, used_since)):
            return
        for function in own_functions(gc.get_referrers(namespace), namespace):
            code = function.__code__
            used = names_used_by(code)
            changed = used if deletes or EVERY_NAME in used else _assigned_by(code)
            if name := next((name for name in names if {name, EVERY_NAME} & changed), ""):
                raise _refusal(f"a cell {_MEANWHILE}, and {code.co_name}() may have changed {name}")


def _may_hold_code(value: object) -> bool:
    """Tell whether using a value could run a function of the user's, as `time.sleep(5)` can't."""
    if safe.is_a(value, ModuleType):
        return safe.is_users_module(value)
    return value is not None and not safe.is_a(value, (int, float, str))


def _assigned_by(code: CodeType) -> frozenset[str]:
    own = (step.argval for step in dis.get_instructions(code) if step.opname == "STORE_GLOBAL")
    return frozenset(own).union(*(_assigned_by(one) for one in code.co_consts if type(one) is CodeType))


def _refusal(reason: str) -> Refusal:
    return Refusal.because(reason, "Look again, and click if you still mean it.")

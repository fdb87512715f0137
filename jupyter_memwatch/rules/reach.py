"""The globals that a statement can use, through the user's own functions and classes too."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from types import FunctionType
from typing import Any

from jupyter_memwatch.heap import safe
from jupyter_memwatch.source.later import names_used_by
from jupyter_memwatch.source.statements import ANY_NAME

_MAX_NAMES = 200


def reach(names: Iterable[str], namespace: Mapping[str, Any]) -> list[str]:
    """Those of `names` that exist, and then what they lead to."""
    found = [name for name in sorted(names) if name in namespace][:_MAX_NAMES]
    for name in found:
        for function in _own_functions(namespace.get(name), namespace):
            used = sorted(namespace.keys() & names_used_by(function.__code__) - {*found})
            found += used[: _MAX_NAMES - len(found)]
    return found


def may_reach(start: Collection[str], names: Iterable[str], namespace: Mapping[str, Any]) -> bool:
    """Tell whether code that uses the names in `start` may use one of `names`."""
    found = reach(start, namespace)
    functions = (one for name in found for one in _own_functions(namespace.get(name), namespace))
    used = set(start).union(*(names_used_by(function.__code__) for function in functions))
    return ANY_NAME in used or not used.isdisjoint(names)


def _own_functions(obj: Any, namespace: Mapping[str, Any]) -> list[FunctionType]:
    cls = obj if safe.is_a(obj, type) else type(obj)
    members = list(safe.class_dict(cls).values()) if safe.is_users_class(cls) else [obj]
    return [one for one in members if type(one) is FunctionType and one.__globals__ is namespace]

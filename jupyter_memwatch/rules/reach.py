"""Which globals code can use, through the user's own functions too, and so which are still needed."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from types import FunctionType
from typing import Any

from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.names import is_identifier
from jupyter_memwatch.rules.facts import Facts
from jupyter_memwatch.source.later import names_used_by
from jupyter_memwatch.source.names import EVERY_NAME

_MAX_NAMES = 200


def leftovers(facts: Facts, large: Collection[str]) -> dict[str, str]:
    """Return those of the `large` variables that no later cell or live function needs, with the evidence."""
    reasons = ((name, facts.lineage.leftover_evidence(name, large)) for name in filter(is_identifier, large))
    if not (evidence := {name: reason for name, reason in reasons if reason}):
        return {}
    # Cells' own functions are known from their source. These can also come from %run -i or exec.
    values = list(facts.namespace.values())
    values += [member for value in values if safe.is_a(value, type) for member in _members(value)]
    values += [node.obj for node in facts.scan.heap.graph.nodes] if facts.scan else []
    used = _used_by(values, facts.namespace).union(facts.later.wanted() or ())
    return {name: reason for name, reason in evidence.items() if used.isdisjoint((name, EVERY_NAME))}


def reach(names: Iterable[str], namespace: Mapping[str, Any]) -> list[str]:
    """Return those of `names` that exist, and then the globals that their functions lead to."""
    found = [name for name in sorted(names) if name in namespace][:_MAX_NAMES]
    for name in found:
        used = namespace.keys() & _used_by(_members(namespace.get(name)), namespace)
        found += sorted(used.difference(found))[: _MAX_NAMES - len(found)]
    return found


def may_reach(start: Collection[str], names: Iterable[str], namespace: Mapping[str, Any]) -> bool:
    """Tell whether code that uses the names in `start` may use one of `names`."""
    members = (member for name in reach(start, namespace) for member in _members(namespace.get(name)))
    return not _used_by(members, namespace).union(start).isdisjoint((*names, EVERY_NAME))


def own_functions(objects: Iterable[Any], namespace: Mapping[str, Any]) -> list[FunctionType]:
    """Return those of `objects` that are functions whose globals are the notebook's."""
    return [one for one in objects if type(one) is FunctionType and one.__globals__ is namespace]


def _used_by(objects: Iterable[Any], namespace: Mapping[str, Any]) -> set[str]:
    return {name for one in own_functions(objects, namespace) for name in names_used_by(one.__code__)}


def _members(obj: Any) -> list[Any]:
    """Return the attributes of a class of the user's, given it or an instance; or else `obj` alone."""
    cls = obj if safe.is_a(obj, type) else type(obj)
    return list(safe.class_dict(cls).values()) if safe.is_users_class(cls) else [obj]

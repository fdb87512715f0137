"""The places where one object keeps another: entries, items and attributes."""

from __future__ import annotations

import sys
from collections import OrderedDict, deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from types import CellType, MemberDescriptorType
from typing import Any, Literal

from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.names import Name, Step, is_identifier, is_plain_key

_MISSING = object()


@dataclass(frozen=True, eq=False, slots=True)
class Slot:
    """Read and written through the built-in types, so that no `__setitem__` or property can interfere."""

    how: Literal["entry", "item", "element", "attribute", "class attribute", "member", "cell"]
    owner: Any
    key: Any

    def get(self) -> Any:
        if self.how == "member":
            return self.key.__get__(self.owner)
        if self.how == "cell":
            return self.owner.cell_contents
        builtin, container = self._storage()
        return builtin.__getitem__(container, self.key)

    def set(self, value: object) -> None:
        if self.how == "member":
            self.key.__set__(self.owner, value)
        elif self.how == "cell":
            self.owner.cell_contents = value
        elif self.how == "class attribute":
            type.__setattr__(self.owner, self.key, value)  # which keeps the attribute cache right
        else:
            builtin, container = self._storage()
            builtin.__setitem__(container, self.key, value)

    @property
    def is_deletable(self) -> bool:
        return self.how != "element" and not (self.how == "item" and safe.is_a(self.owner, tuple))

    def delete(self) -> None:
        if self.how == "member":
            self.key.__delete__(self.owner)
        elif self.how == "class attribute":
            type.__delattr__(self.owner, self.key)
        else:
            builtin, container = self._storage()
            (OrderedDict if safe.is_a(container, OrderedDict) else builtin).__delitem__(container, self.key)

    @property
    def step(self) -> Step | None:
        """How to type it, if it can be typed."""
        if self.how in ("entry", "item", "element"):
            return Step(self.key, is_attribute=False) if is_plain_key(self.key) else None
        name = self.key.__name__ if self.how == "member" else self.key
        return Step(name, is_attribute=True) if is_identifier(name) else None

    def _storage(self) -> tuple[Any, Any]:
        if self.how in ("attribute", "class attribute"):
            return dict, safe.attributes(self.owner)
        if self.how == "element":
            return sys.modules["numpy"].ndarray, self.owner
        return dict if self.how == "entry" else _sequence_type(self.owner), self.owner


def _sequence_type(obj: object) -> Any:
    return next((kind for kind in (list, tuple, deque) if safe.is_a(obj, kind)), None)


def _is_object_array(obj: Any) -> bool:
    return type(obj) is getattr(sys.modules.get("numpy"), "ndarray", None) and obj.dtype.kind == "O"


def attribute_slots(obj: Any) -> Iterator[tuple[Slot, Any]]:
    is_class = safe.is_a(obj, type)
    for key, value in list(dict.items(safe.attributes(obj))):
        yield Slot("class attribute" if is_class else "attribute", obj, key), value
    for cls in () if is_class else safe.bases(type(obj)):
        if "__slots__" in safe.class_dict(cls):
            for member in safe.class_dict(cls).values():
                if type(member) is MemberDescriptorType and member.__objclass__ is cls:
                    with suppress(AttributeError):  # never set
                        yield Slot("member", obj, member), member.__get__(obj)


def slots_holding(obj: Any, wanted: set[int], limit: int | None = None) -> Iterator[tuple[Slot, Any]]:
    """Yield the slots of `obj`, among its first `limit`, whose values have one of these ids."""
    if safe.is_a(obj, dict):
        entries = list(islice(dict.items(obj), limit))  # at once, since another thread may change it
        yield from ((Slot("entry", obj, key), value) for key, value in entries if id(value) in wanted)
    elif builtin := _sequence_type(obj):
        items = enumerate(list(islice(builtin.__iter__(obj), limit)))
        yield from ((Slot("item", obj, index), value) for index, value in items if id(value) in wanted)
    elif _is_object_array(obj):
        for index, value in islice(sys.modules["numpy"].ndenumerate(obj), limit):
            if id(value) in wanted:
                yield Slot("element", obj, index[0] if len(index) == 1 else index), value
    elif type(obj) is CellType and id(obj.cell_contents) in wanted:
        yield Slot("cell", obj, None), obj.cell_contents
    yield from (pair for pair in islice(attribute_slots(obj), limit) if id(pair[1]) in wanted)


def resolve(name: Name, namespace: Mapping[str, Any]) -> Slot:
    """Return the slot that a name means. Its variable must exist."""
    slot = Slot("entry", namespace, name.variable)
    for count, step in enumerate(name.steps):
        found = _follow(slot.get(), step)
        if found is None:
            parent = Name(name.variable, name.steps[:count])
            what = "stored attribute" if step.is_attribute else "stored item"
            raise Refusal(
                f"{parent} ({safe.type_name(slot.get())}) has no {what} {step.key!r}. A name goes through "
                f"dictionaries, lists, tuples and plain attributes, and never runs code. Try {parent} itself."
            )
        slot = found
    return slot


def _follow(obj: Any, step: Step) -> Slot | None:
    key = step.key
    if step.is_attribute:
        if found := next((slot for slot, _ in attribute_slots(obj) if slot.step == step), None):
            return found
        fields = safe.class_dict(type(obj)).get("_fields")
        if safe.is_a(obj, tuple) and type(fields) is tuple and key in fields:
            return Slot("item", obj, fields.index(key))
    # scikit-learn's Bunch, and others like it, show their entries as attributes.
    if safe.is_a(obj, dict) and not (step.is_attribute and type(obj) is dict):
        return None if dict.get(obj, key, _MISSING) is _MISSING else Slot("entry", obj, key)
    builtin = _sequence_type(obj)
    if type(key) is int and (builtin or (_is_object_array(obj) and obj.ndim == 1)):
        length = builtin.__len__(obj) if builtin else len(obj)
        if -length <= key < length:
            return Slot("item" if builtin else "element", obj, key % length)
    return None

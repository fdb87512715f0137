"""Compares two descriptions of a value. A *control* describes it in a second run of the first version."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import repeat
from typing import Any

import numpy as np

from jupyter_memwatch import privacy
from jupyter_memwatch.runner.compare.arrays import compare_numbers
from jupyter_memwatch.runner.compare.findings import Allowed, Doubt, Finding, Mismatch, relative_error
from jupyter_memwatch.runner.compare.text import compare_text
from jupyter_memwatch.runner.describe import chunk_sizes, in_order
from jupyter_memwatch.runner.values import Array, Chunk, Items, Long, Number, Object, Store, Unreadable

NO_CONTROL: Any = object()

_NUMBERS = (bool, int, float, complex, Number)
_WIDE = ("float64", "complex128")


class Values:
    def __init__(self, store: Store, allowed: Allowed) -> None:
        self._store, self._allowed = store, allowed
        self._done: dict[tuple[int, int], tuple[Object, Object]] = {}  # an object may be reached many ways

    def compare(self, where: str, before: Any, after: Any, control: Any = NO_CONTROL) -> Iterator[Finding]:
        if type(before) is type(after) and self._is_plainly_same(before, after):
            return
        if control is not NO_CONTROL and self._form(control) != self._form(before):
            yield Doubt(where)
        elif isinstance(before, Unreadable) or isinstance(after, Unreadable):
            yield Doubt(where, "can't be read")
        elif (old := self._form(before)) != (new := self._form(after)):
            yield Mismatch(where, old, new)
        elif isinstance(before, Object):
            yield from self._objects(where, before, after, control)
        elif isinstance(before, Array) and isinstance(after, Array):
            yield from self._arrays(where, before, after, control)
        elif isinstance(before, _NUMBERS):
            yield from self._numbers(where, before, after, control)
        elif isinstance(before, str | bytes | Long):
            yield from self._strings(where, before, after, control)
        else:
            yield from self._containers(where, before, after, control)

    def _is_plainly_same(self, before: Any, after: Any) -> bool:
        if isinstance(before, Object):
            is_done = (id(before), id(after)) in self._done
            self._done[id(before), id(after)] = before, after
            return is_done
        # A container's == takes 1 for 1.0, and float's takes -0.0 for 0.0.
        is_loose = self._allowed.exact and not isinstance(before, Array | Items | Long | str | bytes | int)
        is_plain = not (is_loose or isinstance(before, list | tuple | dict))
        return before is after or (is_plain and before == after)

    def _form(self, value: Any) -> str:
        """Say what a value is, in as much detail as must be the same."""
        exact = self._allowed.exact
        match value:
            case Array() | Items():
                size = f"of shape {value.shape}" if len(value.shape) != 1 else f"of {value.shape[0]:,}"
                return f"{value.kind} {size}{f', {value.dtype}' if exact and value.dtype else ''}"
            case list() | tuple() | dict() | set() | frozenset():
                return f"{type(value).__name__.removeprefix('frozen')} of {len(value):,}"
            case Object() | Unreadable():
                return value.kind
            case Long():
                return "str" if value.is_text else "bytes"
            case Number():
                return value.dtype if exact else "a number"
        return "a number" if isinstance(value, _NUMBERS) and not exact else type(value).__name__

    def _objects(self, where: str, before: Object, after: Object, control: Any) -> Iterator[Finding]:
        for label in before.parts | after.parts:
            again = NO_CONTROL if control is NO_CONTROL else control.parts.get(label)
            privacy.learn_label(label.strip("[]'\""))
            if label in before.parts and label in after.parts:
                yield from self.compare(where + label, before.parts[label], after.parts[label], again)
            elif control is not NO_CONTROL and (label in control.parts) != (label in before.parts):
                yield Doubt(where + label)
            else:
                states = ("there" if label in one.parts else "absent" for one in (before, after))
                yield Mismatch.between(where + label, states)

    def _arrays(self, where: str, before: Array, after: Array, control: Any) -> Iterator[Finding]:
        if control is not NO_CONTROL and control != before:
            yield Doubt(where)
            return
        offset = 0
        for old, new, size in zip(before.chunks, after.chunks, chunk_sizes(before.shape), strict=True):
            if old != new or before.stored_as != after.stored_as:
                numbers = self._numbers_in(before, old), self._numbers_in(after, new)
                yield from compare_numbers(*numbers, self._allowed, where, before.shape, offset)
            offset += size

    def _numbers_in(self, array: Array, chunk: Chunk) -> Any:
        return np.frombuffer(self._store.get(chunk), array.stored_as)

    def _numbers(self, where: str, before: Any, after: Any, control: Any) -> Iterator[Finding]:
        old, new, again = (getattr(one, "value", one) for one in (before, after, control))
        is_wide = isinstance(old, float | complex) and getattr(before, "dtype", "float64") in _WIDE
        if self._allowed.accepts(old, new, may_round=is_wide):
            return
        if control is not NO_CONTROL and relative_error(old, again):
            yield Doubt(where)
        else:
            error = math.inf if isinstance(old, bool) else relative_error(old, new)
            yield Mismatch.of(where, old, new, error)

    def _strings(self, where: str, before: Any, after: Any, control: Any) -> Iterator[Finding]:
        old, new, again = (self._whole(one) for one in (before, after, control))
        if old == new:
            return
        # A single word is a name or a key, whatever digits it has.
        if isinstance(old, str) and ("\n" in old or (self._allowed.tolerance and " " in old)):
            others = () if control is NO_CONTROL else again.splitlines(True)
            for finding in compare_text(old.splitlines(True), new.splitlines(True), others, self._allowed):
                yield replace(finding, where=where + finding.where * ("\n" in old))
        elif control is not NO_CONTROL and again != old:
            yield Doubt(where)
        else:
            yield Mismatch.of(where, old, new)

    def _whole(self, value: Any) -> Any:
        if not isinstance(value, Long):
            return value
        content = b"".join(map(self._store.get, value.chunks))
        return content.decode(errors="surrogatepass") if value.is_text else content

    def _containers(self, where: str, before: Any, after: Any, control: Any) -> Iterator[Finding]:
        is_mapping = isinstance(before, dict) or getattr(before, "kind", "") == "dict"
        others = repeat(NO_CONTROL) if control is NO_CONTROL else self._items(control)
        rows = zip(self._items(before), self._items(after), others, strict=False)
        for index, (old, new, again) in enumerate(rows):
            if type(old) is type(new) and type(old) in (str, int) and old == new:
                continue
            if not is_mapping:
                yield from self.compare(f"{where}[{index}]", old, new, again)
                continue
            key, again = old[0], (again, again) if again is NO_CONTROL else again
            if problems := list(self.compare(f"{where}, key {index + 1}", key, new[0], again[0])):
                yield from problems
            else:
                label = f"{key!r:.60}" if isinstance(key, str | int | float | tuple) else "…"
                for finding in self.compare(f"{where}[{label}]", old[1], new[1], again[1]):
                    privacy.learn_key(label)
                    yield finding

    def _items(self, value: Any) -> Iterable[Any]:
        if isinstance(value, Array):
            return (item for chunk in value.chunks for item in self._numbers_in(value, chunk).tolist())
        if isinstance(value, Items):
            return (item for chunk in value.chunks for item in self._store.get_description(chunk))
        if isinstance(value, set | frozenset):
            return in_order(value)
        return value.items() if isinstance(value, dict) else value

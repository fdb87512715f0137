"""The deep part of a look: what the library's own frames hold under the user's line."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.adapter import Role
from jupyter_memwatch.heap.frame_locals import read_locals
from jupyter_memwatch.libraries import adapter_for
from jupyter_memwatch.libraries.python import Container
from jupyter_memwatch.model import Bulk, Setting
from jupyter_memwatch.peaks.settings import settings_of
from jupyter_memwatch.peaks.stack import Position, frame_info

MAX_HELD = 3
_OUTER_FRAMES, _INNER_FRAMES = 4, 12
_MAX_CANDIDATES = 16
_SMALLEST, _LONG = 2**22, 10_000  # an array's bytes, and a container's items


@dataclass(frozen=True)
class Inside:
    held: tuple[Bulk, ...] = ()  # largest first, and no buffer twice
    settings: tuple[Setting, ...] = ()

    @property
    def bytes(self) -> int:
        return sum(one.bytes for one in self.held)

    def updated(self, later: Inside) -> Inside:
        """Keep the fullest view of a call, and each setting as it first was."""
        settings = {(one.owner, one.name): one for one in reversed(self.settings + later.settings)}
        return replace(later if later.bytes > self.bytes else self, settings=tuple(settings.values())[::-1])


def read_library(
    library: Sequence[Position], users_ids: Collection[int]
) -> tuple[dict[tuple[str, str], Any], tuple[Setting, ...]]:
    """Return the variables that may be large, by function and name, and the call's settings."""
    own = [(info, position[0]) for position in library if not (info := frame_info(position)).is_wrapper]
    own = own[:_OUTER_FRAMES] + own[_OUTER_FRAMES:][-_INNER_FRAMES:]
    frames = [(info, read_locals(frame, limit=60)) for info, frame in own]
    found: dict[int, tuple[int, tuple[str, str], Any]] = {}
    for info, variables in frames:
        owner = variables.get("self")
        attributes = {} if id(owner) in users_ids else safe.attributes(owner)
        for name, value in [*variables.items(), *islice(dict.items(attributes), 100)]:
            if type(name) is str and id(value) not in users_ids and (size := _rough_size(value)) >= _SMALLEST:
                found.setdefault(id(value), (size, (info.code.co_name, name), value))
    largest = sorted(found.values(), key=lambda one: -one[0])[:_MAX_CANDIDATES]
    return {key: value for _, key, value in largest}, settings_of(frames)


def _rough_size(value: Any, depth: int = 0) -> int:
    """Tell, with no walk, what is worth one."""
    adapter = adapter_for(type(value))
    if (length := adapter.length(value)) >= _LONG:
        return length * _SMALLEST // _LONG
    if isinstance(adapter, Container):
        items = adapter.some(value, 2)[-1:] if depth < 2 and adapter.role is not Role.SET else []
        return length * sum(_rough_size(item, depth + 1) for item in items)
    if adapter.role is Role.LINK or type(value) is str:
        return len(value) if any(type(value) is kind for kind in (str, bytes, bytearray)) else 0
    with suppress(Exception):  # the library may be in the middle of making it
        if adapter.is_array or adapter.is_whole:
            return adapter.visible_bytes(value) or _SMALLEST
    return 0

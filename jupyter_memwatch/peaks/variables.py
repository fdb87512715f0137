"""One look at the variables of a stack. It keeps their descriptions, and none of them."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice, starmap
from types import FunctionType, ModuleType
from typing import Any

from jupyter_memwatch import clock
from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.frame_locals import read_locals
from jupyter_memwatch.model import Value
from jupyter_memwatch.peaks.bytecode import assignment_line
from jupyter_memwatch.peaks.inside import MAX_HELD, Inside, read_library
from jupyter_memwatch.peaks.sizes import Key, measure, outline
from jupyter_memwatch.peaks.stack import FrameInfo, Position, frame_info
from jupyter_memwatch.source.names import WORD
from jupyter_memwatch.source.statements import MAX_PARSED_LENGTH

LARGE = 10**6
_LARGE_ARGUMENT = 10**4  # a small input matters when the result is huge
_MAX_LOCALS, _MAX_GLOBALS = 8, 200
_GLOBAL = -1  # in place of a frame's number
_MAX_FRAMES, _MAX_SHAPES = 12, 40


@dataclass(frozen=True)
class Look:
    time: float
    rss: int
    users: tuple[FrameInfo, ...]  # the user's frames at that moment
    locals: tuple[tuple[Value, FrameInfo], ...]  # the large ones and the containers, largest first
    arguments: tuple[Value, ...]
    complete: bool  # the walk did not run out of time
    shapes: tuple[Value, ...] = ()
    inside: Inside = field(default_factory=Inside)

    @property
    def bytes(self) -> int:
        return sum(local.bytes for local, _ in self.locals)


def look_at_variables(
    users: list[Position],
    library: list[Position],
    cell: str,
    fences: set[int],
    rss: int,
    seconds: float,
    *,
    deep: bool,
) -> Look:
    """Size the user's variables, and what they passed to the library. Both lists are outermost first."""
    if len(users) > _MAX_FRAMES:
        users = users[:1] + users[1 - _MAX_FRAMES :]
    called = [position for position in library if not frame_info(position).is_wrapper][:1]
    steps = [frame_info(position) for position in users + called]
    values = users_values(users, dict.fromkeys(WORD.findall(cell[:MAX_PARSED_LENGTH])))
    users_ids = set(map(id, values.values()))
    shapes = tuple(islice(_shapes(values, steps[: len(users)]), _MAX_SHAPES)) if deep else ()
    if called:
        values |= _data(len(users), _arguments(called[0], users_ids))
    identities = {key: id(value) for key, value in values.items()}
    librarys, settings = read_library(library, users_ids) if deep else (None, ())
    try:
        fences = {*fences, *(id(step.globals) for step in steps)}
        sizes, held, complete = measure(values, fences, seconds * (2 if librarys else 1), librarys)
    finally:
        values.clear()
        (librarys or {}).clear()

    found: list[tuple[Value, FrameInfo]] = []
    arguments, seen = [], set()
    for key in filter(sizes.__contains__, identities):
        number = key[0]
        step, local = steps[max(number, 0)], sizes[key]
        local = replace(local, function=None if number == _GLOBAL else step.function)
        if number == len(users):
            arguments += [local] if local.bytes >= _LARGE_ARGUMENT else []
        elif identities[key] not in seen and (local.bytes >= LARGE or local.length):
            found.append((local, step))
        seen.add(identities[key])
    largest = sorted(found, key=lambda pair: -pair[0].bytes)[:_MAX_LOCALS]
    inside = Inside(tuple(sorted(held, key=lambda one: -one.bytes)[:MAX_HELD]), settings)
    frames = tuple(steps[: len(users)])
    return Look(clock.now(), rss, frames, tuple(largest), tuple(arguments), complete, shapes, inside)


def _shapes(values: dict[Key, Any], frames: list[FrameInfo]) -> Iterator[Value]:
    """Outline the variables, and those of their attributes that the running code names, as `self.rows`."""
    for (number, name), value in values.items():
        frame, attributes = frames[number], safe.attributes(value) if safe.is_users_class(type(value)) else {}
        named = [(f"{name}.{one}", dict.get(attributes, one)) for one in frame.code.co_names if attributes]
        for found in filter(None, starmap(outline, [(name, value), *named])):
            yield replace(found, function=None if number == _GLOBAL else frame.function)


def users_values(users: list[Position], cell_names: Iterable[str]) -> dict[Key, Any]:
    """Return the deepest frame's variables first, and globals last."""
    values: dict[Key, Any] = {}
    frames = [(number, frame) for number, (frame, _, _) in enumerate(users)][::-1]
    for number, frame in frames:
        values |= _data(number, read_locals(frame).items())
    for _, frame in frames:
        values |= _globals(frame.f_globals, frame.f_code.co_names)
    return values | _globals(users[0][0].f_globals, cell_names)


def _globals(namespace: dict[str, Any], names: Iterable[str]) -> dict[Key, Any]:
    found = [(name, dict.get(namespace, name)) for name in names if dict.__contains__(namespace, name)]
    return _data(_GLOBAL, found[:_MAX_GLOBALS])


def _data(number: int, variables: Iterable[tuple[str, Any]]) -> dict[Key, Any]:
    return {
        (number, name): value
        for name, value in variables
        if name.isidentifier() and not safe.is_a(value, (ModuleType, FunctionType, type))
    }


def _arguments(position: Position, users_ids: Collection[int]) -> list[tuple[str, Any]]:
    """Leave out a parameter that now means something that the library made, as `out` often does."""
    frame, _, offset = position
    code = frame.f_code
    count = code.co_argcount + code.co_kwonlyargcount + bool(code.co_flags & inspect.CO_VARARGS)
    return [
        (name, value)
        for name, value in read_locals(frame, count).items()
        if id(value) in users_ids or not assignment_line(code, offset, name)
    ]

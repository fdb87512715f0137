"""Where a thread is, as plain facts that keep no frame and no data alive."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from types import CodeType, FrameType, FunctionType, TracebackType
from typing import Any, NamedTuple

from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.frame_locals import read_locals
from jupyter_memwatch.peaks.bytecode import Filling, Instruction
from jupyter_memwatch.peaks.results import Result, results_in

_MAX_DEPTH, _SIZED_FRAMES = 300, 4
COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")

Position = tuple[FrameType, int, int]  # a frame, its line, and its offset in the bytecode


class FrameInfo(NamedTuple):
    """One frame of a stack, without its variables."""

    code: CodeType
    line: int
    offset: int
    globals: dict[str, Any]
    module: str

    @property
    def place(self) -> tuple[str, str, int]:
        return self.code.co_filename, self.code.co_name, self.line

    @property
    def qualified_name(self) -> str:
        if sys.version_info >= (3, 11):
            return self.code.co_qualname
        return _find_qualified_name(self.code, self.globals)

    @property
    def function(self) -> str | None:
        """None at the top level. A comprehension counts as the code around it."""
        parts = [part for part in self.qualified_name.split(".") if part not in COMPREHENSIONS]
        name = ".".join(part for part in parts if part not in ("<locals>", "<module>"))
        return name or None

    @property
    def is_wrapper(self) -> bool:
        """Whether it is a decorator's inner function, which says nothing about the call."""
        return "<locals>" in self.qualified_name or self.code.co_varnames[:1] == ("args",)


@dataclass(frozen=True, slots=True)
class Stack:
    users: tuple[FrameInfo, ...]  # outermost first, and never empty
    library: tuple[FrameInfo, ...]  # what the deepest of those has called, outermost first
    local_types: dict[str, type]  # of the deepest user's frame
    receiver: type | None  # the class of `self` in the first library frame that is no wrapper
    results: tuple[tuple[int, Result], ...] = ()  # latest first, each with its frame's depth in `users`

    @property
    def site(self) -> tuple[str, str, int, int]:
        """The same for two stacks that are in the same call or operator."""
        code, line, offset, *_ = self.users[-1]
        return code.co_filename, code.co_name, line, offset

    def moved_to(self, place: Instruction | Filling, depth: int | None = None) -> Stack:
        """Return the stack as it was at another place in one of the user's frames, by default the deepest."""
        *callers, frame = self.users[:depth]
        users = *callers, frame._replace(line=place.line, offset=place.offset)
        return Stack(users, (), self.local_types if len(users) == len(self.users) else {}, receiver=None)


class StackReader:
    def __init__(self) -> None:
        self._is_users_file: dict[str, bool] = {}

    def split(self, positions: Iterable[Position]) -> tuple[list[Position], list[Position]]:
        """Split frames, innermost first, into the user's and the library's under them, outermost first."""
        users: list[Position] = []
        library: list[Position] = []
        for position in positions:
            if self._is_users(position[0]):
                users.append(position)
            elif not users and not safe.frame_module(position[0]).startswith("jupyter_memwatch"):
                library.append(position)
        return users[::-1], library[::-1]

    def read(self, positions: Iterable[Position]) -> Stack | None:
        """Return None if no code of the user's is running."""
        users, library = self.split(positions)
        if not users:
            return None
        infos = tuple(map(frame_info, library))
        entry = next((at[0] for at, info in zip(library, infos, strict=True) if not info.is_wrapper), None)
        first = read_locals(entry, limit=1) if entry else {}
        variables = read_locals(users[-1][0], limit=40)
        deepest = list(enumerate(users, 1))[: -_SIZED_FRAMES - 1 : -1]
        return Stack(
            users=tuple(map(frame_info, users)),
            library=infos,
            local_types={name: type(value) for name, value in variables.items()},
            receiver=type(first["self"]) if "self" in first else None,
            results=tuple((depth, one) for depth, (frame, _, at) in deepest for one in results_in(frame, at)),
        )

    def glance(self, thread_id: int) -> tuple[object, dict[int, int]]:
        """Return a stack's `site`, and its offsets by the id of their code, far sooner than `read` would."""
        frames = islice(safe.frames(sys._current_frames().get(thread_id)), _MAX_DEPTH)
        users = list(filter(self._is_users, frames))
        sites = ((one.f_code.co_filename, one.f_code.co_name, one.f_lineno, one.f_lasti) for one in users)
        return next(sites, None), {id(frame.f_code): frame.f_lasti for frame in users}

    def _is_users(self, frame: FrameType) -> bool:
        file = frame.f_code.co_filename
        known = self._is_users_file.get(file)
        if known is None:
            name = safe.frame_module(frame)
            if name == "__main__":  # the kernel's launcher has this name too
                known = frame.f_back is not None and safe.frame_module(frame.f_back) != "runpy"
                known = known or "__file__" not in frame.f_globals or frame.f_code.co_name != "<module>"
            else:
                known = safe.is_users_module(sys.modules.get(name))
            if not file.startswith("<string"):  # anyone's exec has this name
                self._is_users_file[file] = known
        return known


def running(thread_id: int) -> Iterator[Position]:
    """Yield a thread's frames, innermost first."""
    for frame in islice(safe.frames(sys._current_frames().get(thread_id)), _MAX_DEPTH):
        yield frame, frame.f_lineno or frame.f_code.co_firstlineno, frame.f_lasti


def running_code(thread_id: int) -> int:
    """Identify the function that a thread is in."""
    return id(getattr(sys._current_frames().get(thread_id), "f_code", None))


def failed(error: BaseException) -> list[Position]:
    """Return the frames that an error passed through, innermost first."""
    positions = []
    entry: TracebackType | None = vars(BaseException)["__traceback__"].__get__(error)
    while entry is not None:
        positions.append((entry.tb_frame, entry.tb_lineno or 1, entry.tb_lasti))
        entry = entry.tb_next
    return positions[: -_MAX_DEPTH - 1 : -1]


def frame_info(position: Position) -> FrameInfo:
    frame, line, offset = position
    return FrameInfo(frame.f_code, line, offset, frame.f_globals, safe.frame_module(frame))


def _find_qualified_name(code: CodeType, namespace: dict[str, Any]) -> str:
    """Python 3.10's code objects don't know their class."""
    if code.co_varnames[:1] == ("self",):
        for cls in [value for value in list(dict.values(namespace)) if safe.is_a(value, type)]:
            method = safe.class_dict(cls).get(code.co_name)
            while type(method) is FunctionType and method.__code__ is not code:
                method = safe.attribute(method, "__wrapped__")
            if type(method) is FunctionType:
                return f"{safe.class_name(cls)}.{code.co_name}"
    return code.co_name

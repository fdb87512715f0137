"""Where a line of running code stands in a file that was edited after it was imported.

%autoreload compiles a changed function by itself, from line 1, and leaves one that only moved as it was.
So lines are matched by the names that their instructions use.
"""

from __future__ import annotations

import dis
import linecache
from collections.abc import Iterator
from contextlib import suppress
from difflib import SequenceMatcher
from functools import cache, lru_cache
from types import CodeType
from typing import NamedTuple

import psutil

from jupyter_memwatch.source.parse import FILE_NAME, parse, quietly
from jupyter_memwatch.unpatched import os

_NAMING = frozenset(dis.hasname + dis.haslocal + dis.hasfree)


class FileLine(NamedTuple):
    line: int
    source: str  # empty if the file no longer has that line
    function: str | None = None  # where the running code has lost its own name


def in_file(code: CodeType, line: int) -> FileLine:
    file = code.co_filename
    with suppress(OSError, ValueError):
        if os.stat(file).st_mtime > _started_at():
            linecache.checkcache(file)
            if moved := _moved(code, line, "".join(linecache.getlines(file))):
                return moved
    return FileLine(line, linecache.getline(file, line).strip())


@cache
def _started_at() -> float:
    return psutil.Process().create_time() - 1  # it is rounded


@lru_cache(maxsize=64)
def _moved(code: CodeType, line: int, text: str) -> FileLine | None:
    """Return None if there is nothing to go by."""
    names, lines = _names(code)
    if line not in lines or not (every := _code_in(text)):
        return None
    namesakes = (one for one in every if one.co_name == code.co_name)
    matchers = {one: SequenceMatcher(None, names, _names(one)[0], autojunk=False) for one in namesakes}
    present = max(matchers, key=lambda one: (one == code, matchers[one].ratio()), default=None)
    at = lines.index(line)
    for old, new, size in matchers[present].get_matching_blocks() if present else ():
        if present and old <= at and at + _run_from(lines, at) <= old + size:
            number = _names(present)[1][new + at - old]
            is_nameless = getattr(code, "co_qualname", "").startswith("__autoreload_class__")
            function = getattr(present, "co_qualname", "").replace(".<locals>", "") if is_nameless else None
            return FileLine(number, text.split("\n")[number - 1].strip(), function)
    return FileLine(line, "")


def _run_from(lines: list[int], at: int) -> int:
    return next((count for count, one in enumerate(lines[at:]) if one != lines[at]), len(lines) - at)


def _names(code: CodeType) -> tuple[list[str], list[int]]:
    """List the names that the instructions use, and the line of each."""
    names, lines = list[str](), list[int]()
    starts, line = dict(dis.findlinestarts(code)), code.co_firstlineno
    for step in dis.get_instructions(code):
        line = starts.get(step.offset) or line
        if step.opcode in _NAMING:
            own = step.argval if type(step.argval) is tuple else (step.argval,)
            names += own
            lines += [line] * len(own)
    return names, lines


@lru_cache(maxsize=4)
def _code_in(text: str) -> list[CodeType]:
    tree = parse(text)
    with quietly(), suppress(SyntaxError, ValueError, RecursionError):
        return list(_nested(compile(tree, FILE_NAME, "exec", dont_inherit=True))) if tree else []
    return []


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from _nested(constant)

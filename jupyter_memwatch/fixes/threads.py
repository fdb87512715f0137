"""Keeps a fix from losing what another thread or subshell writes.

A thread in the user's code is judged by what it can reach. A library's threads, which every torch or
TensorFlow kernel has, can reach nearly anything, so for them the data is checked not to have changed.
"""

from __future__ import annotations

import asyncio
import gc
import sys
import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import xxhash

from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.buffers import SharedBuffer
from jupyter_memwatch.heap.frame_locals import read_locals
from jupyter_memwatch.heap.ownership import ancestors
from jupyter_memwatch.heap.scan import Namespace, is_library_object
from jupyter_memwatch.libraries.numpy import is_dense
from jupyter_memwatch.source.later import names_used_by
from jupyter_memwatch.source.names import EVERY_NAME

_MAX_OBJECTS, _MAX_ITEMS = 50_000, 1000  # in all, and of one container
_CHUNK = 2**17  # values
_STOP_IT = "Stop the thread or let it finish, then try again."


def check_no_other_cell(namespace: Namespace) -> None:
    if namespace.runs_another_cell():
        cause = "a cell is running in another shell of this kernel, and may be using the data"
        raise Refusal.because(cause, "Try again when it has ended.")


def check_no_thread_uses(namespace: Namespace, names: Collection[str], ids: Collection[int]) -> None:
    """Refuse if a thread in the user's code can reach one of these variables or objects."""
    check_no_other_cell(namespace)
    threads = {thread.ident: thread for thread in threading.enumerate()}
    stacks = sys._current_frames()
    del stacks[threading.get_ident()]  # it would make a cycle with this frame
    for ident, frame in stacks.items():
        thread = threads.get(ident)
        if _Reach(namespace, frame, thread).includes(names, ids):
            who = f"the thread {thread.name if thread else ident}"
            raise Refusal.because(f"{who} can reach the data, and may be writing to it", _STOP_IT)


def check_no_task_uses(namespace: Namespace, names: Collection[str]) -> None:
    """Refuse if an asyncio task, which goes on between cells, will look up one of these variables."""
    with suppress(RuntimeError):  # no loop is running
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            if _Reach(namespace, getattr(task.get_coro(), "cr_frame", None), None).includes(names, ()):
                advice = "Cancel the task or let it finish, then try again."
                raise Refusal.because(f"the task {task.get_name()} uses it", advice)


class Unchanged:
    """Made before a fix copies some buffers, and asked just before the copies take their place."""

    def __init__(self, namespace: Namespace, buffers: Iterable[SharedBuffer]) -> None:
        self._namespace, self._buffers = namespace, list(buffers)
        holders = ancestors([node for buffer in self._buffers for node in buffer.members])
        check_no_thread_uses(namespace, (), {id(node.obj) for node in holders if not is_library_object(node)})
        self._checksum = self._read()

    def check(self) -> None:
        check_no_other_cell(self._namespace)
        if self._read() != self._checksum:
            raise Refusal.because("another thread wrote to the data while it was being copied", _STOP_IT)

    def _read(self) -> int:
        checksum = xxhash.xxh3_64()
        np: Any = sys.modules.get("numpy")
        flags = ("external_loop", "buffered", "zerosize_ok")
        for array in chain.from_iterable(map(_arrays, self._buffers)):
            for chunk in np.nditer(array, flags, [["readonly", "contig"]], buffersize=_CHUNK):
                checksum.update(chunk.view("uint8"))
        return checksum.intdigest()


def _arrays(buffer: SharedBuffer) -> list[Any]:
    """Return the arrays in use, or their parent if that is less to read, as beside sliding windows."""
    values = {node: node.adapter.values(node.obj) for node in buffer.members}
    plain = {node: one for node, one in values.items() if one is not None and one.dtype.kind in "biufcmMSU"}
    used = [plain[node] for node in buffer.users if node in plain]
    whole = [one for one in plain.values() if one.nbytes > buffer.allocated - 64 and is_dense(one)]
    return whole[:1] if whole and whole[0].nbytes <= sum(one.nbytes for one in used) else used


class _Reach:
    """What the user's code on one thread leads to: its locals, the globals that it names, and so on."""

    def __init__(self, namespace: Namespace, innermost: FrameType | None, thread: object) -> None:
        self._variables = namespace.variables
        self._names: set[str] = set()
        self._queue: list[Any] = []
        self._seen = set(namespace.roots().fences)
        for frame in safe.frames(innermost):
            if self._is_users(frame.f_globals):
                self._add([*read_locals(frame).values(), *self._globals(frame.f_code, frame.f_globals)])
            elif safe.frame_module(frame) == "concurrent.futures.thread":
                self._add([read_locals(frame).get("work_queue")])  # the jobs that are waiting
        # A timer, or a thread that has yet to call its target.
        for value in list(safe.attributes(thread).values()):
            function = value.__func__ if type(value) is MethodType else value
            if type(function) is FunctionType and self._is_users(function.__globals__):
                self._add([thread])

    def includes(self, names: Collection[str], ids: Collection[int]) -> bool:
        for obj in islice(self._queue, _MAX_OBJECTS):
            if id(obj) in ids:
                return True
            self._add(self._inside(obj))
        return EVERY_NAME in self._names or not self._names.isdisjoint(names)

    def _add(self, objects: Iterable[Any]) -> None:
        for obj in objects:
            if id(obj) not in self._seen:
                self._seen.add(id(obj))
                self._queue.append(obj)

    def _inside(self, obj: Any) -> Iterable[Any]:
        if type(obj) is FunctionType:
            held = (obj.__closure__, obj.__defaults__, obj.__kwdefaults__)
            return (*held, *self._globals(obj.__code__, obj.__globals__))
        if safe.is_a(obj, type):
            return gc.get_referents(obj) if safe.is_users_class(obj) else ()
        if safe.is_a(obj, ModuleType):
            return list(safe.attributes(obj).values()) if safe.is_users_module(obj) else ()
        return () if type(obj) is FrameType else gc.get_referents(obj)[:_MAX_ITEMS]

    def _globals(self, code: CodeType, scope: dict[str, Any]) -> Iterator[Any]:
        if self._is_users(scope):
            used = names_used_by(code)
            if scope is self._variables:
                self._names |= used
            yield from (dict.get(scope, name) for name in used)

    def _is_users(self, scope: dict[str, Any]) -> bool:
        if scope is self._variables:
            return True
        name = dict.get(scope, "__name__")  # the kernel's launcher is a __main__ too
        return type(name) is str and name != "__main__" and safe.is_users_module(sys.modules.get(name))

"""Tells a restart or shutdown from a crash.

A busy kernel is ended by a signal and cannot mark its journal, so the server marks it first. The
server's events are no use for this: they come afterwards, and for the restart after a crash too.
That restart goes to the single kernel's manager, and so past the methods wrapped here.
"""

from __future__ import annotations

import asyncio
import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

from jupyter_memwatch.recorder.journal import journals


def note_deliberate_endings(manager: Any) -> None:
    for name in ("restart_kernel", "shutdown_kernel"):
        setattr(manager, name, _marking(getattr(manager, name), lambda kernel_id, *_, **__: [kernel_id]))
    manager.shutdown_all = _marking(manager.shutdown_all, lambda *_, **__: manager.list_kernel_ids())


def _marking(action: Callable[..., Any], kernels_of: Callable[..., Iterable[str]]) -> Callable[..., Any]:
    @functools.wraps(action)
    async def mark_then_await(*args: Any, **kwargs: Any) -> Any:
        await asyncio.to_thread(_mark, kernels_of(*args, **kwargs))
        return await action(*args, **kwargs)

    @functools.wraps(action)
    def mark_then_call(*args: Any, **kwargs: Any) -> Any:
        _mark(kernels_of(*args, **kwargs))
        return action(*args, **kwargs)

    return mark_then_await if inspect.iscoroutinefunction(action) else mark_then_call


def _mark(kernel_ids: Iterable[str]) -> None:
    for kernel_id in kernel_ids:
        for journal in journals(kernel_id)[:1]:
            if journal.status() == "watching":  # one that died before the user gave up on it did crash
                journal.mark_ended()

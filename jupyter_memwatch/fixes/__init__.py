"""The only code that changes a user's data: one module a command, and the runner that measures each."""

from __future__ import annotations

import gc
from contextlib import suppress

from jupyter_memwatch import libraries
from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.fixes import compact, float32, free, spill, why
from jupyter_memwatch.fixes.arguments import Arguments
from jupyter_memwatch.fixes.base import Blocked, Fix, Result, Workspace
from jupyter_memwatch.fixes.change import drop
from jupyter_memwatch.fixes.threads import check_no_other_cell
from jupyter_memwatch.messages import Outcome
from jupyter_memwatch.probes import malloc
from jupyter_memwatch.probes.process import own_memory, own_need
from jupyter_memwatch.text import format_change, format_size, listing

_ALL = why.Why(), free.Free(), float32.Float32(), compact.Compact(), spill.Spill()
FIXES: dict[str, Fix] = {fix.name: fix for fix in _ALL}

_NOISE = 10**6  # a smaller change in RAM is reported as none


def run(workspace: Workspace, command: str, arguments: Arguments) -> Outcome:
    error: BaseException
    try:
        return _run(workspace, FIXES[command], arguments)
    except Refusal as refusal:
        error = Refusal(str(refusal))
    except Blocked as blocked:
        error = Refusal.because(str(blocked), "%memwatch why NAME shows who holds it.")
    except MemoryError:
        error = Refusal.because("there was no room to work in", "Use %memwatch free NAME first.")
    except KeyboardInterrupt:
        error = KeyboardInterrupt()
    if isinstance(error, KeyboardInterrupt):
        settle()
    # A new exception, because the original's traceback would keep our plans, and so the user's data, alive.
    raise error


def settle() -> tuple[int, int]:
    """Give back garbage and allocators' caches. Return the RAM in use, and the VRAM given up."""
    # Finalizers and weak references' callbacks can make new garbage, which takes another pass.
    for _ in range(3):
        if gc.collect() < 100:
            break
    vram = 0
    for library in libraries.LIBRARIES:
        with suppress(Exception):  # after a CUDA error, every call into the runtime raises
            vram += library.release_caches()
    malloc.trim()
    return own_need(), vram


def _run(workspace: Workspace, fix: Fix, arguments: Arguments) -> Outcome:
    if fix.needs_names and not arguments.names:
        raise Refusal(f"Name a variable, as in %memwatch {fix.name} X. %memwatch vars lists the large ones.")
    for name in arguments.names:
        workspace.slot(name)
    if not fix.changes_data:
        return Outcome(fix.apply(workspace, arguments).summary)
    check_no_other_cell(workspace.namespace)
    earlier = None
    # Measuring can itself run out of memory. That must not stop the fix, or be reported as its failure.
    with suppress(MemoryError):
        earlier = own_need(), *settle()  # first, so that old garbage isn't credited to the fix
        workspace.on_release()
    result = fix.apply(workspace, arguments)
    headline, notes = f"{result.summary}.", result.notes
    with suppress(MemoryError):
        notes += _finish_dropping(workspace, result)
        after, vram = settle()
        workspace.on_release()
        if result.elsewhere:
            headline += f" {result.elsewhere()}"
            if earlier and earlier[1] - after >= workspace.min_bytes:
                headline += f" The kernel gave back {format_size(earlier[1] - after)}."
        elif earlier:
            start, before, cached_vram = earlier
            headline = _measured(result.summary, start, before, after, vram + cached_vram)
        notes += result.closing_notes()
    code = "\n".join(result.code) or None
    return Outcome("\n".join([headline, *notes]), code=code, after_cell=result.after_cell)


def _measured(summary: str, start: int, before: int, after: int, vram: int) -> str:
    change = format_change(after - before) if abs(after - before) >= _NOISE else "no change"
    sentences = [f"{summary}: {change}."]
    if start - before >= _NOISE:
        sentences.append(f"Garbage and allocator caches: {format_change(before - start)}.")
    memory = "RAM and overflow" if own_memory().overflow_peak else "RAM"
    sentences.append(f"{memory} went from {format_size(start)} to {format_size(after)}.")
    if vram:
        sentences.append(f"GPU caches: {format_change(-vram)} of VRAM.")
    return " ".join(sentences)


def _finish_dropping(workspace: Workspace, result: Result) -> list[str]:
    """Say which of IPython's references went. If a part of the traceback did, drop the rest too."""
    notes = []
    labels = [root.label for root in result.dropped if root.kind != "traceback" and root.label[0] != "_"]
    if labels:
        notes.append(f"IPython held it too, in {listing(list(dict.fromkeys(labels)))}, which went with it.")
    if any(root.kind == "traceback" for root in result.dropped):
        drop(workspace.namespace.traceback())
        notes.append("The stored traceback was dropped, so %debug is gone for that error.")
    result.dropped.clear()
    return notes

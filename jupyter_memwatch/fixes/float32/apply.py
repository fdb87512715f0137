"""Converts to float32, also when there is no room for a second copy.

Without room, the source's pages are released as they are copied. They read as zeros afterwards, so nothing
else may be able to read them: no other library, thread or forked child. Reference counts show none of those.
"""

from __future__ import annotations

import gc
import sys
import threading
from collections.abc import Callable, Collection
from functools import partial
from types import FrameType, SimpleNamespace
from typing import Any

from jupyter_memwatch import libraries
from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.fixes.base import headroom, with_progress
from jupyter_memwatch.fixes.change import Change
from jupyter_memwatch.fixes.float32.copies import Float32Copy, SplitCopy, keep_off_one
from jupyter_memwatch.fixes.float32.plan import Float32Plan
from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.nodes import Root
from jupyter_memwatch.heap.pages import PageMap, has_locked_pages
from jupyter_memwatch.heap.scan import HeapScan, Namespace
from jupyter_memwatch.libraries.numpy import address
from jupyter_memwatch.signals import signals_deferred
from jupyter_memwatch.text import format_size

# These packages' threads touch a user's data only while they are running the user's own code.
_HARMLESS = frozenset({"ipykernel", "IPython", "zmq", "debugpy", "pydevd", "_pydevd_bundle", "tqdm"})


def convert(
    namespace: Namespace, scan: HeapScan, plans: list[Float32Plan], releasing: Collection[int]
) -> list[Root]:
    """Convert, close the graph, and return the hidden references that were dropped.

    Most plans are copied first, and a failure or an interrupt then changes nothing. Those whose indexes are
    in `releasing` destroy their source as they go, so they are copied last, when all that can fail is done.
    """
    change, unfilled = Change(namespace, scan, [plan.buffer for plan in plans]), []
    for index, plan in enumerate(with_progress(plans, "Converting arrays")):
        if plan.parent is None:
            tensors = plan.rebinding.arrays
            converter = tensors[0].adapter.to_float32([node.obj for node in tensors], plan.buffer.allocated)
            change.add(plan.rebinding, partial(_off_one, converter) if plan.avoids_one else converter)
        elif index in releasing:
            unfilled.append(_prepare(plan, change))
        else:
            _prepare(plan, change).fill(release=False)
    with signals_deferred():
        change.commit()
        try:
            scan.graph.close()
            if unfilled and change.dropped:
                gc.collect()  # a traceback's frames are in cycles
        finally:
            while unfilled:
                unfilled.pop().fill(release=True)
    return list(change.dropped)


def _prepare(plan: Float32Plan, change: Change) -> Float32Copy:
    assert plan.parent
    source = plan.parent.adapter.values(plan.parent.obj)
    copy = SplitCopy(source, plan.blocks[0].obj, frozenset(plan.kept)) if plan.kept else Float32Copy(source)
    copy.avoids_one = plan.avoids_one
    change.add(plan.rebinding, copy.view)
    for block in plan.blocks:
        change.frames.replace(block.obj, copy.pieces(block.obj))
    return copy


def _off_one(converter: Callable[[Any], Any], tensor: Any) -> Any:
    """Convert the tensor, then move each value that rounded to 1 back to its own side of 1."""
    np, new, adapter = sys.modules["numpy"], converter(tensor), libraries.adapter_for(type(tensor))
    # TensorFlow and JAX show their memory as read-only, but nothing else has seen this copy yet.
    layout = adapter.values(new).__array_interface__
    narrow = np.asarray(SimpleNamespace(__array_interface__=layout | {"data": (layout["data"][0], False)}))
    flags, pair = ("external_loop", "buffered", "zerosize_ok"), (narrow, adapter.values(tensor))
    with np.nditer(pair, flags, [["readwrite"], ["readonly"]]) as pieces:
        for piece in pieces:
            keep_off_one(*piece)
    return new


def choose_releasing(scan: HeapScan, plans: list[Float32Plan]) -> set[int]:
    """Return the plans that must release their source as they go, for all of them to fit in the headroom."""
    needed, room = sum(plan.new_bytes for plan in plans), headroom()
    if needed <= room:
        return set()
    objection, releasing = objection_in_this_process(), set()
    if objection is None:
        objections = [_objection_to_releasing(plan, scan.graph.pages) for plan in plans]
        objection = next(filter(None, objections), None)
        releasing = {index for index, own in enumerate(objections) if own is None}
    if sum(plan.new_bytes for index, plan in enumerate(plans) if index not in releasing) > room:
        raise Refusal(
            f"The copy needs {format_size(needed)}, and only {format_size(room)} can be spared. "
            f"It can't be converted piece by piece either, because {objection}. "
            "Nothing was changed. Free something first."
        )
    return releasing


def _objection_to_releasing(plan: Float32Plan, pages: PageMap) -> str | None:
    parent = plan.parent.obj if plan.parent else None
    if parent is None or type(parent) is not sys.modules["numpy"].ndarray or not parent.flags.owndata:
        return "its memory belongs to another library or object"
    if plan.buffer.resident < 0.95 * plan.buffer.allocated:
        return "parts of it are not in RAM"
    if pages.stored.size(address(parent), parent.nbytes):
        return "it is in overflow"
    if not pages.is_unshared(address(parent), parent.nbytes):
        return "a forked child process shares its pages"
    return None


def objection_in_this_process() -> str | None:
    if sys.platform != "linux":
        return "that needs Linux"
    if threading.current_thread() is not threading.main_thread():
        return "this is not the kernel's main thread"
    if has_locked_pages():
        return "this process has locked pages"
    threads = {thread.ident: thread for thread in threading.enumerate()}
    for ident, frame in sys._current_frames().items():
        thread = threads.get(ident)
        if ident != threading.get_ident() and not (thread and _is_harmless(thread, frame)):
            return f"the thread {thread.name if thread else ident} could read it meanwhile"
    return None


def _is_harmless(thread: threading.Thread, innermost: FrameType) -> bool:
    modules = list(map(safe.frame_module, safe.frames(innermost)))
    if any(name == "__main__" or safe.is_users_module(sys.modules.get(name)) for name in modules):
        return False
    # Below the threading module's own frames is the function that the thread was started to run.
    started_in = next((name for name in reversed(modules) if name != "threading"), "")
    packages = {started_in.partition(".")[0], safe.package_of(type(thread))}
    is_ours = "jupyter_memwatch" in packages or thread.name.startswith("memwatch")
    return is_ours or not packages.isdisjoint(_HARMLESS)

"""%memwatch free: deletes names, and the references that IPython keeps to their data."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from jupyter_memwatch import libraries
from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.fixes.arguments import Arguments
from jupyter_memwatch.fixes.base import Fix, Result, Workspace
from jupyter_memwatch.fixes.change import drop
from jupyter_memwatch.fixes.on_workers import Release, plan_release, report_release
from jupyter_memwatch.fixes.threads import check_no_task_uses, check_no_thread_uses
from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.holders import describe_holders
from jupyter_memwatch.heap.names import Name, Step
from jupyter_memwatch.heap.nodes import Node, Root
from jupyter_memwatch.heap.ownership import OUTSIDE, Tally
from jupyter_memwatch.heap.prices import DATA, Deletion, plan_deletion, survivors
from jupyter_memwatch.heap.scan import HeapScan
from jupyter_memwatch.heap.slots import Slot
from jupyter_memwatch.probes import allocators, malloc
from jupyter_memwatch.probes.process import own_need
from jupyter_memwatch.signals import signals_deferred
from jupyter_memwatch.text import format_size, listing


class Free(Fix):
    name = "free"
    usage = "[NAME ...]"
    summary = "delete variables, or with none only history and caches"
    synonyms = ("del", "delete", "drop", "rm", "remove", "gc", "clear")
    needs_names = False

    def apply(self, workspace: Workspace, arguments: Arguments) -> Result:
        release = plan_release(workspace, arguments.names)
        if not arguments.names:
            return report_release(workspace, release, _drop_history(workspace, release))
        names = arguments.names
        slots = _slots(workspace, names)
        code = f"del {', '.join(map(str, slots))}"
        result = Result(f"Deleted {listing(list(map(str, names)))}", code=[code])
        try:
            _look_for_holders(workspace, names, list(slots.values()), result, release)
        except MemoryError:  # delete all the same, since this is when it matters most
            result.notes = ["There was no room to look for other holders. %memwatch advice shows any left."]
        variables = [name.variable for name in slots if not name.steps]
        containers = [id(slot.owner) for name, slot in slots.items() if name.steps]
        check_no_thread_uses(workspace.namespace, names=variables, ids=containers)
        check_no_task_uses(workspace.namespace, variables)
        # Finalizers are the user's code, and must not run until every slot has gone.
        values = [slot.get() for slot in slots.values()]
        with signals_deferred():
            for slot in sorted(slots.values(), key=_deletion_order):
                slot.delete()
            drop(result.dropped)
        values.clear()
        return report_release(workspace, release, result)


def _drop_history(workspace: Workspace, release: Release) -> Result:
    traceback = workspace.namespace.traceback()
    if workspace.clicked:
        with suppress(MemoryError), workspace.scan([]) as scan:
            ownership = scan.ownership
            outputs, frames = ownership.of_kind("output"), ownership.of_kind("traceback")
            own = ownership.reached(outputs | frames, lambda mask: not mask & ~(outputs | frames | OUTSIDE))
            workspace.keep_promise(own.ram + release.gain)
            # A click ends %debug only if the failed call holds data, which is when the button says so.
            in_kernel = ownership.own_data(frames, beside=outputs, least=workspace.min_bytes / 16)
            if not in_kernel and not any(root.kind == "traceback" for root in release.hidden):
                traceback = []
    errors = [root for root in traceback if root.key == "last_value" and root.key in root.place]
    history = workspace.namespace.outputs()
    what = ["the output history"] if any(map(_holds_a_value, history)) else []
    if errors:
        what.append("the last traceback")
    drop([*history, *traceback])
    summary = f"Dropped {listing(what)}" if what else "There was no output history to drop"
    return Result(summary, dropped=errors, closing_notes=partial(_unreturned, workspace))


def _holds_a_value(root: Root) -> bool:
    value = root.place.get(root.key)
    return value is not None and value is not root.blank


def _look_for_holders(
    workspace: Workspace, names: list[Name], slots: list[Slot], result: Result, release: Release
) -> None:
    with workspace.scan(names) as scan:
        deletion = plan_deletion(scan.graph, slots)
        workspace.keep_promise(deletion.freed.ram + deletion.held_outside.ram + release.gain)
        result.dropped = [*deletion.hidden, *release.hidden]
        result.notes = _caveats(workspace, deletion.freed)
        seen, unseen = survivors(deletion)
        result.notes += _still_held(scan, deletion, seen, slots)
        suspected = _still_held(scan, deletion, unseen, slots)
        # An unseen holder may be freed along with the rest, so mention it only if RAM stays above this level.
        halfway = own_need() - deletion.freed.ram - sum(node.size for node in unseen) / 2
        has_many_objects = deletion.freed.objects >= workspace.min_bytes
    if has_many_objects and malloc.IS_FREE_THREADED:
        result.notes.append("A free-threaded Python may keep the memory of small objects, for new ones.")
    result.closing_notes = lambda: [
        *(suspected if own_need() > halfway else ()),
        *(_arenas(workspace) if has_many_objects else ()),
    ]


def _still_held(scan: HeapScan, deletion: Deletion, left: list[Node], slots: list[Slot]) -> list[str]:
    if not left:
        return []
    going = set(deletion.ownership.roots_in(deletion.bits))
    size = format_size(sum(node.size for node in left))
    chains = describe_holders(scan, left, going, slots)
    return [f"{size} of it is still held by: {'; '.join(chains or ['what held it before'])}."]


def _slots(workspace: Workspace, names: list[Name]) -> dict[Name, Slot]:
    """Return the slots without duplicates or negative indexes, in an order that a `del` statement can use."""
    found = {}
    for name in names:
        slot, whole = workspace.slot(name), Name(name.variable, name.steps[:-1])
        if not slot.is_deletable:
            kind = safe.type_name(slot.owner)
            raise Refusal(f"An item of a {kind} can't be deleted. Free {whole} as a whole.")
        if slot.how == "item":
            name = Name(name.variable, (*whole.steps, Step(slot.key, is_attribute=False)))
        found[id(slot.owner), slot.how, slot.key] = name, slot
    order = sorted(found.values(), key=lambda pair: (-len(pair[0].steps), _deletion_order(pair[1])))
    return dict(order)


def _caveats(workspace: Workspace, freed: Tally) -> list[str]:
    pooled = ((pool, size) for pool, size in freed.pooled.items() if size >= workspace.min_bytes)
    notes = [pool.note.format(size=format_size(size)) for pool, size in pooled]
    if freed.gpu >= DATA:
        notes.append(f"{format_size(freed.gpu)} on the GPU is free for new tensors.")
        if any(usage.framework != "torch" for usage in allocators.read()):
            notes[-1] += " TensorFlow and JAX keep it in their pools until the kernel restarts."
    return notes


def _deletion_order(slot: Slot) -> int:
    """Put later items first, so that each index still means what it did."""
    return -slot.key if slot.how == "item" else 0


def _arenas(workspace: Workspace) -> list[str]:
    total, in_use = malloc.read_arenas() or (0, 0)
    if total - in_use < 2 * workspace.min_bytes:
        return []
    return [malloc.ARENAS_NOTE.format(size=format_size(total - in_use))]


def _unreturned(workspace: Workspace) -> list[str]:
    """Say what no command can give back, and why."""
    pools = (library.idle_pool_note(workspace.min_bytes) for library in libraries.LIBRARIES)
    return [*_arenas(workspace), *filter(None, pools)]

"""%memwatch free"""

from __future__ import annotations

import sys

from jupyter_memwatch.advice import allocator
from jupyter_memwatch.advice.offers import listing
from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.fixes.change import drop
from jupyter_memwatch.fixes.free import delete
from jupyter_memwatch.heap import peek, pools
from jupyter_memwatch.heap.names import Name
from jupyter_memwatch.heap.ownership import Tally
from jupyter_memwatch.heap.slots import Slot
from jupyter_memwatch.kernel import roots
from jupyter_memwatch.kernel.commands_context import Context, Done
from jupyter_memwatch.kernel.commands_line import Arguments
from jupyter_memwatch.kernel.commands_why import holders
from jupyter_memwatch.plans.free import DATA, plan_deletion, survivors
from jupyter_memwatch.units import format_size

_TENSORFLOW = (
    "TensorFlow keeps up to {} of freed tensors in its own pool, and reuses it. Only a restart returns that; "
    "set TF_ONEDNN_USE_SYSTEM_ALLOCATOR=true before importing it to do without the pool."
)
_POLARS = "polars returns what it has freed by itself, within about ten seconds."


def free(context: Context, arguments: Arguments) -> Done:
    if not arguments.names:
        history = roots.history(context.shell)
        had_traceback = [
            root for root in history if root.kind == "traceback" and root.place.get(root.key) is not None
        ]
        drop(history)
        return Done("Dropped the output history", dropped=had_traceback)
    names = arguments.names
    _slots(context, names)
    with context.survey(names) as survey:
        slots = _slots(context, names)
        deletion = plan_deletion(survey.graph, slots)
        context.keep_promise(deletion.freed.ram + deletion.held_outside.ram)
        notes = _caveats(context, deletion.freed)
        if left := survivors(deletion):
            going = set(deletion.ownership.roots_in(deletion.bits))
            size = format_size(sum(node.size for node in left))
            chains = [
                chain for chain in holders(context, survey, left, going) if not _is_through(chain, names)
            ]
            notes.append(f"{size} of it is still held by: {'; '.join(chains or ['what held it before'])}.")
        delete(slots, deletion.hidden)
    typed = [str(name) for name in _in_deletion_order(names)]
    return Done(
        f"Deleted {listing(list(map(str, names)))}", notes, [f"del {', '.join(typed)}"], deletion.hidden
    )


def _slots(context: Context, names: list[Name]) -> list[Slot]:
    slots = {}
    for name in names:
        slot = context.slot(name)
        if not slot.is_deletable:
            whole = Name(name.variable, name.steps[:-1])
            raise Refusal(
                f"An item of a {peek.type_name(slot.owner)} can't be deleted. Free {whole} as a whole."
            )
        slots[id(slot.owner), slot.how, slot.key] = slot
    return list(slots.values())


def _in_deletion_order(names: list[Name]) -> list[Name]:
    def order(name: Name) -> tuple[int, int]:
        key = name.steps[-1].key if name.steps else None
        return -len(name.steps), -key if type(key) is int else 0

    return sorted(names, key=order)


def _is_through(chain: str, names: list[Name]) -> bool:
    return any(
        chain == str(name) or chain.startswith(tuple(f"{name}{mark}" for mark in ".[ ")) for name in names
    )


def _caveats(context: Context, freed: Tally) -> list[str]:
    notes = []
    if freed.pooled["tensorflow"] >= context.min_bytes:
        notes.append(_TENSORFLOW.format(format_size(freed.pooled["tensorflow"])))
    if freed.pooled["polars"] >= context.min_bytes:
        notes.append(_POLARS)
    if freed.gpu >= DATA:
        notes.append(
            f"{format_size(freed.gpu)} on the GPU is free for new tensors. "
            "TensorFlow and JAX keep it in their pools until the kernel restarts."
        )
    return notes


def unreturned(context: Context, arguments: Arguments) -> list[str]:
    """What no command can give back, and why. Only for the whole process is every pool worth a word."""
    total, in_use = pools.read_arenas() or (0, 0)
    notes = (
        [allocator.ARENAS.format(format_size(total - in_use))]
        if total - in_use >= 2 * context.min_bytes
        else []
    )
    if arguments.names:
        return notes
    if (idle := pools.tensorflow_idle()) >= context.min_bytes:
        notes.append(_TENSORFLOW.format(format_size(idle)))
    if "polars" in sys.modules:
        notes.append(_POLARS)
    return notes

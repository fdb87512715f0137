"""The words of an out-of-memory card."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from jupyter_memwatch import libraries
from jupyter_memwatch.libraries.base import Library
from jupyter_memwatch.libraries.errors import Shortage
from jupyter_memwatch.mistakes.base import Blame, Diagnosis, Safety
from jupyter_memwatch.model import RAM, Command, Finding, Gpu, GpuReading, Origin, Ram, Remedy, Variable
from jupyter_memwatch.plan.cards import Explanation
from jupyter_memwatch.probes.neighbours import Neighbour
from jupyter_memwatch.rules.base import card
from jupyter_memwatch.rules.failed_step import FailedStep
from jupyter_memwatch.rules.oom.pool import cap_of, in_the_pool
from jupyter_memwatch.rules.others import describe_others, remedy_for_others
from jupyter_memwatch.text import format_size, listing
from jupyter_memwatch.training.calls import FREE_FAILED_STEP, Call, describe_arrays

_SOME_GPU = "GPU"  # where no driver has said which
_FAR = 8  # times the whole of the memory that ran out
_NEVER_FAR = 32 * 10**9  # a small limit doesn't make a plausible array a mistake
_FEED_BATCHES = Remedy(
    "Keep the array in RAM and send a batch at a time: pass jupyter_memwatch.batches(x, y) to fit, "
    "in place of arrays, tf.constant or from_tensor_slices."
)
_SHARED_MEMORY = (
    "Out of shared memory. DataLoader workers pass their batches through /dev/shm, "
    "which filled up before RAM did."
)
_SHARED_MEMORY_REMEDIES = (
    Remedy("Give the DataLoader num_workers=0, or fewer workers and a smaller prefetch_factor."),
    Remedy("Docker's default is only 64 MB: start the container with --shm-size=2g."),
)
_PINNED = (
    'Out of pinned RAM. CUDA\'s error says only "out of memory", but it was pinning a tensor in RAM, '
    "which takes no VRAM."
)
_PINNED_REMEDIES = (
    Remedy("Pin a batch at a time, and not a whole data set. torch rounds each block up to a power of two."),
    Remedy("Or give the DataLoader pin_memory=False, or fewer workers and a smaller prefetch_factor."),
)
_DROP_TRACEBACK = Command("free").remedy(
    "The traceback keeps the failed call's data alive. Once you are done with %debug:"
)
_HALVE = Remedy(
    "Halve the batch size, and add up the gradients of two batches if the training needs the old one."
)
_NOTHING = Explanation(Diagnosis("", []), ())
_CHUNKS = Remedy("Work through the data in chunks, so that only one is in memory at a time.")
_OTHER_LIMITS = {
    "buffer": (
        "That is more than Metal allows for one tensor, so freeing memory won't help.",
        Remedy("Make that tensor smaller: use a smaller batch or input, or work through it in chunks."),
    ),
    "commit": (
        "Windows has promised all of its RAM and paging file, and refuses more even if some is unused.",
        Remedy(
            "Use fewer worker processes, since each loads its libraries again. Or close other programs, "
            "or enlarge the paging file under Advanced system settings."
        ),
    ),
}


@dataclass(frozen=True, kw_only=True)
class Scene:
    """The kernel just after the error."""

    ram: Ram
    gpus: tuple[Gpu, ...] = ()
    variables: tuple[Variable, ...] = ()  # large ones, largest first
    neighbours: tuple[Neighbour, ...] = ()
    origin: Origin | None = None
    place: str = ""  # the line that failed, in words
    explanation: Explanation = _NOTHING
    functions: frozenset[str] = frozenset()  # the names of those in the traceback
    call: Call | None = None  # the call of a model that failed
    step_in: Callable[[str], FailedStep | None] = lambda _: None  # describes a training step, in a memory
    was_refused: bool = False  # by the guard, whatever was free
    in_batches: bool = False  # it got past copying its input
    copy_remedies: tuple[Remedy, ...] = ()  # if it was the call's copy that failed
    room_remedies: tuple[Remedy, ...] = ()  # fixes that would make room in RAM
    overflow_remedies: tuple[Remedy, ...] = ()


def explain(shortage: Shortage, scene: Scene) -> Finding:
    if shortage.where == "either":
        in_use = any(gpu.now.live is not None or gpu.now.process for gpu in scene.gpus)
        shortage = replace(shortage, where="vram" if in_use else "ram")
    gpu = _gpu_of(shortage, scene)
    total, free = _room(shortage, scene, gpu)
    far = shortage.too_big or (shortage.size or 0) > max(_FAR * (total or _NEVER_FAR), _NEVER_FAR)
    if far or (total and (shortage.size or 0) > 2 * total):
        scene = replace(scene, explanation=_without_fractions(scene.explanation))
    names: tuple[str, ...] = ()
    if shortage.where == "shm":
        message, remedies = _SHARED_MEMORY, list(_SHARED_MEMORY_REMEDIES)
    elif shortage.where == "pinned":
        message, remedies = "\n".join(filter(None, (_PINNED, scene.place))), list(_PINNED_REMEDIES)
    else:
        measured = scene.explanation
        if measured.diagnosis.blame is Blame.WASTE:
            cause, remedies = measured.diagnosis.cause, [*measured.remedies, _DROP_TRACEBACK]
        elif shortage.limit and not far:
            cause, remedy = _OTHER_LIMITS[shortage.limit]
            remedies, free = [remedy], None  # what is free would only mislead
        elif far:
            cause = " ".join(filter(None, (_out_of_reach(shortage, total), measured.diagnosis.cause)))
            remedies = list(measured.remedies) or [_where_to_look(shortage, scene)]
        else:
            cause, remedies = _cause(shortage, scene, gpu, free)
        freeing_helps = not far and shortage.limit != "buffer"
        holders = _holders(scene, shortage) if freeing_helps else {}
        rest = _rest(shortage, scene, gpu, holders) if freeing_helps else ""
        message = " ".join(
            filter(None, [_headline(shortage, gpu, total, None if scene.was_refused else free), cause, rest])
        )
        message += f"\n{scene.place}" if scene.place else ""
        names = tuple(holders)
        remedies += scene.overflow_remedies if shortage.where == "ram" and not far else ()
    return card("oom", message, *remedies, names=names, origin=scene.origin, urgent=True)


def _without_fractions(explanation: Explanation) -> Explanation:
    """Leave out narrower types and earlier ends, which only ever save a fraction."""
    if explanation.diagnosis.blame is Blame.WASTE:
        return explanation
    both = zip(explanation.diagnosis.suggestions, explanation.remedies, strict=True)
    return explanation._replace(remedies=tuple(way for one, way in both if one.safety >= Safety.GUESS))


def _gpu_of(shortage: Shortage, scene: Scene) -> Gpu | None:
    if shortage.where == "unified":
        return next((gpu for gpu in scene.gpus if gpu.unified), None)
    if shortage.where != "vram":
        return None
    if shortage.gpu is None:
        return max(scene.gpus, key=lambda gpu: gpu.now.process or 0, default=None)
    return next((gpu for gpu in scene.gpus if gpu.index == shortage.gpu), None)


def _room(shortage: Shortage, scene: Scene, gpu: Gpu | None) -> tuple[int | None, int | None]:
    """Return the size of the memory that ran out, and what was free. The error's own figures come first."""
    total, free = scene.ram.limit, scene.ram.available
    if shortage.where == "vram" and gpu is None:
        total = free = None
    elif gpu is not None and not gpu.unified:
        total, free = gpu.total, gpu.now.headroom
    total, free = shortage.total or total, free if shortage.free is None else shortage.free
    if (cap := cap_of(shortage, gpu)) is None:
        return total, free
    held = (gpu.now.reserved or gpu.now.live or 0) if gpu else None
    return cap, None if held is None else max(0, min(cap - held, cap if free is None else free))


def _headline(shortage: Shortage, gpu: Gpu | None, total: int | None, free: int | None) -> str:
    if shortage.where == "vram":
        index = gpu.index if gpu else shortage.gpu
        pool = "VRAM" if index is None else f"VRAM on GPU {index}"
    else:
        pool = "RAM" if shortage.where == "ram" else "the memory that the GPU shares with RAM"
    room = f"{format_size(free)} of {format_size(total)} free" if free is not None and total else None
    what = "more bytes than an address can count" if shortage.too_big else shortage.request
    if what:
        return f"Out of {pool}: it asked for {what}{f', with {room}' if room else ''}."
    return f"Out of {pool}. The error gives no size{f'; there is now {room}' if room else ''}."


def _out_of_reach(shortage: Shortage, total: int | None) -> str:
    times = f"{shortage.size / total:,.0f} times all that there is" if shortage.size and total else None
    times = times or "more than any machine has"
    return f"That is {times}, so freeing memory won't help."


def _where_to_look(shortage: Shortage, scene: Scene) -> Remedy:
    shape = shortage.shape or ()
    if len(shape) == 2 and _is_weight(shortage, scene):
        return Remedy(
            f"These look like the weights of a layer with {shape[0]:,} inputs and {shape[1]:,} units. "
            "Pool before you flatten, use an Embedding for categories, or narrow the layer."
        )
    if scene.call and len(shape) > 1 and shortage.size and shape[0]:
        return Remedy(
            f"One sample alone takes {format_size(shortage.size / shape[0])} there. "
            f"Look for the layer whose output is {shape[1:]}.",
            scene.call.model and f"{scene.call.model}.summary()",
        )
    return Remedy(
        "Check the sizes that go into this line. If they are meant, use a sparse array or work in chunks."
    )


def _is_weight(shortage: Shortage, scene: Scene) -> bool:
    return (shortage.op or "").startswith("Stateless") or bool(scene.functions & {"add_weight", "build"})


def _cause(shortage: Shortage, scene: Scene, gpu: Gpu | None, free: int | None) -> tuple[str, list[Remedy]]:
    call, on_gpu = scene.call, shortage.where != "ram"
    pool, remedies = in_the_pool(shortage, gpu, free)
    causes = [pool]
    if shortage.dtype == "float64" and not on_gpu and shortage.library == "tensorflow":
        causes.append('Type "double" on the CPU is float64 in host RAM, so a bigger GPU won\'t help.')

    slicing = call is None and "from_tensor_slices" in scene.functions
    if shortage.whole_input or slicing or (call and _was_copying(shortage, scene, call)):
        whole = f"all of {describe_arrays(call.inputs)}" if call and call.arrays else "a whole array"
        doing = f"sending {whole} to the GPU" if on_gpu else f"copying {whole}"
        causes.append(f"It was {doing}, so a smaller batch size won't help.")
        remedies += scene.copy_remedies or [_FEED_BATCHES]
    elif step := scene.step_in(gpu.uuid if gpu else _SOME_GPU if on_gpu else RAM):
        causes.append(step.cause)
        remedies = [*step.let_go, *remedies, *step.remedies]
    elif call and (on_gpu or not _is_for_all_rows(shortage, scene, call)):
        remedies += call.step_remedies(shortage, free, scene.gpus, gpu)
    elif on_gpu:
        library = next((one for one in libraries.LIBRARIES if one.name == shortage.library), Library())
        smaller = _CHUNKS if shortage.library == "cupy" else _HALVE  # its work is seldom training
        # Where the pool had the room, the work itself is not too large.
        remedies += [*([] if remedies else [smaller, *library.gpu_oom_remedies()]), FREE_FAILED_STEP]
    else:
        causes.append(scene.explanation.diagnosis.cause)
        remedies += scene.explanation.remedies
        asks_for_it = scene.origin and re.search("float64|double", scene.origin.source)
        if not remedies and asks_for_it and shortage.dtype == "float64" and shortage.size:
            remedies.append(Remedy(f"As float32 it would take {format_size(shortage.size // 2)}."))

    if not on_gpu:
        offered = {remedy.action.name for remedy in remedies if remedy.action}
        remedies += [one for one in scene.room_remedies if one.action and one.action.name not in offered]
        remedies.append(_DROP_TRACEBACK)
    if describe_others(scene.neighbours, scene.ram, gpu, on_gpu=on_gpu):
        remedies.append(remedy_for_others(scene.neighbours))
    return " ".join(filter(None, causes)), remedies


def _is_for_all_rows(shortage: Shortage, scene: Scene, call: Call) -> bool:
    """Tell whether memory went to the output of all the data, which no batch size changes."""
    rows = {array.rows for array in call.inputs if array.rows > (call.batch_size or 0)}
    return call.kind == "predict" and (
        bool(rows & {*(shortage.shape or ())[:1]}) or scene.explanation.is_notable
    )


def _was_copying(shortage: Shortage, scene: Scene, call: Call) -> bool:
    most = 2 * sum(array.bytes for array in call.inputs) + call.copy_bytes
    if not call.copy_bytes or (shortage.size or 0) > most:
        return False
    if shortage.shape:  # the copy has about as many rows as the data, which no weight or activation has
        rows = [array.rows for array in call.inputs if array.rows > (call.batch_size or 0)]
        has_its_rows = any(count // 2 <= shortage.shape[0] <= count for count in rows)
        return has_its_rows and not _is_weight(shortage, scene)
    return not scene.in_batches and shortage.where == "ram"


def _holders(scene: Scene, shortage: Shortage) -> dict[str, int]:
    """Return the largest variables in the memory that ran out, with their sizes there."""
    in_ram, on_gpu = shortage.where != "vram", shortage.where != "ram"
    sizes = {one.name: one.bytes * in_ram + one.gpu_bytes * on_gpu for one in scene.variables}
    return {name: size for name, size in Counter(sizes).most_common(3) if size}


def _rest(shortage: Shortage, scene: Scene, gpu: Gpu | None, holders: dict[str, int]) -> str:
    on_gpu, now = shortage.where != "ram", gpu.now if gpu else GpuReading()
    ours = (now.live or now.process) if on_gpu else scene.ram.rss
    if shortage.where == "unified":  # the kernel's RAM may or may not include what Metal holds for it
        taken = shortage.total - (shortage.free or 0) if shortage.total else now.process
        ours = max(scene.ram.rss, taken or 0, sum(holders.values()))
    named = [f"{name} ({format_size(size)})" for name, size in holders.items()]
    held = ", including ".join(filter(None, (format_size(ours) if ours else "", listing(named))))
    others = describe_others(scene.neighbours, scene.ram, gpu, on_gpu=on_gpu)
    return " ".join(filter(None, (held and f"This kernel holds {held}.", others)))

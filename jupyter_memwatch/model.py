"""The snapshot and its parts.

Sizes are bytes, times are Unix seconds, and unknown is None. A `private` field is no part of the
public interface: JSON has it under the record's `_view` key.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeVar

FORMAT = 1
RAM = "ram"  # as the name of a memory; a GPU goes by its UUID
NO_VRAM = "No VRAM figures"  # starts the problem which says that there may be a GPU, and we can't read it
FLOAT64, INT64, TEXT, GRAPH = "float64", "int64", "text", "graph"  # the parts of memory that can shrink
NEAR_LIMIT = 2  # a chart draws a limit up to this many times its top; a further one would flatten the curve

Figure = TypeVar("Figure")
CellStatus = Literal["ok", "error", "interrupted", "running", "killed"]
RunKind = Literal["fit", "evaluate", "predict"]
Phase = Literal["forward", "backward", "optimizer"]
NearLimit = Literal["off", "stop", "disk"]  # nothing, the guard, or overflow


def private(default: Any, *, key: str | None = None) -> Any:
    """`key` is its name in stored files, where that differs."""
    return field(default=default, repr=False, metadata={"in_view": True, "key": key})


class derived(cached_property[Figure]):
    """A figure that follows from a record's fields. JSON has it under `_view`, for the front end."""


@dataclass(frozen=True)
class Span:
    """One figure over a stretch of time."""

    start: int
    end: int
    peak: int


@dataclass(frozen=True)
class Vram:
    """One GPU over a stretch of time."""

    device: Span | None = None  # everything on the card
    process: Span | None = None  # the kernel and its children
    live: Span | None = None  # tensors that the frameworks have in use
    sampled: bool = private(True)  # the peak of `own` is a lower bound

    @property
    def own(self) -> Span | None:
        """The kernel's most specific figure."""
        return self.live or self.process


@dataclass(frozen=True)
class Account:
    """Where the kernel's resident memory is. The parts add up to it."""

    variables: int
    libraries: int
    allocators: int
    file_backed: int
    unexplained: int


@dataclass(frozen=True)
class Ram:
    rss: int
    children: int | None
    limit: int | None
    limit_source: str | None  # host, cgroup, commit, MEM_LIMIT, RLIMIT_AS or RLIMIT_DATA
    available: int | None  # the least headroom, which is not limit - rss
    account: Account | None = None
    overflow: int | None = None  # in overflow files, resident or not, with the workers'; no part of `rss`


@dataclass(frozen=True)
class GpuReading:
    """One GPU at one moment."""

    device: int | None = None
    process: int | None = None
    live: int | None = None
    free: int | None = None
    reserved: int | None = None  # the frameworks' pools, `live` included; TensorFlow doesn't report its own
    fragments: int = 0  # the free part of the pools that can't be given back
    limit: int | None = None  # the framework's own cap

    @property
    def cached(self) -> int:
        """What the pools could give back. Unless the frameworks say, all that the process holds is pool."""
        pool = self.process if self.reserved is None else self.reserved
        return 0 if pool is None or self.live is None else max(0, pool - self.live - self.fragments)

    @property
    def headroom(self) -> int | None:
        if self.free is None:
            return None
        room = self.free + self.cached
        return (
            room if self.limit is None else max(0, min(room, self.limit - (self.live or 0) - self.fragments))
        )

    @property
    def capacity(self) -> int | None:
        """The most that could be live, with no fragments."""
        return None if self.headroom is None else (self.live or 0) + self.fragments + self.headroom


@dataclass(frozen=True, kw_only=True)
class Gpu:
    uuid: str
    name: str
    total: int | None
    index: int = private(0)  # as CUDA numbers the visible devices
    now: GpuReading = private(GpuReading())
    unified: bool = private(False)  # shares the host's RAM, so the two must never be added
    lost: bool = private(False)
    idle: bool = private(False)  # the kernel has used no GPU, so the card is read only on request


@dataclass(frozen=True)
class ClusterReading:
    """A cluster's workers, added up, at one moment."""

    used: int  # their resident sizes
    limit: int | None = None  # None if any worker has none
    spilled: int = 0  # on their disks, and so no part of `used`
    unmanaged: int = 0  # the part of `used` that is no task's result


@dataclass(frozen=True)
class Cluster:
    address: str  # of its scheduler
    engine: str  # such as "Dask"
    worker_count: int
    now: ClusterReading
    fullest: int  # the size of the worker that is nearest its limit
    fullest_limit: int | None
    silent: bool = False  # the scheduler has stopped answering, so the figures are old


@dataclass(frozen=True, kw_only=True)
class ClusterUse:
    """One cluster over a cell."""

    workers: Span  # added up; each worker may have had its peak at another moment
    worker_peak: int  # the highest single worker
    sampled: bool = private(True)  # a brief spike may have been higher


@dataclass(frozen=True, kw_only=True)
class Epoch:
    epoch: int  # from 0
    ram: Span
    vram: Mapping[str, Vram]
    children: int | None = private(None)


@dataclass(frozen=True, kw_only=True)
class CodeLine:
    """A line of the user's code, in a cell or in a file."""

    function: str | None = None  # a qualified name; None at the top level
    execution_count: int | None = None
    cell_id: str | None = None
    file: str | None = None
    line: int
    source: str


@dataclass(frozen=True, kw_only=True)
class Parts:
    """One moment of a training step: its peak. With `other` and `unsplit`, the parts add up to that."""

    memory: str  # RAM, or a GPU's UUID
    weights: int | None = None
    gradients: int | None = None
    optimizer: int | None = None
    activations: int | None = None  # with the batch
    temporaries: int | None = None
    other: int = private(0)  # what is there beside the training, such as data
    unsplit: int = private(0)  # the parts that are None, together
    peak: int = private(0)
    estimated: bool = private(False)  # no counter gave the peak, so the temporaries are an estimate
    phase: Phase | None = private(None)
    at: CodeLine | None = private(None)
    # The kernel holds these on top of the peak.
    cache: int | None = private(None)
    fragments: int | None = private(None)
    context: int | None = private(None)  # CUDA's own, and that of other libraries

    def accounts_for(self, ram: Span) -> bool:
        """Tell whether this step made a span's peak. Allow for malloc, which keeps more as steps go by."""
        top = self.peak + (self.cache or 0)
        return self.memory == RAM and self.phase is not None and ram.peak - top <= (top - self.other) / 2


@dataclass(frozen=True)
class Run:
    """One call of a model. evaluate and predict have a single epoch."""

    kind: RunKind
    epochs: tuple[Epoch, ...]
    framework: str | None = None  # such as "lightning"; None where an earlier release wrote it
    batch_size: int | None = None  # of the step that `parts` describes
    parts: Parts | None = None
    largest_batch: int | None = None  # that would fit, with a margin; None until two sizes were seen


@dataclass(frozen=True)
class Column:
    """A column of a frame that was just made."""

    name: str
    part: str  # FLOAT64, INT64 or TEXT
    narrower: str | None  # a dtype that holds its values; never an integer's, which other data overflows


@dataclass(frozen=True, kw_only=True)
class Bulk:
    """Where most of a variable's memory is: in one thing, or in many of one kind."""

    name: str  # of the variable
    function: str | None = None  # whose variable it is, if that is a library's
    attribute: str = ""  # of the variable, through which it is held
    is_inside: bool = False  # it is not the variable itself
    type: str
    count: int = 1
    may_be_more: bool = False  # the walk ran out of time among their holders
    bytes: int  # of them all
    estimated: bool = False
    dtype: str = ""
    shape: tuple[int, ...] | None = None  # of each, if they agree; a container has its length
    visible: int = 0  # the size of a copy of them all, if they are arrays
    # These are from a sample of its values.
    filler: str = ""  # such as "zeros" or "padding", if that is most of it
    filler_share: float = 0.0
    overlap: int = 0  # in how many rows, or views, each value is


@dataclass(frozen=True, kw_only=True)
class Setting:
    """A parameter that bears on a call's memory, going by its name."""

    name: str
    role: str
    value: str  # as Python; empty unless it is None, a truth value or a whole number
    owner: str  # the function or class that takes it
    position: int | None = None  # among the owner's positional parameters


@dataclass(frozen=True, kw_only=True)
class Value:
    """What a name meant, near a peak or after a statement. Two that share memory each count it."""

    name: str
    type: str
    bytes: int  # all the RAM that it keeps alive
    gpu_bytes: int = private(0)
    function: str | None = private(None)  # None for a global
    dtype: str = private("")  # of a container's items, if they are arrays
    shape: tuple[int, ...] | None = private(None)
    length: int | None = private(None)  # of a container
    item_type: str = private("")
    graph_bytes: int = private(0)  # the part of `bytes` that is kept through an autograd graph
    estimated: bool = private(False)
    # The assignment, if it is in the code that was running.
    made_at: CodeLine | None = private(None)
    visible: int = private(0)  # the size of a copy, which is less than `bytes` for a view
    order: str = private("")  # of a contiguous array: C or F
    bulk: Bulk | None = private(None)  # sought only at a large peak
    # The rest is known only of a global, after a statement.
    by_dtype: Mapping[str, int] | None = private(None)  # the parts of `bytes` that other types would shrink
    is_private: bool = private(False)  # a writable array whose memory nothing else can see
    needs_float64: bool = private(False)  # the precision check failed, or had only whole numbers to go by
    columns: tuple[Column, ...] = private(())
    repeats: float = private(0.0)  # how often each row occurs, if it is small beside a peak

    @property
    def parts(self) -> Mapping[str, int]:
        return {**(self.by_dtype or {}), GRAPH: self.graph_bytes}


@dataclass(frozen=True, kw_only=True)
class Contributor:
    """A line whose memory was still there at the peak."""

    at: CodeLine
    call: str | None
    rise: int


@dataclass(frozen=True, kw_only=True)
class PeakAt(CodeLine):
    """The deepest line of the user's own code that is most to blame for a peak."""

    call: str | None  # the library call under the line
    locals: tuple[Value, ...] = ()  # largest first, with the globals that the running code names
    cell_id: str | None = private(None)
    rise: int = private(0)  # what this line added, and was still there at the top
    call_share: float = private(1.0)  # of `rise`; the line's other calls and operators added the rest
    start: int = private(0)  # the resident size when the statement began
    top: int = private(0)  # the highest resident size
    uncertain: bool = private(False)  # to be worded as "near line N"
    failed: bool = private(False)  # the line raised an error; `rise` is what it had added by then
    operator: str | None = private(None)  # such as "/", if the line was in one
    top_level_line: int = private(0)  # where the statement starts, in the cell that ran
    callers: tuple[CodeLine, ...] = private(())  # outermost first, ending with this line
    others: tuple[Contributor, ...] = private(())  # largest first
    library_calls: tuple[str, ...] = private(())  # the functions under `call`, outermost first
    arguments: tuple[Value, ...] = private(())  # the data passed to `call`, if that is written in Python
    shapes: tuple[Value, ...] = private(())  # of all the data that the running code names, however small
    held: tuple[Bulk, ...] = private(())  # the largest things in the variables of `library_calls`
    settings: tuple[Setting, ...] = private(())
    looked_at: float | None = private(None)  # when the variables were sized
    looked_rss: int | None = private(None)  # the resident size then


@dataclass(frozen=True)
class Failure:
    """The error that ended a cell, and the statement that raised it."""

    error: str  # its type alone, since its text can hold data
    line: int | None
    source: str


@dataclass(frozen=True, kw_only=True)
class Cell:
    execution_count: int | None
    cell_id: str | None
    started_at: float
    seconds: float
    status: CellStatus
    ram: Span
    peak_sampled: bool
    peak_line: int | None = None
    vram: Mapping[str, Vram] = field(default_factory=dict)
    run_count: int = 0
    runs: tuple[Run, ...] = ()
    peak_at: PeakAt | None = None
    total: Span | None = None  # the kernel and its child processes, with shared pages counted once
    clusters: Mapping[str, ClusterUse] = field(default_factory=dict)  # by scheduler address
    overflow: Span | None = None  # the kernel's own, apart from `ram`; None if it had none
    serial: int = private(0)  # counts this journal's cells from 1; execution counts can be missing
    title: str = private("")  # the first line of code
    peak_source: str | None = private(None)  # the text of the peak line
    vram_peak_at: PeakAt | None = private(None)  # its sizes are on the GPU that rose most
    failure: Failure | None = private(None)
    file: str | None = private(None)  # of a script, in which this is the statement on line `execution_count`
    is_ours: bool = private(False)  # it has only our own commands, and so is shown as no cell
    is_rerun: bool = private(False)  # a later run has taken its place, though that may not be kept
    # The rest describes a cell that is running, or was killed.
    variables: tuple[Variable, ...] | None = private(None)  # the large ones, if its statements changed them
    line: int | None = private(None)  # the statement in progress
    line_source: str | None = private(None)
    in_run: bool = private(False)

    @derived
    def swing(self) -> int:
        """How far it moved RAM or overflow, up or down."""
        return max(span.peak - min(span.start, span.end) for span in (self.ram, self.overflow) if span)

    @derived
    def spike(self) -> int:
        """How far its peak stood above both its start and its end."""
        return self.ram.peak - max(self.ram.start, self.ram.end)

    @derived
    def vram_peak(self) -> int | None:
        """The most that the kernel held, over all GPUs."""
        peaks = [vram.own.peak for vram in self.vram.values() if vram.own]
        return sum(peaks) if peaks else None

    @derived
    def vram_sampled(self) -> bool:
        return any(vram.sampled for vram in self.vram.values() if vram.own)

    @derived
    def peaked_in_training(self) -> bool:
        """Its RAM peak is that of a training step, whose parts say more than `peak_at`."""
        return any(run.parts and run.parts.accounts_for(self.ram) for run in self.runs)

    @property
    def training(self) -> Run | None:
        """The run whose step peaked highest, if any was measured."""
        measured = (run for run in self.runs if run.parts)
        return max(measured, key=lambda run: run.parts.peak if run.parts else 0, default=None)

    @property
    def need(self) -> int:
        """The higher of its RAM peak, and its overflow peak on top of the RAM that it ended with."""
        return max(self.ram.peak, self.ram.end + (self.overflow.peak if self.overflow else 0))

    @property
    def change(self) -> int:
        """The most that RAM, overflow or a GPU's memory differs between its start and its end."""
        spans = filter(None, (self.ram, self.overflow, *(vram.own for vram in self.vram.values())))
        return max(abs(span.end - span.start) for span in spans)


def users_cells(cells: Iterable[Cell]) -> tuple[Cell, ...]:
    return tuple(cell for cell in cells if not cell.is_ours)


def latest_runs(cells: Sequence[Cell]) -> list[Cell]:
    """Leave out each run that a later one of its cell has made history."""
    last = {cell.cell_id: cell.serial for cell in cells if cell.cell_id and cell.status != "running"}
    return [one for one in cells if not one.is_rerun and one.serial >= last.get(one.cell_id or "", 0)]


@dataclass(frozen=True)
class Origin:
    """A top-level statement of a cell."""

    execution_count: int | None
    cell_id: str | None
    line: int
    source: str


@dataclass(frozen=True, kw_only=True)
class Variable:
    name: str
    type: str
    estimated: bool
    bytes: int  # RAM and overflow that it keeps alive
    reclaimable: int | None  # what `%memwatch free NAME` alone would return
    cluster_bytes: int | None = None  # what it keeps on a cluster's workers; None with no cluster
    detail: str = private("")  # such as "float64 (60000, 784)"
    gpu_bytes: int = private(0)
    mapped: int = private(0)  # the part of `bytes` that is a model's weights in a mapped file
    is_partial: bool = private(False)  # the scan didn't finish it, so it holds at least this much
    convertible: bool = private(False)  # it holds float64, which `%memwatch float32` may convert
    origin: Origin | None = private(None)
    token: str = private("")  # stands for the value; a click sends it back


@dataclass(frozen=True)
class Command:
    """A `%memwatch` command. Its text is for the user, and is never read back."""

    name: str
    arguments: tuple[str, ...] = ()

    def __str__(self) -> str:
        return " ".join(("%memwatch", self.name, *self.arguments))

    @property
    def deletes_variables(self) -> bool:
        return self.name == "free" and any(map(str.isidentifier, self.arguments))

    def remedy(self, text: str) -> Remedy:
        return Remedy(text, str(self), self)


@dataclass(frozen=True)
class Offer:
    """A fix, as a finding's button offers it."""

    label: str
    command: str
    bytes: int | None  # None where no figure can be promised
    token: str = private("")  # a click sends it back
    action: Command = private(Command(""))  # what `command` spells out


@dataclass(frozen=True)
class Remedy:
    """Something that the user can do, with code to run where there is some."""

    text: str
    code: str | None = None
    action: Command | None = private(None)  # what `code` spells out, if it is one of our commands


@dataclass(frozen=True, kw_only=True)
class Finding:
    id: str  # stays the same from scan to scan while the cause does
    kind: str
    names: tuple[str, ...] = ()
    message: str
    fixes: tuple[Offer, ...] = ()  # best first; their gains don't add up
    origin: Origin | None = None
    remedies: tuple[Remedy, ...] = ()
    cause: str = private("")  # the message without the place, for a view that has named the place
    peaked_in: int | None = private(None)  # the serial of the cell whose peak it explains
    parts: Parts | None = private(None)  # of the training step that it is about
    failed_in: str | None = private(None)  # the id of the cell that was stopped, or ran out of memory
    by_guard: bool = private(False)  # the guard failed that cell, and not the system
    in_hindsight: str = private("")  # the message for a crash record, if it speaks of what is under way
    caution: str = private("")  # what its fix would do to the values; the message has it too
    gain: int = private(0)  # the bytes at stake, which rank it
    urgent: bool = private(False)  # a failure that has happened or is coming; ranks above any gain


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    format: int = FORMAT
    taken_at: float
    ram: Ram
    gpus: tuple[Gpu, ...] = ()
    cells: tuple[Cell, ...] = ()
    variables: tuple[Variable, ...] = ()
    findings: tuple[Finding, ...] = ()
    notebook: str | None = private(None)
    is_script: bool = private(False)  # `notebook` is then its path
    rerun: str | None = private(None)  # the command that runs the script again, with overflow
    unwatched_cells: int = private(0)  # they ran while nothing was watching
    clusters: tuple[Cluster, ...] = private(())
    guard: int | None = private(None)  # the size at which a growing cell is interrupted
    overflow_from: int | None = private(None)  # the RAM past which memory goes to disk, while overflow is on
    problems: tuple[str, ...] = private((), key="notes")  # what is not working, and why
    dismissed: int = private(0)  # findings that are still so, and hidden
    is_masked: bool = private(False)  # in a journal: the kernel has more for a live view
    scan_cut_short: bool = private(False)  # the last scan was a quick one, and a full one may find more

    @derived
    def lacks_gpu(self) -> bool:
        """Say whether there is surely none. A driver that can't be read may have one."""
        return not self.gpus and not any(problem.startswith(NO_VRAM) for problem in self.problems)

"""What a run recorded about its top-level statements. The plan is worked out from these and the source."""

from __future__ import annotations

import math
import re
from bisect import bisect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from jupyter_memwatch.messages import Sample
from jupyter_memwatch.model import Local, PeakAt, Span

LARGE = 8 * 2**20  # smaller changes are not recorded, and smaller values are not edited
UNKNOWN_HOLDER = "?"

ARRAY, FRAME = "numpy.ndarray", "pandas.DataFrame"
CONTAINERS = ("list", "tuple", "dict", "set")

# The parts of memory that an edit can shrink.
FLOAT64, INT64, TEXT, GRAPH = "float64", "int64", "text", "graph"

_WORKERS_LAG = 2.5  # seconds


@dataclass(frozen=True)
class Column:
    """A column of a frame that was just read from a file."""

    name: str
    part: str  # FLOAT64, INT64 or TEXT
    narrower: str | None  # a dtype that holds its values; never an integer's, which other data overflows
    bounds: tuple[int, ...] = ()  # of integers: the lowest and the highest


@dataclass(frozen=True, kw_only=True)
class Value:
    """What a name meant."""

    type: str
    bytes: int  # all that it keeps alive, alone or with others
    item_type: str = ""  # for a container
    dtype: str = ""
    shape: tuple[int, ...] = ()
    order: str = ""  # of a contiguous array: C or F
    visible: int = 0  # the size of a copy, which is less than `bytes` for a view
    parts: Mapping[str, int] = field(default_factory=dict)
    is_private: bool = False  # a writable array whose memory nothing else can see
    needs_float64: bool = False  # the precision check failed, or had only whole numbers to go by
    columns: tuple[Column, ...] = ()


@dataclass(frozen=True)
class Holding:
    """Memory that stays for as long as any one of its holders does."""

    holders: tuple[str, ...]  # names, outputs such as Out[3], and UNKNOWN_HOLDER
    bytes: int
    parts: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Heap:
    values: Mapping[str, Value] = field(default_factory=dict)
    holdings: tuple[Holding, ...] = ()
    acting_at_end: tuple[str, ...] = ()  # holders of an object with a finalizer, weak reference or memory map

    @property
    def bytes(self) -> int:
        return sum(holding.bytes for holding in self.holdings)


@dataclass(frozen=True)
class Frame:
    """A line of the notebook that was running at a statement's peak, and its function's large locals."""

    execution_count: int | None
    line: int
    values: Mapping[str, Value] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Step:
    """One top-level statement, as it ran."""

    execution_count: int | None
    line: int
    ordinal: int = 0  # among the statements that start on that line
    started_at: float
    seconds: float = 0.0
    ram: Span
    workers: int = 0  # what child processes added to the peak
    heap: Heap | None = None  # when it ended; None if memory did not move
    frames: tuple[Frame, ...] = ()
    call: str | None = None  # the library call at the peak
    ran_out: bool = False  # of memory, so its true peak is unknown

    @property
    def peak(self) -> int:
        return self.ram.peak + self.workers

    @property
    def rise(self) -> int:
        return self.ram.peak - self.ram.start


def with_workers(steps: Iterable[Step], samples: Sequence[Sample]) -> list[Step]:
    """Only the sampler sees child processes, so their part is added afterwards."""
    times = [sample.t for sample in samples]
    result = []
    for step in steps:
        first, last = bisect(times, step.started_at), bisect(times, step.started_at + step.seconds)
        # The sampler repeats its last figure between readings, even if those workers have ended since.
        old = (samples[first - 1].children or 0) if first else 0
        soon = samples[first : bisect(times, step.started_at + _WORKERS_LAG)]
        at_start = min(old, next((one.children or 0 for one in soon if (one.children or 0) != old), old))
        sizes = [
            (one.rss, at_start if one.children == old else one.children or 0) for one in samples[first:last]
        ]
        # Workers that were there throughout were there at the kernel's own peak too.
        throughout = min((children for _, children in sizes), default=at_start)
        highest = max((rss + children for rss, children in sizes if children), default=0)
        result.append(replace(step, workers=max(highest - step.ram.peak, throughout)))
    return result


def frames_of(peak: PeakAt) -> tuple[Frame, ...]:
    """The lines whose memory was still there at the top, ending with the stack of the one most to blame."""
    lines = (*(other.at for other in peak.others), *peak.callers)
    # The locals were sized on the way up, and a graph goes on growing until the top.
    seen = (peak.looked_rss or peak.top) - peak.start
    graphs = sum(local.graph_bytes for local in peak.locals)
    growth = max(1, (peak.top - peak.start) / max(seen, LARGE))
    if any(local.length and local.graph_bytes for local in peak.locals):
        # A walk may not finish a list of graphs, so they get all that the other variables don't explain.
        others = sum(local.bytes - local.graph_bytes for local in peak.locals if local.function)
        growth = max(growth, (peak.top - peak.start - others) / graphs)
    return tuple(
        Frame(
            line.execution_count,
            line.line,
            {local.name: _value(local, growth) for local in peak.locals if local.function == line.function},
        )
        for line in lines
        if line.execution_count is not None
    )


def _value(local: Local, growth: float) -> Value:
    items = math.prod(local.shape or (0,)) if local.type == ARRAY else 0
    bits = re.search(r"\d+$", local.dtype)
    return Value(
        type=local.type,
        bytes=local.bytes,
        item_type=local.item_type,
        dtype=local.dtype,
        shape=local.shape or (),
        visible=items * int(bits[0]) // 8 if bits and items else local.bytes,
        parts={GRAPH: int(local.graph_bytes * growth)} if local.graph_bytes else {},
    )

"""The one record of each top-level statement. Cards, the plan and slim all read it."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from jupyter_memwatch.messages import Sample
from jupyter_memwatch.model import RAM, PeakAt, Span, Value

LARGE = 8 * 2**20  # smaller changes are not recorded, and smaller values are not edited
DEEP = 64 * 2**20  # a rise that is worth a look inside the call, and inside what it made
UNKNOWN_HOLDER = "?"

ARRAY, FRAME = "numpy.ndarray", "pandas.DataFrame"
CONTAINERS = ("list", "tuple", "dict", "set")

_WORKERS_LAG = 2.5  # seconds


@dataclass(frozen=True)
class Holding:
    """Memory that stays for as long as any one of its holders does."""

    holders: tuple[str, ...]  # names, outputs such as Out[3], and UNKNOWN_HOLDER
    bytes: int
    parts: Mapping[str, int] = field(default_factory=dict, hash=False)
    gpu_bytes: int = 0


@dataclass(frozen=True)
class Heap:
    values: Mapping[str, Value] = field(default_factory=dict)
    holdings: tuple[Holding, ...] = ()
    acting_at_end: tuple[str, ...] = ()  # holders of an object with a finalizer, weak reference or memory map

    @property
    def bytes(self) -> int:
        return sum(holding.bytes for holding in self.holdings)


@dataclass(frozen=True, kw_only=True)
class Step:
    """One top-level statement, as it ran."""

    execution_count: int | None
    line: int
    ordinal: int = 0  # among the statements that start on that line
    started_at: float
    seconds: float = 0.0
    spans: Mapping[str, Span]  # by memory; RAM's includes what overflow took off it
    workers: int = 0  # what child processes added to the peak
    heap: Heap | None = None  # when it ended; None if memory did not move
    peak_at: PeakAt | None = None  # None unless it spiked or grew
    ran_out: bool = False  # of memory, so its true peak is unknown
    ran_out_on_gpu: bool = False
    asked: int = 0  # the size of the allocation that failed, where the error gives it
    asked_shape: tuple[int, ...] | None = None
    asked_dtype: str = ""

    @property
    def ram(self) -> Span:
        return self.spans[RAM]

    @property
    def vram(self) -> dict[str, Span]:
        """Return the live tensors on each GPU."""
        return {memory: span for memory, span in self.spans.items() if memory != RAM}

    def covers(self, moment: float) -> bool:
        return self.started_at <= moment <= self.started_at + self.seconds

    @property
    def call(self) -> str:
        """Name the library call at the peak."""
        return (self.peak_at and self.peak_at.call) or ""

    @property
    def peak(self) -> int:
        return self.ram.peak + self.workers

    @property
    def rise(self) -> int:
        return self.ram.peak - self.ram.start

    @property
    def most_rise(self) -> int:
        """In any one memory."""
        return max(span.peak - span.start for span in self.spans.values())


def with_workers(steps: Iterable[Step], samples: Sequence[Sample]) -> list[Step]:
    """Add the part of child processes, which only the sampler sees."""
    times = [sample.t for sample in samples]
    result = []
    for step in steps:
        first, last = bisect(times, step.started_at), bisect(times, step.started_at + step.seconds)
        # The sampler repeats its last figure between readings, even if those workers have ended since.
        old = (samples[first - 1].children or 0) if first else 0
        soon = samples[first : bisect(times, step.started_at + _WORKERS_LAG)]
        at_start = min(old, next((one.children or 0 for one in soon if (one.children or 0) != old), old))
        during = samples[first:last]
        sizes = [(one.rss, at_start if one.children == old else one.children or 0) for one in during]
        # Workers that were there throughout were there at the kernel's own peak too.
        throughout = min((children for _, children in sizes), default=at_start)
        highest = max((rss + children for rss, children in sizes if children), default=0)
        result.append(replace(step, workers=max(highest - step.ram.peak, throughout)))
    return result

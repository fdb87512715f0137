"""The snapshot and its parts.

Sizes are bytes, times are Unix seconds, and unknown is None. Each record's `_view` holds what
only our own views need; it is private and may change in any release.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

FORMAT = 1

CellStatus = Literal["ok", "error", "interrupted", "running", "killed"]
RunKind = Literal["fit", "evaluate", "predict"]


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


@dataclass(frozen=True)
class Ram:
    rss: int
    children: int | None
    limit: int | None
    limit_source: str | None  # host, cgroup, MEM_LIMIT, RLIMIT_AS or RLIMIT_DATA
    available: int | None  # the least headroom, which is not limit - rss


@dataclass(frozen=True)
class GpuReading:
    """One GPU at one moment."""

    device: int | None = None
    process: int | None = None
    live: int | None = None
    free: int | None = None


@dataclass(frozen=True)
class GpuView:
    index: int = 0  # as CUDA numbers the visible devices
    now: GpuReading = GpuReading()
    unified: bool = False  # shares the host's RAM, so the two must never be added
    lost: bool = False


@dataclass(frozen=True)
class Gpu:
    uuid: str
    name: str
    total: int | None
    _view: GpuView = field(default=GpuView(), repr=False)


@dataclass(frozen=True)
class EpochView:
    ended_at: float = 0.0
    children: int | None = None


@dataclass(frozen=True)
class Epoch:
    epoch: int  # from 0, as Keras counts
    ram: Span
    vram: Mapping[str, Vram]
    _view: EpochView = field(default=EpochView(), repr=False)


@dataclass(frozen=True)
class Run:
    """One call of a Keras model. evaluate and predict have a single epoch."""

    kind: RunKind
    epochs: tuple[Epoch, ...]


@dataclass(frozen=True)
class CellView:
    serial: int = 0  # counts this journal's cells from 1; execution counts can be missing
    title: str = ""  # the first line of code
    peak_source: str | None = None  # the text of the peak line
    line: int | None = None  # while running, or when killed: the statement in progress
    line_source: str | None = None
    in_run: bool = False  # while running, or when killed: a Keras run is in progress


@dataclass(frozen=True)
class Cell:
    execution_count: int | None
    cell_id: str | None
    started_at: float
    seconds: float
    status: CellStatus
    ram: Span
    peak_sampled: bool
    peak_line: int | None
    vram: Mapping[str, Vram]
    run_count: int
    runs: tuple[Run, ...]
    _view: CellView = field(default=CellView(), repr=False)


@dataclass(frozen=True)
class Origin:
    """A top-level statement of a cell."""

    execution_count: int | None
    cell_id: str | None
    line: int
    source: str


@dataclass(frozen=True)
class VariableView:
    detail: str = ""  # such as "float64 (60000, 784)"
    gpu_bytes: int = 0
    origin: Origin | None = None


@dataclass(frozen=True)
class Variable:
    name: str
    type: str
    estimated: bool
    bytes: int  # RAM that it keeps alive
    reclaimable: int | None  # what `%memwatch free NAME` alone would return
    _view: VariableView = field(default=VariableView(), repr=False)


@dataclass(frozen=True)
class FixView:
    token: str = ""  # names the priced plan; a click sends it back


@dataclass(frozen=True)
class Fix:
    label: str
    command: str
    bytes: int | None  # None where no figure can be promised
    _view: FixView = field(default=FixView(), repr=False)


@dataclass(frozen=True)
class Remedy:
    """Something that the user can do, with code to run where there is some."""

    text: str
    code: str | None = None


@dataclass(frozen=True)
class FindingView:
    origin: Origin | None = None
    remedies: tuple[Remedy, ...] = ()
    gain: int = 0  # the bytes at stake, which rank it
    urgent: bool = False  # a failure that has happened or is coming; ranks above any gain


@dataclass(frozen=True)
class Finding:
    id: str  # stays the same from scan to scan while the cause does
    kind: str
    names: tuple[str, ...]
    message: str
    fixes: tuple[Fix, ...]  # best first; their gains don't add up
    _view: FindingView = field(default=FindingView(), repr=False)


@dataclass(frozen=True)
class SnapshotView:
    notebook: str | None = None
    guard: int | None = None  # the size at which a growing cell is interrupted
    notes: tuple[str, ...] = ()  # what is not working, and why
    scan_cut_short: bool = False  # the last scan was a quick one, and a full one may find more


@dataclass(frozen=True)
class Snapshot:
    format: int
    taken_at: float
    ram: Ram
    gpus: tuple[Gpu, ...]
    cells: tuple[Cell, ...]
    variables: tuple[Variable, ...]
    findings: tuple[Finding, ...]
    _view: SnapshotView = field(default=SnapshotView(), repr=False)

"""What travels between a kernel, its journal and the views. All of it is private."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from jupyter_memwatch.model import Cell, ClusterReading, Command, GpuReading, Ram, Remedy, Snapshot

VERSION = "0.1.0"  # as in pyproject.toml; the kernel answers no other

# absent: no journal on this machine. off: stopped or shut down. dead: ended without a word.
JournalStatus = Literal["absent", "watching", "off", "dead"]
Click = Literal["fix", "free", "float32"]  # these change data
Begin = Literal["attach", "start"]
Operation = Literal[
    Click, Begin, "dismiss", "why", "near_limit", "overflow", "sources", "rescan", "plan", "unmask"
]


@dataclass(frozen=True)
class Sample:
    """One point of the curve."""

    t: float
    rss: int
    file: int | None = None  # the part of rss that the system can take back
    children: int | None = None
    available: int | None = None
    gpus: Mapping[str, GpuReading] = field(default_factory=dict)
    clusters: Mapping[str, ClusterReading] = field(default_factory=dict)
    overflow: int | None = None  # no part of rss


@dataclass(frozen=True)
class EpochStart:
    """The start of an epoch."""

    t: float
    cell: int  # the cell's serial
    kind: str  # of the run
    epoch: int


@dataclass(frozen=True)
class Crash:
    journal: str
    died_at: float
    out_of_memory: bool  # true only on evidence; false means that we can't tell
    verdict: str  # a sentence that gives the evidence, or the lack of it
    cell: Cell | None  # None if the kernel was idle
    epoch: EpochStart | None
    samples: tuple[Sample, ...]
    snapshot: Snapshot  # the limit, variables and advice as last published


@dataclass(frozen=True)
class Update:
    """What a view has not yet seen."""

    status: JournalStatus
    journal: str | None = None
    cursor: str = ""  # send it back to get only what is newer
    reset: bool = False  # forget what came before: this is the whole, thinned, history
    samples: tuple[Sample, ...] = ()
    cells: tuple[Cell, ...] = ()  # new or changed; each replaces the one with its serial
    epochs: tuple[EpochStart, ...] = ()
    state: Snapshot | None = None  # None if unchanged; its cells are always empty
    crash: Crash | None = None  # with a reset, or when the status turns to dead


@dataclass(frozen=True, kw_only=True)
class Kernel:
    """One of the user's kernels."""

    pid: int
    kernel_id: str | None
    notebook: str | None
    ram: int  # with its children
    children: int
    vram: int | None  # None if the driver shows none
    idle_seconds: float | None  # None if it is not watched, and no server of its could be asked
    is_busy: bool
    is_watched: bool


@dataclass(frozen=True)
class Kernels:
    kernels: tuple[Kernel, ...]  # largest first
    ram: Ram  # for the limit that they share


@dataclass(frozen=True)
class NotebookCell:
    cell_id: str
    source: str
    pending: bool  # not yet run in this kernel as it now reads


@dataclass(frozen=True)
class Request:
    """Something that a view asks of the kernel, to be done between cells.

    attach starts watching unless the user has typed `%memwatch off`; start does so regardless.
    The target is a finding's id for dismiss, a NearLimit for near_limit, a name for why, free and float32,
    the serials of the wanted cells for unmask, and for overflow, which lasts a whole run, the size and
    the folder on a line each.
    """

    op: Operation
    target: str = ""
    cells: tuple[NotebookCell, ...] = ()  # for sources and plan: every code cell, in order
    token: str = ""  # of the button or the variable that was clicked
    seen: int = 0  # the serial of the last cell that the view knew to have ended, at the click
    version: str = VERSION


@dataclass(frozen=True)
class CellChange:
    """What one edit does to one cell."""

    cell_id: str | None
    label: str  # such as "cell 3"
    old_source: str
    new_source: str
    diff: str  # changed lines that start with - or +, and a little context that starts with a space


@dataclass(frozen=True)
class Splice:
    """New text for a range of a cell, as the cell read before any edit. Offsets count code points."""

    cell_id: str | None
    start: int
    end: int
    text: str
    rank: int = 0  # orders insertions at one place
    deletes: str = ""  # a name for the text's {}, so that several can share one `del`


@dataclass(frozen=True, kw_only=True)
class PlannedEdit:
    kind: str  # such as del, float32 or no_grad
    summary: str
    names: tuple[str, ...] = ()  # the variables that it deletes or shrinks
    exact: bool  # Apply all takes only these
    safety: str  # such as "exact" or "changes values"
    caution: str  # what that safety means for the user; empty for an exact edit
    changes: tuple[CellChange, ...]  # with no other edit; mostly one
    splices: tuple[Splice, ...]  # to combine it with any of the others
    expected_peak: int  # of the notebook, with this edit and all before it


@dataclass(frozen=True)
class Forecast:
    """What is expected with some of a plan's edits. Gains don't add up, so each subset needs its own."""

    edits: tuple[int, ...]  # their indexes, in order
    cell_peaks: tuple[int, ...]  # for each of the plan's cells
    vram: int | None = None  # the notebook's peak on its fullest GPU


@dataclass(frozen=True)
class CellPeak:
    cell_id: str | None
    label: str
    recorded: int
    expected: int  # with every edit


@dataclass(frozen=True)
class Advice:
    """What no edit can do, because it needs a person's judgement."""

    text: str
    remedies: tuple[Remedy, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Any subset of `edits` can be applied, by their `splices`."""

    recorded_peak: int
    expected_peak: int
    recorded_vram: int | None = None  # on the fullest GPU; None if none was used
    expected_vram: int | None = None
    may_stay: int = 0  # freed memory that the allocator may keep, and so add to any expected peak
    edits: tuple[PlannedEdit, ...] = ()
    forecasts: tuple[Forecast, ...] = ()  # in a long plan, only for the likely subsets
    cells: tuple[CellPeak, ...] = ()  # those that ran, in the notebook's order; if none, `notes` says why
    advice: tuple[Advice, ...] = ()
    notes: tuple[str, ...] = ()  # what the plan could not see
    is_rough: bool = False  # the system can't say which pages are resident, so no gain is promised
    ran_out: bool = False  # the peaks are those before a failure, and say nothing of a whole run


@dataclass(frozen=True)
class Outcome:
    """The result of a command or a request."""

    message: str
    ok: bool = True
    action: Command | None = None  # what a click ran
    code: str | None = None  # the plain Python that makes a fix permanent
    after_cell: str | None = None  # the id of the cell that the code belongs below; None for the last one run
    plan: Plan | None = None
    unmasked: Snapshot | None = None  # the journal's state and some of its cells, for the live view

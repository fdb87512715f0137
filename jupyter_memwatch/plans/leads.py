"""What a scan found, as plain records for the rules. None of them holds a user's object."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Lead:
    names: tuple[str, ...]  # the first is the one to type; the others share its buffer
    variables: frozenset[str]  # every variable that keeps it alive
    size: int


@dataclass(frozen=True)
class Float64(Lead):
    kind: str  # of the thing named: numpy, pandas, torch, list and so on
    gain: int | None = None
    damage: str | None = None
    obstacle: str | None = None
    kept_columns: tuple[str, ...] = ()
    can_try: bool = True


@dataclass(frozen=True)
class Pinned(Lead):
    what: Literal["parent", "graph", "model"]
    kind: str
    used: int
    gain: int | None
    obstacle: str | None = None
    on_gpu: bool = False


@dataclass(frozen=True)
class Leftover(Lead):
    evidence: str
    gain: int | None
    spill_gain: int | None  # None where it can't be moved to disk
    gpu_bytes: int = 0


@dataclass(frozen=True)
class WideInts(Lead):
    low: int
    high: int
    is_frame: bool
    is_series: bool


@dataclass(frozen=True)
class PythonList(Lead):
    items: Literal["float", "int", "str"]
    array_bytes: int


@dataclass(frozen=True)
class Hidden:
    holder: Literal["history", "script", "figure", "cache"]  # history: outputs and the traceback
    labels: tuple[str, ...]
    size: int
    gain: int | None = None
    has_traceback: bool = False
    gpu_bytes: int = 0


@dataclass(frozen=True)
class Idle:
    """Estimates of what allocators hold that nothing uses."""

    rss: int = 0
    malloc: int = 0
    arrow: int = 0
    arenas: int = 0

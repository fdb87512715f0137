"""One module for each kind of edit. Each proposes all that is safe, and the forecast decides what helps."""

from __future__ import annotations

from jupyter_memwatch.mistakes import (
    autograd,
    batches,
    columns,
    delete,
    display,
    float32,
    in_place,
    scale_later,
    slices,
    threads,
    to_numpy,
)
from jupyter_memwatch.mistakes.base import Edit
from jupyter_memwatch.mistakes.evidence import Evidence

_KINDS = (
    delete,
    display,
    slices,
    in_place,
    to_numpy,
    autograd,
    scale_later,
    batches,
    threads,
    columns,
    float32,
)


def propose(evidence: Evidence) -> list[Edit]:
    return [edit for kind in _KINDS for edit in kind.propose(evidence)]

"""Whether a name's object may end early, or be overwritten, and how sure that is."""

from __future__ import annotations

from jupyter_memwatch.mistakes.base import Safety
from jupyter_memwatch.mistakes.evidence import Evidence
from jupyter_memwatch.source.liveness import Ending
from jupyter_memwatch.source.script import Statement

# Only globals are surveyed, so elsewhere the source must rule out objects that act when they end.
_MAY_ACT_AT_END = r"memmap|mmap|[Tt]emp(file|orary)"


def may_end_early(evidence: Evidence, name: str, at: Statement) -> bool:
    """Tell whether nothing would notice that an object ends: no finalizer, weak reference or memory map."""
    if evidence.watches_ends or (at.parent and evidence.script.mentions(_MAY_ACT_AT_END)):
        return False
    return at.scope is not None or name not in evidence.acting_at_end


def safety_of_unread(evidence: Evidence) -> Safety:
    """Return how sure it is that a name which no code is seen to read is not read."""
    return Safety.UNSURE if evidence.liveness.has_unseen_readers else Safety.EXACT


def safety_of_deleting(evidence: Evidence, name: str, beside: Statement) -> Safety:
    """Return the safety of a `del` next to a statement, past the name's last use."""
    can_rerun = beside.scope or evidence.liveness.is_within_cells(name, beside)
    return max(safety_of_unread(evidence), Safety.EXACT if can_rerun else Safety.RUN_ALL)


def deleting(name: str, last_use: Statement) -> frozenset[Ending]:
    """Return what an edit claims when it unbinds a name at its end."""
    return frozenset([Ending(name, last_use)])

"""What a mistake gives: a diagnosis, with suggestions. Cards, the plan and slim are views of these."""

from __future__ import annotations

import sys
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from jupyter_memwatch.model import Command
from jupyter_memwatch.source.liveness import Ending
from jupyter_memwatch.source.replace import Replacement, applied
from jupyter_memwatch.source.script import Statement

WHOLE = ""  # as a part of memory: all of it

_SAFETY_WORDS = (
    "exact",
    "same results on Run All",
    "may change values",
    "changes values",
    "needs slim's proof",
    "needs judgement",
)


class Safety(IntEnum):
    """How sure it is that a suggestion keeps the notebook's results. Lower is safer."""

    EXACT = 0  # the same values, and every cell can still be rerun alone
    RUN_ALL = 1  # the same values from top to bottom, but some cell can't be rerun alone
    UNSURE = 2  # meant to keep the values, but only a run can show it
    CHANGES_VALUES = 3
    GUESS = 4  # it keeps the values only if the code works as it seems to, so only slim applies it
    JUDGEMENT = 5  # it computes something else, so it is shown and never applied

    @property
    def words(self) -> str:
        return _SAFETY_WORDS[self]


@dataclass(frozen=True)
class Shrink:
    """A name's memory is smaller, and so is that of whatever is computed from it."""

    position: int  # from the end of this top-level statement
    name: str
    factors: Mapping[str, float]  # by part
    at_once: bool = True  # false if the statement first makes it at its full size


@dataclass(frozen=True, kw_only=True)
class Effect:
    """What a suggestion does to memory. Positions count top-level statements, and indexes count steps."""

    releases: Sequence[tuple[int, str]] = ()  # a holder lets go before the statement at this position
    reuses: Sequence[tuple[int, str]] = ()  # or during it
    shrinks: Sequence[Shrink] = ()
    cuts: Mapping[tuple[int, str], float] = field(default_factory=dict)  # off a step's rise, by cause
    scales: Mapping[tuple[int, str], float] = field(default_factory=dict)  # of a step's rise, by cause
    no_workers_from: int = sys.maxsize  # a step
    may_stay: float = 0  # of what it frees, the bytes that the allocator may fail to use again

    def __add__(self, other: Effect) -> Effect:
        """Join two effects. Two cuts with one cause free the same bytes, so they don't add up."""
        cuts = {key: max(size, self.cuts.get(key, size)) for key, size in other.cuts.items()}
        return Effect(
            releases=[*self.releases, *other.releases],
            reuses=[*self.reuses, *other.reuses],
            shrinks=[*self.shrinks, *other.shrinks],
            cuts={**self.cuts, **cuts},
            scales={**self.scales, **other.scales},
            no_workers_from=min(self.no_workers_from, other.no_workers_from),
            may_stay=max(self.may_stay, other.may_stay),
        )


@dataclass(frozen=True, eq=False)
class Suggestion:
    text: str
    at: Statement
    replacements: Sequence[Replacement] = ()
    safety: Safety = Safety.JUDGEMENT
    action: Command | None = None  # in place of replacements
    # The rest is for the plan, which ranks all that need no judgement.
    kind: str = ""
    effect: Effect = field(default_factory=Effect)
    claims: frozenset[Hashable] = frozenset()  # no other suggestion may claim or need these
    needs: frozenset[Hashable] = frozenset()
    may_slow: bool = False
    runs: bool = True  # false if only a trial can show that its code runs, so that no card has it

    @property
    def exact(self) -> bool:
        return self.safety is Safety.EXACT

    @property
    def unbinds_a_global(self) -> bool:
        return not self.at.scope and any(isinstance(one, Ending) for one in self.claims)

    @property
    def names(self) -> set[str]:
        """Name the variables that it deletes or shrinks."""
        deleted = (one.deletes for one in self.replacements if one.deletes)
        return {*deleted, *(shrink.name for shrink in self.effect.shrinks)}

    @property
    def key(self) -> tuple[int, str]:
        """Return what stays the same when other edits move the lines."""
        return self.at.cell.index, self.text

    def conflicts_with(self, other: Suggestion) -> bool:
        pairs = ((self.claims, other.claims), (self.claims, other.needs), (self.needs, other.claims))
        return not all(mine.isdisjoint(theirs) for mine, theirs in pairs)


class Blame(IntEnum):
    """How much of a peak a diagnosis explains. A card leads with the highest."""

    PART = 0  # the peak could be lower, but this is not what made it
    COST = 1  # the call needs that much, which is worth a card only after a spike or a failure
    WASTE = 2  # the call takes far more than it needs


@dataclass(frozen=True)
class Diagnosis:
    cause: str
    suggestions: Sequence[Suggestion]  # the one that saves most comes first
    blame: Blame = Blame.PART
    kind: str = "peak"  # of the finding
    names: tuple[str, ...] = ()  # the variables that it is about, if not the line's own target


def rewrite(
    at: Statement, kind: str, text: str, safety: Safety, effect: Effect, *changes: Replacement, ends: str = ""
) -> Suggestion:
    """Make a suggestion for the plan that changes a statement's text, and may then delete the name `ends`."""
    claims = rewriting(at) | ({Ending(ends, at)} if ends else set())
    return Suggestion(text, at, changes, safety, kind=kind, effect=effect, claims=claims)


def edited(sources: Sequence[str], suggestions: Iterable[Suggestion]) -> list[str]:
    """Return the cells with these suggestions, which must not conflict."""
    return applied(sources, (one for suggestion in suggestions for one in suggestion.replacements))


def rewriting(statement: Statement) -> frozenset[Hashable]:
    """Return what a suggestion claims when it changes the text of a statement."""
    return frozenset([("text", statement)])


def adding_beside(statement: Statement) -> frozenset[Hashable]:
    """Return what a suggestion needs when it adds a line at a statement's indent."""
    return frozenset([("indent", statement)])

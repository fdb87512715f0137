"""What may differ between two runs, and what a comparison can find."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from jupyter_memwatch.report.markup import shorten

FLOAT32_STEP = 2**-23  # the most that two neighbours in float32 differ by, relative to their size
LARGEST_ROUNDED = 2**24  # above it, as in a Unix time, rounding changes the whole part
UNSTEADY = "differs between two runs of the same code"

_WIDTH = 70  # of an excerpt


@dataclass(frozen=True)
class Allowed:
    """By default a float64 in data may be rounded to float32, and nothing else may differ."""

    exact: bool = False
    tolerance: float = 0.0

    def accepts(self, before: complex, after: complex, *, may_round: bool) -> bool:
        if self.exact:
            return repr(before) == repr(after)  # which tells -0.0 from 0.0
        may_be_a_key = isinstance(before, float) and before.is_integer()
        may_round = may_round and abs(before) < LARGEST_ROUNDED and not may_be_a_key
        return relative_error(before, after) <= max(self.tolerance, FLOAT32_STEP * may_round)


@dataclass(frozen=True)
class Mismatch:
    where: str
    before: str
    after: str
    error: float = math.inf  # the tolerance that would accept it
    cell: int | None = None

    @classmethod
    def between(cls, where: str, both: Iterable[str]) -> Mismatch:
        before, after = both
        return cls(where, before, after)

    @classmethod
    def of(cls, where: str, before: Any, after: Any, error: float = math.inf) -> Mismatch:
        return cls(where, *excerpts(repr(before), repr(after)), error)


@dataclass(frozen=True)
class Doubt:
    """Something that can't be compared, and so proves nothing."""

    where: str
    reason: str = UNSTEADY
    cell: int | None = None


Finding = Mismatch | Doubt


def relative_error(before: complex, after: complex) -> float:
    if before == after or (before != before and after != after):
        return 0
    try:
        error = abs(after - before) / abs(before)
    except ArithmeticError:
        return math.inf
    return math.inf if math.isnan(error) else error


def excerpts(before: str, after: str) -> tuple[str, str]:
    """Shorten two texts to the part around their first difference."""
    same = len(os.path.commonprefix([before, after]))  # noqa: RUF071  (these are no paths)
    if max(len(before), len(after)) > _WIDTH and same > _WIDTH // 2:
        before, after = ("…" + text[same - _WIDTH // 2 :] for text in (before, after))
    return shorten(before, _WIDTH), shorten(after, _WIDTH)

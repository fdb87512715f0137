"""What the precision check found, and how to say it."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from jupyter_memwatch import privacy

REASONS = {
    "infinite": "some values would become infinite",
    "zero": "some values would become zero",
    "one": "some values would become exactly 1, as probabilities near 1 do",
    "digits": "some values would lose digits, as IDs, timestamps and amounts of money do",
    "large": "most values are above 16.7 million, where float32 skips whole numbers",
    "amounts": "many values are above 131,072, where float32 has no cents",
    "spread": "the values differ too little for their size, so rounding would blur them",
    "steps": "neighbouring values would become equal",
    "keys": "the values look like keys, which would no longer match in a merge or a comparison",
    "sums": "a plain sum or mean would change in its first four digits",
}


class Worst(NamedTuple):
    """The largest change to a value."""

    change: float = 0.0
    value: float = 0.0
    is_sure: bool = False  # every value was read

    def sentence(self) -> str:
        if not self.change:
            return "No value would change." if self.is_sure else "No value in a sample would change."
        np, places = sys.modules["numpy"], -math.floor(math.log10(self.change))
        bound = math.ceil(self.change * 10.0**places) / 10.0**places
        shown = f"{bound:.{max(places, 0)}f}" if -6 < places < 10 else f"{bound:.0e}"
        before, after = f"{self.value:.10g}", str(np.float32(self.value))
        if float(before) == float(after):  # a float32 prints its shortest form
            before, after = repr(self.value), repr(float(np.float32(self.value)))
        example = f", as in {before} → {after}"
        privacy.learn_example(example)
        if self.is_sure:
            return f"A value would change by at most {shown}{example}."
        return f"In a sample, values would change by at most {shown}{example}."


UNKNOWN = Worst()


def worst_of(all_worst: Iterable[Worst]) -> Worst:
    listed = list(all_worst)
    is_sure = bool(listed) and all(one.is_sure for one in listed)
    return max(listed, default=UNKNOWN)._replace(is_sure=is_sure)


@dataclass(frozen=True)
class Verdict:
    failed: dict[int, str]  # the first test that each column failed; an array counts as one column
    worst: Worst = UNKNOWN  # among the columns that passed
    worst_if_forced: Worst = UNKNOWN  # among all
    nears_one: bool = False  # some values would round to 1
    skipped_columns: bool = False
    where: str = ""

    @property
    def reason(self) -> str:
        test = next(iter(self.failed.values()))
        return f'{self.where}{REASONS[test]} (the "{test}" test)'

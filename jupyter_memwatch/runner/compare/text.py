"""Compares lines of text. A *control* is the same text from a second run of the first version."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from jupyter_memwatch.runner.clocks import TIME_WORDS
from jupyter_memwatch.runner.compare.findings import (
    Allowed,
    Doubt,
    Finding,
    Mismatch,
    excerpts,
    relative_error,
)
from jupyter_memwatch.runner.outputs import Line

_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
# A date, a version or a name with digits in it is one word, and no number.
_TOKEN = re.compile(rf"0x\w+|\d+(?:[-:/]\d+)+|\d+(?:\.\d+){{2,}}|{_NUMBER.pattern}(?![^\W\d]+\d)|\w+|\S")
_FLOAT_TYPES = re.compile(r",? ?dtype[=:] ?(?:torch\.)?float\d\d|(?<=\bfloat)\d\d\b")
_ADDRESS = re.compile(r"0x[0-9a-f]{8,}|\d{14,15}")  # as repr() and id() give it
_PADDED = re.compile(r"0\d")  # a code, such as a postal one
_ABSENT = "nothing"


def compare_lines(
    before: Sequence[Line], after: Sequence[Line], control: Sequence[Line] | None, allowed: Allowed
) -> Iterator[Finding]:
    texts, again = [line.text for line in before], [line.text for line in control or ()]
    if texts == [line.text for line in after]:
        return
    is_unordered = texts != again and (len(texts) != len(again) or sorted(texts) == sorted(again))
    if control is not None and is_unordered:
        yield from _compare_unordered(before, after, control)
        return
    for old, new, other in zip_longest(before, after, again):
        cell = (old or new).cell
        if finding := compare_line(old and old.text, new and new.text, other, allowed):
            yield replace(finding, cell=cell)


def _compare_unordered(
    before: Sequence[Line], after: Sequence[Line], control: Sequence[Line]
) -> Iterator[Finding]:
    """Compare lines that vary in order or number. Those that both runs had must still be there."""
    old, new, again = (Counter(line.text for line in lines) for lines in (before, after, control))
    lost = (old & again) - new
    for line in before:
        if line.text in lost:
            yield Mismatch("", *excerpts(line.text, _ABSENT), cell=line.cell)
    for line in after:
        if new[line.text] > max(old[line.text], again[line.text]) and old == again:
            yield Mismatch("", *excerpts(_ABSENT, line.text), cell=line.cell)
    for line in (*before, *after, *control):
        if not old[line.text] == new[line.text] == again[line.text]:
            yield Doubt("", cell=line.cell)
    cells = {line.cell for line in before}
    in_order = {cell for cell in cells if _of_cell(before, cell) == _of_cell(control, cell)}
    loose = {line.text for line in before if line.cell not in in_order}
    steady = {text for text in old.keys() - loose if old[text] == new[text]}
    kept = ([line for line in lines if line.text in steady] for lines in (before, after))
    for one, other in zip(*kept, strict=True):
        if one.text != other.text:
            yield Mismatch("", *excerpts(one.text, other.text), cell=one.cell)


def _of_cell(lines: Sequence[Line], cell: int) -> list[Line]:
    return [line for line in lines if line.cell == cell]


def compare_text(
    before: Iterable[str],
    after: Iterable[str],
    control: Iterable[str],
    allowed: Allowed,
    *,
    is_table: bool = False,
    masks: Sequence[Callable[[str], str]] = (),
) -> Iterator[Finding]:
    """Compare a file or a long string as it is read. Each mask hides the times in one version's lines."""
    for number, lines in enumerate(zip_longest(before, after, control), 1):
        if lines[0] == lines[1]:
            continue
        old, new, other = (line and (mask or str)(line) for line, mask in zip_longest(lines, masks))
        if finding := compare_line(old, new, other, allowed, is_table=is_table):
            yield replace(finding, where=f", line {number}")


def compare_line(
    before: str | None, after: str | None, control: str | None, allowed: Allowed, *, is_table: bool = False
) -> Finding | None:
    if before == after:
        return None
    is_steady = control is None or control == before
    if before is None or after is None:
        if before is None and not is_steady:
            return Doubt("")
        return Mismatch("", *excerpts(*(_ABSENT if one is None else one.rstrip() for one in (before, after))))
    texts = before, after, control or before
    old, new, again = (_TOKEN.findall(_FLOAT_TYPES.sub("", text)) for text in texts)
    if len(again) != len(old) or (not is_steady and len(new) != len(old)):
        return Doubt("")
    worst, is_doubtful, has_changed_number = 0.0 if len(old) == len(new) else math.inf, False, False
    for at, (one, other, repeated) in enumerate(zip(old, new, again, strict=False)):
        if one == other:
            continue
        if one != repeated:
            is_noise = _ADDRESS.fullmatch(one) or TIME_WORDS.search(" ".join(old[max(at - 4, 0) : at + 2]))
            is_doubtful |= not is_noise
        elif all(_NUMBER.fullmatch(token) and not _PADDED.match(token) for token in (one, other)):
            has_changed_number = True
            first, second = _value(one), _value(other)
            may_round = is_table and type(first) is float
            if allowed.exact or not allowed.accepts(first, second, may_round=may_round):
                worst = max(worst, relative_error(first, second), math.ulp(0))
        else:
            worst = math.inf
    # Other digits bring other spacing and names of types with them.
    may_be_laid_out_anew = allowed.tolerance or not is_steady or (is_table and has_changed_number)
    if worst or not may_be_laid_out_anew:
        show: Any = repr if before.rstrip() == after.rstrip() else str.rstrip
        return Mismatch("", *excerpts(show(before), show(after)), worst)
    return Doubt("") if is_doubtful else None


def _value(number: str) -> float:
    return int(number) if number.lstrip("+-").isdigit() and len(number) < 1000 else float(number)

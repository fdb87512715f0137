"""Compares the numbers of two arrays, a chunk at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from jupyter_memwatch.runner.compare.findings import FLOAT32_STEP, LARGEST_ROUNDED, Allowed, Mismatch

_NEIGHBOURS = 4096  # values in which to count the distinct ones
_NEAR_ZERO = 0.01  # of the median size


def compare_numbers(
    before: Any, after: Any, allowed: Allowed, where: str, shape: tuple[int, ...], offset: int
) -> Iterator[Mismatch]:
    """Yield the first and the worst mismatch of two flat chunks, which start at `offset` in their arrays."""
    with np.errstate(all="ignore"):
        errors = _errors(before, after, allowed)
    for at in dict.fromkeys((np.argmax(errors > 0), np.argmax(errors)) if errors.any() else ()):
        index = ", ".join(map(str, np.unravel_index(offset + at, shape))) if shape else ""
        old, new = str(before[at]), str(after[at])
        if old == new:  # a float32 prints its shortest form
            old, new = repr(before[at].item()), repr(after[at].item())
        yield Mismatch(f"{where}[{index}]" if shape else where, old, new, float(errors[at]))


def _errors(before: Any, after: Any, allowed: Allowed) -> Any:
    """Return each value's relative error, or 0 where that is allowed."""
    kinds = {before.dtype.kind, after.dtype.kind}
    if kinds & set("mM") and len(kinds) > 1:
        return np.full(len(before), math.inf)
    differs = (before != after) & ~((before != before) & (after != after))
    if allowed.exact and kinds == {"f"}:
        differs |= (np.signbit(before) != np.signbit(after)) & (before == 0)
    if kinds in ({"i", "f"}, {"u", "f"}):  # numpy compares these as floats, which lack the digits
        whole, real = (before, after) if before.dtype.kind != "f" else (after, before)
        differs |= whole != real.astype(whole.dtype)
    if kinds & set("bmM") or not differs.any():
        return np.where(differs, math.inf, 0)
    wide = np.result_type(before, after, np.float64)
    old, change = before.astype(wide), abs(after.astype(wide) - before.astype(wide))
    errors = np.where(differs, np.nan_to_num(change / abs(old), nan=math.inf, posinf=math.inf), 0)
    errors[differs & (errors == 0)] = math.ulp(1)
    if allowed.exact:
        return errors
    errors[errors <= FLOAT32_STEP * _may_round(before, after) * (abs(old) < LARGEST_ROUNDED)] = 0
    if before.dtype == np.float64 and after.dtype == np.float32:
        # What a subtraction leaves near zero has the rounding error of the values that went in.
        sample = abs(old[:_NEIGHBOURS])
        floor = _NEAR_ZERO * np.median(sample[np.isfinite(sample)]) if np.isfinite(sample).any() else 0
        errors = np.fmin(errors, change / floor)
    errors[errors <= allowed.tolerance] = 0
    return errors


def _may_round(before: Any, after: Any) -> bool:
    """Rule out keys: whole numbers, or values such as timestamps that rounding would merge."""
    if before.dtype not in (np.float64, np.complex128) or after.dtype.kind not in "fc":
        return False
    if before.dtype.kind == "f" and ((before == np.round(before)) | (before != before)).all():
        return False
    old, new = (len(np.unique(values[:_NEIGHBOURS])) for values in (before, after))
    return new >= 0.99 * old  # rounding may merge at most 1% of the distinct neighbours

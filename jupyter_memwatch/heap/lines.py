"""Samples and judges lines: the values along one axis, such as a column, a row or X[:, 2, 7].

A line is given by a point on it. The tests take many lines at once, as a sample shaped (line, value).
"""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

DECIMALS = 4  # a single value with so few is no accident; with more, a line must have many
HARMLESS = 0.25 / 10**DECIMALS  # a smaller error loses no decimal
LONG = 64  # a shorter line can look like anything by chance
MAX_KEYS, BANDS, HANDFUL = 1000, 64, 12  # distinct values: in a line, in a whole array, in coarse data
ONE_BY_ROUNDING = 1e-15  # a value this near to 1, as a scaler leaves it, was meant to be 1

_DIGITS = 14  # one computed value in twenty has so few by chance
_CENTS_END, _AMOUNTS_END = 2**17, 1e11
_MERGED_SHARE, _MERGED_PAIRS = 0.01, 8  # steps: of the differing neighbours, and the fewest that count
_BLUR, _COARSE_BLUR = 1e-5, 1e-2  # spread: of the standard deviation; coarse for short lines and plain rows
_AMOUNTS_SHARE = 0.02  # amounts: of the changed values, beyond the first three
_KEY_REPEATS = 3  # keys: how often each value occurs, on average
_LEAST_WRITTEN = 12  # digits: distinct hand-written values, which must also be half of those that change


class Traits(NamedTuple):
    """One item for each line."""

    test: Any  # the name of a test that it failed, or ""; keys are judged later, among the other lines
    count: Any  # of finite values
    changed: Any  # how many of them float32 changes
    extent: Any  # the share of its values that change about as much as the worst
    decimals: Any  # how many of the changed ones are short decimals
    distinct: Any
    balanced: Any  # no one value fills it, as the background fills an image's border
    centred: Any  # its mean is about 0
    even: Any  # it moves in equal steps
    pixels: Any  # its values are multiples of 1/255


def scattered(length: int, count: int) -> Any:
    """Pick pairs of neighbours from end to end, unevenly so as not to follow a period in the data."""
    np = sys.modules["numpy"]
    if length <= count:
        return np.arange(length)
    edges = np.arange(count // 2 + 1) * length // (count // 2)
    starts = edges[:-1] + (np.arange(count // 2) ** 2 * 0.618034 % 1 * (np.diff(edges) - 1)).astype(int)
    return (starts[:, None] + (0, 1)).ravel()


def first_points(shape: tuple[int, ...], axis: int, lines: Any) -> Any:
    """Return where the lines with these numbers start, shaped (line, axis)."""
    np = sys.modules["numpy"]
    return np.array(np.unravel_index(lines, (*shape[:axis], 1, *shape[axis + 1 :]))).T


def sample_lines(values: Any, axis: int, points: Any, count: int, hidden: Any = None) -> Any:
    """Pick up to `count` values of each line, its point among them. Indexing copies only what it picks."""
    index = list(points.T[..., None])
    index[axis] = scattered(values.shape[axis], count)[None].repeat(len(points), 0)
    if values.shape[axis] > count:
        index[axis][:, 0] = points[:, axis]
    sample = values[tuple(index)]
    if hidden is not None:
        sample[hidden[index[axis]]] = float("nan")
    return sample


def typical_size(sample: Any) -> float:
    """Return the lower quartile, which stays ordinary even if half of the values are IDs."""
    sizes = sys.modules["numpy"].sort(abs(sample[abs(sample) > 0]))
    return float(sizes[len(sizes) // 4]) if len(sizes) else 0.0


def _on_grid(values: Any, scale: int) -> Any:
    np, scaled = sys.modules["numpy"], values * scale
    np.rint(scaled, out=scaled)
    scaled /= scale
    scaled -= values
    return np.abs(scaled, out=scaled) < 1e-14


def are_decimals(values: Any, error: Any) -> Any:
    """Mark short decimals that would change. Very small or large values lie near the grid by chance."""
    return _on_grid(values, 10**DECIMALS) & (error > 1e-14) & (error < 0.01)


def describe(samples: Iterable[Any], typical: float, *, is_main: bool) -> Traits:
    """Test each line. `typical` is the array's `typical_size`, and the main axis runs down its columns."""
    parts = [_describe(sample, typical, is_main) for sample in samples]
    return Traits(*map(sys.modules["numpy"].concatenate, zip(*parts, strict=True)))


def _describe(sample: Any, typical: float, is_main: bool) -> Traits:
    np = sys.modules["numpy"]
    known = np.isfinite(sample)
    sample = np.where(known, sample, np.nan)
    narrow, ordered = sample.astype("float32"), np.sort(sample)
    error = np.fmax(abs(sample - narrow), 0)
    count, changed, distinct = known.sum(1), (error > 0).sum(1), (ordered[:, 1:] > ordered[:, :-1]).sum(1) + 1
    mean = np.where(known, sample, 0).sum(1) / count
    deviation = np.sqrt(np.fmax((sample - mean[:, None]) ** 2, 0).sum(1) / count)
    stands_out = is_main | (abs(mean) > 100 * typical)

    # From the least telling test to the most. Smooth data and short lines must be blurred much more.
    test = np.zeros(len(sample), "U8")
    before, after = sample[:, :-1:2], sample[:, 1::2]
    even = (count >= 32) & (abs(np.diff((after - before)[:, 1:])) < 1e-9 * deviation[:, None]).all(1)
    moved = abs(after - before) > 1e-12 * abs(after)
    merged = (moved & (narrow[:, :-1:2] == narrow[:, 1::2])).sum(1)
    test[(merged >= _MERGED_PAIRS) & (merged > _MERGED_SHARE * moved.sum(1))] = "steps"
    limit = np.where(stands_out & (count >= 16), _BLUR, _COARSE_BLUR)
    blurred = (np.sqrt((error**2).sum(1) / count) > limit * deviation) & (deviation > 1e-12 * abs(mean))
    test[blurred & (stands_out | (count >= 16)) & (3 * distinct > changed)] = "spread"
    test[((narrow == 1) & (abs(sample - 1) > ONE_BY_ROUNDING)).sum(1) >= 2] = "one"
    if (risky := np.flatnonzero(error.max(1) > HARMLESS)).size:
        sizes = abs(sample[risky])
        amounts = ((sizes > _CENTS_END) & (sizes < _AMOUNTS_END) & (error[risky] > 0)).sum(1)
        test[risky[amounts > 3 + _AMOUNTS_SHARE * changed[risky]]] = "amounts"
    test[_lose_decimals(ordered, even)] = "digits"
    if risky.size:
        test[risky[_are_large(sample[risky], error[risky], stands_out[risky], typical)]] = "large"
        test[risky[_lose_digits(sample[risky], error[risky])]] = "digits"
    test[((narrow == 0) & (sample != 0)).any(1)] = "zero"
    test[np.isinf(narrow).any(1)] = "infinite"

    line = np.arange(len(sample))
    return Traits(
        test=test,
        count=count,
        changed=changed,
        extent=((1000 * error >= error.max(1, keepdims=True)) & (error > 0)).mean(1),
        decimals=are_decimals(sample, error).sum(1),
        distinct=distinct,
        balanced=(sample == ordered[line, count // 2 - 1, None]).sum(1) < 0.9 * count,
        centred=(ordered[:, 0] < 0) & (abs(mean) < deviation * (0.02 + 5 / np.sqrt(count))),
        even=even,
        pixels=_on_grid(sample, 255).sum(1) == count,
    )


def _are_large(sample: Any, error: Any, stands_out: Any, typical: float) -> Any:
    """Mark timestamps and IDs: positive, and close together, near 2**63 or far above the other values."""
    np = sys.modules["numpy"]
    large = (error > 0) & (abs(sample) >= 2**24)
    count = large.sum(1)
    low, high = np.where(large, sample, np.inf).min(1), np.where(large, sample, 0).max(1)
    alike = (4 * low > high) | ((low > 0) & (high > 2**50) & (high <= 2.0**64))
    telling = (alike & (count >= np.where(stands_out, 2, LONG))) | (low > 1e6 * typical)
    return telling & (2 * count > (error > 0).sum(1))


def _lose_digits(sample: Any, error: Any) -> Any:
    """Mark lines where each value that would round to another decimal is exactly one, as noise never is."""
    np = sys.modules["numpy"]
    failing = np.zeros(len(sample), bool)
    for decimals in range(DECIMALS + 1):
        scaled, lost = sample * 10**decimals, error * 10**decimals >= 0.5
        offset = abs(scaled - np.rint(scaled))
        exact = offset <= np.clip(abs(scaled) * 4e-16, 1e-4, 0.01)
        if (suspects := lost.any(1) & ~(lost & ~exact).any(1)).any():
            # Above 2**53, every float64 is whole. And one value in ten has a decimal fewer than the others.
            chance = np.where(lost, np.clip(2 * offset + abs(scaled) * 1.2e-16, 1e-12, 1), 1).prod(1)
            failing |= suspects & (chance < 2e-7) & ((exact & (error > 0)).sum(1) >= (4 if decimals else 1))
    return failing


def _lose_decimals(ordered: Any, even: Any) -> Any:
    """Mark lines of mostly hand-written decimals, of which float32 would not give all back."""
    np = sys.modules["numpy"]
    failing, error = np.zeros(len(ordered), bool), np.fmax(abs(ordered - ordered.astype("float32")), 0)
    if ordered.shape[1] < 16:
        return failing
    worst = np.take_along_axis(ordered, np.argpartition(error, -16)[:, -16:], 1)
    if not (suspects := np.flatnonzero(_as_written(worst)[0].sum(1) >= 4)).size:
        return failing
    values, error = ordered[suspects], error[suspects]
    counted = (error > 0) & (np.diff(values, prepend=np.nan) != 0)
    written, digits, places = _as_written(values)
    written &= counted
    for zeros in (8, 4, 2, 1):  # take off the trailing ones
        ends_so = np.rint(digits / 10**zeros) * 10**zeros == digits
        digits, places = np.where(ends_so, digits / 10**zeros, digits), places - zeros * ends_so
    is_short = abs(digits) < 1e11  # which hardly happens by chance
    written &= is_short | ~even[suspects, None]  # in equal steps, one chance makes them all
    lost, others = written & (error * 10.0 ** places.clip(min=0) > 0.501), (counted & ~written).sum(1)
    is_lost = (lost.sum(1) > 0.15 * others + 2) | ((lost & is_short).sum(1) > others // 20)
    is_sure = is_lost & (written.sum(1) >= np.maximum(others, _LEAST_WRITTEN))
    failing[suspects[is_sure]] = True
    return failing


def _as_written(values: Any) -> tuple[Any, Any, Any]:
    """Return which values end within 14 digits, those digits as a whole number, and their decimal places."""
    np = sys.modules["numpy"]
    places = _DIGITS - 1 - np.floor(np.log10(abs(values)))
    scaled = values * 10.0**places
    digits = np.rint(scaled)
    return (abs(scaled - digits) <= 3e-16 * abs(scaled)) & (places > 0), digits, places


def count_coarse(lines: Traits, first: int) -> int:
    """Count the first lines that repeat their values, if nearly all do: images, grids, scaled counts."""
    changing = lines.changed > 0
    repeats = (lines.distinct < 0.98 * lines.count) & (lines.distinct <= MAX_KEYS) & (lines.count >= 32)
    if (changing & (repeats | lines.even))[:first].sum() > 0.9 * changing[:first].sum():
        return int((changing & repeats)[:first].sum())
    return 0


def find_keys(lines: Traits, main: Traits, *, coarse_limit: int | None, is_whole: Any = False) -> Any:
    """Mark lines of few values. In coarse data, only up to `coarse_limit` short decimals count as keys."""
    changing, computed = lines.changed > 0, main.decimals < main.changed
    typed = changing & (lines.decimals == lines.changed)
    pixels = main.pixels & computed
    is_image = (pixels & (main.distinct > HANDFUL)).any() or pixels.sum() > 8
    candidates = changing & ~(lines.pixels & is_image) & (lines.distinct <= MAX_KEYS)
    repeats = _KEY_REPEATS * lines.distinct <= lines.changed
    few = candidates & (lines.distinct > 1) & repeats & (lines.changed >= 16)
    unscaled = lines.balanced & ~lines.centred
    if coarse_limit is not None:
        return few & typed & unscaled & (lines.distinct <= coarse_limit)
    # Short decimals among computed values were put there on purpose, and needn't repeat to be keys.
    if lines is main:
        are_rare = 4 * computed.sum() >= changing.sum()
    else:
        are_rare = ((main.decimals <= 4 + main.count / 50) & (computed | (main.changed <= 1))).all()
    return (few & (typed | unscaled)) | (candidates & typed & is_whole & are_rare)

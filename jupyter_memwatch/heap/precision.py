"""Whether float32 would ruin values that matter.

`np.allclose` passes merged IDs, broken keys and p-values that have vanished, so there is a test for each way
of going wrong. No axis is taken for granted. One pass over every value finds the suspects: those that change
most, and those that are suspiciously round. The lines through each suspect, along every axis, are then judged
together with a spread of other lines.
"""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from jupyter_memwatch.heap import lines
from jupyter_memwatch.heap.lines import Traits
from jupyter_memwatch.heap.sums import drifting_lines
from jupyter_memwatch.heap.verdicts import Verdict, Worst

_BLOCK = 2**15  # values read at a time
_SAMPLE = 4096  # the most values read from a line
_SHADES = 3 * 256  # the values that images have, with each colour scaled in its own way
_SUSPECTS = 8  # of each kind
_GLANCED_COLUMNS = 128  # the first 64 and the last 64
_NEAR_ONE_BY_CHANCE = 1e-6  # the share of random values that round to 1 is a thirtieth of this


class _Stack:
    """Arrays of one shape, read by slices or by index arrays as if they had been stacked."""

    def __init__(self, arrays: Sequence[Any]) -> None:
        self._arrays, self.shape = arrays, (len(arrays), *arrays[0].shape)
        self.strides = (math.inf, *arrays[0].strides)

    def __getitem__(self, index: tuple[Any, ...]) -> Any:
        np = sys.modules["numpy"]
        if isinstance(index[0], slice):
            return np.array([array[index[1:]] for array in self._arrays[index[0]]])
        first, *rest = np.broadcast_arrays(*index)
        order, picked = first.argsort(axis=None, kind="stable"), np.empty(first.size)
        first, rest = first.ravel()[order], [axis.ravel()[order] for axis in rest]
        starts = np.flatnonzero(np.diff(first, prepend=-1, append=-1)).tolist()
        for start, stop in itertools.pairwise(starts):
            picked[order[start:stop]] = self._arrays[first[start]][tuple([axis[start:stop] for axis in rest])]
        return picked.reshape(np.broadcast(*index).shape)


def _axes(shape: tuple[int, ...], is_frame: bool) -> list[int]:
    """Return the main axis, which runs down the columns, and then the others from the longest."""
    axes = sorted(range(len(shape)), key=lambda axis: -shape[axis])
    main = 0 if is_frame else next((axis for axis, length in enumerate(shape) if length >= 256), axes[0])
    return [main, *(axis for axis in axes if axis != main and shape[axis] > 1)]


def glance(reading: _Reading) -> list[tuple[int, Any, Any]]:
    """Sample the first and last lines along two axes, where IDs usually are, as (axis, points, values)."""
    np, values, picked = sys.modules["numpy"], reading.values, []
    for axis, most in zip(_axes(values.shape, reading.is_frame), (_GLANCED_COLUMNS, 8), strict=False):
        total = math.prod(values.shape) // values.shape[axis]
        numbers = np.arange(total) if total <= most else np.r_[: most // 2, total - most // 2 : total]
        if most == _GLANCED_COLUMNS or values.shape[axis] >= lines.LONG:
            points = lines.first_points(values.shape, axis, numbers)
            picked.append((axis, points, lines.sample_lines(values, axis, points, lines.LONG)))
    return picked


def _blocks(shape: tuple[int, ...], order: list[int]) -> Iterator[tuple[slice, ...]]:
    """Yield slices that follow the order in memory. Reshaping a whole strided array would copy it."""
    steps, room = [1] * len(shape), _BLOCK
    for axis in reversed(order):
        steps[axis], room = max(room, 1), room // shape[axis]
    for corner in itertools.product(*map(range, [0] * len(shape), shape, steps)):
        yield tuple(slice(start, start + step) for start, step in zip(corner, steps, strict=True))


class _Reading:
    """One reading of an array, or of a frame's block, whose columns pass or fail by themselves."""

    def __init__(self, values: Any, is_frame: bool) -> None:
        np, width = sys.modules["numpy"], values.shape[1] if is_frame else 1
        self.values, self.shape, self.is_frame = values, values.shape, is_frame
        self.failed: dict[int, tuple[str, str]] = {}  # the test, and where it failed
        self._extent = 0.0  # of the damage to the line that an array's failure names
        self.errors, self.worst_rows = np.zeros(width), np.zeros(width, int)
        self._worst_value = 0.0  # of an array
        self._near_one = np.zeros(width, int)  # how many values would round to 1
        self._crowd = np.zeros(width, int)  # the same, without those that are 1 but for float64's rounding

    def at_a_glance(self, picked: list[tuple[int, Any, Any]]) -> Verdict:
        typical, found = lines.typical_size(picked[0][2][:, ::8]), []
        for axis, points, sample in picked:
            if not (self.is_frame and self.failed):
                found.append(lines.describe([sample], typical, is_main=axis == picked[0][0]))
                self._fail_lines(axis, points, found[-1], found[0], coarse_limit=lines.HANDFUL)
        np, (_, points, sample) = sys.modules["numpy"], picked[0]
        errors = np.fmax(abs(sample - sample.astype("float32")), 0)
        errors[np.isin(points[:, -1], list(self.failed)) & self.is_frame] = 0
        worst = Worst(float(errors.max()), float(sample.flat[errors.argmax()]))
        skipped = len(points) < len(self.errors)
        return self._verdict(worst=worst, worst_if_forced=worst, skipped_columns=skipped)

    def in_full(self) -> Verdict:
        suspects = self._read_every_value()
        if (forced := self._worst()).change:
            self._judge_lines(suspects)
        self._judge_sums()
        self.errors[list(self.failed)] = 0
        nears_one = bool(self._near_one.any())
        return self._verdict(worst=self._worst(), worst_if_forced=forced, nears_one=nears_one)

    def _worst(self) -> Worst:
        column = int(self.errors.argmax())
        value = self.values[self.worst_rows[column], column] if self.is_frame else self._worst_value
        return Worst(float(self.errors[column]), float(value), is_sure=True)

    def _judge_sums(self) -> None:
        if len(self.failed) == len(self.errors) or type(self.values) is _Stack:
            return
        # The border of standardised images is one value, whose sum drifts over a data set of any size.
        if math.prod(self.shape) >= 64 * max(self.shape) and self._distinct <= _SHADES:
            return
        for axis, point in drifting_lines(self.values):
            if not (self.is_frame and axis):
                self.failed.setdefault(point[1] if self.is_frame else 0, ("sums", _name_line(axis, point)))

    def _count_near_one(self, points: tuple[Any, ...], distances: Any) -> None:
        """Fail if more values round to 1, or one comes closer to it, than in random data."""
        np, size = sys.modules["numpy"], math.prod(self.shape)
        columns = points[1] if self.is_frame else np.zeros(len(distances), int)
        np.add.at(self._near_one, columns, 1)
        is_real = distances > lines.ONE_BY_ROUNDING
        np.add.at(self._crowd, columns[is_real], 1)
        is_crowded = self._crowd[columns] > 2 + size / len(self.errors) * _NEAR_ONE_BY_CHANCE
        failing = is_real & (is_crowded | (distances * size < 1e-4))  # by chance, once in 10,000 arrays
        self._fail("one", tuple(axis[failing] for axis in points))

    def _verdict(self, **figures: Any) -> Verdict:
        failed = {column: test for column, (test, _) in sorted(self.failed.items())}
        return Verdict(failed, where=self.failed[min(failed)][1] if failed else "", **figures)

    def _read_every_value(self) -> list[tuple[int, ...]]:
        """Measure the errors, run the tests that one value can fail, and return the suspects."""
        np = sys.modules["numpy"]
        order = sorted(range(len(self.shape)), key=lambda axis: -abs(self.values.strides[axis]))
        suspects: dict[str, list[tuple[float, tuple[int, ...]]]] = {"worst": [], "whole": [], "decimal": []}

        def point(at: Any) -> tuple[Any, ...]:
            inside = dict(zip(order, np.unravel_index(at, block.shape), strict=True))
            return tuple(part.start + inside[axis] for axis, part in enumerate(index))

        def suspect(kind: str, rank: float, at: int) -> None:
            if len(suspects[kind]) < _SUSPECTS or rank > suspects[kind][0][0]:
                suspects[kind] = sorted([*suspects[kind], (rank, point(at))])[-_SUSPECTS:]

        for index in _blocks(self.shape, order):
            block = np.ascontiguousarray(self.values[index].transpose(order))
            try:
                with np.errstate(over="raise", under="raise"):
                    narrow = block.astype("float32")
            except FloatingPointError:
                narrow = block.astype("float32")
                self._fail("infinite", point(np.flatnonzero(np.isinf(narrow) & np.isfinite(block))))
                self._fail("zero", point(np.flatnonzero((narrow == 0) & (block != 0))))
            if (ones := narrow == 1).any() and (near := np.flatnonzero(ones & (block != 1))).size:
                self._count_near_one(point(near), abs(block.flat[near] - 1))
            error = narrow.astype("float64")
            np.abs(np.subtract(error, block, out=error), out=error)
            if math.isnan(error.flat[(at := error.argmax())]):
                at = np.fmax(error, 0, out=error).argmax()
            if not (worst := error.flat[at]):
                continue
            suspect("worst", worst, at)
            if self.is_frame:
                self._keep_column_errors(error.transpose(order), *index)
            elif worst > self.errors[0]:
                self.errors[0], self._worst_value = worst, block.flat[at]
            marks = {"decimal": lines.are_decimals(block, error)}
            if worst >= 1:
                marks["whole"] = (np.rint(block) == block) & (error >= 1)
            for kind, marked in marks.items():
                if count := np.count_nonzero(marked):
                    suspect(kind, count, marked.argmax())
                    suspect(kind, count, marked.tobytes().rfind(1))
        return sorted({where for kept in suspects.values() for _, where in kept})

    def _keep_column_errors(self, error: Any, rows: slice, columns: slice) -> None:
        np = sys.modules["numpy"]
        if error.shape[1] < 32:  # numpy reduces a few interleaved columns slowly
            error = np.asfortranarray(error)
        errors, worst = self.errors[columns], error.max(0)
        worse = np.flatnonzero(worst > errors)
        self.worst_rows[columns][worse] = rows.start + error[:, worse].argmax(0)
        np.maximum(errors, worst, out=errors)

    def _judge_lines(self, suspects: list[tuple[int, ...]]) -> None:
        np, size, found, hidden = sys.modules["numpy"], math.prod(self.shape), [], None
        axes = _axes(self.shape, self.is_frame)
        typical = lines.typical_size(lines.sample_lines(self.values, axes[0], self._spread(axes[0], 16), 64))
        for axis in axes:  # many lines get a short sample, and those through a suspect a long one
            length, total = self.shape[axis], size // self.shape[axis]
            budget = max(size // 64, 2**17) if axis == axes[0] else max(size // 256, 2**13)
            count, longest = min(max(budget // total, lines.LONG), _SAMPLE, length), min(_SAMPLE, length)
            points = self._spread(axis, min(budget // count, 1024))
            if self.is_frame and axis == 0:
                points = np.column_stack([self.worst_rows, np.arange(total)])
            elif self.is_frame:
                suspects += [(row, 0) for row in np.unique(self.worst_rows)[:256]]
            groups = [(points, count)]
            if len(points) < total or count < length:
                groups.append((np.array(suspects), longest))
            samples = (
                lines.sample_lines(self.values, axis, some[start : start + _BLOCK // each], each, hidden)
                for some, each in groups
                for start in range(0, len(some), _BLOCK // each)
            )
            traits = lines.describe(samples, typical, is_main=axis == axes[0])
            is_whole = np.concatenate([np.full(len(some), each == length) for some, each in groups])
            found.append((axis, np.concatenate([some for some, _ in groups]), traits, is_whole, len(points)))
            if self.is_frame:  # a row isn't damaged by the columns that stay as they are
                hidden = traits.test[:total] != ""
        coarse = [lines.count_coarse(traits, first) for _, _, traits, _, first in found]
        for axis, points, traits, is_whole, _ in found:
            # Long columns speak for themselves: a few one-hot features make every row repeat its values.
            limit = self._coarse_limit(coarse[0] if axis == 0 and self.shape[0] >= 256 else max(coarse))
            self._fail_lines(axis, points, traits, found[0][2], coarse_limit=limit, is_whole=is_whole)

    def _coarse_limit(self, coarse: int) -> int | None:
        """Take few values for the data if every line has few. A frame can keep doubtful columns cheaply."""
        if coarse > 1 and self._distinct <= lines.BANDS:
            return lines.BANDS
        if coarse > (256 if self.is_frame else 1):
            return lines.HANDFUL
        if self.is_frame and coarse > 3:
            rows = lines.sample_lines(self.values, 1, self._spread(1, _SAMPLE), 32)
            if 3 * len({row.tobytes() for row in rows}) < len(rows):  # a small data set, repeated
                return lines.HANDFUL
        return lines.MAX_KEYS if coarse > 8 else None

    def _spread(self, axis: int, count: int) -> Any:
        total = math.prod(self.shape) // self.shape[axis]
        return lines.first_points(self.shape, axis, lines.scattered(total, count))

    @cached_property
    def _distinct(self) -> float:
        """Count the values in a sample of the whole. A small array could have few by chance."""
        axis = _axes(self.shape, self.is_frame)[0]
        sample = lines.sample_lines(self.values, axis, self._spread(axis, 32), 256)
        return len(sys.modules["numpy"].unique(sample)) if sample.size >= 8 * lines.BANDS else math.inf

    @cached_property
    def _holds_probabilities(self) -> bool:
        last, width = len(self.shape) - 1, self.shape[-1]
        if last == 0 or not 1 < width <= 2 * _BLOCK:
            return False
        rows = lines.sample_lines(self.values, last, self._spread(last, 4), width)
        return bool(rows.min() >= 0 and abs(rows.sum(1) - 1).max() < 1e-5)

    def _fail_lines(self, axis: int, points: Any, traits: Traits, main: Traits, **context: Any) -> None:
        np, keys = sys.modules["numpy"], lines.find_keys(traits, main, **context)
        if traits is not main and len(self.shape) > 2 and 2 * main.decimals.sum() > main.changed.sum():
            keys[:] = False  # flat areas, in images whose values are all short decimals
        tests = np.where(keys & (traits.test == ""), "keys", traits.test)
        if (tests != "").any() and self._holds_probabilities:
            tests[(tests == "keys") | (tests == "steps")] = ""
        failing = np.flatnonzero(tests != "")
        if not self.is_frame:  # one ID fails each line through it, so name the line that is most damaged
            failing = failing[np.argsort(-traits.extent[failing].round(1), kind="stable")[:1]]
        for line in failing:
            point = points[line].tolist()
            failure = str(tests[line]), _name_line(axis, point)
            if self.is_frame:
                spoiled = [point[1]]
                if axis == 1:
                    row = self.values[point[0]]
                    spoiled = np.flatnonzero(abs(row - row.astype("float32")) > 0).tolist()
                self.failed.update({column: failure for column in spoiled if column not in self.failed})
            elif traits.extent[line] > 2 * self._extent:
                self.failed[0], self._extent = failure, traits.extent[line]

    def _fail(self, test: str, points: tuple[Any, ...]) -> None:
        if self.is_frame:
            for column in sys.modules["numpy"].unique(points[1]).tolist():
                self.failed.setdefault(column, (test, f"in column {column}, "))
        elif len(points[0]):
            self.failed.setdefault(0, (test, f"at {[int(axis[0]) for axis in points]}, "))
            self._extent = 1.0


def _name_line(axis: int, point: list[int]) -> str:
    if len(point) == 2:
        return f"in row {point[0]}, " if axis else f"in column {point[1]}, "
    index = ", ".join(":" if along == axis else str(at) for along, at in enumerate(point))
    return f"along [{index}], " if len(point) > 2 else ""


class PrecisionCheck:
    """Judges in full for as long as `seconds` of reading last, and by a glance after that.

    `memory` lets a scan repeat an earlier verdict on the same values, so that one which took every value
    to reach isn't overturned by the next glance.
    """

    def __init__(self, memory: dict[int, Verdict], seconds: float, *, afresh: bool = False) -> None:
        self._memory, self._afresh = memory, afresh
        self._bytes_left = seconds * 1e9

    def array(self, values: Any) -> Verdict:
        """Judge an array of any shape, which is converted whole or not at all."""
        np = sys.modules["numpy"]
        return self._judge(np.atleast_1d(np.asarray(values)), values.ctypes.data, is_frame=False)

    def stacked(self, arrays: Sequence[Any]) -> Verdict:
        """Judge many small arrays of one shape, as if they were the rows of one."""
        return self._judge(_Stack(arrays), arrays[0].ctypes.data, is_frame=False)

    def columns(self, table: Any) -> Verdict:
        """Judge a frame's block, shaped (rows, columns). Each column is converted or kept by itself."""
        return self._judge(table, table.ctypes.data, is_frame=True)

    def _judge(self, values: Any, address: int, *, is_frame: bool) -> Verdict:
        reading, size = _Reading(values, is_frame), 8 * math.prod(values.shape)
        if not size:
            return Verdict({}, Worst(is_sure=True), Worst(is_sure=True))
        with sys.modules["numpy"].errstate(all="ignore"):
            if self._afresh and size < 2**20:
                return reading.in_full()
            picked = glance(reading)
            key = hash((values.shape, address, is_frame, picked[0][2].tobytes()))
            verdict = None if self._afresh else self._memory.get(key)
            if (verdict is None or not verdict.worst.is_sure) and size + 2**23 <= self._bytes_left:
                self._bytes_left -= size + 2**23
                verdict = reading.in_full()
            self._memory[key] = verdict = verdict or reading.at_a_glance(picked)
        if len(self._memory) > 256:
            del self._memory[next(iter(self._memory))]
        return verdict

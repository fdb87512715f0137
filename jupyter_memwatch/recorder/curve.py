"""Samples as they are stored, and how a long history of them is thinned."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from jupyter_memwatch.messages import Sample
from jupyter_memwatch.model import ClusterReading, GpuReading
from jupyter_memwatch.recorder import log

MAX_SHOWN = 2000
MAX_STORED = 4000
KEPT = 1500  # of the stored ones, when there are too many; `thin` leaves the newest 375 whole

_TIME_SLICES = 50
_FINEST = 2**20
_RETRY_SECONDS = 5
_FIRST_WIDTH = 8  # the columns that every release has written

GpuFigures = Sequence[Any]  # device, process, live, free
ClusterFigures = Sequence[Any]  # used, limit, spilled, unmanaged


class Row(NamedTuple):
    t: float
    rss: int
    file: int | None = None
    children: int | None = None
    available: int | None = None
    gpus_t: float = 0.0  # when the driver was asked, which is less often
    gpus: Mapping[str, GpuFigures] | None = None
    children_private: int | None = None
    clusters: Mapping[str, ClusterFigures] | None = None
    reserved: Mapping[str, int | None] | None = None  # by GPU
    overflow: int | None = None

    def readings(self) -> dict[str, GpuReading]:
        readings = {uuid: GpuReading(*figures) for uuid, figures in (self.gpus or {}).items()}
        for uuid, size in (self.reserved or {}).items():
            readings[uuid] = replace(readings.get(uuid, GpuReading()), reserved=size)
        return readings

    def sample(self) -> Sample:
        clusters = {address: ClusterReading(*figures) for address, figures in (self.clusters or {}).items()}
        sizes = self.rss, self.file, self.children, self.available
        return Sample(self.t, *sizes, self.readings(), clusters, self.overflow)


class CurveWriter:
    """Keeps the samples' file bounded. It has no clock but the rows' own, and outlasts a failing disk."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._log = log.Log(path)
        self._count = 0
        self._retry_at = 0.0

    def add(self, row: Row) -> None:
        if row.t < self._retry_at:
            return
        try:
            if self._count >= MAX_STORED or not self._log.is_open:
                kept = thin(rows_in(log.follow(self._path).records), KEPT)
                self._log.rewrite(map(_ENCODER.encode, kept))
                self._count = len(kept)
            self._log.append(_ENCODER.encode(row))
            self._count += 1
        except OSError:
            self._retry_at = row.t + _RETRY_SECONDS

    def close(self) -> None:
        self._log.close()


def rows_in(records: list[Any]) -> list[Row]:
    """Read the rows, and skip what is not one."""
    widths = range(_FIRST_WIDTH, len(Row._fields) + 1)
    sound = filter(_is_sound, (Row(*one) for one in records if type(one) is list and len(one) in widths))
    return [row if _is_keyed_figures(row.clusters) else row._replace(clusters=None) for row in sound]


def thin(rows: Sequence[Row], most: int) -> list[Row]:
    """At most `most` rows: the newest quarter whole, and of each flat stretch before it the ends and the top.

    A stretch is flat if no figure moves by more than a tolerance, which is doubled until the rows
    fit. So whatever goes is smaller than every peak that stays, however old that peak is.
    """
    if len(rows) <= most:
        return list(rows)
    old, recent = rows[: len(rows) - most // 4], rows[len(rows) - most // 4 :]
    series = _series(old)
    room = most - len(recent)
    slices = max(1, min(_TIME_SLICES, room // (2 * (len(series) + 2))))
    edges, tolerance = _time_edges(old, slices), _FINEST
    while True:
        cuts = edges.union(*(_cuts(values, tolerance) for values in series))
        if len(cuts) <= room or cuts == edges:
            kept = _ends_and_tops(series, sorted(cuts))
            if len(kept) <= room or cuts == edges:
                return [*(old[index] for index in sorted(kept)), *recent]
        tolerance *= 2


def _series(rows: Sequence[Row]) -> list[list[int]]:
    series = [[row.rss for row in rows], [row.children or 0 for row in rows]]
    series.append([row.overflow or 0 for row in rows])
    unknown = (None, None, None)
    for uuid in {uuid for row in rows if row.gpus for uuid in row.gpus}:
        figures = [(row.gpus or {}).get(uuid, unknown) for row in rows]
        series += ([figure[column] or 0 for figure in figures] for column in range(len(unknown)))
    for address in {address for row in rows if row.clusters for address in row.clusters}:
        series.append([(row.clusters or {}).get(address, unknown)[0] or 0 for row in rows])
    return [values for values in series if min(values) < max(values)]


def _time_edges(rows: Sequence[Row], slices: int) -> set[int]:
    """Cuts at even times, so that a quiet part of the history keeps some rows too."""
    width = (rows[-1].t - rows[0].t) / slices
    edges, due = {0, len(rows)}, rows[0].t + width
    for index, row in enumerate(rows):
        if row.t > due and len(edges) <= slices:
            edges.add(index)
            due = row.t + width
    return edges


def _cuts(values: list[int], tolerance: int) -> list[int]:
    cuts, low, high = [], values[0], values[0]
    for index, value in enumerate(values):
        if value > high:
            high = value
        elif value < low:
            low = value
        else:
            continue
        if high - low > tolerance:
            cuts.append(index)
            low = high = value
    return cuts


def _ends_and_tops(series: list[list[int]], cuts: list[int]) -> set[int]:
    kept: set[int] = set()
    for start, stop in pairwise(cuts):
        kept.update((start, stop - 1))
        if stop - start > 2:
            kept.update(values.index(max(values[start:stop]), start) for values in series)
    return kept


def _is_sound(row: Row) -> bool:
    sizes = (row.rss, row.file, row.children, row.available, row.children_private, row.overflow)
    if not (type(row.t) is type(row.gpus_t) is float and row.rss is not None and _are_sizes(sizes)):
        return False
    reserved = row.reserved or {}
    return _is_keyed_figures(row.gpus) and type(reserved) is dict and _are_sizes([*reserved.values()])


def _is_keyed_figures(column: object) -> bool:
    return column is None or (
        type(column) is dict
        and all(type(one) is list and len(one) == 4 and _are_sizes(one) for one in column.values())
    )


def _are_sizes(values: Sequence[object]) -> bool:
    return all(value is None or (type(value) is int and 0 <= value < 2**63) for value in values)


_ENCODER = json.JSONEncoder(separators=(",", ":"))


def samples(rows: Sequence[Row], most: int = MAX_SHOWN) -> tuple[Sample, ...]:
    return tuple(row.sample() for row in thin(rows, most))

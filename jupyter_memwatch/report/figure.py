"""The curve as a Plotly figure, for people who want to restyle or export it."""

from __future__ import annotations

import html
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from plotly import graph_objects as go

from jupyter_memwatch.messages import Update
from jupyter_memwatch.model import NEAR_LIMIT, Cell, users_cells
from jupyter_memwatch.report.tables import cell_label, most_notable

_MB = 1e6
_MAX_BANDS = 60
_LONGEST_PAUSE = 0.5  # seconds that the wait between two cells may take on the axis


class _Clock:
    """Maps Unix time to seconds on the axis, where the pauses between cells are shortened."""

    def __init__(self, cells: Sequence[Cell], first: float, last: float) -> None:
        edges = [edge for cell in cells for edge in (cell.started_at, cell.started_at + cell.seconds)]
        self._times = sorted([min([first, *edges]), *edges, max([last, *edges])])
        self._places = [0.0]
        for index in range(len(self._times) - 1):
            length, is_cell = self._times[index + 1] - self._times[index], index % 2
            self._places.append(self._places[-1] + (length if is_cell else min(length, _LONGEST_PAUSE)))

    def __call__(self, moment: float) -> float:
        index = min(max(bisect_right(self._times, moment), 1), len(self._times) - 1)
        (start, end), (left, right) = self._times[index - 1 : index + 1], self._places[index - 1 : index + 1]
        return left + (right - left) * (moment - start) / (end - start) if end > start else left


def plot(history: Update) -> go.Figure:
    figure = go.Figure(
        layout={
            "template": "plotly_white",
            "xaxis": {"title": "Seconds, with idle time squeezed", "showgrid": False},
            "yaxis": {"title": "MB", "rangemode": "tozero"},
            "legend": {"orientation": "h", "y": 1.12},
        }
    )
    history = replace(history, cells=users_cells(history.cells))
    samples, cells = history.samples, history.cells
    if not samples and not cells:
        figure.add_annotation(text="Nothing is recorded yet. Type %memwatch on first.", showarrow=False)
        return figure
    moments = [sample.t for sample in samples] or [cells[0].started_at]
    clock = _Clock(cells, moments[0], moments[-1])
    ram = [(sample.t, sample.rss) for sample in samples]
    for cell in cells:  # a short cell falls between two samples
        ram += [(cell.started_at, cell.ram.start), (cell.started_at + cell.seconds, cell.ram.end)]
    ram.sort()
    figure.add_scatter(
        x=[clock(t) for t, _ in ram], y=[rss / _MB for _, rss in ram], name="RAM", mode="lines"
    )
    places = [clock(sample.t) for sample in samples]
    for name, sizes in _curves(history).items():
        if any(sizes):
            megabytes = [None if size is None else size / _MB for size in sizes]
            figure.add_scatter(x=places, y=megabytes, name=name, mode="lines")
    _mark_cells(figure, history, clock)
    return figure


def _curves(history: Update) -> dict[str, list[int | None]]:
    samples = history.samples
    curves: dict[str, list[int | None]] = {
        "of which file-backed": [sample.file for sample in samples],
        "Overflow": [sample.overflow or 0 for sample in samples],
        "Child processes": [sample.children for sample in samples],
    }
    for gpu in history.state.gpus if history.state else ():
        readings = [sample.gpus.get(gpu.uuid) for sample in samples]
        for name in ("device", "process", "live"):
            curves[f"GPU {gpu.index} {name}"] = [getattr(reading, name, None) for reading in readings]
    return curves


def _mark_cells(figure: go.Figure, history: Update, clock: _Clock) -> None:
    cells = most_notable(history.cells, _MAX_BANDS)
    bands = [(clock(cell.started_at), clock(cell.started_at + cell.seconds)) for cell in cells]
    figure.add_scatter(
        x=[(left + right) / 2 for left, right in bands],
        y=[cell.ram.peak / _MB for cell in cells],
        text=[cell_label(cell) for cell in cells],
        hovertext=[html.escape(cell.peak_source or cell.title, quote=False) for cell in cells],
        name="Peak of the cell",
        mode="markers+text",
        textposition="top center",
    )
    upright = {"yref": "paper", "y0": 0, "layer": "below"}
    shapes: list[dict[str, Any]] = [
        {**upright, "type": "rect", "x0": left, "x1": right, "y1": 1, "fillcolor": "#eee", "line_width": 0}
        for left, right in bands
    ]
    ticks = [clock(tick.t) for tick in history.epochs]
    shapes += [{**upright, "type": "line", "x0": x, "x1": x, "y1": 0.04, "line_width": 1} for x in ticks]
    figure.update_layout(shapes=shapes)
    limit = history.state.ram.limit if history.state else None
    if limit and any(limit < NEAR_LIMIT * cell.ram.peak for cell in cells):
        figure.add_hline(limit / _MB, line_dash="dash", annotation_text="limit")

"""The small picture that a saved notebook keeps in place of the widget."""

from __future__ import annotations

import base64
import html
from collections.abc import Sequence

from jupyter_memwatch.model import NEAR_LIMIT, Cell, Snapshot
from jupyter_memwatch.report.cards import gauges
from jupyter_memwatch.report.markup import Rendered, paragraph, stack
from jupyter_memwatch.report.peak import headline_cells, peak_cell
from jupyter_memwatch.report.tables import cell_label, cell_place, most_notable
from jupyter_memwatch.text import format_size

_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM = 720, 170, 56, 18, 150
_MAX_CELLS, _MAX_FINDINGS, _LABELLED_PEAKS = 18, 4, 4
_BLUE, _GREY, _RED = "#3b82f6", "#888", "#d9534f"  # legible on light and on dark
_HIDDEN_BESIDE_WIDGET = "<style>.jp-OutputArea:has(.mw-widget) .mw-static{display:none}</style>"
# The picture shows only where the widget doesn't, such as under Jupyter's "model not found".
_NOT_LIVE = (
    "This is a saved picture: the live view is not connected, as after a restart or a reload. "
    "Run %memwatch again to bring it back."
)


def picture(snapshot: Snapshot) -> Rendered:
    content = stack(
        paragraph(gauges(snapshot), strong=True),
        chart(snapshot),
        *(paragraph(finding.message) for finding in snapshot.findings[:_MAX_FINDINGS]),
    )
    markup = paragraph(_NOT_LIVE).html + content.html
    return Rendered(content.text, f'{_HIDDEN_BESIDE_WIDGET}<div class="mw-static">{markup}</div>')


def chart(snapshot: Snapshot) -> Rendered | None:
    cells = most_notable([cell for cell in snapshot.cells if cell.status != "running"], _MAX_CELLS)
    if not cells:
        return None
    top = peak_cell(headline_cells([cell for cell in snapshot.cells if cell.status != "running"]) or cells)
    where = cell_place(top) if top.file else cell_label(top)
    caption = (
        f"RAM by {'line' if top.file else 'cell'}: the peak was {format_size(top.ram.peak)}, in {where}."
    )
    # An image, because an untrusted notebook loses inline SVG.
    data = base64.b64encode(_svg(cells, snapshot.ram.limit).encode()).decode()
    return Rendered(caption, f'<img alt="{html.escape(caption)}" src="data:image/svg+xml;base64,{data}">')


def _svg(cells: Sequence[Cell], limit: int | None) -> str:
    """Each cell gets a band of equal width, in which the line joins its start, its peak and its end."""
    peak = max(1, *(cell.ram.peak for cell in cells))
    near_limit = limit if limit is not None and limit < NEAR_LIMIT * peak else None
    top = max(peak, near_limit or 0)
    band = (_WIDTH - _LEFT) / len(cells)
    labelled = sorted(cells, key=lambda cell: cell.swing, reverse=True)[:_LABELLED_PEAKS]

    def y(size: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * size / top, 1)

    def text(x: float, height: float, content: str, anchor: str = "middle") -> str:
        return f'<text x="{x:.0f}" y="{height:.0f}" text-anchor="{anchor}">{content}</text>'

    shapes = [text(_LEFT - 6, y(size) + 4, format_size(size), "end") for size in (0, top / 2, top)]
    points = []
    for index, cell in enumerate(cells):
        left = _LEFT + index * band
        middle = left + band / 2
        shade = 0.12 if index % 2 else 0.05
        shapes.append(f'<rect x="{left:.1f}" width="{band:.1f}" height="{_BOTTOM}" opacity="{shade}"/>')
        shapes.append(text(middle, _HEIGHT - 6, cell_label(cell)))
        if cell in labelled and cell.swing > top / 20:
            shapes.append(text(middle, y(cell.ram.peak) - 5, format_size(cell.ram.peak)))
        course = ((left, cell.ram.start), (middle, cell.ram.peak), (left + band, cell.ram.end))
        points += [f"{x:.1f},{y(size)}" for x, size in course]
    line = " ".join(points)
    area = f"{_LEFT},{_BOTTOM} {line} {_WIDTH},{_BOTTOM}"
    shapes.append(f'<polygon points="{area}" fill="{_BLUE}" opacity=".2"/>')
    shapes.append(f'<polyline points="{line}" fill="none" stroke="{_BLUE}" stroke-width="2"/>')
    if near_limit:
        shapes.append(f'<path d="M{_LEFT} {y(near_limit)}H{_WIDTH}" stroke="{_RED}" stroke-dasharray="5 4"/>')
        shapes.append(text(_LEFT + 4, y(near_limit) - 5, "limit", "start"))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{_HEIGHT}" '
        f'viewBox="0 0 {_WIDTH} {_HEIGHT}" font-family="sans-serif" font-size="11" fill="{_GREY}">'
        f"{''.join(shapes)}</svg>"
    )

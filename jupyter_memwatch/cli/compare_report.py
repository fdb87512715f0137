"""The report of a comparison: a page with both curves, or JSON."""

from __future__ import annotations

import html
from collections.abc import Sequence
from dataclasses import replace

from jupyter_memwatch.codec import dumps
from jupyter_memwatch.report.markup import Rendered, printable
from jupyter_memwatch.report.page import head
from jupyter_memwatch.runner.compare import Comparison
from jupyter_memwatch.runner.trial import Trial
from jupyter_memwatch.text import format_size

Named = Sequence[tuple[str, Trial]]

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 1000, 320, 64, 980, 24, 290
_COLOURS = ("#d9730d", "#3b82f6")  # legible on light and on dark


def as_json(named: Named, comparison: Comparison) -> str:
    before, after = (
        {
            "notebook": name,
            "peak": trial.peak,
            "seconds": trial.seconds,
            "failure": trial.failure,
            "snapshot": trial.history.state and replace(trial.history.state, cells=trial.history.cells),
        }
        for name, trial in named
    )
    found = {"differences": [*map(str, comparison.differences)], "not_compared": [*map(str, comparison.gaps)]}
    return dumps({"format": 1, "before": before, "after": after, **found}, indent=2) + "\n"


def as_page(named: Named, verdict: str, summary: Rendered, details: Rendered) -> str:
    title = html.escape(printable(" and ".join(name for name, _ in named)))
    legend = "".join(
        f'<b style="color:{colour}">━━</b> {html.escape(printable(name))}&emsp;'
        for (name, _), colour in zip(named, _COLOURS, strict=True)
    )
    return f"""{head(title)}
<body class="plain">
<header><h1>{title}</h1><b>{html.escape(verdict)}</b></header>
{summary.html}
<h2>RAM, with child processes</h2>
<p>{legend}</p>
{_chart([_curve(trial) for _, trial in named])}
<h2>Results</h2>
{details.html}
</body>
</html>
"""


def _curve(trial: Trial) -> list[tuple[float, int]]:
    """Return seconds and bytes. A brief peak falls between samples, so each statement adds its own."""
    cells = trial.history.cells
    start, end = (cells[0].started_at, cells[-1].started_at + cells[-1].seconds) if cells else (0, 0)
    samples = (sample for sample in trial.history.samples if start <= sample.t <= end)
    points = [(sample.t, sample.rss + (sample.children or 0)) for sample in samples]
    for step in trial.steps:
        during = [point for point in points if 0 <= point[0] - step.started_at <= step.seconds]
        moment = max(during, key=lambda point: point[1])[0] if during else step.started_at + step.seconds / 2
        points.append((moment, step.peak))
        if not step.workers:
            points += [(step.started_at, step.ram.start), (step.started_at + step.seconds, step.ram.end)]
    return sorted((max(moment - start, 0), min(size, trial.peak)) for moment, size in points)


def _chart(curves: Sequence[list[tuple[float, int]]]) -> str:
    longest = max((seconds for curve in curves for seconds, _ in curve), default=0) or 1
    highest = max((size for curve in curves for _, size in curve), default=0) or 1

    def x(seconds: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * seconds / longest, 1)

    def y(size: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * size / highest, 1)

    shapes = []
    for share in (0, 0.25, 0.5, 0.75, 1):
        level, seconds, size = y(share * highest), share * longest, format_size(share * highest)
        shapes.append(f'<path d="M{_LEFT} {level}H{_RIGHT}" stroke="#8884"/>')
        shapes.append(f'<text x="{_LEFT - 8}" y="{level + 4}" text-anchor="end">{size}</text>')
        shapes += [f'<text x="{x(seconds)}" y="{_BOTTOM + 20}" text-anchor="middle">{seconds:.3g} s</text>']
    for curve, colour in zip(curves, _COLOURS, strict=True):
        line = " ".join(f"{x(seconds)},{y(size)}" for seconds, size in curve)
        shapes.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
    return (
        f'<svg role="img" aria-label="The RAM of both runs over time" viewBox="0 0 {_WIDTH} {_HEIGHT}" '
        f'font-size="12" fill="#888">{"".join(shapes)}</svg>'
    )

"""The view as one HTML file that needs no network and no kernel."""

from __future__ import annotations

import html
import time
from dataclasses import replace
from pathlib import Path

from jupyter_memwatch import clock
from jupyter_memwatch.codec import dumps
from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.messages import Plan, Update
from jupyter_memwatch.model import Command, Snapshot, users_cells
from jupyter_memwatch.peaks.pace import MIN_RISE
from jupyter_memwatch.report import cards, tables
from jupyter_memwatch.report.crash import crash_card
from jupyter_memwatch.report.failure import failure_card
from jupyter_memwatch.report.markup import Rendered, paragraph, printable, stack
from jupyter_memwatch.report.peak import peak_card
from jupyter_memwatch.report.picture import chart
from jupyter_memwatch.report.plan import edits_card

_STATIC = Path(__file__).parent.parent / "static"
_STYLE = """
html { color-scheme: light dark; }
body { max-width: 1000px; margin: 24px auto; padding: 0 16px; font: 13px / 1.45 system-ui, sans-serif; }
h1 { margin: 0; font-size: 18px; overflow-wrap: anywhere; }
h2 { margin: 20px 0 4px; font-size: 14px; }
body > header { margin-bottom: 16px; padding-bottom: 12px; border-bottom: 1px solid #8884; }
body > header b { font-size: 15px; }
.plain { overflow-x: auto; }
.plain img { max-width: 100%; }
.plain table { border-collapse: collapse; }
.plain :is(th, td) { padding: 2px 16px 2px 0; border-bottom: 1px solid #8883; text-align: right; }
"""


def read_static(name: str) -> bytes:
    try:
        return (_STATIC / name).read_bytes()
    except FileNotFoundError:
        raise Refusal("The front end has not been built. Run `make build` in the clone.") from None


def head(title: str) -> str:
    """Return the start of a page. The title must be escaped already."""
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>{_STYLE}</style>
</head>"""


def page(update: Update, plan: Plan | None = None) -> str:
    update = without_plan_command(_without_running_cell(update))
    snapshot = replace(update.state, cells=update.cells) if update.state else None
    written = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(clock.now()))
    notebook = update.state.notebook if update.state else None
    title = html.escape(printable(f"Memory of {Path(notebook).name}" if notebook else "Memory"))
    edits = edits_card(plan, snapshot) if snapshot else None
    failure = failure_card(update, snapshot) if snapshot else None
    data = dumps(update).replace("<", "\\u003c")  # or a source line could close the element
    script = read_static("page.js").decode().replace("</script", "<\\/script")
    return f"""{head(title)}
<body>
<header class="plain">
<h1>{title}</h1>
{paragraph(f"Written {written}").html}
{(failure or _lead(update, snapshot)).html}
{'<p><a href="#edits">Edits that would lower the peak</a> are at the end.</p>' if edits else ""}
</header>
<div class="plain" id="memwatch-plain">{_plain_view(update, snapshot)}</div>
<div id="memwatch"></div>
{f'<section class="plain" id="edits"><h2>Edits</h2>{edits.html}</section>' if edits else ""}
<script type="application/json" id="memwatch-data">{data}</script>
<script>{script}</script>
</body>
</html>
"""


def without_plan_command(update: Update) -> Update:
    """Leave out the advice to type `%memwatch plan`, for a reader who gets the edits and has no kernel."""

    def told(snapshot: Snapshot) -> Snapshot:
        findings = (
            replace(one, remedies=tuple(way for way in one.remedies if way.action != Command("plan")))
            for one in snapshot.findings
        )
        return replace(snapshot, findings=tuple(findings))

    crash = update.crash and replace(update.crash, snapshot=told(update.crash.snapshot))
    return replace(update, state=update.state and told(update.state), crash=crash)


def _without_running_cell(update: Update) -> Update:
    """Leave out the cell that is writing the report. If it did something first, show it as finished."""
    cells = [cell for cell in users_cells(update.cells) if cell.status != "running"]
    for cell in users_cells(update.cells):
        is_past_first_line = cell.line_source != cell.title
        if cell.status == "running" and (is_past_first_line or cell.swing >= MIN_RISE):
            cells.append(replace(cell, status="ok", line=None, line_source=None))
    return replace(update, cells=tuple(cells))


def _lead(update: Update, snapshot: Snapshot | None) -> Rendered:
    is_off = update.status == "off"
    if snapshot is None or not snapshot.cells:
        cause = "Watching was off, so no cell was recorded." if is_off else "No cell has been recorded."
        return cards.notice(f"{cause} Run `%memwatch on`, then your cells, then write the report again.")
    return stack(
        cards.notice("Watching was off, so cells run since it stopped are missing.") if is_off else None,
        peak_card(replace(snapshot, findings=()), None),  # the advice is further down
    )


def _plain_view(update: Update, snapshot: Snapshot | None) -> str:
    """Render the view for readers that run no script, such as JupyterLab's viewer."""
    parts: dict[str, Rendered | None] = {"Crash": crash_card(update.crash) if update.crash else None}
    if snapshot:
        parts["Memory"] = stack(
            chart(snapshot),
            paragraph(f"At the end: {cards.gauges(snapshot)}"),
            *map(paragraph, snapshot.problems),
        )
        parts["Advice"] = cards.advice_card(snapshot)
        parts["Lines" if snapshot.is_script else "Cells"] = tables.cells(snapshot) if snapshot.cells else None
        parts["Variables"] = tables.variables(snapshot)
    return "".join(f"<h2>{heading}</h2>{part.html}" for heading, part in parts.items() if part)

"""A list that keeps every item, where one at a time may do."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from jupyter_memwatch.mistakes.base import Blame, Diagnosis
from jupyter_memwatch.mistakes.example import Example, large
from jupyter_memwatch.mistakes.site import Site
from jupyter_memwatch.source.names import calls_in, receiver
from jupyter_memwatch.text import format_size

_ROWS, _PHOTOS = (large("list", length=900, item_type=item, bytes=10**9) for item in ("bytes", "PIL.Image"))
EXAMPLES = [
    Example("rows = []\nfor p in ps:\n    rows.append(read(p))", "rows = (read(p) for p in ps)", rows=_ROWS),
    Example("rows = []\nfor p in ps:\n    log(p)\n    rows.append(read(p))", "", rows=_ROWS),
    Example(
        "photos = [load(p) for p in ps]", "photos = (load(p) for p in ps)", "PIL.Image.open", photos=_PHOTOS
    ),
]


def check(site: Site) -> Iterator[Diagnosis]:
    if site.peak is None:
        return
    name, changes = "", []
    lists = {one.name: one for one in site.locals if one.length and 4 * one.bytes >= site.peak.rise}
    if loop := next((one.node for one in site.statement.ancestors if isinstance(one.node, ast.For)), None):
        for call in calls_in(loop, "append"):
            if (owner := getattr(receiver(call), "id", "")) in lists and len(call.args) == 1:
                name = owner
                items = f"{site.code(call.args[0])} for {site.code(loop.target)} in {site.code(loop.iter)}"
                is_all = [getattr(one, "value", None) for one in (*loop.body, *loop.orelse)] == [call]
                changes = [site.replace(loop, f"{name} = ({items})  # good for one pass")] if is_all else []
    if site.assignment and isinstance(value := site.assignment[1], ast.ListComp):
        name, changes = site.assignment[0], [site.replace(value, f"({site.code(value)[1:-1]})")]
    kept = lists.get(name)
    if name and (kept.item_type if kept else site.peak.call or "").startswith("PIL."):
        cause = f"{name} keeps every image decoded, at 4 bytes a pixel for RGB."
        text = "Keep the paths, and open each image when it is needed"
        yield Diagnosis(cause, [site.suggest(text, *changes)], Blame.WASTE, names=(name,))
    elif kept and loop:
        cause = f"The loop keeps every item in {name}: {kept.length:,} of them, {format_size(kept.bytes)}."
        text = "If they are used one at a time, make them one at a time"
        yield Diagnosis(cause, [site.suggest(text, *changes)], Blame.COST, names=(name,))

"""Building blocks that read the same as plain text and as HTML. Whatever they are given stays text."""

from __future__ import annotations

import html
import re
import textwrap
from collections.abc import Container, Sequence
from dataclasses import dataclass

from jupyter_memwatch import privacy

# Without these classes MathJax would typeset whatever stands between two dollar signs.
_NO_MATH = "tex2jax_ignore mathjax_ignore"
_UNUSUAL = re.compile("[^\n -~]")


@dataclass(frozen=True)
class Rendered:
    text: str
    html: str

    def _repr_mimebundle_(self, **_: object) -> tuple[dict[str, str], dict[str, str]]:
        """Mark the output as ours, so that the Plan tab doesn't compare it between runs."""
        return {"text/plain": self.text, "text/html": self.html}, {"memwatch_output": ""}


def printable(text: str) -> str:
    """Mask what is private, and spell out control characters, which a terminal would obey."""
    return _UNUSUAL.sub(lambda c: c[0] if c[0].isprintable() else ascii(c[0])[1:-1], privacy.hide(text))


def escape(text: str) -> str:
    return html.escape(printable(text)).replace("$", "<span>$</span>")


def shorten(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def paragraph(text: str, *, strong: bool = False, indent: str = "") -> Rendered:
    content = f"<b>{escape(text)}</b>" if strong else escape(text)
    margin = f"0.4em 0 0.4em {len(indent) * 0.6:g}em"
    return Rendered(
        textwrap.indent(printable(text), indent),
        f'<div style="margin:{margin};white-space:pre-wrap">{content}</div>',
    )


def code(text: str) -> Rendered:
    return Rendered(
        textwrap.indent(printable(text), "    "),
        f'<pre style="margin:0.3em 0 0.3em 2.4em;white-space:pre-wrap">{escape(text)}</pre>',
    )


def stack(*parts: Rendered | None, gap: str = "\n") -> Rendered:
    present = [part for part in parts if part]
    content = "".join(part.html for part in present)
    return Rendered(gap.join(part.text for part in present), f'<div class="{_NO_MATH}">{content}</div>')


def boxed(part: Rendered, colour: str) -> Rendered:
    style = f"border-left:3px solid {colour};padding:0.1em 0.8em;margin:0.6em 0"
    return Rendered(part.text, f'<div style="{style}">{part.html}</div>')


def table(header: Sequence[str], rows: Sequence[Sequence[str]], *, left: Container[str]) -> Rendered:
    """Columns named in `left` hold text, and the others figures. An empty column is left out."""
    shown = [column for column in range(len(header)) if any(row[column] for row in rows)]
    grid = [[printable(row[column]).replace("\n", " ") for column in shown] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    is_text = [header[column] in left for column in shown]
    styles = ["text-align:left;white-space:pre-wrap" if text else "white-space:nowrap" for text in is_text]

    def text_row(row: Sequence[str]) -> str:
        entries = zip(row, widths, is_text, strict=True)
        return "  ".join(value.ljust(n) if text else value.rjust(n) for value, n, text in entries).rstrip()

    def html_row(row: Sequence[str], tag: str) -> str:
        entries = (f'<{tag} style="{s}">{escape(text)}</{tag}>' for text, s in zip(row, styles, strict=True))
        return f"<tr>{''.join(entries)}</tr>"

    body = "".join(html_row(row, "td") for row in grid[1:])
    return Rendered(
        "\n".join(map(text_row, grid)),
        f'<table class="{_NO_MATH}"><thead>{html_row(grid[0], "th")}</thead><tbody>{body}</tbody></table>',
    )

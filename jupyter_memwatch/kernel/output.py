"""Shows our text in whatever front end the shell has."""

from __future__ import annotations

from IPython.display import display

from jupyter_memwatch.report.markup import Rendered


def bundle(rendered: Rendered) -> dict[str, str]:
    return {"text/plain": rendered.text, "text/html": rendered.html}


def show(rendered: Rendered) -> None:
    display(bundle(rendered), raw=True)

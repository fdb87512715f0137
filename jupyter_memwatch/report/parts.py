"""A training step's parts as a stacked bar, in HTML and in text."""

from __future__ import annotations

from jupyter_memwatch.model import Parts
from jupyter_memwatch.peaks.training_words import named_parts, parts_beside
from jupyter_memwatch.report.markup import Rendered, paragraph, stack
from jupyter_memwatch.text import format_size, listing

_BAR = "display:flex;gap:2px;height:12px;max-width:48em;margin:0.5em 0"
_KEY = "display:inline-block;margin-right:1.2em"
_WIDTH = 60  # of the bar in text
# As in the view. The letter stands for the colour in text.
_LOOKS = {
    "weights": ("#4c78a8", "W"),
    "gradients": ("#72b7b2", "G"),
    "optimizer state": ("#b279a2", "O"),
    "activations": ("#f58518", "A"),
    "temporaries": ("#eeca3b", "T"),
    "the rest of the step": ("#f58518", "A"),
    "other": ("#9d9d9d", "."),
}


def parts_bar(parts: Parts) -> Rendered:
    named, beside = named_parts(parts), parts_beside(parts)
    total = max(1, sum(named.values()))
    letters = "".join(_LOOKS[name][1] * round(_WIDTH * size / total) for name, size in named.items())
    labels = {name: f"{name} {format_size(size)}" for name, size in named.items()}
    bar = "".join(f'<i style="flex:{size};background:{_LOOKS[name][0]}"></i>' for name, size in named.items())
    keys = "".join(
        f'<span style="{_KEY}"><span style="color:{_LOOKS[name][0]}">■</span> {label}</span>'
        for name, label in labels.items()
    )
    html = f'<div style="{_BAR}">{bar}</div><div>{keys}</div>'
    on_top = listing([f"{name} {format_size(size)}" for name, size in beside.items()])
    return stack(
        Rendered(f"  [{letters}]\n  {', '.join(labels.values())}", html),
        paragraph(f"On top of that: {on_top}.", indent="  ") if beside else None,
    )

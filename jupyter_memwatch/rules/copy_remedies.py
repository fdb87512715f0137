"""What to do about a call that copies its input, whether or not it ran out of memory."""

from __future__ import annotations

from jupyter_memwatch.model import Command, Remedy
from jupyter_memwatch.rules.facts import Facts
from jupyter_memwatch.text import format_size, listing
from jupyter_memwatch.training.calls import Call, names_of


def copy_remedies(facts: Facts, call: Call) -> tuple[Remedy, ...]:
    cast = {
        array.name: array for array in call.inputs if array.name and array.cast and array.dtype == "float64"
    }
    names = [
        name for name in names_of(call.inputs) if name in cast and facts.price("float32", name).is_possible
    ]
    if not names:
        return (call.feed_remedy(),)
    gain = sum(cast[name].bytes for name in names) // 2
    text = (
        f"Or make {listing(names)} float32, as Keras does anyway. "
        f"That frees {format_size(gain)} and saves the cast."
    )
    return call.feed_remedy(), Command("float32", tuple(names)).remedy(text)

"""`hidden`: data that no variable names, in the output history, a traceback, a cache or an open figure."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import replace

from jupyter_memwatch.heap.adapter import Role
from jupyter_memwatch.heap.nodes import TRACEBACK
from jupyter_memwatch.heap.ownership import OUTSIDE, descendants
from jupyter_memwatch.heap.prices import promise
from jupyter_memwatch.model import Finding, Remedy
from jupyter_memwatch.rules.base import DROP_HISTORY, Claim, Holds, Rule, card, of_data, offer
from jupyter_memwatch.rules.facts import Facts
from jupyter_memwatch.rules.scan import Scan
from jupyter_memwatch.text import format_size, listing, without_underscores


class Hidden(Rule):
    def on_scan(self, facts: Facts, scan: Scan) -> Iterator[Claim]:
        ownership = scan.heap.ownership
        for words, bits, beside in (
            (_in_history, ownership.of_kind("output", "traceback"), 0),
            (_in_script, ownership.of_kind("script"), 0),
            # An open figure is often in the output history too, and has to be closed first.
            (_in_figure, ownership.of_kind("figure"), ownership.hidden),
        ):
            own = ownership.own_data(bits, beside=beside, least=0)
            held, freed = ownership.reached(bits, set(own).__contains__), ownership.freed(bits)
            if held.ram + held.gpu < facts.min_bytes:
                continue
            large = ownership.own_data(bits, beside=beside, least=facts.min_bytes / 16) or own[:1]
            labels = list({root.label: None for mask in large for root in ownership.roots_in(mask & bits)})
            labels = without_underscores(labels)
            size = format_size(held.ram) + (f" and {format_size(held.gpu)} of VRAM" if held.gpu else "")
            gain = None if held.gpu > held.ram else promise(freed, held.ram - freed.ram)
            finding = replace(words(size, labels, gain), names=tuple(labels[:8]))
            yield Claim(replace(finding, gain=int(held.ram + held.gpu)), _while_unread(labels))
        yield from _caches(facts, scan)


def _in_history(size: str, labels: list[str], gain: int | None) -> Finding:
    message = f"No variable holds {size} that IPython keeps in {listing(labels)}."
    label = "Drop output history"
    remedy = "End a cell's last line with a semicolon, or show .head(), to keep a result out of Out."
    if TRACEBACK in labels:
        message, label = f"{message} Dropping the traceback ends %debug for that error.", DROP_HISTORY
        remedy = "A failed call keeps its locals, so running it again needs that memory twice."
    return card("hidden:history", message, Remedy(remedy), fixes=[offer(label, "free", [], gain)])


def _in_script(size: str, labels: list[str], _gain: int | None) -> Finding:
    message = f"No variable holds {size} that IPython keeps from a script: {listing(labels)}."
    text = "If you no longer call the script's functions, forget its globals:"
    return card("hidden:script", message, Remedy(text, "get_ipython().clear_main_mod_cache()"))


def _in_figure(size: str, _labels: list[str], _gain: int | None) -> Finding:
    remedy = Remedy("Close each figure when it is done with, or all of them now:", 'plt.close("all")')
    return card("hidden:figure", f"Figures that pyplot still has open hold {size}.", remedy)


def _while_unread(labels: list[str]) -> Holds:
    """Keep the finding until a scan gets through what IPython holds, which a short one may not."""
    error = id(vars(sys).get("last_value"))

    def holds(now: Facts) -> bool:
        if (scan := now.scan) is None:
            return True
        hidden = {root.label for root in scan.heap.ownership.bits if root.kind != "variable"}
        unread = hidden - scan.read_in_full
        if not unread or (TRACEBACK in labels and error != id(vars(sys).get("last_value"))):
            return False
        return now.identity(label for label in labels if label.startswith("Out[")) is not None

    return holds


def _caches(facts: Facts, scan: Scan) -> Iterator[Claim]:
    masks = scan.heap.ownership.masks
    for node in scan.largest(lambda node: node.adapter.role is Role.CACHE):
        size = sum(one.size for one in descendants([node]) if not masks[one] & ~(masks[node] | OUTSIDE))
        if size >= facts.min_bytes and (name := scan.heap.paths.exact_name(node)):
            held = f"{format_size(size)}: its results, and its arguments, self included"
            remedy = Remedy("Empty it, or give it a smaller maxsize:", f"{name}.cache_clear()")
            finding = card(f"hidden:cache:{name}", f"The cache of {name} holds {held}.", remedy, gain=size)
            yield of_data(facts, replace(finding, names=(name,)), ())

"""`pinned` and `growth`: models that stay in memory after their turn."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from typing import Any

from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.adapter import Role
from jupyter_memwatch.heap.ownership import CUT, Ownership
from jupyter_memwatch.heap.prices import price_deletion
from jupyter_memwatch.libraries.keras.weights import measure_weights
from jupyter_memwatch.model import Remedy
from jupyter_memwatch.rules.base import Claim, Rule, card, data_card, of_data, offer, rise_in, until_rerun
from jupyter_memwatch.rules.facts import Facts
from jupyter_memwatch.rules.scan import Scan
from jupyter_memwatch.source.statements import root_name
from jupyter_memwatch.text import format_size, in_cell
from jupyter_memwatch.training.runs import CallBegins, Event

_PILE = 3  # earlier models; the one before the last is often just awaiting its turn
_PILE_REMEDIES = (
    Remedy(
        "A trained model refers to itself, so only the cycle collector frees it. Run this after each model:",
        "import gc\n\ngc.collect()",
    ),
    Remedy(
        "A History holds its model, so keep history.history instead. "
        "Save to disk the models that you need later."
    ),
)


class PinnedModel(Rule):
    """A Keras History keeps its model, with the optimizer's state, after the model's own name has gone."""

    def on_scan(self, facts: Facts, scan: Scan) -> Iterator[Claim]:
        heap = scan.heap
        for node in scan.largest(lambda node: node.adapter.role is Role.HISTORY):
            model, name = heap.graph.node_of(safe.attribute(node.obj, "_model")), heap.paths.exact_name(node)
            if not model or not name or node not in heap.paths.chain(model):
                continue
            if (holders := heap.variables_holding([model])) != {root_name(name)}:
                continue
            holder = next(one for one in model.holders if one is node or one.obj is safe.attributes(node.obj))
            deletion = price_deletion(Ownership(heap.graph, cuts=[(holder, model)]), CUT, [])
            freed = deletion.freed
            if (size := int(freed.ram + freed.gpu + deletion.held_outside.ram)) < facts.min_bytes:
                continue
            held = format_size(size) + (" on the GPU" if freed.gpu > freed.ram else "")
            gain = None if freed.gpu else deletion.promise
            message = f"{name} keeps a Keras model alive that no variable names: {held} with its optimizer."
            if gain is None:
                message += " The framework may keep that memory for the next model, so no figure is promised."
            drop = offer("Drop the model", "free", [f"{name}._model"], gain)
            remedy = Remedy("Keep only the numbers:", f"{name} = {name}.history")
            finding = data_card(facts, "pinned", [name], message, remedy, drop, gain=size)
            yield of_data(facts, finding, holders, covers=holders)


class PiledModels(Rule):
    def __init__(self) -> None:
        # Those that this cell has fitted. By id, since a set would call the model's __hash__ and __eq__.
        self._models: weakref.WeakValueDictionary[int, Any] | None = None

    def on_cell_begin(self) -> None:
        self._models = None

    def on_progress(self, facts: Facts, event: Event) -> Iterator[Claim]:
        if not isinstance(event, CallBegins) or event.call.kind != "fit":
            return
        models = self._models = weakref.WeakValueDictionary() if self._models is None else self._models
        if id(event.model) in models:
            return
        earlier = list(models.values())
        models[id(event.model)] = event.model
        if len(earlier) < _PILE:
            return
        held = measure_weights(earlier)
        if facts.matters(size := held.weights + held.optimizer, facts.readings.ram().available):
            origin, cell = facts.running_origin(), facts.running_cell()
            message = (
                f"Models are piling up{in_cell(origin)}: {len(earlier)} earlier ones are still in memory, "
                f"with {format_size(size)} of weights and optimizer state."
            )
            finding = card("growth:models", message, *_PILE_REMEDIES, origin=origin, gain=size)
            yield Claim(finding, until_rerun(cell, lambda _: len(models) >= _PILE), covers=rise_in(cell))

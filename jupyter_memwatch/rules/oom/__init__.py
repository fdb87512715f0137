"""`oom`: an allocation failed. Say which memory, by how much, who has the rest, and what to do."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from jupyter_memwatch import libraries
from jupyter_memwatch.libraries.errors import Shortage, trace_of
from jupyter_memwatch.model import Cell, Command, Finding, Origin, Remedy
from jupyter_memwatch.peaks.words import describe_place
from jupyter_memwatch.probes.neighbours import largest
from jupyter_memwatch.rules.base import (
    Claim,
    Rule,
    for_a_while,
    origin_of,
    overflow_remedies,
    peak_in,
    rise_in,
)
from jupyter_memwatch.rules.facts import Facts
from jupyter_memwatch.rules.failed_step import failed_step
from jupyter_memwatch.rules.oom.wording import Scene, explain
from jupyter_memwatch.rules.others import others_in_ram
from jupyter_memwatch.text import format_size
from jupyter_memwatch.training.log import Trace
from jupyter_memwatch.training.runs import Event, RunEnds

_MAX_PRICED = 3


class OutOfMemory(Rule):
    def __init__(self) -> None:
        self._latest: Finding | None = None
        self._was_fit = False

    def on_progress(self, facts: Facts, event: Event) -> list[Claim]:
        if self._was_fit and isinstance(event, RunEnds) and event.kind == "fit":
            self._latest = None
        return []

    def wants_full_scan(self, facts: Facts, cell: Cell) -> bool:
        return facts.error is not None and libraries.shortage_in(facts.error) is not None

    def on_cell_end(self, facts: Facts, cell: Cell) -> Iterator[Claim]:
        if facts.error is None or (shortage := libraries.shortage_in(facts.error)) is None:
            return
        scene = _scene(facts, cell, shortage, trace_of(facts.error))
        key, explained = f"oom:{cell.execution_count}", explain(shortage, scene)
        finding = replace(explained, id=key, failed_in=cell.cell_id, by_guard=scene.was_refused)
        self._latest = finding
        self._was_fit = scene.call is not None and scene.call.kind == "fit"
        holds = for_a_while(cell, lambda _: self._latest is finding)
        yield Claim(finding, holds, covers=rise_in(cell) | peak_in(cell), quotes=True, show_at_once=True)


def _scene(facts: Facts, cell: Cell, shortage: Shortage, trace: Trace) -> Scene:
    on_gpu = shortage.where not in ("ram", "shm", "pinned")
    ram, gpus = facts.readings.ram(), facts.readings.gpus(fresh=on_gpu)
    call = libraries.call_in(trace, facts.namespace)
    line, text = next((line for frame, line in trace if frame.f_globals is facts.namespace), 1), ""
    if source := facts.source:
        line = source.typed_line(line)
        text = "".join(source.lines[line - 1 : line]).strip()[:200]
    origin, place, explanation = Origin(cell.execution_count, cell.cell_id, line, text), "", Scene.explanation
    if (steps := facts.steps()) and (peak := steps[-1].peak_at) and peak.failed:
        origin, place = origin_of(peak, cell), f"It was {describe_place(peak)}: {peak.source}"
        explanation = facts.explain(steps[-1])
    return Scene(
        ram=ram,
        gpus=gpus,
        variables=tuple(one for one in facts.variables.listed if one.name in facts.variables.large),
        neighbours=largest(on_gpu=on_gpu, in_server=ram.limit_source == "MEM_LIMIT")
        if (on_gpu and gpus) or others_in_ram(ram)
        else (),
        origin=origin,
        place=place,
        explanation=explanation,
        functions=frozenset(frame.f_code.co_name for frame, _ in trace),
        call=call,
        step_in=partial(failed_step, facts, trace),
        was_refused=bool(facts.readings.protection.refused) and facts.readings.protection.mode == "stop",
        in_batches=facts.run_cut_short,
        copy_remedies=facts.copy_remedies(call) if call and call.arrays else (),
        room_remedies=tuple(_make_room(facts, missing=(shortage.size or 0) - (ram.available or 0))),
        overflow_remedies=overflow_remedies(facts),
    )


def _make_room(facts: Facts, missing: int) -> Iterator[Remedy]:
    """Only fixes that would go through, and that could make up for what was `missing`."""
    large = (one for one in facts.variables.listed if one.name in facts.variables.large_data)
    data = [one for one in large if one.bytes >= missing][:_MAX_PRICED]
    for variable in data:
        if (price := facts.price("float32", variable.name)).is_possible and variable.bytes >= 2 * missing:
            gain = format_size(price.gain or variable.bytes // 2)
            text = f"{variable.name} is float64. As float32 it would give back {gain}."
            yield Command("float32", (variable.name,)).remedy(text)
            break
    if name := next((one.name for one in data if facts.price("spill", one.name).is_possible), None):
        yield Command("spill", (name,)).remedy(f"Or move {name} to disk, from where it is read as needed.")

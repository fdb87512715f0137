"""`fit-copy`: Keras and tf.data copy a whole array before they read its first batch."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from jupyter_memwatch.libraries.tf_data import embedded_bytes, without_slices
from jupyter_memwatch.model import Cell, Finding, Origin, Ram
from jupyter_memwatch.rules.base import Claim, Rule, card, data_card, peak_in, until_rerun
from jupyter_memwatch.rules.facts import Facts
from jupyter_memwatch.text import format_size, in_cell
from jupyter_memwatch.training.calls import Array, Call, describe_arrays, names_of
from jupyter_memwatch.training.runs import CallBegins, Event, SlicingBegins

_WARM_UP = 300 * 10**6  # a first run also traces and compiles the model
_SLICES_COPY = "from_tensor_slices and from_tensors copy what they are given, and keep its dtype."
_WARN_AT = 0.9  # of the free memory, since the size of a copy is an estimate
_COPYING = 0.005  # seconds; a pool with room hides a copy from the resident size, but it takes time


class _Copy(NamedTuple):
    call: Call
    origin: Origin | None
    ram: Ram  # when it was called
    earlier_peak: int
    ids: list[int]  # of the named arrays; even a weak reference would stand in the way of a fix


class FitCopy(Rule):
    def __init__(self) -> None:
        self._largest: _Copy | None = None  # in this cell
        self._warned: list[str] = []  # in this cell
        self._reported: _Copy | None = None

    def on_progress(self, facts: Facts, event: Event) -> Iterator[Claim]:
        warning = None
        if isinstance(event, CallBegins):
            warning = self._call_begins(facts, event.call)
        elif isinstance(event, SlicingBegins):
            warning = _slicing_begins(facts, event.arrays)
        if warning and (key := warning.id) not in self._warned:
            self._warned.append(key)
            # Shown at once, since the kernel may not outlive the copy.
            yield Claim(warning, lambda _: self._warned[-1:] == [key], show_at_once=True)

    def on_cell_end(self, facts: Facts, cell: Cell) -> Iterator[Claim]:
        copy, self._largest, self._warned = self._largest, None, []
        if copy and cell.ram.peak > copy.earlier_peak and (finding := _set_the_peak(facts, cell, copy)):
            self._reported = copy
            holds = until_rerun(cell, lambda now: self._reported is copy and _ids(now, copy.call) == copy.ids)
            yield Claim(finding, holds, covers=peak_in(cell))
        if facts.scan or cell.seconds >= _COPYING:
            yield from _datasets(facts, cell)

    def _call_begins(self, facts: Facts, call: Call) -> Finding | None:
        if call.copy_bytes < facts.min_bytes:
            if call.kind == "fit" and not call.arrays and self._largest is None:
                self._reported = None  # it is fed by the batch now
            return None
        ram, cell, origin = facts.readings.ram(), facts.running_cell(), facts.running_origin()
        if cell and (self._largest is None or call.copy_bytes > self._largest.call.copy_bytes):
            self._largest = _Copy(call, origin, ram, cell.ram.peak, _ids(facts, call))
        warning = _wont_fit(facts, call.kind, call.inputs, call.copy_bytes)
        return warning and replace(warning, remedies=(call.feed_remedy(),))


def _ids(facts: Facts, call: Call) -> list[int]:
    return [id(facts.namespace.get(name)) for name in names_of(call.inputs)]


def _slicing_begins(facts: Facts, arrays: tuple[Array, ...]) -> Finding | None:
    """from_tensor_slices makes two copies and keeps one."""
    size = sum(array.bytes for array in arrays)
    warning = _wont_fit(facts, "from_tensor_slices", arrays, 2 * size) if size >= facts.min_bytes else None
    statement = facts.statement(warning.origin) if warning and warning.origin else ""
    return warning and replace(warning, remedies=(without_slices(statement),))


def _wont_fit(facts: Facts, who: str, arrays: tuple[Array, ...], size: int) -> Finding | None:
    available, names = facts.readings.ram().available, names_of(arrays)
    if not arrays or available is None or size < _WARN_AT * available:
        return None
    message = (
        f"{who} is about to copy {describe_arrays(arrays)}. That takes about {format_size(size)} more, "
        f"and {format_size(available)} is free. A smaller batch size won't help."
    )
    key = f"fit-copy:{who.removeprefix('from_tensor_')}:ahead:{','.join(names)}"
    return card(key, message, names=names, origin=facts.running_origin(), gain=size, urgent=True)


def _set_the_peak(facts: Facts, cell: Cell, copy: _Copy) -> Finding | None:
    call, rise = copy.call, cell.ram.peak - copy.ram.rss
    copied, names = min(rise, call.copy_bytes), names_of(call.inputs)
    # TensorFlow's pool may already have room for one of the copies. Far more is the model's doing.
    is_the_copy = 0.3 * call.copy_bytes <= rise <= 1.25 * call.copy_bytes + _WARM_UP
    if not is_the_copy or not facts.matters(copied, copy.ram.available):
        return None
    message = (
        f"{call.kind}{in_cell(copy.origin)} copied {describe_arrays(call.inputs)} before its first batch. "
        f"That took about {format_size(copied)} more, and set the cell's peak."
    )
    key = f"fit-copy:{call.kind}:peak:{','.join(names)}"
    return card(key, message, *facts.copy_remedies(call), names=names, origin=copy.origin, gain=copied)


def _datasets(facts: Facts, cell: Cell) -> Iterator[Claim]:
    reported = set[Origin]()  # the statements that copied, which several names may share
    for name in sorted(facts.lineage.touched):
        size = embedded_bytes(facts.namespace.get(name))
        if size < facts.min_bytes or not facts.matters(size, facts.readings.ram().available):
            continue
        # A pipeline is often built over several lines.
        lines = (one for one in facts.lineage.lineage(name) if one.execution_count == cell.execution_count)
        origin = next((one for one in lines if "from_tensor" in facts.statement(one)), None)
        if origin and origin not in reported:
            reported.add(origin)
            message = f"{name} holds its own copy of the data, {format_size(size)}: {_SLICES_COPY}"
            remedy = without_slices(facts.statement(origin))
            finding = data_card(facts, "fit-copy:dataset", [name], message, remedy, gain=size)
            yield Claim(replace(finding, origin=origin), until_rerun(cell, partial(_still_embeds, name)))


def _still_embeds(name: str, now: Facts) -> bool:
    return embedded_bytes(now.namespace.get(name)) >= now.min_bytes

"""Deletes names."""

from __future__ import annotations

from collections.abc import Iterable

from jupyter_memwatch.fixes.change import drop
from jupyter_memwatch.fixes.signals import signals_deferred
from jupyter_memwatch.heap.nodes import Root
from jupyter_memwatch.heap.slots import Slot


def deletion_order(slot: Slot) -> int:
    """Later items go first, so that each index still means what it did."""
    return -slot.key if slot.how == "item" else 0


def delete(slots: list[Slot], hidden: Iterable[Root]) -> None:
    """Each slot must be deletable, and listed once."""
    # Finalizers are the user's code, and must not run until every slot has gone.
    values = [slot.get() for slot in slots]
    with signals_deferred():
        for slot in sorted(slots, key=deletion_order):
            slot.delete()
        drop(hidden)
    values.clear()

"""Lets go of the parent that slices pin, and of the graph that tensors pin."""

from __future__ import annotations

from jupyter_memwatch.fixes.change import Change
from jupyter_memwatch.fixes.copies import copy_array
from jupyter_memwatch.heap.nodes import Root
from jupyter_memwatch.plans.compact import Compaction, Detachment


def compact(compactions: list[Compaction], detachments: list[Detachment]) -> list[Root]:
    """Returns the hidden references that it dropped."""
    change = Change()
    for compaction in compactions:
        change.add(compaction.rebinding, copy_array)
    for detachment in detachments:
        for rebinding in detachment.rebindings:
            # A detached view would still hold its base, and so the base's graph.
            change.add(rebinding, lambda tensor: tensor.data)
    change.commit()
    return list(change.dropped)

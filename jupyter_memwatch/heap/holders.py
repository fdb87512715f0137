"""Who keeps something alive, in words."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Collection
from itertools import filterfalse
from typing import Any

from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.adapter import Role
from jupyter_memwatch.heap.nodes import Deadline, Node, Root
from jupyter_memwatch.heap.ownership import OUTSIDE, ancestors
from jupyter_memwatch.heap.paths import chains_to, describe_chain, follow, passes_through
from jupyter_memwatch.heap.scan import HeapScan
from jupyter_memwatch.heap.slots import Slot
from jupyter_memwatch.heap.walk import Graph

_MAX_DEPTH, _MAX_WIDTH, _SECONDS = 8, 16, 3.0
_MAX_CHAINS = 12
_UNKNOWN = "something that Python can't name: C code, a running function or thread, or uncollected garbage"


def describe_holders(
    scan: HeapScan, targets: list[Node], skipped: Collection[Root] = (), deleted: Collection[Slot] = ()
) -> list[str]:
    """Describe the chains that keep any target alive, but for those from `skipped` or through `deleted`."""

    def describe(label: str, objects: list[Any]) -> str:
        is_cut = deleted and passes_through(objects, deleted)
        return "" if is_cut else describe_chain(label, objects, scan.graph.adapter_for)

    found = chains_to(targets)
    found.sort(key=lambda pair: (pair[0].kind != "variable", len(pair[1]), pair[0].label))
    chains = [
        describe(root.label, [node.obj for node in chain if not node.buffer])
        for root, chain in found[: 4 * _MAX_CHAINS]
        if root not in skipped
    ]
    if scan.ownership.reaching(targets) & OUTSIDE:
        # A class or a module is always held from outside, and is named above.
        others = (node for node in ancestors(targets) if node.adapter.role not in (Role.CLASS, Role.MODULE))
        ours = {id(slot.owner) for slot in deleted}  # our own slot holds its container
        if unexplained := [node for node in others if node.outside and id(node.obj) not in ours]:
            chains += _outside_holders(scan.graph, unexplained, describe) or [_UNKNOWN]
    listed = list(dict.fromkeys(filter(None, chains)))
    return listed if len(listed) <= _MAX_CHAINS else [*listed[:_MAX_CHAINS], "and more"]


def _outside_holders(graph: Graph, targets: list[Node], describe: Callable[..., str]) -> list[str]:
    """Describe chains from a module's globals to a target. This is slow: it searches the whole heap."""
    deadline = Deadline(_SECONDS)
    modules = {id(safe.attributes(module)): (name, module) for name, module in list(sys.modules.items())}
    untracked = _untracked_containers()
    frontier = [node.obj for node in targets[:_MAX_WIDTH] if not node.buffer]
    # Chains are kept as ids, since a list of the objects would be found as their holder.
    toward: dict[int, int | None] = dict.fromkeys(map(id, frontier))
    objects = {id(obj): obj for obj in frontier}
    found = []
    for _ in range(_MAX_DEPTH):
        if not frontier or deadline.passed:
            break
        wanted, holders = set(map(id, frontier)), _holders(frontier, untracked)
        skipped = {*graph.fences, id(frontier), id(objects), id(untracked)}
        frontier = []
        for holder in holders:
            if id(holder) in toward or id(holder) in skipped or type(holder) is Node or graph.node_of(holder):
                continue
            toward[id(holder)] = next(filter(wanted.__contains__, map(id, gc.get_referents(holder))), None)
            objects[id(holder)] = holder
            if id(holder) in modules:
                name, module = modules[id(holder)]
                found.append(describe(name, [module, *map(objects.get, follow(id(holder), toward))]))
            elif len(frontier) < _MAX_WIDTH:
                frontier.append(holder)
    return found


def _holders(objects: list[Any], untracked: list[Any]) -> list[Any]:
    wanted = set(map(id, objects))
    unseen = [one for one in untracked if not wanted.isdisjoint(map(id, gc.get_referents(one)))]
    return [*unseen, *gc.get_referrers(*objects)]


def _untracked_containers() -> list[Any]:
    """Find dictionaries and tuples that hold only arrays, which the collector and `get_referrers` ignore."""
    found: dict[int, Any] = {}
    level = gc.get_objects()
    for _ in range(3):
        inner = []
        for start in range(0, len(level), 4096):
            held = filterfalse(gc.is_tracked, gc.get_referents(*level[start : start + 4096]))
            inner += [one for one in held if type(one) is dict or type(one) is tuple]
        level = [found.setdefault(id(one), one) for one in inner if one and id(one) not in found]
    return list(found.values())

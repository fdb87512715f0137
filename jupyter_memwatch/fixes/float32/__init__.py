"""%memwatch float32: converts float64 data, with its aliases and views, unless that damages it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.fixes.arguments import Arguments
from jupyter_memwatch.fixes.base import (
    Blocked,
    Fix,
    Result,
    Workspace,
    are_alike,
    representatives,
    too_many_pieces,
    with_progress,
)
from jupyter_memwatch.fixes.float32.apply import choose_releasing, convert
from jupyter_memwatch.fixes.float32.plan import (
    Damaging,
    Float32Plan,
    Known,
    Pointless,
    checks_for,
    kept_labels,
    plan_float32,
    price_own_cast,
)
from jupyter_memwatch.fixes.float32.report import MAX_LINES, label_of, refusal, report
from jupyter_memwatch.fixes.float32.uses import harmed_use
from jupyter_memwatch.fixes.rebinding import HeldOutside
from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.buffers import SharedBuffer
from jupyter_memwatch.heap.names import Name
from jupyter_memwatch.heap.nodes import SMALL_BLOCK, Node
from jupyter_memwatch.heap.precision import PrecisionCheck
from jupyter_memwatch.heap.prices import Budget, CellsAbout, Price
from jupyter_memwatch.heap.scan import HeapScan, describe, has_unread_parts
from jupyter_memwatch.heap.verdicts import Verdict, worst_of
from jupyter_memwatch.libraries import dask

_RELEASED = "There was no room for a second copy, so the old one was released as it was read."
_MIN_CHECKED = 3  # a price reads the values of at least this many of a container's arrays


class Float32(Fix):
    name = "float32"
    usage = "NAME ... [--force]"
    summary = "convert float64 data, unless that damages it"
    options = ("--force",)
    synonyms = ("convert", "astype", "downcast")

    def price(self, scan: HeapScan, node: Node, buffers: Sequence[SharedBuffer], budget: Budget) -> Price:
        buffers = buffers or [buffer for buffer in scan.buffers_under(node) if buffer.is_float64]
        found = scan.paths.name(node)
        if not buffers or not found or budget.precision is None or buffers[0].on_gpu:
            return Price(is_pointless=True)
        if own_cast := price_own_cast(node, str(found[0]), budget.precision):
            return own_cast
        if pool := buffers[0].pool:
            return Price(obstacle=f"{pool.owner} would keep the old copy in its pool")
        if obstacle := too_many_pieces(node):
            return Price(obstacle=obstacle)
        price = _price(scan, node, buffers, budget.precision, budget)
        harm = price.is_possible and _harm_to_code(node, found[0], budget.cells_about)
        return Price(damage=harm) if harm else price

    def apply(self, workspace: Workspace, arguments: Arguments) -> Result:
        precision = PrecisionCheck(workspace.verdicts, math.inf, afresh=True)
        with workspace.scan(arguments.names, every_array=True) as scan:
            planned: dict[SharedBuffer, Float32Plan] = {}
            result = Result("")
            for name in arguments.names:
                buffers = _float64_buffers(workspace, scan, name, precision)
                left = _plan_each(scan, buffers, precision, planned, force=arguments.force)
                if len(left) == len(buffers):
                    raise Refusal(refusal(name, left[0][1]))
                harm = _harm_to_code(workspace.node(scan, name), name, workspace.cells_about)
                if harm and not arguments.force:
                    raise Refusal(refusal(name, Damaging(harm)))
                for one, why in left[:MAX_LINES]:
                    result.notes.append(f"Left {label_of(scan, one, name)} as it is: {why}.")
                if left[MAX_LINES:]:
                    result.notes.append(f"Left {len(left) - MAX_LINES:,} more arrays too.")
            plans = list(planned.values())
            workspace.keep_promise(sum(plan.gain for plan in plans))
            releasing = choose_releasing(scan, plans)
            report(workspace, scan, arguments.names, plans, result)
            if releasing:
                result.notes.append(_RELEASED)
            result.dropped = convert(workspace.namespace, scan, plans, releasing)
        return result


def _float64_buffers(
    workspace: Workspace, scan: HeapScan, name: Name, precision: PrecisionCheck
) -> list[SharedBuffer]:
    """Return the variable's float64 buffers. Refuse if there are none that a fix can convert."""
    if cast := dask.stored_float32_code(workspace.slot(name).get(), str(name)):
        raise Refusal(f"{name} is on the workers, so only they can convert it. Cast it yourself:\n{cast}")
    node = workspace.node(scan, name)
    if node is None:
        raise Refusal(_no_float64(name, workspace.type_name(name)))
    buffers = [buffer for buffer in scan.buffers_under(node) if buffer.is_float64]
    price = price_own_cast(node, str(name), precision)
    if price and price.damage:
        raise Refusal(f"float32 would damage {name}: {price.damage}. Nothing was changed.")
    adapter = node.adapter
    if adapter.is_array and not adapter.is_numpy and (obstacle := adapter.float32_obstacle(node.obj)):
        code = price.code if price else not buffers and adapter.float32_code(node.obj, str(name))
        if code:
            raise Refusal(f"{name} can't be converted, because {obstacle}. Cast it yourself:\n{code}")
    if not buffers:
        raise Refusal(_no_float64(name, f"{safe.type_name(node.obj)} {describe(node)}".strip()))
    if any(buffer.weight > 1 for buffer in buffers):
        raise Refusal(f"{name} holds too many arrays to check them all. Stack them, or convert a part.")
    return buffers


def _harm_to_code(node: Node | None, name: Name, cells_about: CellsAbout) -> str | None:
    """Judge only a lone array: in a frame or a container, the call may be about another part."""
    if node is None or not node.adapter.is_numpy or name.steps:
        return None
    return harmed_use(name.variable, cells_about(name.variable))


def _no_float64(name: Name, what: str) -> str:
    return f"{name} ({what}) holds no float64 array in RAM. %memwatch advice lists those that do."


def _plan_each(
    scan: HeapScan,
    buffers: list[SharedBuffer],
    precision: PrecisionCheck,
    planned: dict[SharedBuffer, Float32Plan],
    *,
    force: bool,
) -> list[tuple[SharedBuffer, Blocked]]:
    """Add to `planned`, and return the parts that can't be converted."""
    checks, left = checks_for(buffers, precision), []
    for buffer in with_progress(buffers, "Checking arrays"):
        try:
            planned[buffer] = planned.get(buffer) or plan_float32(scan, buffer, checks[buffer], force=force)
        except Blocked as blocked:
            left.append((buffer, blocked.with_traceback(None)))
    return left


def _price(
    scan: HeapScan, node: Node, buffers: Sequence[SharedBuffer], precision: PrecisionCheck, budget: Budget
) -> Price:
    few, scale = representatives(node, buffers)
    is_partial, is_uniform = has_unread_parts(node), are_alike(node, buffers)
    checks = checks_for(few, precision)
    plans: list[Float32Plan] = []
    objections: list[tuple[SharedBuffer, Blocked]] = []
    for index, buffer in enumerate(few):
        if index >= _MIN_CHECKED and budget.deadline.passed:
            is_partial |= not is_uniform
            scale *= sum(one.resident for one in few) / sum(one.resident for one in few[:index])
            break
        is_trusted = index >= _MIN_CHECKED and is_uniform and not objections
        try:
            plans.append(plan_float32(scan, buffer, Known(Verdict({})) if is_trusted else checks[buffer]))
        except Blocked as blocked:
            objections.append((buffer, blocked.with_traceback(None)))
    gain = scale * sum(plan.gain for plan in plans)
    is_partial |= any(plan.may_keep_more for plan in plans)
    unsure = scale * sum(buffer.resident for buffer, why in objections if isinstance(why, HeldOutside))
    if unsure >= budget.min_bytes or (is_partial and gain):
        return Price()
    if gain >= budget.min_bytes / 2 or (gain and not objections):
        is_scattered = few[0].allocated / few[0].weight < SMALL_BLOCK
        is_any_damaged = any(isinstance(why, Damaging) for _, why in objections)
        kept = kept_labels(scan, few, plans) if is_any_damaged or any(plan.kept for plan in plans) else []
        worst = worst_of(plan.worst for plan in plans)
        worst = worst._replace(is_sure=worst.is_sure and scale == 1)
        return Price(gain=None if is_scattered else int(gain), kept_columns=tuple(kept), worst=worst)
    why = objections[0][1]
    if isinstance(why, Damaging):
        return Price(damage=str(why))
    return Price(obstacle=str(why), is_pointless=isinstance(why, Pointless))

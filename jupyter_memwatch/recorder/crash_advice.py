"""Advice for a kernel that has died. What was stored is advice for a live one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from jupyter_memwatch.model import Command, Finding

_GONE_WITH_THE_PROCESS = ("allocator", "hidden")


def advise(findings: Sequence[Finding], *, out_of_memory: bool, was_guarded: bool) -> tuple[Finding, ...]:
    lasting = [_for_the_next_run(old) for old in findings if old.kind not in _GONE_WITH_THE_PROCESS]
    return (*lasting, _next_steps(was_guarded)) if out_of_memory else tuple(lasting)


def _for_the_next_run(finding: Finding) -> Finding:
    """There is nothing left to click or interrupt, but a fix's command can go into the notebook."""
    fixes = (
        replace(fix, label=f"{fix.label}, in a cell after it is made", token="") for fix in finding.fixes
    )
    finding = replace(finding, fixes=tuple(fixes), urgent=False)
    if finding.in_hindsight:
        return replace(finding, message=finding.in_hindsight, remedies=())
    return replace(finding, remedies=tuple(one for one in finding.remedies if not one.action))


def _next_steps(was_guarded: bool) -> Finding:
    plan = Command("plan").remedy("After that run, see the edits that would lower the peak.")
    guard = Command("guard", ("--hard",)).remedy(
        "Before the next run, have a request that can't fit refused."
    )
    message = "Run the notebook again with the hard guard on, so that a cell fails and the kernel lives."
    if was_guarded:
        message = "A guard was on, but didn't stop this. Run the notebook again, up to the cell that died."
    return Finding(
        id="crash",
        kind="oom",
        message=f"{message} The plan then lists the edits that lower its peak.",
        remedies=(guard, plan),
        urgent=True,
    )

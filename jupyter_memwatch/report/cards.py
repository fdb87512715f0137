"""Findings and outcomes in words."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from jupyter_memwatch.messages import Outcome
from jupyter_memwatch.model import Cell, Cluster, Finding, Gpu, Ram, Remedy, Snapshot, latest_runs
from jupyter_memwatch.report.markup import Rendered, boxed, code, paragraph, printable, stack
from jupyter_memwatch.report.parts import parts_bar
from jupyter_memwatch.report.tables import cell_label, cell_place
from jupyter_memwatch.text import format_change, format_size

RED, _AMBER = "#d9534f", "#e0a030"
WARNING_MARK = "memwatch: "
_LARGE_SPIKE = 128 * 2**20


def gauges(snapshot: Snapshot) -> str:
    gpus = ["no GPU"] if snapshot.lacks_gpu else map(_gpu_gauge, snapshot.gpus)
    return " · ".join([_ram_gauge(snapshot.ram), *gpus, *map(_cluster_gauge, snapshot.clusters)])


def summary(snapshot: Snapshot) -> Rendered:
    """Show in a terminal what the widget would."""
    return stack(
        paragraph(gauges(snapshot), strong=True),
        *map(paragraph, snapshot.problems),
        advice_card(snapshot),
        paragraph("Watching. For tables type `%memwatch cells`, `%memwatch vars` or `%memwatch advice`."),
    )


def notice(message: str) -> Rendered:
    return boxed(stack(paragraph(message)), RED)


def advice_card(snapshot: Snapshot, account: Callable[[Cell], str] = lambda _: "") -> Rendered:
    """Show the findings. With none, still mention a large spike, or say what the largest rise was made of."""
    cells = latest_runs(snapshot.cells)
    spiked = max(cells, key=lambda cell: cell.spike, default=None)
    if snapshot.findings or spiked is None:
        return findings_card(snapshot.findings)
    if spiked.spike < _LARGE_SPIKE:
        risen = max(cells, key=lambda cell: cell.ram.peak - cell.ram.start)
        text = account(risen) if risen.ram.peak - risen.ram.start >= _LARGE_SPIKE else ""
        return stack(findings_card(()), paragraph(f"In {cell_place(risen)}: {text}") if text else None)
    number = "" if spiked.execution_count is None else f" {spiked.execution_count}"
    if spiked.file:
        return paragraph(
            f"No advice is open, but {cell_place(spiked)} spiked by {format_size(spiked.spike)}."
        )
    return paragraph(
        f"No advice is open, but cell {cell_label(spiked)} spiked by {format_size(spiked.spike)}. "
        f"`%memwatch peak{number}` explains it."
    )


def findings_card(findings: Sequence[Finding]) -> Rendered:
    if not findings:
        return paragraph("No advice: nothing large looks wasted.")
    return stack(*map(_finding, findings), gap="\n\n")


def warning_text(finding: Finding) -> str:
    """Word a warning in the middle of a cell."""
    remedy = next(iter(finding.remedies), Remedy(""))
    return printable("\n".join(filter(None, [f"{WARNING_MARK}{finding.message} {remedy.text}", remedy.code])))


def outcome_text(outcome: Outcome) -> str:
    permanent = f"\nTo make it permanent:\n{code(outcome.code).text}" if outcome.code else ""
    return printable(outcome.message) + permanent


def _finding(finding: Finding) -> Rendered:
    parts = [paragraph(finding.message), parts_bar(finding.parts) if finding.parts else None]
    for fix in finding.fixes:
        gain = f" ({format_change(-fix.bytes)})" if fix.bytes else ""
        parts += [paragraph(f"{fix.label}{gain}:", indent="  "), code(fix.command)]
    for remedy in finding.remedies:
        parts.append(paragraph(remedy.text, indent="  "))
        if remedy.code:
            parts.append(code(remedy.code))
    return boxed(stack(*parts), RED if finding.urgent else _AMBER)


def _ram_gauge(ram: Ram) -> str:
    children = f", children {format_size(ram.children)}" if ram.children else ""
    overflow = f", {format_size(ram.overflow)} in overflow" if ram.overflow else ""
    limit = f" of {format_size(ram.limit)} ({ram.limit_source})" if ram.limit else ""
    return f"RAM {format_size(ram.rss)}{limit}{children}, {format_size(ram.available)} available{overflow}"


def _cluster_gauge(cluster: Cluster) -> str:
    if cluster.silent:
        return f"{cluster.engine} is not answering"
    limit = f" of {format_size(cluster.now.limit)}" if cluster.now.limit else ""
    return f"{cluster.engine} workers {format_size(cluster.now.used)}{limit}"


def _gpu_gauge(gpu: Gpu) -> str:
    if gpu.lost:
        return f"GPU {gpu.index} is not answering"
    now = gpu.now
    held = (now.reserved, "reserved") if now.process is None else (now.process, "held")
    known = ((now.live, "live"), held, (now.device, "on the device"))
    figures = " / ".join(f"{format_size(size)} {label}" for size, label in known if size is not None)
    if gpu.idle and not figures:
        return f"GPU {gpu.index} is not used by this kernel"
    pool = "in shared RAM" if gpu.unified else f"of {format_size(gpu.total)}"
    return f"GPU {gpu.index} {figures or 'unknown'} {pool}"

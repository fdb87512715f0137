"""What a report leads with if its run failed."""

from __future__ import annotations

from pathlib import PurePath

from jupyter_memwatch.messages import Update
from jupyter_memwatch.model import Cell, Finding, Snapshot
from jupyter_memwatch.overflow import library
from jupyter_memwatch.report.cards import RED
from jupyter_memwatch.report.markup import Rendered, boxed, code, paragraph, stack
from jupyter_memwatch.report.tables import cell_place
from jupyter_memwatch.text import overflow_command


def failure_card(update: Update, snapshot: Snapshot) -> Rendered | None:
    """It has only the type of an error, since the message can quote the user's data."""
    last = snapshot.cells[-1] if snapshot.cells else None
    if update.status == "dead" and (crash := update.crash):
        cell = crash.cell
        place = f" in {cell_place(cell, cell.line)}" if cell else ""
        title = f"The run failed: its {'process' if snapshot.is_script else 'kernel'} died{place}."
        parts = [code(cell.line_source or cell.title) if cell else None, paragraph(crash.verdict)]
        may_be_ram = True
    elif last and last.status in ("error", "interrupted"):
        failure, cause = last.failure, _shortage_in(last, snapshot)
        how = "was interrupted" if last.status == "interrupted" else "failed"
        title = f"The run {how} in {cell_place(last, failure.line if failure else None)}."
        parts = [code(failure.source if failure and failure.source else last.title)]
        texts = failure.error if failure else "", cause.message if cause else ""
        parts += map(paragraph, filter(None, texts))
        may_be_ram = cause is not None and offers_overflow(cause)
    else:
        return None
    if may_be_ram and snapshot.notebook and snapshot.overflow_from is None and library.is_possible():
        parts.append(paragraph("If RAM ran out, this finishes it as it is, with the disk's help:"))
        parts.append(code(snapshot.rerun or overflow_command(PurePath(snapshot.notebook).name)))
    return boxed(stack(paragraph(title, strong=True), *parts), RED)


def offers_overflow(finding: Finding) -> bool:
    return any(one.code == "%memwatch overflow" or " --overflow" in one.text for one in finding.remedies)


def _shortage_in(cell: Cell, snapshot: Snapshot) -> Finding | None:
    return next(
        (
            one
            for one in snapshot.findings
            if one.urgent and one.kind in ("oom", "guard") and one.failed_in == cell.cell_id
        ),
        None,
    )

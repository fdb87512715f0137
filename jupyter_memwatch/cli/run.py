"""`jupyter memwatch run`: check the arguments, run the notebook, and judge the result."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import nbformat.reader
from nbformat import NotebookNode

from jupyter_memwatch import privacy
from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.messages import Update
from jupyter_memwatch.model import Cell, Command, Snapshot
from jupyter_memwatch.near_limit import no_overflow
from jupyter_memwatch.overflow import library
from jupyter_memwatch.overflow.folder import choose_folder
from jupyter_memwatch.peaks.words import describe_line
from jupyter_memwatch.probes.limits import read_ram
from jupyter_memwatch.report import cards, files, tables
from jupyter_memwatch.report.crash import crash_card
from jupyter_memwatch.report.markup import printable, shorten
from jupyter_memwatch.report.peak import peak_cell
from jupyter_memwatch.runner.execution import Launch, Overflow, execute
from jupyter_memwatch.runner.trials import code_cells
from jupyter_memwatch.text import format_size, overflow_command, parse_size

FAILED, OVER_BUDGET = 1, 3

_LEAST_BUDGET, _ANY_CARD = 10**6, 10**12


def run(
    path: Path,
    budget: str | None,
    report: Path | None,
    *,
    budget_total: str | None = None,
    budget_vram: str | None = None,
    overflow: bool = False,
    overflow_dir: str | None = None,
    output: Path | None = None,
) -> int:
    own_budget, total_budget = parse_budget(budget), parse_budget(budget_total)
    if budget_vram is not None:
        parse_size(budget_vram, _ANY_CARD)  # so that a slip shows before the run
    path, notebook = read_notebook(path)
    report = report and files.check_destination(report, path)
    output = output and files.check_destination(output, path, suffixes=[".ipynb"])
    wants_disk = overflow or overflow_dir is not None
    launch = Launch(overflow=_overflow(overflow_dir, own_budget or total_budget) if wants_disk else None)
    for cell in code_cells(notebook):  # or cells after a failure would keep an earlier run's outputs
        cell.update(outputs=[], execution_count=None)
    execution = execute(notebook, Path(os.path.abspath(path)), launch)  # noqa: PTH100  (keeps symlinks)
    if output is not None:
        files.write(output, f"{nbformat.v4.writes(notebook)}\n".encode(errors="backslashreplace"), [path])
    history = execution.history
    snapshot = _snapshot(history)
    print(tables.cells(snapshot).text if snapshot.cells else "The notebook ran no code.")
    if history.status == "dead" and history.crash:
        print(f"\n{crash_card(history.crash).text}")
    elif snapshot.findings:
        print(f"\n{cards.findings_card(snapshot.findings).text}")
    if output is not None:
        print(printable(f"\nWrote {output}"))
    if report is not None:
        files.write_report(report, snapshot if files.is_json(report) else history, [path])
        print(f"\nWrote {report}")
    if execution.failure:
        print(f"\n{printable(execution.failure)}", file=sys.stderr)
        is_offered = any(
            one.action == Command("overflow") for card in snapshot.findings for one in card.remedies
        )
        if history.status == "dead" or is_offered:
            offer_overflow(path, "If it ran out of memory, this finishes it as it is", is_on=wants_disk)
        return FAILED
    if (own_budget or total_budget or budget_vram) and not execution.watched_throughout:
        cause = "The notebook turns watching off, so the budget can't be checked"
        raise Refusal(f"{cause}. Remove `%memwatch off`.")
    sizes = [cell.overflow.peak for cell in history.cells if cell.overflow]
    sizes += (sample.overflow or 0 for sample in history.samples)  # these have the workers' too
    return max(
        _judge(snapshot, max(sizes, default=0), own_budget, total_budget), _judge_vram(snapshot, budget_vram)
    )


def _overflow(folder: str | None, budget: int | None) -> Overflow:
    """A budget counts libraries too, so it takes the place of the limit."""
    try:
        library.check_system()
        folder = choose_folder(folder)
    except library.Unavailable as error:
        raise no_overflow(error) from None
    if budget is None or budget >= (read_ram().limit or 0):
        return Overflow(folder)
    return Overflow(folder, max(budget // 2, _LEAST_BUDGET))


def offer_overflow(path: Path, purpose: str, *options: str, is_on: bool = False) -> None:
    if not is_on and library.is_possible():
        command = " ".join((overflow_command(str(path)), *options))
        print(printable(f"{purpose}, with the disk's help:\n    {command}"), file=sys.stderr)


def parse_budget(text: str | None) -> int | None:
    return None if text is None else parse_size(text, read_ram().limit)


def read_notebook(path: Path) -> tuple[Path, NotebookNode]:
    """Return the path too, with its suffix added if that was left out, as `jupyter execute` allows."""
    path = path if path.exists() or path.suffix else path.with_suffix(".ipynb")
    try:
        # Not validated: Jupyter itself runs notebooks that break the schema in harmless ways.
        notebook: NotebookNode = nbformat.convert(nbformat.reader.reads(path.read_text("utf-8-sig")), 4)
        for cell in notebook.cells:
            if cell.cell_type == "code" and not isinstance(cell.get("source"), str):
                raise ValueError("a code cell has no source")
            privacy.learn(cell.source if cell.cell_type == "code" else "")
    except OSError as error:
        raise Refusal(f"Can't read {path}: {error.strerror}.") from None
    except Exception as error:  # noqa: BLE001  # nbformat raises whatever the odd JSON trips over
        cause = shorten(re.split(r"""\n|: ['"]""", str(error))[0], 160)  # it goes on to quote the file
        raise Refusal(f"{path} is not a valid notebook: {printable(cause)}") from None
    return path, notebook


def _snapshot(history: Update) -> Snapshot:
    if history.state is None:
        raise Refusal("The kernel left no record. Check that Jupyter's runtime folder can be written to.")
    return replace(history.state, cells=history.cells)


def _judge(snapshot: Snapshot, in_overflow: int, budget: int | None, total_budget: int | None) -> int:
    if not snapshot.cells:
        return 0
    own, where = _highest(snapshot.cells)
    print(f"\nThe peak was {format_size(own)}, in cell {where}{budget_verdict(own, budget, 'budget')}.")
    if in_overflow:
        print(f"Beside that, up to {format_size(in_overflow)} was in overflow, on disk.")
    total, where = _highest([replace(cell, ram=cell.total or cell.ram) for cell in snapshot.cells])
    sentence = f"With child processes, the peak was {format_size(total)}, in cell {where}"
    if total_budget is not None:
        print(f"{sentence}{budget_verdict(total, total_budget, 'total budget')}.")
    elif budget is not None and own <= budget < total:
        print(f"{sentence}, which is past that budget. --budget-total counts them too.")
    elif total >= 1.1 * own:
        print(f"{sentence}.")
    is_over = (budget is not None and own > budget) or (total_budget is not None and total > total_budget)
    return OVER_BUDGET if is_over else 0


def _judge_vram(snapshot: Snapshot, budget: str | None) -> int:
    """Judge live tensors, since a framework's pool grows with the card."""
    verdicts = []
    for gpu in snapshot.gpus:
        spans = [(vram, cell) for cell in snapshot.cells if (vram := cell.vram.get(gpu.uuid)) and vram.live]
        peaks = [vram.live.peak for vram, _ in spans if vram.live]
        if not any(peaks):
            continue
        peak, allowed = max(peaks), None if budget is None else parse_size(budget, gpu.total)
        vram, cell = next(pair for pair, size in zip(spans, peaks, strict=True) if size >= 0.99 * peak)
        line = f"\nIt was in {describe_line(cell.vram_peak_at)}" if cell.vram_peak_at else ""
        size, verdict = (
            "at least " * vram.sampled + format_size(peak),
            budget_verdict(peak, allowed, "VRAM budget"),
        )
        print(
            printable(
                f"The peak on GPU {gpu.index} was {size}, in cell {tables.cell_label(cell)}{verdict}.{line}"
            )
        )
        verdicts.append(allowed is not None and peak > allowed)
    if budget is not None and not verdicts:
        cause = "torch, TensorFlow, JAX and CuPy had nothing on one" if snapshot.gpus else "none was found"
        raise Refusal(f"No GPU was read, so the VRAM budget can't be checked: {cause}.")
    return OVER_BUDGET if any(verdicts) else 0


def _highest(cells: Sequence[Cell]) -> tuple[int, str]:
    in_ram = [replace(cell, overflow=None) for cell in cells]
    return max(cell.ram.peak for cell in cells), tables.cell_label(peak_cell(in_ram))


def budget_verdict(peak: int, budget: int | None, name: str) -> str:
    if budget is None:
        return ""
    return f": {'over' if peak > budget else 'within'} the {name} of {format_size(budget)}"

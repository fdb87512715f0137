"""What one trial measured, showed and left behind."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from nbformat import NotebookNode

from jupyter_memwatch.messages import Update
from jupyter_memwatch.model import Finding
from jupyter_memwatch.peaks.steps import Step
from jupyter_memwatch.runner.clocks import Clocks
from jupyter_memwatch.runner.execution import Execution
from jupyter_memwatch.runner.inside.lines import Lines
from jupyter_memwatch.runner.outputs import Outputs
from jupyter_memwatch.runner.scratch import remove
from jupyter_memwatch.runner.step_file import read_steps
from jupyter_memwatch.runner.values import Chunk, Store
from jupyter_memwatch.source.script import CodeCell

_MAY_STOP = {"raises-exception", "skip-execution"}  # tags that nbclient obeys


@dataclass(frozen=True)
class Written:
    """A file that a trial made, changed or removed."""

    content: Path | None
    original: Path | None  # unless a trial may have overwritten it
    cell: int | None  # the one that last wrote it
    is_cache: bool  # or temporary


@dataclass(frozen=True, kw_only=True)
class Trial:
    cells: Sequence[CodeCell]
    steps: Sequence[Step] = ()
    history: Update = field(default_factory=lambda: Update("absent"))
    cell_seconds: Sequence[float] = ()
    kernel_peak: int = 0
    peak: int = 0  # with worker processes
    failure: str | None = None
    finished: int = 0  # how many cells
    ran_out: bool = False  # of memory, which a kernel that died is taken to have done
    had_overflow: bool = False  # its peaks then count that too, and so are what it would need without
    findings: Sequence[Finding] = ()
    clocks: Clocks = field(default_factory=Clocks)
    outputs: Outputs = field(default_factory=Outputs)
    files: Mapping[str, Written] = field(default_factory=dict)  # by the name to show
    # Each one's description, and the first type in it that couldn't be read.
    variables: Mapping[str, tuple[Chunk, Sequence[str]]] = field(default_factory=dict)
    store: Store | None = None
    # Outside addresses, and the last cell to use each.
    contacts: Mapping[str, int] = field(default_factory=dict)
    unseen_lines: Sequence[Lines] = ()

    @property
    def sources(self) -> list[str]:
        return [cell.source for cell in self.cells]

    @property
    def seconds(self) -> float:
        return sum(self.cell_seconds)

    def discard(self) -> None:
        """Give back the disk that its files and variables take."""
        if self.store:
            remove(self.store.folders[0])


def measured(cells: list[NotebookNode], sources: Sequence[str], log: Path, execution: Execution) -> Trial:
    """Return a trial with its memory and times filled in."""
    steps = read_steps(log, execution)
    history, failure = execution.history, execution.failure
    recorded = {cell.cell_id: cell for cell in history.cells}
    records = [recorded.get(cell.id) for cell in cells]
    last = max((index for index, record in enumerate(records) if record), default=0)
    kernel_peak = max((cell.ram.peak for cell in history.cells), default=0)
    if any(cell.overflow for cell in history.cells):
        kernel_peak = max(kernel_peak, *(step.ram.peak for step in steps), 0)
    state = history.crash.snapshot if history.crash and failure else history.state
    return Trial(
        cells=[
            CodeCell(
                source=source,
                label=f"cell {number}",
                execution_count=record.execution_count if record else None,
                may_stop=may_stop(cell),
            )
            for number, (cell, source, record) in enumerate(zip(cells, sources, records, strict=True), 1)
        ],
        steps=steps,
        history=history,
        cell_seconds=[record.seconds if record else 0 for record in records],
        kernel_peak=kernel_peak,
        peak=max(kernel_peak, *(step.peak for step in steps), 0),
        failure=failure,
        finished=last if failure else len(cells),
        ran_out=bool(steps and steps[-1].ran_out),
        findings=state.findings if state else (),
    )


def may_stop(cell: NotebookNode) -> bool:
    return bool(_MAY_STOP.intersection(cell.get("metadata", {}).get("tags", ())))

"""The steps that a run logged to a file, which outlives its kernel."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path

from jupyter_memwatch import privacy
from jupyter_memwatch.codec import from_plain
from jupyter_memwatch.model import RAM
from jupyter_memwatch.peaks.steps import Step, with_workers
from jupyter_memwatch.runner.execution import Execution


def read_steps(log: Path, execution: Execution) -> list[Step]:
    """Keep the last entry for each statement, which is logged several times as it goes."""
    history, latest = execution.history, dict[float, Step]()
    for line in log.read_text(encoding="ascii").split("\n")[:-1]:  # a killed kernel may leave half a line
        step = from_plain(Step, json.loads(line))
        latest[step.started_at] = step
        for value in step.heap.values.values() if step.heap else ():
            for column in value.columns:  # an edit may name it, and only the kernel has seen it so far
                privacy.learn_label(column.name)
    # A cell that is tagged to raise may have run out too, and that stopped nothing.
    steps = [replace(step, ran_out=False) for step in latest.values()]
    if steps and execution.failure:
        steps[-1] = last = latest[steps[-1].started_at]
        if history.status == "dead" and history.crash:  # for any cause: an edit is only kept if it helps
            sizes = [sample.rss for sample in history.samples if sample.t >= last.started_at]
            ram = replace(last.ram, peak=max(last.ram.peak, *sizes, 0))
            seconds = history.crash.died_at - last.started_at
            spans = {**last.spans, RAM: ram}
            steps[-1] = replace(last, spans=spans, seconds=seconds, heap=None, ran_out=True)
    return with_workers(steps, history.samples)

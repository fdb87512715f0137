"""Runs cells in a watched kernel, and gives the evidence that the edits are proposed from."""

import json

from jupyter_memwatch.codec import from_plain
from jupyter_memwatch.mistakes.evidence import Evidence
from jupyter_memwatch.peaks.steps import Step
from jupyter_memwatch.source.script import CodeCell, Script
from tests.edits.conftest import clear


class Recording:
    def __init__(self, kernel):
        self.kernel, self._log = kernel, kernel.folder / "steps.jsonl"
        self._log.touch()
        kernel.run(
            f"%memwatch on\nget_ipython()._memwatch_session.steps.log_to({str(self._log)!r}, in_depth=True)"
        )

    def run(self, sources):
        """Return each cell's result, and the evidence."""
        clear(self.kernel)
        self._log.write_text("")
        results = [self.kernel.run(source) for source in sources]
        logged = (from_plain(Step, json.loads(line)) for line in self._log.read_text().splitlines())
        steps = {step.started_at: step for step in logged if not step.ran_out}.values()
        cells = [
            CodeCell(source, execution_count=result.reply["execution_count"])
            for source, result in zip(sources, results, strict=True)
        ]
        return results, Evidence(Script(cells), steps)

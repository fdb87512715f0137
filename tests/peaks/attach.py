"""Reads what a real kernel's peak tracker found."""

import json
from dataclasses import asdict

ATTACH = "%memwatch on\n__import__('tests.peaks.attach', fromlist=['_']).Listener(get_ipython());"
TRACKER = "get_ipython()._memwatch_session.peaks"


class Listener:
    """Keeps the record of any error, and writes each change to told.jsonl."""

    def __init__(self, shell):
        shell._peaks = self
        self.session = shell._memwatch_session
        self.tracker, self.result = self.session.peaks, None
        self.tracker._on_change = self.tell
        self.tracker.close_cell = self.close_cell

    def tell(self, peak):
        with open("told.jsonl", "a") as file:  # noqa: PTH123
            file.write(json.dumps(asdict(peak)) + "\n")

    def close_cell(self, error):
        self.result = self.tracker.end_cell(error)

    def report(self):
        assert not self.session.faults.problems(), self.session.faults.problems()
        steps = self.session.steps.history.running.steps
        return self.result and asdict(self.result), [asdict(step.peak_at) for step in steps if step.peak_at]


def peak_of(kernel, cell, **options):
    """Runs the cell, and gives its record with the private fields beside the public ones."""
    kernel.run(cell, **options)
    return kernel.eval("get_ipython()._peaks.report()")[0]


def statement_peaks(kernel):
    return kernel.eval("get_ipython()._peaks.report()")[1]


def last_told(kernel):
    """What a crash record would have."""
    return json.loads((kernel.folder / "told.jsonl").read_text().split("\n")[-2])

"""What is not working, in words for the user."""

from __future__ import annotations

import sys
from collections.abc import Iterator

from jupyter_memwatch.recorder.meter import Meter
from jupyter_memwatch.recorder.sampler_process import SamplerProcess
from jupyter_memwatch.recorder.writer import Writer


def describe(writer: Writer, sampler: SamplerProcess, meter: Meter, guard: int | None) -> Iterator[str]:
    if writer.problem:
        yield (
            f"The journal can't be written in {writer.journal.folder.parent} ({writer.problem}), so the "
            "curve is coarse and a crash would leave no record. Make room there, or set JUPYTER_RUNTIME_DIR."
        )
    if sampler.problem:
        yield f"The sampler won't run ({sampler.problem}), so the curve is coarse and the guard can't act."
    if not meter.exact:
        cause = "this system has no peak counter to reset" if meter.reset_peak else "reset_peak is off"
        yield f"Peaks come from samples and can miss a short spike, because {cause}."
    if guard and sys.platform == "win32":
        yield "The guard can't interrupt a cell on Windows."

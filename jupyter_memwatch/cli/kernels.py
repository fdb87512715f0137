"""`jupyter memwatch kernels`."""

from __future__ import annotations

from jupyter_memwatch.recorder.census import Census, ask_their_servers
from jupyter_memwatch.report.kernels import kernels_table


def kernels() -> int:
    print(kernels_table(Census().take(ask_their_servers)).text)
    return 0

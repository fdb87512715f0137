"""What this process has moved to and from the disk."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from jupyter_memwatch import clock
from jupyter_memwatch.probes import process
from jupyter_memwatch.probes.children import thread_ids
from jupyter_memwatch.probes.process import counter, read_text, stat_fields
from jupyter_memwatch.unpatched import os


class Traffic(NamedTuple):
    seconds: float
    read: int
    written: int  # without what was freed before it reached the disk
    by_calls: int  # bytes that read() gave; the rest of `read` came in through page faults

    def since(self, start: Traffic) -> Traffic:
        sizes = (max(0, now - then) for now, then in zip(self[1:], start[1:], strict=True))
        return Traffic(self.seconds - start.seconds, *sizes)


def read_traffic() -> Traffic:
    io = ""
    with suppress(OSError):  # Linux can be built without it
        io = read_text(f"{process.PROC}/self/io")
    written = (counter(io, "write_bytes") or 0) - (counter(io, "cancelled_write_bytes") or 0)
    return Traffic(clock.monotonic(), counter(io, "read_bytes") or 0, written, counter(io, "rchar") or 0)


def is_waiting_for_disk() -> bool:
    """Tell whether any thread is, at this moment."""
    for thread in thread_ids(os.getpid()):
        with suppress(OSError):
            if stat_fields(f"{process.PROC}/self/task/{thread}/stat")[0] == "D":
                return True
    return False

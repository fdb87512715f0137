"""Whether a limit on the process leaves room to look at the heap."""

from __future__ import annotations

from jupyter_memwatch.probes.limits import read_ram

ROOM_TO_WALK, ROOM_FOR_NUMPY = 4 * 2**20, 32 * 2**20  # numpy can crash where it fails to allocate


def address_space() -> float:
    """Return what is left under an rlimit, or infinity. Past that limit, even a small allocation fails."""
    ram = read_ram()
    is_rlimit = (ram.limit_source or "").startswith("RLIMIT")
    return ram.available if is_rlimit and ram.available is not None else float("inf")

"""The table of all kernels."""

from __future__ import annotations

from jupyter_memwatch.messages import Kernel, Kernels
from jupyter_memwatch.report.markup import Rendered, paragraph, stack, table
from jupyter_memwatch.text import format_duration, format_size, limit_name

_HOW_TO_END = (
    "Closing a notebook's tab leaves its kernel running. "
    "Shut one down in the Memory panel's Kernels tab, or in Jupyter's list of running kernels."
)


def kernels_table(census: Kernels, own_pid: int | None = None) -> Rendered:
    kernels, ram = census.kernels, census.ram
    if not kernels:
        return paragraph("You have no kernel running on this machine.")
    count = "Your kernel holds" if len(kernels) == 1 else f"Your {len(kernels)} kernels hold"
    room = f"{format_size(ram.available)} of {limit_name(ram.limit_source)} {format_size(ram.limit)} is free"
    header = ("PID", "Notebook", "RAM", "In children", "VRAM", "Idle", "Note")
    return stack(
        paragraph(f"{count} {format_size(sum(one.ram for one in kernels))}, and {room}.", strong=True),
        table(header, [_row(one, own_pid) for one in kernels], left={"Notebook", "Note"}),
        paragraph(_HOW_TO_END) if len(kernels) > 1 else None,
    )


def _row(kernel: Kernel, own_pid: int | None) -> tuple[str, ...]:
    is_own = kernel.pid == own_pid
    idle = "unknown" if kernel.idle_seconds is None else format_duration(kernel.idle_seconds)
    return (
        str(kernel.pid),
        kernel.notebook or "unknown",
        format_size(kernel.ram),
        format_size(kernel.children) if kernel.children else "",
        format_size(kernel.vram) if kernel.vram else "",
        "busy" if kernel.is_busy or is_own else idle,
        ", ".join(["this one"] * is_own + ["watched"] * kernel.is_watched),
    )

"""What `%config MemWatch` can change."""

from traitlets import Bool, Int
from traitlets.config import Configurable


class MemWatch(Configurable):
    """Settings of jupyter-memwatch."""

    min_bytes = Int(16 * 2**20, min=1, help="Data smaller than this gets no finding.").tag(config=True)
    worker_peaks = Bool(
        True,
        help="Read exact peaks on Dask workers, which runs a small function there and resets their peak "
        "counters. When off, peaks come from the workers' heartbeats.",
    ).tag(config=True)
    reset_peak = Bool(
        True,
        help="Reset Linux's peak counter to get exact peaks. "
        "When off, peaks below the process's record come from samples. Applies when watching starts.",
    ).tag(config=True)

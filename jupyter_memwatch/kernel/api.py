"""The public functions that need a running shell."""

from __future__ import annotations

from typing import TYPE_CHECKING

from IPython.core.getipython import get_ipython

from jupyter_memwatch import privacy
from jupyter_memwatch.kernel.session import Session
from jupyter_memwatch.model import Snapshot

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


def snapshot() -> Snapshot:
    """Return memory now, the cells watched so far, and the variables and findings of a fresh scan."""
    return _session().snapshot()


def figure() -> Figure:
    """Return the RAM and VRAM curve, with cells as bands, as a Plotly figure."""
    from jupyter_memwatch.report.figure import plot

    return plot(privacy.hide_record(_session().history()))


def _session() -> Session:
    shell = get_ipython()
    if shell is None:
        raise RuntimeError("jupyter-memwatch watches an IPython shell. Call it from a notebook or `ipython`.")
    return Session.of(shell)

"""Runs of a model while they are in progress."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from jupyter_memwatch.model import Epoch, Run, RunKind
from jupyter_memwatch.probes.children import ChildMemory
from jupyter_memwatch.recorder import retention
from jupyter_memwatch.recorder.meter import Meter
from jupyter_memwatch.recorder.spans import OpenSpan

_THRIFT = 100  # asking the GPU's driver may add 1% to an epoch


@dataclass(eq=False)
class _OpenRun:
    kind: RunKind
    framework: str | None
    thread: int = field(default_factory=threading.get_ident)
    epochs: list[Epoch] = field(default_factory=list)
    epoch: tuple[int, OpenSpan] | None = None

    def record(self) -> Run:
        return Run(self.kind, tuple(self.epochs), self.framework)


class OpenRuns:
    """Runs nest, and threads can each have their own: a call means the caller's innermost, or else any."""

    def __init__(self, meter: Meter, children: Callable[[], ChildMemory | None]) -> None:
        self._meter, self._children = meter, children
        self._runs: list[_OpenRun] = []

    def __bool__(self) -> bool:
        return bool(self._runs)

    def records(self) -> list[Run]:
        return [run.record() for run in self._runs]

    def begin(self, kind: RunKind, framework: str | None) -> None:
        self._runs.append(_OpenRun(kind, framework))

    def begin_epoch(self, number: int) -> RunKind | None:
        """Returns the kind of the run, if there is one."""
        run = self._current()
        if run is None:
            return None
        self.end_epoch()
        run.epoch = number, self._meter.begin(vram=True)
        return run.kind

    def end_epoch(self) -> Epoch | None:
        run = self._current()
        if run is None or run.epoch is None:
            return None
        (number, span), run.epoch = run.epoch, None
        self._meter.end(span, thrift=_THRIFT)
        children = self._children()
        epoch = Epoch(
            epoch=number,
            ram=span.ram,
            vram=span.vram,
            children=children.pss if children else None,
        )
        retention.keep(run.epochs, epoch, retention.MAX_EPOCHS, retention.epoch_peak)
        return epoch

    def end(self) -> Run | None:
        run = self._current()
        if run is None:
            return None
        self.end_epoch()
        self._runs.remove(run)
        return run.record()

    def _current(self) -> _OpenRun | None:
        own = [run for run in self._runs if run.thread == threading.get_ident()]
        return (own or self._runs)[-1] if self._runs else None

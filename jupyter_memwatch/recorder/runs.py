"""A run of a model while it is in progress."""

from __future__ import annotations

from collections.abc import Callable

from jupyter_memwatch.model import Epoch, Run, RunKind
from jupyter_memwatch.probes.children import ChildMemory
from jupyter_memwatch.recorder import retention
from jupyter_memwatch.recorder.meter import Meter
from jupyter_memwatch.recorder.spans import OpenSpan

_THRIFT = 100  # asking the GPU's driver may add 1% to an epoch


class MeasuredRun:
    def __init__(
        self, kind: RunKind, framework: str | None, meter: Meter, children: Callable[[], ChildMemory | None]
    ) -> None:
        self.kind, self._framework = kind, framework
        self._meter, self._children = meter, children
        self._epochs: list[Epoch] = []
        self._epoch: tuple[int, OpenSpan] | None = None

    def record(self) -> Run:
        return Run(self.kind, tuple(self._epochs), self._framework)

    def begin_epoch(self, number: int) -> None:
        self.end_epoch()
        self._epoch = number, self._meter.begin(vram=True)

    def end_epoch(self) -> Epoch | None:
        if self._epoch is None:
            return None
        (number, span), self._epoch = self._epoch, None
        self._meter.end(span, thrift=_THRIFT)
        children = self._children()
        epoch = Epoch(epoch=number, ram=span.ram, vram=span.vram, children=children.pss if children else None)
        retention.keep(self._epochs, epoch, retention.MAX_EPOCHS, retention.epoch_peak)
        return epoch

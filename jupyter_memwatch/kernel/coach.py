"""Watches training, and keeps the findings about it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jupyter_memwatch.model import Cell, Finding
from jupyter_memwatch.training.observer import Observer


class Coach:
    def __init__(
        self,
        shell: Any,
        settings: Any,
        recorder: Any,
        inspector: Any,
        ledger: Any,
        changed: Callable[[], None],
    ) -> None:
        self.findings: tuple[Finding, ...] = ()
        self._observer = Observer(recorder, self)

    def start(self) -> None:
        self._observer.start()

    def stop(self) -> None:
        self._observer.stop()

    def begin_cell(self) -> None: ...
    def tick(self) -> None: ...
    def review(self) -> None: ...
    def call_begins(self, frame: Any) -> None: ...
    def run_begins(self, kind: Any) -> None: ...
    def epoch_ends(self, epoch: Any) -> None: ...
    def run_ends(self, kind: Any) -> None: ...

    def end_cell(self, cell: Cell, error: BaseException | None) -> tuple[Finding, ...]:
        self._observer.close_abandoned()
        return ()

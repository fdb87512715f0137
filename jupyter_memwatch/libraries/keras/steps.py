"""A Keras step is one call of a graph, so only its weights and its optimizer's state can be told apart."""

from __future__ import annotations

import weakref
from typing import Any

from jupyter_memwatch.libraries.keras.calls import KerasCall
from jupyter_memwatch.libraries.keras.weights import measure_weights
from jupyter_memwatch.model import RAM, Epoch
from jupyter_memwatch.training.footprint import Footprint
from jupyter_memwatch.training.runs import OpenRun, Runs
from jupyter_memwatch.training.steps import TrainingStep

_WORTH_A_LOOK = 1.02  # of the highest peak so far


class Steps:
    def __init__(self, runs: Runs) -> None:
        self._log = runs.log
        self._fit: tuple[KerasCall, weakref.ref[Any]] | None = None

    def begin(self, call: KerasCall, model: Any) -> None:
        self._fit = (call, weakref.ref(model)) if call.kind == "fit" else None

    def end_epoch(self, run: OpenRun, epoch: Epoch) -> None:
        """Count from the epoch's end up to its peak. In RAM count from its start, since pools keep it."""
        if self._fit is None or (model := self._fit[1]()) is None or run.kind != "fit":
            return
        on_gpus = {uuid: one for uuid, one in epoch.vram.items() if one.live and one.live.peak}
        memory = max(on_gpus, key=lambda uuid: (on_gpus[uuid].live or epoch.ram).peak, default=RAM)
        span = on_gpus[memory].live or epoch.ram if on_gpus else epoch.ram
        known = self._log.highest(run)
        if (on_gpus and on_gpus[memory].sampled) or (known and span.peak <= _WORTH_A_LOOK * known.peak):
            return
        call, sizes = self._fit[0], measure_weights([model])
        made = span.peak - max(span.end if on_gpus else span.start, sizes.weights + sizes.optimizer)
        self._log.add(
            run,
            TrainingStep(
                memory=memory,
                call=call,
                batch_size=call.batch_size,
                weights=sizes.weights,
                other=max(0, span.peak - made - sizes.weights - sizes.optimizer),
                footprint=Footprint(held=max(0, made), state=sizes.optimizer),
                is_split=False,
            ),
        )

"""The Hugging Face Trainer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from jupyter_memwatch.libraries.base import Library, Trace
from jupyter_memwatch.libraries.transformers_runs import trainer_hooks, trainer_step
from jupyter_memwatch.training.calls import Call
from jupyter_memwatch.training.method_hooks import Target
from jupyter_memwatch.training.runs import Runs


class Transformers(Library):
    name = "transformers"

    def training_hooks(self, runs: Runs) -> list[Target]:
        return trainer_hooks(runs)

    def failed_call(self, trace: Trace, namespace: Mapping[str, Any]) -> Call | None:
        return trainer_step(trace, namespace)

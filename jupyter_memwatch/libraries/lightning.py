"""Lightning, under both of its names. No callback is added: one would be saved with the Trainer."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any

from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.frame_locals import read_locals
from jupyter_memwatch.libraries.base import Library
from jupyter_memwatch.libraries.torch.trainers import TorchTrainer, loader_fields
from jupyter_memwatch.model import RunKind
from jupyter_memwatch.training.advice import Way
from jupyter_memwatch.training.calls import Call, name_of
from jupyter_memwatch.training.log import Trace
from jupyter_memwatch.training.method_hooks import Target
from jupyter_memwatch.training.runs import OpenRun, Runs, SameFrame, Style

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")
_STYLE = Style(frees_each_step=True)
_KINDS: dict[str, RunKind] = {"_fit_impl": "fit", "_predict_impl": "predict"}
_KINDS |= {"_validate_impl": "evaluate", "_test_impl": "evaluate"}


@dataclass(frozen=True, kw_only=True)
class LightningTrainer(TorchTrainer):
    trainer: str | None
    package: str
    accumulates: int
    is_mixed: bool

    def smaller_batch(self, size: int, times: int) -> Way | None:
        way, resized = (
            self._way(f"accumulate_grad_batches={times * self.accumulates}"),
            self.resized_loader(size),
        )
        # Accumulating with batches of the old size would raise the peak.
        return way._replace(code=resized and way.code and f"{way.code}\n{resized}")

    def mixed_precision(self) -> Way | None:
        return None if self.is_mixed else self._way('precision="bf16-mixed"')

    def _way(self, setting: str) -> Way:
        code = self.trainer and (
            f"from {self.package} import Trainer\n\n"
            f"{self.trainer} = Trainer({setting}, max_epochs={self.trainer}.max_epochs)"
        )
        return Way(code, f"Add {setting} to the Trainer's settings.")


class Lightning(Library):
    name = "lightning"

    def training_hooks(self, runs: Runs) -> list[Target]:
        methods = [
            ("trainer.trainer", "Trainer", "_run", _begin),
            ("loops.fit_loop", "_FitLoop", "on_advance_start", _next_epoch),
            ("trainer.trainer", "Trainer", "_teardown", _end),
            ("plugins.precision.precision", "Precision", "_after_closure", _update),
        ]
        return [
            Target(
                f"{package}.{module}", owner, method, partial(listener, runs), marks_steps=listener is _update
            )
            for package in _PACKAGES
            for module, owner, method, listener in methods
        ]

    def call_in(self, trace: Trace, namespace: Mapping[str, Any]) -> Call | None:
        ours = {one.f_code.co_name: one for one, _ in trace if safe.frame_module(one).startswith(_PACKAGES)}
        if "_fit_impl" not in ours or not ours.keys() & {"training_step", "backward", "optimizer_step"}:
            return None
        fit = ours["_fit_impl"]
        given = read_locals(fit)
        trainer = given.get("self")
        precision = safe.attribute(safe.attribute(trainer, "strategy"), "_precision_plugin")
        return LightningTrainer(
            kind="fit",
            trainer=name_of(trainer, namespace),
            package=safe.frame_module(fit).removesuffix(".trainer.trainer"),
            accumulates=safe.attribute(trainer, "accumulate_grad_batches") or 1,
            is_mixed="16" in str(safe.attribute(precision, "precision")),
            **loader_fields(given.get("train_dataloaders"), namespace),
        )


def _begin(runs: Runs, trainer: Any, caller: FrameType) -> None:
    if kind := _KINDS.get(caller.f_code.co_name):
        runs.begin(OpenRun(kind, SameFrame.of(caller), "lightning", _STYLE, owner=id(trainer)))


def _next_epoch(runs: Runs, loop: Any, caller: FrameType) -> None:
    if run := runs.run_of(safe.attribute(loop, "trainer")):
        progress = safe.attribute(safe.attribute(loop, "epoch_progress"), "current")
        runs.next_epoch(run, safe.attribute(progress, "processed"))


def _update(runs: Runs, plugin: Any, caller: FrameType) -> None:
    """The optimizer's step calls the forward and backward passes, so its own hook comes too early."""
    runs.on_update(read_locals(caller).get("optimizer"), caller)


def _end(runs: Runs, trainer: Any, caller: FrameType) -> None:
    if caller.f_code.co_name == "_run":  # it is also called after an error
        runs.end_run_of(trainer, caller)

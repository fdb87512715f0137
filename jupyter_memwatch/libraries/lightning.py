"""Lightning, under both of its names. No callback is added: one would be saved with the Trainer."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any

from jupyter_memwatch.heap import safe
from jupyter_memwatch.libraries.base import Library, Trace
from jupyter_memwatch.libraries.torch_steps import MIXED_PRECISION, TorchStep, loader_fields
from jupyter_memwatch.model import Remedy, RunKind
from jupyter_memwatch.training.calls import Call, name_of
from jupyter_memwatch.training.method_hooks import Target
from jupyter_memwatch.training.runs import OpenRun, Runs, SameFrame, Style

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")
_STYLE = Style(frees_each_step=True)
_KINDS: dict[str, RunKind] = {"_fit_impl": "fit", "_predict_impl": "predict"}
_KINDS |= {"_validate_impl": "evaluate", "_test_impl": "evaluate"}


@dataclass(frozen=True, kw_only=True)
class LightningStep(TorchStep):
    trainer: str | None
    package: str
    accumulates: int
    is_mixed: bool

    def smaller_batches(self) -> list[Remedy]:
        setting = f"accumulate_grad_batches={2 * self.accumulates}"
        text = "To train as before, add up the gradients of twice as many batches"
        return [*super().smaller_batches(), self._remedy(text, setting)]

    def mixed_precision(self, device: str) -> list[Remedy]:
        return [] if self.is_mixed else [self._remedy(MIXED_PRECISION, 'precision="bf16-mixed"')]

    def _remedy(self, text: str, setting: str) -> Remedy:
        code = self.trainer and (
            f"from {self.package} import Trainer\n\n"
            f"{self.trainer} = Trainer({setting}, max_epochs={self.trainer}.max_epochs)"
        )
        return Remedy(f"{text}: add {setting} to the Trainer's settings.", code)


class Lightning(Library):
    name = "lightning"

    def training_hooks(self, runs: Runs) -> list[Target]:
        methods = [
            ("trainer.trainer", "Trainer", "_run", _begin),
            ("loops.fit_loop", "_FitLoop", "on_advance_start", _next_epoch),
            ("trainer.trainer", "Trainer", "_teardown", _end),
        ]
        return [
            Target(f"{package}.{module}", owner, method, partial(listener, runs))
            for package in _PACKAGES
            for module, owner, method, listener in methods
        ]

    def failed_call(self, trace: Trace, namespace: Mapping[str, Any]) -> Call | None:
        ours = {one.f_code.co_name: one for one, _ in trace if safe.frame_module(one).startswith(_PACKAGES)}
        if "_fit_impl" not in ours or not ours.keys() & {"training_step", "backward"}:
            return None
        fit = ours["_fit_impl"]
        trainer = fit.f_locals.get("self")
        precision = safe.attribute(safe.attribute(trainer, "strategy"), "_precision_plugin")
        return LightningStep(
            kind="fit",
            model=name_of(fit.f_locals.get("model"), namespace),
            trainer=name_of(trainer, namespace),
            package=safe.frame_module(fit).removesuffix(".trainer.trainer"),
            accumulates=safe.attribute(trainer, "accumulate_grad_batches") or 1,
            is_mixed="16" in str(safe.attribute(precision, "precision")),
            **loader_fields(fit.f_locals.get("train_dataloaders"), namespace),
        )


def _begin(runs: Runs, trainer: Any, caller: FrameType) -> None:
    if kind := _KINDS.get(caller.f_code.co_name):
        runs.begin(OpenRun(kind, SameFrame.of(caller), "lightning", _STYLE, owner=id(trainer)))


def _next_epoch(runs: Runs, loop: Any, caller: FrameType) -> None:
    if run := runs.run_of(safe.attribute(loop, "trainer")):
        progress = safe.attribute(safe.attribute(loop, "epoch_progress"), "current")
        runs.next_epoch(run, safe.attribute(progress, "processed"))


def _end(runs: Runs, trainer: Any, caller: FrameType) -> None:
    if caller.f_code.co_name == "_run":  # it is also called after an error
        runs.end_run_of(trainer, caller)

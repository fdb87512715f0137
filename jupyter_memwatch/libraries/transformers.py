"""The Hugging Face Trainer's runs, and what to change when one of its steps doesn't fit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any

from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.frame_locals import read_locals
from jupyter_memwatch.libraries.base import Library
from jupyter_memwatch.libraries.torch.models import is_module, own_checkpointing
from jupyter_memwatch.libraries.torch.passes import phase_of
from jupyter_memwatch.libraries.torch.trainers import OLD_CARDS, OLD_PROCESSORS, TRIM_PADDING, TorchTrainer
from jupyter_memwatch.model import RunKind
from jupyter_memwatch.training.advice import Way
from jupyter_memwatch.training.calls import name_of
from jupyter_memwatch.training.log import Trace
from jupyter_memwatch.training.method_hooks import Target
from jupyter_memwatch.training.runs import OpenRun, Runs, SameFrame, Style

_STYLE = Style(frees_each_step=True)
_EVALUATIONS: dict[str, RunKind] = {"evaluate": "evaluate", "predict": "predict"}
_TRAINER = "transformers.trainer"


@dataclass(frozen=True, kw_only=True)
class HuggingFaceTrainer(TorchTrainer):
    trainer: str | None  # the notebook's name for it
    target: str  # the notebook's name for the TrainingArguments, or one to give them
    source: str | None  # code that reads them
    accumulates: int
    is_mixed: bool
    checkpoint_setting: str | None  # None if it is on, or the model has no such thing

    def smaller_batch(self, size: int, times: int) -> Way | None:
        return self._way(
            f"per_device_train_batch_size={size}, gradient_accumulation_steps={times * self.accumulates}"
        )

    def mixed_precision(self) -> Way | None:
        caution = f" {OLD_CARDS}: fp16=True." if self.device == "cuda" else f" {OLD_PROCESSORS}"
        way = self._way("bf16=True")
        return None if self.is_mixed else way._replace(how=way.how + caution)

    def checkpointing(self) -> Way | None:
        return (
            self._way(f"{self.checkpoint_setting}=True")
            if self.checkpoint_setting
            else super().checkpointing()
        )

    def less_padding(self) -> Way | None:
        return (
            Way(TRIM_PADDING.format(f"{self.trainer}.data_collator"))
            if self.trainer
            else super().less_padding()
        )

    def fused_optimizer(self) -> Way | None:
        return super().fused_optimizer() if self.optimizer else self._way('optim="adamw_torch_fused"')

    def lighter_optimizer(self) -> Way | None:
        return super().lighter_optimizer() if self.optimizer else self._way('optim="adafactor"')

    def _way(self, settings: str) -> Way:
        if self.source is None:
            return Way(how=f"Give TrainingArguments {settings}.")
        code = f"from dataclasses import replace\n\n{self.target} = replace({self.source}, {settings})"
        return Way(code, f"Then make the Trainer again, with {self.target}.")


class Transformers(Library):
    name = "transformers"

    def training_hooks(self, runs: Runs) -> list[Target]:
        def begin(kind: RunKind, owner: Any, caller: FrameType) -> None:
            runs.begin(OpenRun(kind, SameFrame.of(caller), "transformers", _STYLE, owner=id(owner)))

        def begin_evaluation(tracker: Any, caller: FrameType) -> None:
            if kind := _EVALUATIONS.get(caller.f_code.co_name):
                begin(kind, tracker, caller)

        def next_epoch(handler: Any, caller: FrameType) -> None:
            if run := runs.run_of(handler):
                runs.next_epoch(run)

        # Callbacks hear of an evaluation only after it. The memory tracker, even when off, hears both ends.
        handler = ("transformers.trainer_callback", "CallbackHandler")
        tracker = ("transformers.trainer_utils", "TrainerMemoryTracker")
        return [
            Target(*handler, "on_train_begin", partial(begin, "fit")),
            Target(*handler, "on_epoch_begin", next_epoch),
            Target(*handler, "on_train_end", runs.end_run_of),
            Target(*tracker, "start", begin_evaluation),
            Target(*tracker, "stop_and_update_metrics", runs.end_run_of),
        ]

    def call_in(self, trace: Trace, namespace: Mapping[str, Any]) -> HuggingFaceTrainer | None:
        if not any(safe.frame_module(frame) == _TRAINER for frame, _ in trace):
            return None
        # The loop alone is on the stack while the optimizer steps.
        names = {frame.f_code.co_name for frame, _ in trace}
        if "training_step" not in names and phase_of(trace) != "optimizer":
            return None
        trainer = next(
            read_locals(one).get("self") for one, _ in trace[::-1] if safe.frame_module(one) == _TRAINER
        )
        if (arguments := safe.attribute(trainer, "args")) is None:
            return None
        settings, model = safe.attributes(arguments), safe.attribute(trainer, "model")
        name, trainer_name = name_of(arguments, namespace), name_of(trainer, namespace)
        setting = own_checkpointing(model) if is_module(model) else None
        return HuggingFaceTrainer(
            kind="fit",
            batch_size=settings.get("per_device_train_batch_size"),
            trainer=trainer_name,
            adafactor_copies=3,
            target=name or "training_args",
            source=name or (trainer_name and f"{trainer_name}.args"),
            accumulates=settings.get("gradient_accumulation_steps", 1),
            is_mixed=bool(settings.get("bf16") or settings.get("fp16")),
            checkpoint_setting=setting if setting in settings else None,
        )

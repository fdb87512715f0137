"""The Hugging Face Trainer's runs, and what to change when one of its steps doesn't fit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any

from jupyter_memwatch.heap import safe
from jupyter_memwatch.libraries.base import Library, Trace
from jupyter_memwatch.libraries.torch_steps import CHECKPOINTING, MIXED_PRECISION, TorchStep
from jupyter_memwatch.model import Remedy, RunKind
from jupyter_memwatch.training.calls import name_of
from jupyter_memwatch.training.method_hooks import Target
from jupyter_memwatch.training.runs import OpenRun, Runs, SameFrame, Style

_STYLE = Style(frees_each_step=True)
_EVALUATIONS: dict[str, RunKind] = {"evaluate": "evaluate", "predict": "predict"}
_CHECKPOINT_SETTINGS = ("activation_checkpointing", "gradient_checkpointing")  # its name now, and before


@dataclass(frozen=True, kw_only=True)
class TrainerStep(TorchStep):
    target: str  # the notebook's name for the TrainingArguments, or one to give them
    source: str | None  # code that reads them
    accumulates: int
    is_mixed: bool
    checkpoint_setting: str | None  # None if it is on, or the model has no such thing

    def smaller_batches(self) -> list[Remedy]:
        text = "Halve the batch size, and add up the gradients of twice as many batches"
        half = max(1, (self.batch_size or 2) // 2)
        settings = f"per_device_train_batch_size={half}, gradient_accumulation_steps={2 * self.accumulates}"
        return [self._remedy(text, settings)]

    def mixed_precision(self, device: str) -> list[Remedy]:
        text = f"{MIXED_PRECISION} (on an older GPU, with fp16=True)"
        return [] if self.is_mixed else [self._remedy(text, "bf16=True")]

    def checkpointing(self) -> list[Remedy]:
        setting = self.checkpoint_setting
        return [self._remedy(CHECKPOINTING, f"{setting}=True")] if setting else []

    def _remedy(self, text: str, settings: str) -> Remedy:
        if self.source is None:
            return Remedy(f"{text}: give TrainingArguments {settings}.")
        code = f"from dataclasses import replace\n\n{self.target} = replace({self.source}, {settings})"
        return Remedy(f"{text}. Then make the Trainer again, with {self.target}.", code)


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

    def failed_call(self, trace: Trace, namespace: Mapping[str, Any]) -> TrainerStep | None:
        if not any(safe.frame_module(frame) == "transformers.trainer" for frame, _ in trace):
            return None
        steps = (frame.f_locals.get("self") for frame, _ in trace if frame.f_code.co_name == "training_step")
        trainer = next(steps, None)
        if (arguments := safe.attribute(trainer, "args")) is None:
            return None
        settings, model = safe.attributes(arguments), safe.attribute(trainer, "model")
        name, trainer_name = name_of(arguments, namespace), name_of(trainer, namespace)
        return TrainerStep(
            kind="fit",
            batch_size=settings.get("per_device_train_batch_size"),
            target=name or "training_args",
            source=name or (trainer_name and f"{trainer_name}.args"),
            accumulates=settings.get("gradient_accumulation_steps", 1),
            is_mixed=bool(settings.get("bf16") or settings.get("fp16")),
            checkpoint_setting=_checkpoint_setting(settings, model),
        )


def _checkpoint_setting(settings: Mapping[str, Any], model: object) -> str | None:
    classes = [safe.class_dict(base) for base in safe.bases(type(model))]
    flags = (one.get(f"supports_{name}") for one in classes for name in _CHECKPOINT_SETTINGS)
    if not any(flag is True for flag in flags) or any(map(settings.get, _CHECKPOINT_SETTINGS)):
        return None
    return next((name for name in _CHECKPOINT_SETTINGS if name in settings), None)

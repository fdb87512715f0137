"""XGBoost and LightGBM: each boosting round is an epoch. A callback would be pickled with the model."""

from __future__ import annotations

from types import FrameType
from typing import Any

from jupyter_memwatch.heap import safe
from jupyter_memwatch.libraries.base import Library
from jupyter_memwatch.training.method_hooks import Target
from jupyter_memwatch.training.runs import OpenRun, Runs, SameFrame, Style, Unit

_STYLE = Style(step=Unit("a round", "rounds"), is_rationed=True, builds_model=True)


class XGBoost(Library):
    name = "xgboost"

    def training_hooks(self, runs: Runs) -> list[Target]:
        def begin(container: Any, caller: FrameType) -> None:
            if safe.frame_module(caller) == "xgboost.training":
                runs.begin(OpenRun("fit", SameFrame.of(caller), self.name, _STYLE, owner=id(container)))

        container = ("xgboost.callback", "CallbackContainer")
        return [
            Target(*container, "before_training", begin),
            Target(*container, "before_iteration", runs.next_round),
            Target(*container, "after_training", runs.end_run_of),
        ]


class LightGBM(Library):
    """Its `cv` has a booster for each fold, and is one run, whose rounds are those of the first fold."""

    name = "lightgbm"

    def training_hooks(self, runs: Runs) -> list[Target]:
        # Only train reports its end, and not if it is told to keep the booster's data.
        style = _STYLE._replace(has_end=False)
        cross_validation: list[OpenRun] = []  # until its first booster is made

        def begin(booster: Any, caller: FrameType) -> None:
            if safe.frame_module(caller) == "lightgbm.engine" and caller.f_code.co_name == "train":
                runs.begin(OpenRun("fit", SameFrame.of(caller), self.name, style, owner=id(booster)))
            elif cross_validation:
                cross_validation.pop().owner = id(booster)

        def begin_folds(folds: Any, caller: FrameType) -> None:
            if caller.f_code.co_name == "_make_n_folds" and caller.f_back:
                cross_validation[:] = [OpenRun("fit", SameFrame.of(caller.f_back), self.name, style)]
                runs.begin(cross_validation[0])

        return [
            Target("lightgbm.basic", "Booster", "__init__", begin),
            Target("lightgbm.basic", "Booster", "update", runs.next_round),
            Target("lightgbm.basic", "Booster", "free_dataset", runs.end_run_of),
            Target("lightgbm.engine", "CVBooster", "__init__", begin_folds),
        ]

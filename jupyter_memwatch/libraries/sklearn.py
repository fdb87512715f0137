"""scikit-learn. Estimators hold numpy arrays, which the walk finds, but a tree keeps its nodes in C."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from types import FrameType
from typing import Any

from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.adapter import Adapter, Buffer
from jupyter_memwatch.libraries.base import Library
from jupyter_memwatch.training.method_hooks import Target
from jupyter_memwatch.training.runs import OpenRun, Runs, SameFrame, Style

_FLOAT64 = 8
# The lowest rank, since a pipeline or a search may wrap a trainer that has epochs to report.
_STYLE = Style(has_end=False, is_rationed=True, rank=0, builds_model=True)


class Tree(Adapter):
    """The `tree_` of a decision tree, and so the bulk of a forest."""

    def buffers(self, obj: Any) -> Iterable[Buffer]:
        yield Buffer(obj.capacity * sys.modules["sklearn.tree._tree"].NODE_DTYPE.itemsize)
        yield Buffer(obj.capacity * obj.n_outputs * int(obj.max_n_classes) * _FLOAT64)

    def describe(self, obj: Any) -> str:
        return f"{obj.node_count:,} nodes"


class ScikitLearn(Library):
    name = "sklearn"
    adapters = {"sklearn.Tree": Tree()}
    plain_bases = ("sklearn.Bunch",)

    def training_hooks(self, runs: Runs) -> list[Target]:
        """Nearly every fit begins by checking its parameters. Only a perceptron has more than one epoch."""

        def begin(estimator: Any, caller: FrameType) -> None:
            if not runs.would_skip_a_quick_run() and safe.frame_module(caller).startswith("sklearn."):
                run = OpenRun("fit", SameFrame.of(caller), self.name, _STYLE, owner=id(estimator))
                runs.begin(run)
                runs.next_epoch(run)

        def next_batch(estimator: Any, caller: FrameType) -> None:
            if run := runs.run_of(estimator):
                runs.next_epoch(run, safe.attribute(estimator, "n_iter_") or 0)

        perceptron = ("sklearn.neural_network._multilayer_perceptron", "BaseMultilayerPerceptron")
        return [
            Target("sklearn.base", "BaseEstimator", "_validate_params", begin),
            Target(*perceptron, "_backprop", next_batch),
        ]

"""A Trainer that gathers the logits of the whole evaluation set."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from jupyter_memwatch.heap import safe
from jupyter_memwatch.mistakes.base import Blame, Diagnosis
from jupyter_memwatch.mistakes.example import Example
from jupyter_memwatch.mistakes.site import Site
from jupyter_memwatch.source.names import receiver

_EVALUATES = "transformers.Trainer.evaluate transformers.trainer.Trainer.evaluation_loop"
EXAMPLES = [
    Example("trainer.evaluate()", "trainer.preprocess_logits_for_metrics = lambda", _EVALUATES),
    Example("Trainer(model).evaluate()", "Trainer(model, preprocess_logits_for_metrics=lambda", _EVALUATES),
    Example("trainer.train()", None, "transformers.Trainer.train"),
]

_KEEP_IDS = "lambda logits, labels: (logits[0] if isinstance(logits, tuple) else logits).argmax(-1)"


def check(site: Site) -> Iterator[Diagnosis]:
    call = site.call("transformers", "evaluate", "predict", "train")
    trainer = call and receiver(call)
    is_evaluating = any(name.endswith((".evaluation_loop", ".prediction_loop")) for name in site.calls)
    if not (trainer and is_evaluating) or safe.attribute(site.live(trainer), "preprocess_logits_for_metrics"):
        return
    if isinstance(trainer, ast.Call):
        changes = site.set_keywords(trainer, preprocess_logits_for_metrics=_KEEP_IDS)
    else:
        changes = [site.add_above(f"{site.code(trainer)}.preprocess_logits_for_metrics = {_KEEP_IDS}")]
    text = "Keep only the predicted ids. compute_metrics then gets those, so take its own argmax out"
    cause = "Evaluation gathers the logits of the whole set, and copies them all at each step."
    yield Diagnosis(cause, [site.suggest(text, *changes)], Blame.WASTE, kind="blowup")

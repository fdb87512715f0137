"""What to say of a training step that ran out of memory, or that the guard stopped."""

from __future__ import annotations

from itertools import islice
from typing import Any, NamedTuple

from jupyter_memwatch import libraries
from jupyter_memwatch.heap import safe
from jupyter_memwatch.model import RAM, Remedy
from jupyter_memwatch.peaks.training_words import describe_failure, describe_fit
from jupyter_memwatch.rules.facts import Facts
from jupyter_memwatch.source.names import stored
from jupyter_memwatch.text import listing
from jupyter_memwatch.training.advice import Ways, advise
from jupyter_memwatch.training.calls import FREE_FAILED_STEP
from jupyter_memwatch.training.log import Trace

_MAX_OUTPUTS = 8


class FailedStep(NamedTuple):
    cause: str
    let_go: list[Remedy]  # no other remedy can work while the step's activations are alive
    remedies: list[Remedy]


def failed_step(facts: Facts, trace: Trace, memory: str) -> FailedStep | None:
    """Return None unless the trace is in a step of torch's that uses this memory."""
    call, log = libraries.call_in(trace, facts.namespace), facts.training
    if not isinstance(call, Ways) or (step := log.failed_step(trace, call, memory)) is None:
        return None
    capacity = log.capacity_for(step)
    largest = log.book.largest_batch(step, capacity)
    cause = " ".join(filter(None, (describe_failure(step, capacity), describe_fit(largest or None))))
    return FailedStep(cause, _let_go(facts) or [FREE_FAILED_STEP] * (memory != RAM), advise(step, capacity))


def _let_go(facts: Facts) -> list[Remedy]:
    assigned = stored(*facts.source.statements) if facts.source else set()
    names = [
        name for name in facts.variables.large if name in assigned and _has_graph(facts.namespace.get(name))
    ]
    text = (
        f"First let go of the failed step, which {listing(names)} and the traceback keep. That ends %debug:"
    )
    return [Remedy(text, f"del {', '.join(names)}\n{FREE_FAILED_STEP.code}")] if names else []


def _has_graph(value: Any) -> bool:
    """Look at a tensor, or at a model's outputs."""
    outputs = islice(dict.values(value), _MAX_OUTPUTS) if safe.is_a(value, dict) else [value]
    return any(libraries.adapter_for(type(one)).graph_steps(one) for one in outputs)

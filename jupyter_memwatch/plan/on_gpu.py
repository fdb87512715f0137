"""The plan's edits for VRAM. The same mistakes and the same forecast read the record of one GPU."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from jupyter_memwatch.mistakes import propose
from jupyter_memwatch.mistakes.base import Effect, Suggestion
from jupyter_memwatch.mistakes.evidence import Evidence
from jupyter_memwatch.model import RAM, Span
from jupyter_memwatch.peaks.steps import Heap, Holding, Step
from jupyter_memwatch.plan.choice import FREE_KINDS, NOISE, choose
from jupyter_memwatch.plan.forecast import forecast


class GpuPlan:
    def __init__(self, evidence: Evidence, uuid: str) -> None:
        self._evidence = Evidence(evidence.script, [_as_seen_from(one.step, uuid) for one in evidence.steps])

    @classmethod
    def of(cls, evidence: Evidence) -> GpuPlan | None:
        """Plan for the GPU that was fullest, if any was used."""
        peaks = Counter[str]()
        for placed in evidence.steps:
            peaks |= Counter({uuid: span.peak for uuid, span in placed.step.vram.items()})
        return next((cls(evidence, uuid) for uuid, peak in peaks.most_common(1) if peak >= NOISE), None)

    def edits(self, beside: Sequence[Suggestion]) -> list[Suggestion]:
        """Choose among the edits that only let go of memory, and that go with those for RAM."""
        proposed = (one for one in propose(self._evidence) if one.kind in FREE_KINDS)
        chosen = choose(self._evidence, [one for one in proposed if not one.effect.cuts])
        return [
            one
            for one in chosen
            if not any(one.key == other.key or one.conflicts_with(other) for other in beside)
        ]

    def peak(self, edits: Sequence[Suggestion]) -> int:
        releases = [replace(one, effect=Effect(releases=one.effect.releases)) for one in edits]
        return int(max(forecast(self._evidence, releases)))


def _as_seen_from(step: Step, uuid: str) -> Step:
    """Return the step with a GPU's figures in place of RAM's."""
    heap = step.heap and Heap(
        {
            name: replace(one, bytes=one.gpu_bytes, graph_bytes=0, by_dtype={})
            for name, one in step.heap.values.items()
        },
        tuple(Holding(one.holders, one.gpu_bytes) for one in step.heap.holdings if one.gpu_bytes),
        step.heap.acting_at_end,
    )
    spans = {RAM: step.vram.get(uuid, Span(0, 0, 0))}
    return replace(step, spans=spans, heap=heap, peak_at=None, workers=0, ran_out=step.ran_out_on_gpu)

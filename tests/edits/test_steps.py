from jupyter_memwatch.messages import Sample
from jupyter_memwatch.model import Span
from jupyter_memwatch.peaks.steps import Step, with_workers


def workers(*children):
    """In a statement that runs from 0.5 s to 1.5 s, given a sample each second."""
    step = Step(execution_count=1, line=1, started_at=0.5, seconds=1, spans={"ram": Span(100, 100, 300)})
    samples = [Sample(t=second, rss=100, children=size) for second, size in enumerate(children)]
    return with_workers([step], samples)[0].workers


def test_workers_that_stay_count_at_the_kernels_peak():
    assert workers(500, 500, 500) == 500


def test_workers_that_had_ended_do_not_count():
    assert workers(500, 500, 0) == 0

"""A step's footprint, its largest batch and its advice, with no framework."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jupyter_memwatch.model import RAM
from jupyter_memwatch.peaks.training_words import describe_failure
from jupyter_memwatch.training.advice import Ways, advise
from jupyter_memwatch.training.footprint import Footprint, Op
from jupyter_memwatch.training.steps import Optimizer, StepBook, TrainingStep

MB = 10**6
sizes = st.integers(0, 10**9)
ops = st.builds(
    lambda saved, scratch, gradients: Op(saved, scratch, gradients=gradients), sizes, sizes, sizes
)


def dense(batch, layers=10, weights=80 * MB, **more):
    """Each layer keeps a megabyte for each sample, and Adam takes its usual share."""
    ops = [Op(batch * MB, 2 * batch * MB, gradients=weights // layers)] * layers
    footprint = Footprint(ops=ops, gradients=weights, state=2 * weights, update_scratch=weights)
    optimizer = Optimizer("Adam", can_fuse=True, largest_weight=weights // layers)
    usual = TrainingStep(
        memory="GPU",
        call=Ways(kind="fit"),
        batch_size=batch,
        weights=weights,
        footprint=footprint,
        optimizer=optimizer,
    )
    return replace(usual, **more)


def largest(*steps, capacity):
    book = StepBook()
    for step in steps:
        book.add(step)
    return book.largest_batch(steps[-1], capacity)


@given(st.lists(ops, max_size=8), sizes, sizes, st.integers(-(10**8), 10**8), st.booleans())
def test_the_parts_add_up_to_the_peak(ops, held, state, excess, accumulates):
    gradients = sum(op.gradients for op in ops)
    footprint = Footprint(ops=ops, held=held, gradients=gradients, state=state, accumulates=accumulates)
    parts = dense(1, footprint=replace(footprint, backward_excess=excess), other=7).parts
    named = [
        parts.weights,
        parts.gradients,
        parts.optimizer,
        parts.activations,
        parts.temporaries,
        parts.other,
    ]
    assert sum(named) == parts.peak
    assert min(named) >= 0
    assert footprint.scaled(0.5).peak <= footprint.peak <= footprint.scaled(2).peak


def test_small_batches_are_not_misled_by_the_optimizers_peak():
    assert {dense(size).footprint.phase for size in (2, 4)} == {"optimizer"}
    true = (4000 - 80 - 160 - 8) // 12
    assert 0.8 * true < largest(dense(2), dense(4), capacity=4000 * MB) < 0.9 * true


def test_one_size_or_another_kind_of_input_gives_no_batch():
    assert largest(dense(8), dense(8), capacity=4000 * MB) is None
    assert largest(dense(8), replace(dense(64), batch_size=16), capacity=4000 * MB) is None
    assert largest(dense(8), dense(16, weights=90 * MB), capacity=4000 * MB) is None
    assert largest(dense(8), dense(16), capacity=None) is None


def test_a_batch_that_has_run_needs_no_margin():
    assert largest(dense(50), dense(100), capacity=dense(100).peak) == 100
    assert largest(dense(50), dense(100), capacity=300 * MB) == 0


@pytest.mark.parametrize(
    ("step", "capacity", "first", "has_batch"),
    [
        (dense(100), None, "Use batches of 50,", True),
        (dense(2), None, "Use the fused Adam", False),
        (dense(1000, failed_in="backward"), 4000 * MB, "Use batches of 250,", True),
        (dense(100, failed_in="optimizer"), 4000 * MB, "Use Adafactor", False),
        (dense(100, failed_in="forward"), 300 * MB, "Use Adafactor", False),
    ],
)
def test_advice_follows_the_part_that_dominates(step, capacity, first, has_batch):
    texts = [remedy.text for remedy in advise(step, capacity)]
    assert texts[0].startswith(first)
    assert any("batches" in text for text in texts) == has_batch


@pytest.mark.parametrize("is_measured", [True, False])
def test_a_batch_that_no_forecast_stands_behind_is_not_promised_to_fit(is_measured):
    step = dense(1000, failed_in="forward")
    step = step if is_measured else replace(step, footprint=replace(step.footprint, ops=()))
    assert advise(step, 4000 * MB)[0].text.startswith(f"Use batches of {250 if is_measured else 500},")
    assert ("half the batch may still be too much" in describe_failure(step, 4000 * MB)) != is_measured
    assert "half the batch" not in describe_failure(replace(step, batch_size=1), 4000 * MB)


@pytest.mark.parametrize(("memory", "saving"), [("GPU", 60), (RAM, 47)])
def test_mixed_precision_in_ram_allows_for_what_its_first_step_keeps(memory, saving):
    step = dense(10, weights=0, memory=memory, in_half=dense(5, weights=0).footprint)
    (text,) = (one.text for one in advise(step, None) if "mixed precision" in one.text)
    assert f"(about {saving} MB less)" in text

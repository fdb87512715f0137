"""What is found inside a value, with no kernel."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from jupyter_memwatch.heap.nodes import ON_DEMAND, Root
from jupyter_memwatch.heap.walk import Roots, walk
from jupyter_memwatch.libraries import adapter_for
from jupyter_memwatch.mistakes.account.relations import relation
from jupyter_memwatch.model import Value
from jupyter_memwatch.peaks.bulk import bulk_of
from jupyter_memwatch.peaks.contents import row_repeats
from jupyter_memwatch.peaks.steps import Holding
from jupyter_memwatch.peaks.words import describe_bulk
from jupyter_memwatch.plan.advice import largest_once

rng = np.random.default_rng(0)


def looked_into(value, question=lambda node: bulk_of("x", node, reads_values=True)):
    root = Root("x", "variable", {"x": value}, "x")
    with walk(Roots([root]), ON_DEMAND, adapter_for) as graph:
        return question(graph.roots[root])


class Model:
    def __init__(self):
        self.layers = [np.ones(2000) for _ in range(5)]


def test_one_array_deep_inside_an_object():
    found = looked_into(SimpleNamespace(small=np.ones(9000), cache={"a": [np.ones((900, 900))]}))
    assert (found.attribute, found.count, found.shape, found.is_inside) == ("cache", 1, (900, 900), True)


def test_many_models_are_told_from_their_records_and_their_layers():
    found = looked_into(SimpleNamespace(trials=[{"model": SimpleNamespace(kept=Model())} for _ in range(30)]))
    assert (found.type, found.count) == ("tests.Model", 30)
    assert found.bytes == pytest.approx(30 * 5 * 16_000, rel=0.1)


def test_a_buffer_that_many_views_share_counts_once():
    series = np.ones((5000, 40))
    found = looked_into([series[at : at + 100] for at in range(400)])
    assert (found.count, found.visible, found.overlap) == (400, 400 * 100 * 40 * 8, 8)
    assert looked_into([np.ones((50, 40)).T for _ in range(400)]).overlap == 0
    assert found.bytes == pytest.approx(series.nbytes, rel=0.1)


def test_a_count_is_a_lower_bound_if_holders_were_left_unread():
    def cut_short(root):
        root.children[-1].unread = True
        return bulk_of("x", root, reads_values=False)

    groups = [[np.ones(9000), np.ones(9000)] for _ in range(4)]
    assert describe_bulk(looked_into(groups)).startswith("8 float64 arrays")
    assert describe_bulk(looked_into(groups, cut_short)).startswith("at least 8 float64 arrays")


@pytest.mark.parametrize(
    ("room", "words"),
    [(900, ["parts (600 MB)", "other (200 MB)"]), (700, ["parts (600 MB)", "other (up to 100 MB)"])],
)
def test_what_is_alive_counts_once_and_fits_in_the_peak(room, words):
    sizes = {"whole": 400, "parts": 600, "other": 200}
    values = {name: Value(name=name, type="list", bytes=size * 10**6) for name, size in sizes.items()}
    assert list(largest_once(values, [Holding(("parts", "whole"), 400 * 10**6)], room * 10**6)) == words


def test_an_argument_is_not_counted_beside_the_variable_that_was_passed():
    model = Value(name="model", type="Net", bytes=300 * 10**6)
    own = replace(model, name="self", function="forward")
    made = replace(own, name="twin", made_at=object())
    listed = largest_once({one.name: one for one in (model, own, made)}, [], 10**9)
    assert list(listed) == ["model (300 MB)", "twin (300 MB)"]
    assert list(largest_once({"self": own}, [], 10**9)) == ["self (300 MB)"]


def padded(width=200):
    return np.where(np.arange(width) < rng.integers(5, 30, (500, 1)), rng.integers(1, 99, (500, width)), 0)


@pytest.mark.parametrize(
    ("make", "filler"),
    [
        (padded, "padding"),
        (lambda: padded().tolist(), "padding"),
        (lambda: rng.permuted(padded(), axis=1), "zeros"),
        (lambda: np.where(rng.random((500, 200)) < 0.9, np.nan, rng.random((500, 200))), "NaN"),
        (lambda: np.triu(rng.random((200, 200)), 110), "zeros"),
        (lambda: rng.random((500, 200)), ""),
    ],
)
def test_filler(make, filler):
    found = looked_into(make())
    assert (found.filler, found.filler_share) == (filler, pytest.approx(0.9 * bool(filler), abs=0.05))


@pytest.mark.parametrize(("columns", "step"), [((), 1), ((3,), 1), ((3,), 5)])
def test_overlapping_windows(columns, step):
    windows = sliding_window_view(rng.random((3000, *columns)), 60, axis=0)[::step]
    for layout in (windows, np.moveaxis(windows, -1, 1)):
        assert looked_into(layout.copy()).overlap == 60 // step
    assert looked_into(rng.permutation(windows)).overlap == 0


def test_repeated_rows():
    points = rng.random((4000, 2))
    assert looked_into(rng.permutation(np.tile(points, (6, 1))), row_repeats) == pytest.approx(6, rel=0.2)
    assert looked_into(points, row_repeats) == 0


def data(**shapes):
    return [Value(name=name, type="numpy.ndarray", bytes=1, shape=shape) for name, shape in shapes.items()]


@pytest.mark.parametrize(
    ("shape", "words", "growth"),
    [
        ((900, 900), "the 900 rows of X, squared", "four times"),
        ((900 * 899 // 2,), "one for each pair of the 900 rows of X", "four times"),
        ((900, 500, 7), "the 900 rows of X, times the 500 rows of Y", "four times"),
        ((45_000, 7), "50 times the 900 rows of X", "twice"),
        ((900, 7, 4), "4 values for each value of X", ""),
        ((900, 4000), "4,000 values for each of the 900 rows of X, which has 7", ""),
        ((60, 333 * 9), "60 times all 2,997 values of far", "twice"),
    ],
)
def test_a_shape_is_related_to_the_data(shape, words, growth):
    found = relation(shape, data(X=(900, 7), Y=(500, 7)), data(far=(333, 9)))
    assert (found.words, growth in found.growth, bool(found.growth)) == (words, True, bool(growth))


@pytest.mark.parametrize("shape", [(7, 7), (333, 333), (1234, 56)])
def test_small_or_distant_matches_are_taken_for_chance(shape):
    assert relation(shape, data(X=(900, 7)), data(far=(333, 9))) is None

"""What batches() accepts and refuses. Its use by Keras is tested where a kernel has Keras."""

import inspect
import pickle
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from jupyter_memwatch import batches
from jupyter_memwatch.training.rows import Rows

X = np.arange(30, dtype="float64").reshape(10, 3) / 7
Y = np.arange(10)


def rows(x, y=None, **options):
    defaults = {
        name: p.default
        for name, p in inspect.signature(batches).parameters.items()
        if p.kind == p.KEYWORD_ONLY
    }
    return Rows(x, y, **defaults | options)


def epoch(data):
    return [data.batch(index) for index in range(data.batch_count)]


def mapped(folder):
    np.save(folder / "x.npy", X)
    return np.load(folder / "x.npy", mmap_mode="r")


@pytest.mark.parametrize(
    "make",
    [
        lambda _: X,
        lambda _: np.asfortranarray(X),
        mapped,
        lambda _: X.tolist(),
        lambda _: list(X),
        lambda _: pd.DataFrame(X, index=range(100, 0, -10)),
        lambda _: pd.Series(list(X), index=list("abcdefghij")),
        lambda _: pl.DataFrame(X, orient="row"),
        lambda _: scipy.sparse.coo_matrix(X),
    ],
    ids=["array", "fortran", "memmap", "lists", "arrays", "frame", "series", "polars", "sparse"],
)
def test_every_form_gives_the_same_float32_batches(tmp_path, make):
    got = epoch(rows(make(tmp_path), Y, batch_size=4, shuffle=True, seed=0))
    assert [(type(x), x.dtype, y.dtype, len(x)) for x, y in got] == [
        (np.ndarray, "float32", "int64", n) for n in (4, 4, 2)
    ]
    for x, y in got:
        assert np.array_equal(x, X[y].astype("float32"))


def test_several_inputs_keep_their_structure():
    (x, y), *_ = epoch(rows((X, {"id": Y}), {"a": Y / 2}, batch_size=2))
    assert (x[0].shape, x[1]["id"].tolist(), y["a"].dtype) == ((2, 3), [0, 1], "float32")


def test_a_frame_of_mixed_numbers_becomes_floats_and_text_is_named():
    frame = pd.DataFrame({"a": [1.5, 2.5], "b": [True, False], "c": pd.array([1, 2], "Int64")})
    assert rows(frame).batch(0)[0].tolist() == [[1.5, 1, 1], [2.5, 0, 2]]
    with pytest.raises(TypeError, match="x holds 'red', which is no number"):
        rows(frame.assign(colour="red")).batch(0)


@pytest.mark.parametrize(
    "mixed",
    [
        [1, 1, 0.5],
        [0.5, 1, 1],
        [[1, 2], [3, 4], [5, 0.5]],
        [np.array([1]), np.array([1]), np.array([0.5])],
        pd.Series([1, 1, 0.5], dtype=object),
        pd.Series([1, 1, None], dtype="Int64"),
        pd.DataFrame({"a": [True] * 3, "b": pd.Series([1, 1, 0.5], dtype=object)}),
    ],
    ids=lambda mixed: type(mixed).__name__,
)
def test_one_float_makes_every_batch_float(mixed):
    """Keras goes by the first batches, and would silently cut the later 0.5 to 0."""
    assert {part.dtype.name for batch in epoch(rows(mixed, mixed, batch_size=1)) for part in batch} == {
        "float32"
    }
    assert rows([[1, 2], [3, 4]]).batch(0)[0].dtype.kind == "i"


def test_an_npz_file_is_read_once(tmp_path):
    np.savez(tmp_path / "inputs.npz", a=X)
    with np.load(tmp_path / "inputs.npz") as inputs:
        data = rows(inputs, dtype=None)
    assert np.array_equal(data.batch(0)[0]["a"], X)


def test_only_floats_are_cast_and_a_batch_is_the_callers_to_change():
    assert rows(X.astype("uint8")).batch(0)[0].dtype == "uint8"
    assert rows(X, dtype="float16").batch(0)[0].dtype == "float16"
    (batch,) = rows(X, dtype=None).batch(0)
    assert batch.dtype == "float64"
    assert not np.shares_memory(batch, X)


@given(st.integers(1, 200), st.integers(1, 300), st.booleans(), st.integers(0, 2**70))
def test_each_epoch_has_every_row_once(count, size, shuffle, seed):
    data = rows(np.arange(count), -np.arange(count), batch_size=size, shuffle=shuffle, seed=seed)
    for _ in range(2):
        x, y = map(np.concatenate, zip(*epoch(data), strict=True))
        assert (sorted(x) if shuffle else x.tolist()) == list(range(count))
        assert np.array_equal(x, -y)
        data.reshuffle()


def orders(**options):
    data, seen = rows(np.arange(100), batch_size=10, shuffle=True, **options), []
    for _ in range(3):
        seen.append(tuple(data.batch(0)[0]))
        data.reshuffle()
    return seen


def test_the_seed_fixes_a_different_order_for_each_epoch():
    assert orders(seed=1) == orders(seed=1) != orders(seed=2)
    assert len(set(orders(seed=1))) == 3


def test_without_a_seed_the_order_follows_the_global_one():
    random.seed(3)
    first, second = orders(), orders()
    random.seed(3)
    assert orders() == first != second


def test_an_index_past_the_end_stops_iteration():
    data = rows(X, batch_size=4)
    assert len(data.batch(-1)[0]) == 2
    with pytest.raises(IndexError, match="no batch 3"):
        data.batch(3)


@pytest.fixture
def paths(tmp_path):
    for index, sample in enumerate(X):
        np.save(tmp_path / f"{index}.npy", sample)
    return [tmp_path / f"{index}.npy" for index in range(len(X))]


@pytest.mark.parametrize("form", [list, pd.Series, lambda paths: np.array(list(map(str, paths)))])
def test_files_are_read_and_it_survives_the_trip_to_a_worker(paths, form):
    data = pickle.loads(pickle.dumps(rows(form(paths), Y, batch_size=4, load=np.load)))
    assert np.array_equal(data.batch(1)[0], X[4:8].astype("float32"))


@pytest.mark.parametrize(
    ("spoil", "error", "words"),
    [
        (Path.unlink, FileNotFoundError, "Could not load"),
        (lambda path: path.write_text("not an array"), OSError, "Could not load"),
        (lambda path: np.save(path, np.ones(4)), ValueError, r"has shape \(4,\), but .*0.npy' has \(3,\)"),
    ],
)
def test_a_bad_file_is_named(paths, spoil, error, words):
    spoil(paths[7])
    with pytest.raises(error, match=words) as caught:
        rows(paths, load=np.load).batch(0)
    assert str(paths[7]) in str(caught.value)


def test_a_reader_that_returns_none_is_caught(paths):
    with pytest.raises(ValueError, match=r"0\.npy' gave None"):
        rows(paths, load=lambda path: None).batch(0)


@pytest.mark.parametrize(
    ("data", "options", "error", "words"),
    [
        ((X, Y[:9]), {}, ValueError, "x has 10, y has 9"),
        (({"a": X, "b": X[:3]},), {}, ValueError, r"x\['a'\] has 10, x\['b'\] has 3"),
        (([X, X], Y), {}, ValueError, "pass several inputs as a tuple"),
        ((X[:0],), {}, ValueError, "x has no rows"),
        (({},), {}, ValueError, "x is empty"),
        ((None,), {}, TypeError, "x must be an array.*NoneType"),
        (("images/",), {}, TypeError, "x must be an array.*str"),
        ((["a.png"],), {}, TypeError, "x holds 'a.png'.*pass load too"),
        ((("a.png", "b.png"),), {"load": np.load}, TypeError, "pass samples as a list"),
        ((X, pd.Series(["cat"] * 10)), {}, TypeError, "y holds 'cat', which is no number"),
        ((X, Y.astype("datetime64[D]")), {}, TypeError, "y holds '1970-01-01', which is no number"),
        ((iter(X),), {}, TypeError, "x must be an array"),
        ((X, np.float64(1)), {}, TypeError, "y must be an array"),
        ((X,), {"batch_size": 0}, ValueError, "batch_size must be at least 1"),
        ((X,), {"batch_size": 2.5}, TypeError, "batch_size must be a whole number"),
        ((X,), {"seed": -1}, ValueError, "seed must be at least 0"),
        ((X,), {"shuffle": "no"}, TypeError, "shuffle must be True or False"),
        ((X,), {"dtype": "int8"}, ValueError, "dtype must be a float type"),
        ((X,), {"dtype": "flaot32"}, TypeError, "dtype must be a float type"),
        ((X,), {"load": "imread"}, TypeError, "load must be a function"),
        (([Path("nowhere/a.png")],), {"load": np.load}, FileNotFoundError, "nowhere/a.png"),
    ],
)
def test_bad_input_is_refused_at_the_call(data, options, error, words):
    with pytest.raises(error, match=words):
        batches(*data, **options)


def test_keras_is_imported_only_by_a_call_and_its_absence_is_explained():
    script = (
        "import sys; from jupyter_memwatch import batches; assert not {'keras', 'numpy'} & {*sys.modules};"
        "sys.modules['keras'] = None; batches([1])"
    )
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert "ImportError: batches() needs Keras 3" in ended.stderr

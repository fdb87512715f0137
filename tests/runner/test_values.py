"""One planted difference is found in any kind of value, wherever it is. These need no kernel."""

import copy
import datetime
import inspect
import random
import sqlite3
import threading
import tracemalloc
from collections import Counter, deque
from dataclasses import dataclass
from decimal import Decimal
from subprocess import CompletedProcess

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from IPython.utils.text import SList
from PIL import Image
from scipy import sparse

from jupyter_memwatch import privacy
from jupyter_memwatch.runner import values
from jupyter_memwatch.runner.clocks import Clocks
from jupyter_memwatch.runner.compare import Comparison, Subject
from jupyter_memwatch.runner.compare import compare as compare_trials
from jupyter_memwatch.runner.compare.findings import Allowed
from jupyter_memwatch.runner.compare.values import Values
from jupyter_memwatch.runner.describe import Describer
from jupyter_memwatch.runner.trial import Trial
from jupyter_memwatch.runner.values import Store

DEFAULT, EXACT, LOOSE = Allowed(), Allowed(exact=True), Allowed(tolerance=0.001)


@pytest.fixture
def compare(tmp_path):
    def compare(*versions, allowed=DEFAULT):
        store, comparison = Store(tmp_path), Comparison()
        described = [
            store.get_description(store.put_description(Describer(store).describe(one))) for one in versions
        ]
        comparison.add(Subject("variable", "x"), Values(store, allowed).compare("", *described))
        return comparison

    return compare


@dataclass
class Model:
    weights: object


class Slotted:
    __slots__ = ("inner",)

    def __init__(self, inner):
        self.inner = inner


def with_cycle(numbers):
    model = Model({"layer": numbers})
    model.weights["owner"] = model
    return model


SIZE = 18_000  # more than a chunk of items
# Each turns an array of numbers into another kind of value that holds them all.
KINDS = {
    "array": lambda a: a,
    "fortran": lambda a: np.asfortranarray(a.reshape(20, 30, -1)),
    "integers": lambda a: (a * 1e6).astype("int64"),
    "float32": lambda a: a.astype("float32"),
    "complex": lambda a: a * 1j,
    "masked": lambda a: np.ma.masked_less(a, -1),
    "structured": lambda a: np.rec.fromarrays([np.zeros(len(a), "int8"), a], aligned=True),
    "text array": lambda a: a.astype(str),
    "frame": lambda a: pd.DataFrame(a.reshape(-1, 8)).add_prefix("c"),
    "index": lambda a: pd.DataFrame({"v": 1}, index=pd.MultiIndex.from_arrays([np.arange(len(a)), a])),
    "text column": lambda a: pd.Series(a.astype(str)),
    "category": lambda a: pd.Series(a.astype(str), dtype="category"),
    "nullable": lambda a: pd.array(a, dtype="Float64"),
    "times": lambda a: pd.Series(pd.to_datetime((a * 1e9).astype("int64"), unit="s", utc=True)),
    "polars": lambda a: pl.DataFrame({"t": ["x"] * len(a), "v": a}),
    "arrow": lambda a: pa.table({"v": a}),
    "sparse": lambda a: sparse.coo_array(a.reshape(100, -1)),
    "image": lambda a: Image.fromarray(a.reshape(100, -1).astype("float32")),
    "list": lambda a: a.tolist(),
    "scalars": list,
    "rows": lambda a: list(a.reshape(-1, 4)),
    "records": lambda a: [{"id": at, "v": (v,)} for at, v in enumerate(a.tolist())],
    "set": lambda a: set(a.astype(str).tolist()),
    "counter": lambda a: Counter(dict(enumerate(a.tolist()))),
    "deque": lambda a: deque(a.tolist()),
    "string": lambda a: "\n".join(a.astype(str)),
    "bytes": lambda a: a.tobytes(),
    "object": lambda a: Model([Slotted(a)]),
    "cycle": with_cycle,
    "generator": lambda a: (v for v in a),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_planted_element_is_found(compare, kind):
    rng = np.random.default_rng(list(kind.encode()))
    numbers = rng.random(SIZE) + 0.1
    planted = numbers.copy()
    planted[rng.integers(SIZE)] *= 1.01
    before, again, after = (KINDS[kind](one) for one in (numbers, numbers.copy(), planted))
    assert compare(before, again, allowed=EXACT).same
    for allowed in (DEFAULT, LOOSE):
        assert compare(before, after, allowed=allowed).differences


@pytest.mark.parametrize("seed", range(8))
def test_the_place_of_an_element_deep_in_a_large_array_is_named(compare, seed):
    rng = np.random.default_rng(seed)
    shape = [(3_000_000,), (1500, 2001), (2, 3, 400_000), (700_000, 2)][seed % 4]
    before = rng.random(shape, dtype="float32")
    after, index = np.asfortranarray(before.copy()), tuple(int(rng.integers(size)) for size in shape)
    after[index] = np.nextafter(after[index], 2)
    assert str(compare(before, after).differences[0]).startswith(f"x{list(index)} changed")


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_two_swapped_rows_are_found(compare, seed, library):
    order = list(range(20_000))
    first, second = random.Random(seed).sample(order, 2)
    order[first], order[second] = second, first
    before, after = (library({"name": [f"n{row}" for row in rows]}) for rows in (sorted(order), order))
    assert f"['name'][{min(first, second)}]" in str(compare(before, after).differences[0])


RANDOM = np.random.default_rng(0).normal(size=50_000)
TIMES = 1.7e9 + np.arange(50_000) / 7
WORDS = pd.Series(["a", "b", np.nan] * 9)


@pytest.mark.parametrize(
    ("before", "after", "accepted_by"),
    [
        (RANDOM, RANDOM.astype("float32"), [DEFAULT, LOOSE]),
        (RANDOM - RANDOM.mean(), RANDOM.astype("float32") - np.float32(RANDOM.mean()), [LOOSE]),
        (RANDOM, RANDOM * (1 + 1e-6), [LOOSE]),
        (RANDOM, RANDOM.astype("float16"), []),
        (TIMES, TIMES.astype("float32"), [LOOSE]),
        (np.array([900_000_001.0, np.nan]), np.array([900_000_001.0, np.nan], "float32"), [LOOSE]),
        (np.array([2**53 + 1]), np.array([2.0**53]), [LOOSE]),
        (np.array([1e6, 1e-9]), np.array([1e6, 2e-9]), []),
        (np.array([np.nan, np.inf]), np.array([np.nan, np.inf], "float32"), [DEFAULT, LOOSE]),
        (np.array([1e300]), np.array([np.inf], "float32"), []),
        (np.array([1.0]), np.array([np.nan]), []),
        (np.array([0.0]), np.array([-0.0]), [DEFAULT, LOOSE]),
        (np.arange(9), np.arange(9, dtype="int8"), [DEFAULT, LOOSE]),
        (np.arange(6), np.arange(6).reshape(2, 3), []),
        (np.array(5), np.array(6), []),
        (np.empty((0, 3)), np.empty((0, 3)), [EXACT, DEFAULT, LOOSE]),
        (WORDS, WORDS.astype("category"), [DEFAULT, LOOSE]),
        (pd.Series(["a", None], dtype=object), pd.Series(["a", None], dtype="category"), []),  # None → NaN
        (pd.Series([1, 2]), pd.Series([1, 2], dtype="category"), [DEFAULT, LOOSE]),
        (pd.Series([1, 2]), pd.Series([1, 2], index=[0, 1]), [EXACT, DEFAULT, LOOSE]),
        (pd.DataFrame({"a": [1], "b": [1]}), pd.DataFrame({"b": [1], "a": [1]}), []),
        (0.1, np.float32(0.1), [DEFAULT, LOOSE]),
        (1_700_000_000.5, np.float32(1_700_000_000.5), [LOOSE]),
        ([0.1] * 99, [np.float64(0.1)] * 99, [DEFAULT, LOOSE]),
        ([1] * 99, [1.0] * 99, [DEFAULT, LOOSE]),
        (float("nan"), float("nan"), [EXACT, DEFAULT, LOOSE]),
        (True, False, []),
        (TIMES[::25_201], TIMES[::25_201].astype("float32"), [LOOSE]),
        (SList(["a"]), SList(["b"]), []),
        (CompletedProcess("ls", 0, "a"), CompletedProcess("ls", 0, "b"), []),
        (*(pd.Series(pd.Categorical(["a"], list(order), ordered=True)) for order in ("ab", "ba")), []),
        (None, 0, []),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, []),
        ([{"a": 1, "b": 2}] * 99, [{"b": 2, "a": 1}] * 99, []),
        ({8, 0}, {0, 8}, [EXACT, DEFAULT, LOOSE]),
        ("10001", "10002", []),
        ("loss 0.50001", "loss 0.50002", [LOOSE]),
        (Decimal("1.10"), Decimal("1.11"), []),
        (datetime.date(2026, 1, 1), datetime.date(2026, 1, 2), []),
        (Model(threading.Lock()), Model(threading.Lock()), [EXACT, DEFAULT, LOOSE]),
    ],
)
def test_what_each_strictness_accepts(compare, before, after, accepted_by):
    verdicts = {allowed: compare(before, after, allowed=allowed) for allowed in (EXACT, DEFAULT, LOOSE)}
    assert [allowed for allowed, verdict in verdicts.items() if verdict.same] == accepted_by
    assert not any(verdict.gaps for verdict in verdicts.values())


def test_the_error_of_a_difference_is_a_tolerance_that_accepts_it(compare):
    after = RANDOM * (1 + np.linspace(0, 2e-4, len(RANDOM)))
    error = compare(RANDOM, after).error
    assert error == pytest.approx(2e-4)
    assert compare(RANDOM, after, allowed=Allowed(tolerance=error)).same


def test_a_forest_and_a_database_in_memory(compare):
    from sklearn.ensemble import RandomForestRegressor

    rows = RANDOM[:300].reshape(-1, 3)
    before, again = (RandomForestRegressor(3, random_state=0).fit(rows, rows[:, 0]) for _ in range(2))
    after = copy.deepcopy(before)
    after.estimators_[2].tree_.threshold[0] += 0.001
    assert compare(before, again, allowed=EXACT).same
    assert "x.estimators_[2].tree_.nodes['threshold'][0]" in str(compare(before, after).differences[0])
    databases = [sqlite3.connect(":memory:") for _ in range(2)]
    for number, database in enumerate(databases):
        database.executescript(f"create table t(v); insert into t values ({number})")
    assert compare(*databases).differences


class Sealed:
    __slots__ = ("closed",)

    def __init__(self, closed):
        self.closed = closed

    def __reduce_ex__(self, protocol):
        raise TypeError


class SealedFile(Sealed):
    __slots__ = ()

    def close(self):
        pass


@pytest.mark.parametrize(
    ("value", "is_proved"), [(SealedFile(True), True), (SealedFile(False), False), (Sealed(True), False)]
)
def test_of_what_cannot_be_read_only_a_closed_file_is_no_gap(tmp_path, value, is_proved):
    describer = Describer(Store(tmp_path))
    describer.describe(value)
    assert bool(describer.unreadable) != is_proved


def test_what_differs_anyway_proves_nothing_and_hides_nothing_else(compare):
    def run(noise, result):
        return {"noise": RANDOM * noise, "result": result}

    privacy.learn(inspect.getsource(run))  # as the commands do, so that these keys are shown
    assert [str(gap) for gap in compare(run(1, 5), run(2, 5), run(3, 5)).gaps] == [
        "x['noise'] differs between two runs of the same code"
    ]
    assert str(compare(run(1, 5), run(2, 6), run(3, 5)).differences[0]) == "x['result'] changed: 5 → 6"


@pytest.mark.parametrize(
    ("source", "key", "is_ignored"),
    [
        ("Trainer(model)", "eval_model_preparation_time", True),
        ("Trainer(model)", "train_runtime", True),
        ("Trainer(model)", "eval_loss", False),
        ("timetable()", "train_runtime", False),
    ],
)
def test_only_a_trainers_timings_are_ignored_in_its_history(tmp_path, source, key, is_ignored):
    store = Store(tmp_path)

    def ending_with(value):
        stored = store.put_description(Describer(store).describe([{key: value}]))
        return Trial(cells=[], store=store, variables={"log": (stored, [])}, clocks=Clocks.of([source], 0, 9))

    old = ending_with(0.0004)
    assert (not compare_trials(old, ending_with(0.0005), old, EXACT).differences) == is_ignored


def test_with_a_full_disk_a_difference_is_still_found(compare, monkeypatch):
    monkeypatch.setattr(values, "has_room", lambda *_: False)
    assert compare(RANDOM, RANDOM.copy()).same
    assert compare(RANDOM, -RANDOM).differences


@pytest.mark.parametrize("make", [lambda a: a[:, ::2].T, pd.DataFrame, lambda a: a[:4000].ravel().tolist()])
def test_describing_takes_little_memory(tmp_path, make):
    value = make(np.random.default_rng(0).random((80_000, 100)))
    tracemalloc.start()
    Describer(Store(tmp_path)).describe(value)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12 * 2**20

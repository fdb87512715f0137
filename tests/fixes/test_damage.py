import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import datasets

from jupyter_memwatch.heap.precision import PrecisionCheck
from jupyter_memwatch.messages import NotebookCell

N = 200_000


def with_value(values, index, value):
    values[index] = value
    return values


def softmax(logits):
    powers = np.exp(logits - logits.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def in_full():
    return PrecisionCheck({}, math.inf, afresh=True)


def at_a_glance():
    return PrecisionCheck({}, 0)


def digits(rng, count=1000):
    """Bytes that thin out towards a black border, as in pictures of handwriting."""
    middle = np.exp(-((np.arange(28) - 13.5) ** 2) / 30)
    inked = rng.random((count, 28, 28)) < middle * middle[:, None]
    return (rng.integers(1, 400, inked.shape).clip(max=255) * inked).reshape(count, 784).astype(float)


def centred(values):
    return values - values.mean(0)


def standardised(values):
    return centred(values) / np.where(values.std(0), values.std(0), 1)


DAMAGED = {
    "IDs": ("digits", lambda rng: np.arange(3e8, 3e8 + N)),
    "one ID among small ones": ("digits", lambda rng: with_value(np.arange(float(N)), 77_777, 2**24 + 1)),
    "timestamps at 10 Hz": ("digits", lambda rng: 1.7e9 + np.arange(N) / 10),
    "timestamps in nanoseconds": ("large", lambda rng: 1.7e18 + 1e6 * np.arange(N)),
    "hashes": ("large", lambda rng: rng.integers(0, 2**63, N).astype(float)),
    "doses": ("keys", lambda rng: rng.choice([0.1, 0.3, 2.5], N)),
    "sorted keys": ("keys", lambda rng: np.repeat(np.arange(500) / 100, N // 500)),
    "computed keys": ("keys", lambda rng: rng.choice(np.logspace(-6, -1, 9), N)),
    "balances": ("digits", lambda rng: rng.uniform(0, 1e7, N).round(2)),
    "years of timestamps": ("large", lambda rng: rng.uniform(1.4e9, 1.7e9, N)),
    "a GPS track": ("spread", lambda rng: 151.2 + np.cumsum(rng.normal(0, 1.9e-6, N))),
    "a long GPS track": ("steps", lambda rng: 151.2 + np.arange(4 * N) * 3e-6 + rng.normal(0, 1e-7, 4 * N)),
    "p-values": ("zero", lambda rng: 10 ** -rng.uniform(0, 80, N)),
    "one tiny value": ("zero", lambda rng: with_value(rng.random(N), 123_456, 1e-60)),
    "longitudes": ("digits", lambda rng: rng.uniform(-180, 180, N).round(6)),
    "longitudes with gaps filled": (
        "digits",
        lambda rng: np.where(rng.random(N) < 0.3, rng.normal(size=N), rng.uniform(-180, 180, N).round(7)),
    ),
    "longitudes, mostly unknown": (
        "digits",
        lambda rng: rng.uniform(-180, 180, N).round(6) * (rng.random(N) < 0.1),
    ),
    "six decimals, lost in the tail": ("digits", lambda rng: rng.normal(0, 4, N).round(6)),
    "a ledger over a rate": ("amounts", lambda rng: rng.uniform(-9e6, 9e6, N).round(2) / 1.0837),
    "money times many rates": (
        "amounts",
        lambda rng: rng.lognormal(10, 2, N).round(2) * rng.uniform(0.9, 1.2, N),
    ),
    "nine decimals": ("digits", lambda rng: rng.random(N).round(9)),
    "a ledger times a rate": ("digits", lambda rng: rng.normal(0, 3e5, N).round(2) * 1.0837),
    "money over a rate": ("amounts", lambda rng: rng.uniform(1e4, 9e6, N).round(2) / 1.0837),
    "probabilities near 1": ("one", lambda rng: 1 / (1 + np.exp(-rng.normal(0, 8, N)))),
    "one probability near 1": ("one", lambda rng: with_value(rng.random(N), 77_777, 1 - 1e-12)),
    "masses": ("infinite", lambda rng: 10 ** rng.uniform(25, 42, N)),
}
SAFE = {
    "uniform": lambda rng: rng.random((N // 100, 100)),
    "heavy tails": lambda rng: rng.standard_cauchy(N),
    "images": lambda rng: rng.integers(0, 256, (300, 16, 16, 3)) / 255,
    "mostly black images": lambda rng: (
        rng.integers(0, 256, (999, 784)) * (rng.random((999, 784)) < 0.01) / 255
    ),
    "one-hot": lambda rng: np.eye(10)[rng.integers(0, 10, N)],
    "softmax": lambda rng: softmax(rng.normal(0, 2, (N // 10, 10))),
    "scaled to 1": lambda rng: (X := rng.normal(size=(5000, 40))) * (1 / X.max(0)),
    "three decimals": lambda rng: rng.uniform(-180, 180, (N, 2)).round(3),
    "float32, printed": lambda rng: rng.random((5000, 40), "f4").astype(float).round(9),
    "gaps": lambda rng: with_value(with_value(rng.normal(size=N), slice(0, None, 7), np.nan), 5, np.inf),
    "constant": lambda rng: np.full(N, 0.1),
    "prices": lambda rng: rng.uniform(0, 100, N).round(2),
    "kelvin": lambda rng: rng.normal(288, 10, N),
    "a few long series": lambda rng: rng.normal(size=(3, N)),
    "two rows": lambda rng: rng.random((2, 12)),
    "one row": lambda rng: rng.random((1, 5)),
    "nothing": lambda rng: np.zeros((0, 5)),
    "flat images": lambda rng: digits(rng) / 255,
    "a few images": lambda rng: digits(rng, 20) / 255,
    "images with a white border": lambda rng: 1 - digits(rng) / 255,
    "images less their mean": lambda rng: centred(digits(rng) / 255),
    "bytes less their mean": lambda rng: centred(digits(rng)),
    "square images less their mean": lambda rng: centred(digits(rng, 300) / 255).reshape(-1, 28, 28),
    "standardised pixels": lambda rng: standardised(digits(rng)),
    "standardised images": lambda rng: (digits(rng) / 255 - 0.1307) / 0.3081,
    "many standardised images": lambda rng: np.tile(
        (digits(rng)[:, 350:414] / 255 - 0.1307) / 0.3081, (70, 1)
    ),
    "a list of pixels": lambda rng: rng.integers(0, 256, (N, 3)) / 255,
    "logs of counts": lambda rng: np.log1p(rng.poisson(0.5, (3000, 100))),
    "standardised counts and measures": lambda rng: standardised(
        np.c_[rng.poisson([0.01, 0.3, 9], (20_000, 3)), rng.random((20_000, 5))]
    ),
    "smoothed labels": lambda rng: np.eye(10)[rng.integers(0, 10, 9999)] * 0.9 + 0.01,
    "scaled counts": lambda rng: rng.poisson(3, (5000, 20)) / 13,
    "prices among measures": lambda rng: np.c_[rng.uniform(0, 100, (N, 2)).round(2), rng.random(N)],
    "embeddings": lambda rng: rng.normal(size=(500, 384)).clip(min=0),
    "log-normal": lambda rng: rng.lognormal(0, 3, (20_000, 2, 5)),
    "a line": lambda rng: np.linspace(0, 1, N),
    "a folded line": lambda rng: np.linspace(0, 1, 10 * N).reshape(-1, 100),
    "a grid": lambda rng: np.dstack(np.meshgrid(np.linspace(0, 1, 501), np.linspace(-3, 3, 400))),
}
for power in (-30, -9, -3, 4, 14, 15, 16, 18, 30):
    SAFE[f"noise of 1e{power}"] = lambda rng, power=power: rng.normal(0, 10.0**power, (4000, 3, 20))
for name in ("iris", "wine", "breast_cancer", "diabetes", "digits"):
    load = getattr(datasets, f"load_{name}")
    SAFE[f"{name} tiled"] = lambda rng, load=load: np.tile(load().data, (40, 1))
    SAFE[f"{name} standardised"] = lambda rng, load=load: standardised(load().data)
    SAFE[f"{name} tiled and standardised"] = lambda rng, load=load: standardised(np.tile(load().data, (9, 1)))


@pytest.mark.parametrize("name", DAMAGED)
def test_damage_is_found_by_the_right_test(name):
    test, make = DAMAGED[name]
    values = make(np.random.default_rng(0))
    assert in_full().array(values).failed == in_full().columns(values[:, None]).failed == {0: test}


@pytest.mark.parametrize("name", SAFE)
def test_ordinary_data_passes_in_full_and_at_a_glance(name):
    values = SAFE[name](np.random.default_rng(0))
    table = values.reshape(len(values), math.prod(values.shape[1:]))
    for check in (in_full, at_a_glance):
        assert check().array(values).failed == {}
        assert check().array(values.T).failed == {} or name in ("softmax", "smoothed labels")
        assert check().columns(table).failed == {}


def test_a_table_of_price_bands_is_keys():
    values = np.random.default_rng(0).choice(np.arange(1, 41) * 0.05 + 0.1, (5000, 100)).round(2)
    assert in_full().array(values).failed == {0: "keys"}


@pytest.mark.parametrize(
    "shape", [(3_000_000, 2), (2, 3_000_000), (300_000, 8), (2, 400_000, 3), (20_000, 8)]
)
@pytest.mark.parametrize("order", "CF")
def test_sums_fail_exactly_if_numpy_would_change_their_first_four_digits(shape, order):
    values = np.asarray(np.random.default_rng(0).normal(100.3, 0.5, shape), order=order)
    narrow = values.astype("float32")
    drift = max(abs(narrow.mean(axis) / values.mean(axis) - 1).max() for axis in range(len(shape)))
    assert not 1e-5 < drift < 5e-4  # so that the answer is clear
    assert in_full().array(values).failed == ({0: "sums"} if drift > 1e-4 else {})


@pytest.mark.parametrize("holder", ["values", "pd.DataFrame(values, copy=False)", "torch.from_numpy(values)"])
def test_a_random_value_that_would_round_to_1_stays_on_its_side(notebook, holder):
    notebook.run("import pandas as pd, torch" if "torch" in holder else "import pandas as pd")
    notebook.run(
        "values = np.random.default_rng(0).random((100_000, 4)); values[5, :3] = 1 - 2e-8, 1, 1 + 2e-8"
    )
    notebook.run(f"X = {holder}{'.clone()' * ('torch' in holder)}; del values")
    notebook.command("%memwatch float32 X")
    assert np.asarray(notebook.eval("X"))[5, :3].tolist() == [1 - 2**-24, 1, 1 + 2**-23]


@pytest.mark.parametrize(
    ("cell", "call"),
    [
        ("np.isin(X[:, 0], [0.15])", "isin"),
        ("def total():\n    return (X * 2).cumsum()", "cumsum"),
        ("np.linalg.solve(X.T @ X, X[0])", "solve"),
        ("json.dumps({'means': [X.mean()]})", "dumps"),
        ("json.dumps([float(X.mean()), X[0].tolist(), X.shape]); np.arange(len(X)).cumsum()", None),
    ],
)
def test_a_call_that_float32_would_break_is_heeded(notebook, cell, call):
    notebook.run("import json\nX = np.random.default_rng(0).random((100_000, 4))")
    notebook.advisor.later.tell([NotebookCell("later", cell, pending=True)])
    assert bool(notebook.findings()["float64:X"].fixes) == (call is None)
    if call:
        assert f"the notebook's {call}()" in notebook.refusal("%memwatch float32 X")
    notebook.command(f"%memwatch float32 X {'--force' * bool(call)}")
    assert notebook.eval("X.dtype") == "float32"


def test_a_column_that_another_frame_is_merged_on_stays(notebook):
    notebook.run("""
        import pandas as pd
        a = pd.DataFrame(np.random.default_rng(0).random((100_000, 4)), columns=list("kxyz"))
        unrelated = pd.DataFrame({"x": [0.123], "w": 1})
        some = a.iloc[:99, 1:].copy()
        b = pd.DataFrame({"k": a.k[:1000].to_numpy(copy=True), "label": 1})
    """)
    notebook.command("%memwatch float32 a")
    assert notebook.eval("[len(a.merge(b)), *map(str, a.dtypes)]") == [1000, "float64", *["float32"] * 3]


def test_the_card_shows_the_worst_change(notebook):
    notebook.run("X = np.random.default_rng(0).random(300_000); X[9] = 81.2345678 + 1e-11")
    message = notebook.findings()["float64:X"].message
    assert "A value would change by at most 0.000003, as in 81.2345678 → 81.234566." in message


def test_a_glance_sees_values_that_leave_float32s_range():
    for name in ("masses", "p-values"):
        test, make = DAMAGED[name]
        assert at_a_glance().array(make(np.random.default_rng(0))).failed == {0: test}


def test_rounded_measurements_convert_in_an_array_but_could_be_keys_in_a_frame():
    values = np.random.default_rng(0).normal(20, 1, (5000, 40)).round(1)
    assert in_full().array(values).failed == {}
    assert in_full().columns(values).failed == dict.fromkeys(range(40), "keys")


@pytest.mark.parametrize("order", "CF")
def test_one_column_among_many(order):
    table = np.asarray(np.random.default_rng(0).random((5000, 600)), order=order)
    table[:, 555] = np.arange(3e8, 3e8 + 5000)
    assert in_full().columns(table).failed == {555: "digits"}
    assert in_full().array(table).reason.startswith("in column 555, some values would lose digits")


def test_a_row_fails_the_columns_that_it_spoils():
    table = np.random.default_rng(0).random((5000, 6))
    table[1234] = [0.1, 2.5, 0.3, np.nan, 0.1, 2.5]
    verdict = in_full().columns(table)
    assert verdict.failed == dict.fromkeys([0, 2, 4], "keys")
    assert verdict.reason.startswith("in row 1234, ")


def test_keys_are_found_beside_one_hot_features():
    rng = np.random.default_rng(0)
    values = np.c_[rng.random((5000, 30)), np.eye(20)[rng.integers(0, 20, 5000)]]
    assert not in_full().array(values).failed
    values[:, 3] = rng.integers(1, 300, 5000) / 100
    assert in_full().array(values).reason.startswith("in column 3, the values look like keys")


def test_keys_are_found_among_pixels():
    rng = np.random.default_rng(0)
    table = np.c_[digits(rng) / 255, rng.choice([0.1, 0.3, 2.5], 1000)]
    assert in_full().columns(table).failed == at_a_glance().columns(table).failed == {784: "keys"}


@pytest.mark.parametrize("planted", [3e8 + np.arange(3000), np.arange(3000) % 200 / 7 + 1])
def test_a_line_across_many_arrays(planted):
    values = np.random.default_rng(0).random((3000, 4, 9))
    assert not in_full().stacked(list(values)).failed
    values[:, 2, 7] = planted
    verdict = in_full().stacked(list(values))
    assert verdict == in_full().array(values)
    assert verdict.reason.startswith("along [:, 2, 7], ")


@pytest.mark.parametrize("shape", [(200, 20_000), (3, 1_500_000), (40, 100, 1000)])
def test_the_working_space_is_small(shape):
    values = np.random.default_rng(0).random(shape)
    tracemalloc.start()
    try:
        assert not in_full().array(values).failed
        assert not in_full().stacked(list(values)).failed
        assert tracemalloc.get_traced_memory()[1] < values.nbytes / 6
    finally:
        tracemalloc.stop()


@given(st.lists(st.integers(1, 60), max_size=4), st.randoms())
def test_the_largest_error_is_exact_for_any_strides(shape, random):
    values = np.random.default_rng(0).normal(size=shape[:3] + [2] * len(shape[3:]))
    values = values.transpose(random.sample(range(values.ndim), values.ndim))
    values = values[:: random.choice([1, 2, -1])] if shape else values
    assert in_full().array(values).worst_if_forced.change == abs(values - values.astype("float32")).max()


def test_a_glance_does_not_overturn_a_full_verdict():
    values, memory = DAMAGED["one tiny value"][1](np.random.default_rng(0)), {}
    assert not PrecisionCheck(memory, 0).array(values).failed
    assert PrecisionCheck(memory, 1).array(values).failed
    assert PrecisionCheck(memory, 0).array(values).failed

"""Each guess is applied to a small program, which must then run and give the same values."""

import ast
import copy
import random
import re
from dataclasses import replace
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from jupyter_memwatch.mistakes import propose
from jupyter_memwatch.mistakes.base import Safety, edited
from jupyter_memwatch.mistakes.example import TABLE, Example, array, large
from jupyter_memwatch.peaks.sizes import outline
from jupyter_memwatch.peaks.steps import ARRAY
from jupyter_memwatch.plan.cards import explain
from tests.mistakes.records import RISE, recorded

_rng = np.random.default_rng(0)
DATA = {
    "P": _rng.random((130, 3)),
    "Q": _rng.random((110, 3)),
    "w": _rng.random(110),
    "v": _rng.random(130),
    "pixels": _rng.integers(0, 255, (130, 4), dtype="uint8"),
    "paths": list(range(120)),
}
HELPERS = {
    "np": np,
    "pd": pd,
    "cdist": cdist,
    "StringIO": StringIO,
    "both": lambda rows: (rows.max(1), rows.min(1)),
    "spectrum": lambda rows: (np.arange(3), np.tile(rows, 5)),
    "frames": lambda values: np.ones((7, len(values) // 2)),
    "read": lambda n: np.full((2, 3), n),
    "display": lambda _: None,
}


def run(source):
    exec(source, namespace := HELPERS | copy.deepcopy(DATA))
    return {
        name: one
        for name, one in namespace.items()
        if isinstance(one, np.ndarray | np.number | float | list | pd.Series)
    }


def guesses(source, large=()):
    """Return each guess, and the program with it. The variables in `large` are said to hold the rise."""
    values = {name: value for name, one in run(source).items() if (value := outline(name, one))}
    values |= {name: outline(name, one) for name, one in DATA.items()}
    values |= {
        name: replace(values[name], bytes=RISE // (4 if name == "out" else 1), item_type="numpy.ndarray")
        for name in large
    }
    call = "numpy.stack" * ("stack(" in source)
    evidence = recorded(Example(source, "", call, **values))[0]
    cells = [cell.text for cell in evidence.script.cells]
    return [(one, edited(cells, [one])[1]) for one in propose(evidence) if one.safety is Safety.GUESS]


def assert_same(source, changed):
    before, after = run(source), run(changed)
    assert "out" in after, changed
    for name in before.keys() & after.keys():
        np.testing.assert_allclose(after[name], before[name], rtol=1e-12, strict=True, err_msg=changed)


@pytest.mark.parametrize(
    ("kind", "source", "large"),
    [
        ("blocks", "out = ((P[:, None] - Q) ** 2).sum(-1).argmin(1)", ""),
        ("blocks", "out = ((P[:, None] - P[None]) ** 2).sum(-1).min(0)", ""),
        ("blocks", "out = np.exp(P @ Q.T) @ w", ""),
        ("blocks", "out = np.mean(np.abs(v[:, None] - w))", ""),
        ("blocks", "out = (P - P.mean(0)).max(axis=1)", ""),
        ("blocks", "é = 1; n = 2\nout = (  # peak\n    np.abs(P[:, None] - Q)\n    .sum(2)\n).max()", ""),
        (
            "blocks",
            "D = cdist(P, Q)  # peak\nn = D.shape\nout = D.argmin(1)\nlow = D.min(1)\ntotal = D.sum()",
            "D",
        ),
        ("blocks", "d = P[:, None] - Q  # peak\nd = d ** 2\nd = d.sum(-1)\nout = np.sort(d)[:, :2]", "d"),
        ("blocks", "a = P[:, None] - Q  # peak\nb = np.abs(a).sum(2)\ndel a\nout = 1 + b.mean(0).sum()", "b"),
        ("blocks", "x = pixels.astype(float)\nout = (x - 1) / (x + 1)", "out"),
        ("blocks", "out = (pixels > 3) & (pixels < 99)", "out"),
        ("blocks", "D = cdist(P, Q)  # peak\nout = float(f'{(D > 0.5).mean():.3f}')", "D"),
        ("blocks", "out = (P[:, None] - Q).mean(axis=(1, -1))", ""),
        ("blocks", "out, low = both(P)", ""),
        ("blocks", "edges, S = spectrum(P)  # peak\nout = S.mean(axis=1) + edges[0]", "S"),
        (
            "blocks",
            "g = np.random.default_rng(1)\nZ = g.random((130, 9))  # peak\nout = Z.cumsum(axis=1)[:, -1]",
            "Z",
        ),
        (
            "lazy",
            "rows = [read(p) for p in paths]  # peak\nn = len(rows)\nout = np.mean(rows, axis=0) + n",
            "rows",
        ),
        ("lazy", "rows = dict(enumerate(P))  # peak\nout = [r.sum() for r in rows.values()]", ""),
        ("lazy", "D = cdist(P, Q)  # peak\nout = D[-1] + D[3:5, :].sum()", "D"),
        ("lazy", "rows = [read(p) for p in paths]  # peak\nout = [r.sum() for r in rows]", "rows"),
        (
            "lazy",
            "rows = []\nfor p in paths:  # peak\n  if p % 2:\n    rows.append(read(p))\nout = sum(rows)",
            "rows",
        ),
        ("fill", "rows = []\nfor p in paths:\n    rows.append(read(p))\nout = np.stack(rows)", "rows"),
        ("fill", "rows = [read(p) * 2 for p in paths]\nout = np.stack(rows)", "rows"),
        ("view", "out = np.stack([P[t : t + 7] for t in range(3, len(P) - 7, 2)])", ""),
        (
            "view",
            "xs = []\nfor t in range(9, len(P)):\n    xs.append(P[t - 9 : t, 1])\nout = np.stack(xs)",
            "",
        ),
        ("view", "k = 4\nout = np.stack([v[t - (k + 1) : t] for t in range(8, 99)])", ""),
    ],
)
def test_the_guess_keeps_the_values(kind, source, large):
    found = guesses(source, large.split())
    assert kind in [one.kind for one, _ in found]
    for _, changed in found:
        assert_same(source, changed)


@pytest.mark.parametrize(
    "source",
    [
        "D = cdist(P, Q)  # peak\nout = (D / D.std()).max(1)",  # needs all of D
        "D = cdist(P, Q)  # peak\nD[0] = 0\nout = D.max(1)",
        "D = cdist(P, Q)  # peak\nD += 1\nout = D.max(1)",
        "D = cdist(P, Q)  # peak\nP = P * 2\nout = D.max(1)",
        "D = cdist(P, Q)  # peak\nout = D.max(1)\ndef later():\n    return D",
        "D = cdist(P, Q)  # peak\nout = [D[:, k].max() for k in range(3)]",
    ],
)
def test_a_value_that_is_needed_whole_stays_whole(source):
    assert all("is never whole" not in one.text for one, _ in guesses(source, ["D"]))


def test_a_statistic_of_all_rows_is_never_taken_from_a_block():
    """Every block of this image has the same maximum, so no run on it could tell."""
    ((_, changed),) = guesses("out = (pixels / pixels.max()).sum(1)")
    assert "/ pixels.max()" in changed


PAIRS = [
    "P[:, None] - Q",
    "P[:, None, :] * Q[None]",
    "cdist(P, Q)",
    "P @ Q.T",
    "v.reshape(-1, 1) + w",
    "np.outer(v, w)",
]
STEPS = [
    "np.abs({})",
    "({}) ** 2",
    "-({})",
    "({}).T",
    "np.where(({0}) > 0.3, {0}, 0)",
    "({}).astype(float)",
    "np.sort({})",
]
ENDS = [
    "({}).sum()",
    "({}).mean()",
    "np.max({}, axis=0)",
    "({}).min(1)",
    "({}).mean(-1)",
    "({}).argmax(0)",
    "np.median({}, 1)",
]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.sampled_from(PAIRS),
    st.lists(st.tuples(st.sampled_from(STEPS), st.booleans()), max_size=3),
    st.sampled_from(ENDS),
)
def test_any_chain_in_blocks_gives_the_same(value, steps, end):
    lines = []
    for step, is_named in steps:
        if is_named:
            lines.append(f"a{len(lines)} = {value}")
            value = f"a{len(lines) - 1}"
        value = step.format(value)
    lines.append(f"out = {end.format(value)}")
    source = "\n".join([f"{lines[0]}  # peak", *lines[1:]])
    found = guesses(source, [f"a{at}" for at in range(len(lines) - 1)])
    assert found or "cdist" in source or "sort" in source or lines[1:]
    for _, changed in found:
        assert_same(source, changed)


REPORTS = sorted((Path(__file__).parents[2] / "benchmarks/reports/tuned").glob("*.py"))
KINDS = [
    array(5000),
    array(5000, 5000),
    array(5000, 9),
    TABLE,
    large("list", length=5000, item_type=ARRAY, bytes=RISE),
]


def try_each_line(source, seed):
    """Call each line the peak, with any data under the names. Return the suggestions that were written."""
    choose, lines, count = random.Random(seed).choice, source.splitlines(), 0
    tree = ast.parse(source)
    names = sorted(
        {one.id for one in ast.walk(tree) if isinstance(one, ast.Name) and isinstance(one.ctx, ast.Store)}
    )
    for number in {
        one.end_lineno for one in ast.walk(tree) if isinstance(one, ast.Assign | ast.Expr | ast.Return)
    }:
        marked = "\n".join(line + "  # peak" * (at == number) for at, line in enumerate(lines, 1))
        call = choose(["", "numpy.array", "pandas.concat"])
        evidence, step, _ = recorded(Example(marked, "", call, **{name: choose(KINDS) for name in names}))
        explain(evidence, step, {}, knows_later_cells=True)
        for one in propose(evidence):
            ast.parse("\n".join(edited([cell.text for cell in evidence.script.cells], [one])))
            count += one.safety is Safety.GUESS
    return count


@pytest.mark.thorough
def test_any_line_of_any_report_gets_only_valid_code():
    assert sum(try_each_line(path.read_text(), seed=0) for path in REPORTS) > 50


@pytest.mark.parametrize(
    ("source", "large"),
    [
        ("def prep(a):\n    return a / a.max()\nout = prep(pixels)", "out"),
        ("s = pd.Series(v)\nout = (s ** 2).mean()", ""),
        ("out = (v[:, None] * w).sum(initial=5)", ""),
        ("B = paths[:]  # peak\nB[0] = 0\nout = sum(paths)", "B"),
        ("k = np.arange(9)\nD = P @ Q.T  # peak\nout = D[k, k]", "D"),
        ("D = P @ Q.T  # peak\nout = D[()]", "D"),
        ("D = P @ Q.T  # peak\nr = D[3]\nr[r > 9] = 0\nout = D[3].sum()", "D"),
        (
            "with StringIO('ab') as f:\n    rows = [c for c in f]  # peak\nout = [len(r) for r in rows]",
            "rows",
        ),
        ("out = np.stack([v[t : t + 7] for t in range(99)])  # peak\nv[v < 0] = 0", ""),
        ("out = np.stack([v[t : t + 7] for t in range(99)])  # peak\nout -= 1", ""),
    ],
)
def test_no_guess_that_other_data_would_silently_break(source, large):
    for one, changed in guesses(source, large.split()):
        assert one.kind == "blocks", changed
        assert not re.search(r"prep\(pixels\[|\(s\[i|initial=5\) for", changed), changed
        assert_same(source, changed)


def test_a_filled_array_refuses_an_odd_item_as_stack_did():
    source = "rows = [read(p) for p in paths]\nout = np.stack(rows)"
    [changed] = [code for one, code in guesses(source, ["rows"]) if one.kind == "fill"]
    with pytest.raises(ValueError, match="shape"):
        run(changed.replace("read(p)", "read(p)[:, : 3 - 2 * bool(p)]"))


def test_no_array_is_made_to_fill_if_the_result_has_other_rows_than_the_data():
    source = "out = np.abs(frames(v))  # peak"
    assert not any("np.empty" in changed for _, changed in guesses(source, ["out"]))
    assert any("np.empty" in changed for _, changed in guesses("out = np.exp(P @ Q.T)  # peak", ["out"]))

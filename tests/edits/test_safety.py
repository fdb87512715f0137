"""Which edits are proposed, and at what safety, for code that is or nearly is safe to edit."""

import numpy as np
import pandas as pd
import pytest

from jupyter_memwatch.mistakes import propose
from jupyter_memwatch.mistakes.base import Safety
from jupyter_memwatch.mistakes.base import edited as applied
from jupyter_memwatch.plan.choice import choose
from jupyter_memwatch.plan.forecast import forecast
from tests.edits.conftest import STEADY
from tests.edits.recording import Recording
from tests.support.kernel import MB

pytestmark = pytest.mark.thorough

EXACT, RUN_ALL, UNSURE, CHANGES_VALUES, *_ = Safety

START = "import numpy as np, pandas as pd\nrng = np.random.default_rng(0)"
NEW = "A = rng.random((1200, 1000))"
LARGER = "A = rng.random((5000, 1000))"  # a peak inside a function is only seen from this size
CALLS = "for _ in range(200): f(A)"  # one call can end between two looks
USE = "n = float(A.sum())"
END = ("later = np.ones(1_500_000).sum()", "done = 1")  # the last two cells' results are never deleted
PIXELS = "A = rng.integers(0, 256, (1200, 1000), dtype='uint8')"
SPLIT = "from sklearn.model_selection import train_test_split"
READ = "df = pd.read_csv('shop.csv')"
FILES = {
    "tools.py": "def tidy(x): pass\nif __name__ == '__main__': pass",
    "caches.py": "import weakref\nrecent = weakref.WeakValueDictionary()",
    "peeks.py": "import sys\ndef peek(name): return getattr(sys.modules['__main__'], name)",
}


def function(*lines):
    return "def f(p):\n" + "".join(f"    {line}\n" for line in lines) + "    return float(np.sum(x))"


# For each kind: what the summary says, and the cases. A safety of None means that it is not proposed.
DELETE = {
    "made in the same cell": (EXACT, f"{NEW}\n{USE}"),
    "made in an earlier cell": (RUN_ALL, NEW, USE),
    "the del lands in the next cell": (RUN_ALL, f"{NEW}\nA.shape"),
    "bound in only one branch of its cell": (RUN_ALL, NEW, f"if rng is None:\n    {NEW}\n{USE}"),
    "a function reads it": (None, f"{NEW}\ndef row(i): return A[i, 0]\nn = row(0)"),
    "the user's module": (UNSURE, "import tools", f"{NEW}\n{USE}"),
    "the user's module reads the notebook": (None, "import peeks", f"{NEW}\n{USE}"),
    "a query in plain text": (EXACT, f"{NEW}\n{USE}", "q = pd.DataFrame({'v': [1]}).query('v > 0')"),
    "a computed query": (UNSURE, f"{NEW}\n{USE}", "q = pd.DataFrame({'v': [1]}).query(f'v > {n}')"),
    "a weak reference in another file": (None, "import caches", f"{NEW}\ncaches.recent['k'] = A"),
    "a temporary file in a list": (
        None,
        "import tempfile",
        "A = [rng.random(1_200_000), tempfile.NamedTemporaryFile()]\nn = len(A)",
    ),
    "a memory map in a list": (
        None,
        "A = [rng.random(1_200_000), np.memmap('m', mode='w+', shape=9)[:3]]\nn = len(A)",
    ),
    "a frame": (EXACT, "A = pd.DataFrame(rng.random((1200, 1000)))\nn = len(A)"),
}
DISPLAY = {
    "plain": (EXACT, "rng.random(1_200_000)", "parts = 'a_b'.split('_')"),
    "history in a shell line": (None, "rng.random(1_200_000)", "if 0:\n    !echo {_2}"),
    "history in a lambda": (None, "rng.random(1_200_000)", "last = lambda: Out[2]"),
    "a star import": (None, "from math import *", "rng.random(1_200_000)"),
    "another display": (None, "def show():\n    global display\n    display = 1", "rng.random(1_200_000)"),
}
IN_PLACE = {
    "made in the same cell": (EXACT, f"{NEW}\nA = A - A.mean(0)"),
    "moved within a cell": (EXACT, f"{NEW}\nB = np.sqrt(A)"),
    "made in an earlier cell": (RUN_ALL, NEW, "B = A - 1"),
    "made by a function": (UNSURE, "def load(): return rng.random(1_200_000)", "A = load()\nA = A * 2"),
    "other data may be integers": (UNSURE, "raw = rng.random(1_200_000)", "A = np.array(raw)\nA = A / 2"),
    "an operand of unknown type": (UNSURE, f"w = np.ones(1000)\n{NEW}\nA = A * w"),
    "a copy on this data only": (
        None,
        "raw = np.ones(1_200_000, 'int8')\nA = np.asarray(raw, float)\nA = A * 2",
    ),
    "shared on other data": (None, f"{NEW}\nif A.sum() < 0:\n    kept = A\nt = A.copy()\nA = A * 2"),
    "complex on the way": (None, f"w = np.ones(1000) * 1j\n{NEW}\nB = np.abs(A * w)"),
    "another order": (None, "W = np.ones((1200, 1000))\nA = rng.random((1200, 1000)).copy('F')\nA = A * W"),
    "fits only a square": (UNSURE, "A = rng.random((1100, 1100))\nA = A - A.mean(1)"),
    "np is not numpy": (None, f"{NEW}\nnumpy = np\nnp = numpy\nA = np.sqrt(A)"),
    "a function's own array": (
        EXACT,
        function("x = rng.random((5000, p))", "x = np.sqrt(x * 2)"),
        CALLS.replace("A", "1000"),
    ),
    "what callers pass": (UNSURE, LARGER, function("x = p / 2", "x = x - x.mean()"), CALLS),
    "a caller may pass a number": (None, LARGER, function("x = p / 2", "x = np.sqrt(x * 2)"), CALLS),
}
COPY = {
    "rows, in the same cell": (EXACT, f"{NEW}\ntop = A[:5]"),
    "rows of an earlier cell's array": (RUN_ALL, NEW, "top = A[:5]"),
    "columns, which are laid out afresh": (UNSURE, f"{NEW}\ntop = A[:, :5]"),
}
SCALE_LATER = {
    "scikit-learn's split": (UNSURE, SPLIT, PIXELS, "A = A / 255", "a, b = train_test_split(A)"),
    "the user's split": (
        None,
        "def train_test_split(x): return x[:9] + 0, x[9:] + 0",
        PIXELS,
        "A = A / 255",
        "a, b = train_test_split(A)",
    ),
    "a rerun would scale twice": (None, SPLIT, PIXELS, "A = A / 255", "A, b = train_test_split(A)"),
}
FLOAT32 = {
    "measurements": (CHANGES_VALUES, NEW),
    "missing so far": (None, "A = np.full(1_200_000, np.nan)"),
    "written afterwards": (None, NEW, "A[0] = 1.7e9"),
    "centred afterwards": (CHANGES_VALUES, NEW, "A -= A.mean()"),
    "whole numbers": (None, "A = np.arange(1_200_000).astype(float)"),
    "a column of keys": (None, "A = np.column_stack([np.arange(12_000), rng.random((12_000, 99))])"),
    "means down many rows": (None, "A = rng.random((1_100_000, 2))", "m = A.mean(axis=0)"),
}
FLOAT32_LOCAL = {
    "one caller": (CHANGES_VALUES, LARGER, function("x = p / 2", "x = np.abs(x) + x"), CALLS),
    "other callers": (None, LARGER, function("x = p / 2", "x = np.abs(x) + x"), f"{CALLS}, f(1j)"),
}
CATEGORY = {
    "compared and counted": (
        CHANGES_VALUES,
        READ,
        "near = df[df.town == 'Ely'].copy()\nprint(near.town.nunique())",
    ),
    "filled": (None, READ, "t = df['town'].fillna('none')"),
    "grouped": (None, READ, "m = df.groupby('town').size()"),
    "counted after a filter": (None, READ, "near = df[df.x0 > 0.5]\nc = near.town.value_counts()"),
    "passed on": (None, READ, "d = pd.get_dummies(df.head())"),
}
TABLES = {
    ("del", "Delete A "): DELETE,
    ("display", ""): DISPLAY,
    ("in-place", ""): IN_PLACE,
    ("copy", ""): COPY,
    ("scale-later", ""): SCALE_LATER,
    ("float32", ""): FLOAT32,
    ("float32", "Make x"): FLOAT32_LOCAL,
    ("dtype", "category"): CATEGORY,
}
CASES = [
    pytest.param(kind, says, safety, cells, id=f"{kind}: {name}")
    for (kind, says), table in TABLES.items()
    for name, (safety, *cells) in table.items()
]


@pytest.fixture(scope="module")
def recording(start_shared_kernel):
    kernel = start_shared_kernel("import pandas, sklearn.model_selection", env=STEADY)
    for name, text in FILES.items():
        (kernel.folder / name).write_text(text)
    rng, count = np.random.default_rng(0), 120_000
    rows = pd.DataFrame(rng.normal(size=(count, 3)).round(6)).add_prefix("x")
    rows = rows.assign(
        ref=np.nan, whole=rng.integers(0, 900, count) * 1.0, town=rng.choice(["Ely", "Rye"], count)
    )
    rows.assign(a=1, b=2, c=3, d=4).to_csv(kernel.folder / "shop.csv", index=False)
    kernel.run("__import__('gc').freeze()")  # so that clearing it between cases is quick
    return Recording(kernel)


@pytest.fixture
def record(recording, monkeypatch):
    monkeypatch.chdir(recording.kernel.folder)
    return lambda *cells: recording.run([START, *cells, *END])[1]


def edited(evidence, edits):
    return "\n".join(applied([cell.text for cell in evidence.script.cells], edits))


def of_kind(evidence, kind):
    return [edit for edit in propose(evidence) if edit.kind == kind]


@pytest.mark.parametrize(("kind", "says", "safety", "cells"), CASES)
def test_the_safest_edit_of_a_kind(record, kind, says, safety, cells):
    edits = [edit for edit in of_kind(record(*cells), kind) if says in edit.text]
    assert min((edit.safety for edit in edits), default=None) is safety


def test_scaling_later_leaves_no_name_unscaled(record):
    evidence = record(SPLIT, PIXELS, "A = A / 255", "a, b = train_test_split(A)")
    for edit in of_kind(evidence, "scale-later"):
        assert "train_test_split(A)\ndel A\n" in edited(evidence, [edit])


@pytest.mark.parametrize(
    "line",
    [
        "kept.append(A / 255 if len(A) else np.zeros(9))",
        "kept.append(A / 255); len(A) or kept.append(np.zeros(9))",
        "kept.append(A / 255); spare = lambda: np.zeros(9)",
        "kept.append(A / 255)\n    if not len(A): kept.append(np.zeros(9))",
    ],
)
def test_what_may_not_be_evaluated_is_not_edited(record, line):
    evidence = record(PIXELS, f"kept = []\nfor i in range(2):\n    {line}")
    assert all("np.zeros(9)" in edited(evidence, [edit]) for edit in of_kind(evidence, "float32"))


def test_a_numpy_scalar_brings_float64_back(record):
    evidence = record("A = np.linspace(0, 1, 2_500_000)", "B = A / np.sqrt(2)")
    edit = next(edit for edit in of_kind(evidence, "float32") if edit.text == "Make A float32")
    assert max(forecast(evidence, [])) - max(forecast(evidence, [edit])) == pytest.approx(10 * MB, rel=0.2)


@pytest.mark.parametrize(
    ("cells", "writes"),
    [
        ([READ], "read_csv('shop.csv', dtype={"),
        (["def read_csv(path): return pd.read_csv(path)", "df = read_csv('shop.csv')"], "').astype({"),
    ],
)
def test_only_fractions_are_narrowed_and_only_pandas_gets_a_dtype(record, cells, writes):
    evidence = record(*cells, "sizes = df.groupby('town').size()")
    (edit,) = of_kind(evidence, "dtype")
    assert writes + '"x0": "float32", "x1": "float32", "x2": "float32"})' in edited(evidence, [edit])


def test_no_edit_narrows_integers(record):
    evidence = record("df = pd.DataFrame({'age': np.arange(2_500_000) % 90, 'year': 2020, 'id': 2**40})")
    assert not of_kind(evidence, "dtype")


def test_exact_edits_come_first_though_others_save_more(record):
    cells = ["B = rng.random(8_000_000)", "m = float(B.sum())", f"{LARGER}\n{USE}"]
    evidence = record(*cells, "top = np.ones(15_000_000, 'int64').sum()")
    chosen = choose(evidence, [edit for edit in propose(evidence) if edit.safety < CHANGES_VALUES])
    assert [(edit.text[:8], edit.safety) for edit in chosen] == [
        ("Delete A", EXACT),
        ("Delete B", RUN_ALL),
    ]

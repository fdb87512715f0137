"""Ways in which a fix could lose data, raise memory or mislead, each in a real kernel."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from tests.fixes.kernels import click, finding, refusal, settle
from tests.support.kernel import MB

PRELUDE = "import gc, os, weakref, numpy as np, pandas as pd\nrng = np.random.default_rng(0)"
RAW = "raw = rng.random(6_000_000, dtype='f4')"


@pytest.fixture(scope="module")
def shared(start_shared_kernel):
    return start_shared_kernel(f"%memwatch on\n{PRELUDE}\nimport torch, polars\ngc.collect(); gc.freeze()")


@pytest.fixture
def nb(shared):
    shared.run(f"%reset -f\n%memwatch free\n{PRELUDE}")
    return shared


@pytest.fixture
def fresh(kernel):
    """Earlier tests' functions and cells would count as later use."""
    kernel.run("%memwatch on\nimport numpy as np\nrng = np.random.default_rng(0)")
    return kernel


def save_notebook(kernel, *sources):
    cells = [{"cell_type": "code", "id": f"c{at}", "source": [text]} for at, text in enumerate(sources)]
    (kernel.folder / "notebook.ipynb").write_text(json.dumps({"cells": cells}), encoding="utf-8-sig")


@pytest.mark.parametrize("saved", ["X", "np.ones((2000, 2000))", "np.ones(3)"])
def test_saving_over_a_spilled_file_reaches_nothing(nb, saved):
    nb.run("X = rng.random((2000, 2000)); total = X.sum()")
    path = re.search(r"to (\S+\.npy)", nb.run("%memwatch spill X").text)[1]
    assert np.load(path).sum() == nb.eval("total")
    nb.run(f"np.save({path!r}, {saved})")
    assert nb.eval("bool(X.sum() == total)")
    assert np.load(path).sum() == nb.eval(f"float({saved}.sum())")


def test_workers_get_the_values_of_a_spilled_array_and_not_a_files(nb):
    nb.run("X = np.ones((2000, 2000))\n%memwatch spill X\nX[0, 0] = 5")
    nb.run("import joblib; got = joblib.Parallel(2, 'multiprocessing')([joblib.delayed(np.sum)(X)])")
    assert nb.eval("float(got[0])") == 4_000_004


def test_the_code_of_a_spill_saves_the_fresh_data_and_can_run_twice(nb):
    nb.run(RAW, cell_id="make")
    nb.run("X = raw * 2")
    outcome = click(nb, {"fixes": finding(nb, "leftover", "raw")["fixes"][1:]}, 24)
    assert outcome["after_cell"] == "make"
    nb.run("raw = np.asfortranarray(np.arange(12_000_000).reshape(-1, 4))")
    before = nb.rss()
    nb.run(outcome["code"])
    assert before - nb.rss() > 80 * MB
    nb.run(outcome["code"])
    assert nb.eval("np.array_equal(raw, np.arange(12_000_000).reshape(-1, 4))")


def test_a_file_that_the_first_release_spilled_still_loads(nb):
    """With the line of code that the release gave for it."""
    path = str(Path(__file__).parents[1] / "samples" / "spilled.npy")
    nb.run(f'X = np.load({path!r}, mmap_mode="c")')
    assert nb.eval("np.array_equal(X, np.arange(2000.0).reshape(-1, 10).T)")


@pytest.mark.parametrize(
    "holder",
    [
        "import ctypes; p = X.ctypes.data_as(ctypes.POINTER(ctypes.c_double))",
        "p = np.ctypeslib.as_ctypes(X)",
        "import threading\nclass Job(threading.Thread): pass\np = Job(); p.data = X",
        "import http.cookies; p = http.cookies.Morsel(); dict.__setitem__(p, 'path', X)",
    ],
)
@pytest.mark.parametrize("fix", ["float32", "spill"])
def test_only_holders_known_to_follow_are_changed(nb, holder, fix):
    nb.run(f"X = rng.random((2000, 2000)); at = X.ctypes.data\n{holder}")
    assert re.search(r"\bp\b", refusal(nb, f"%memwatch {fix} X"))
    assert nb.eval("X.ctypes.data == at")
    assert finding(nb, "float64", "X")["fixes"] == []


def test_a_users_own_data_set_follows(nb):
    nb.run("import torch\nclass Rows(torch.utils.data.Dataset): pass\nrows = Rows()")
    nb.run("rows.X = rng.random((4000, 2000))")
    click(nb, finding(nb, "float64", "rows.X"), 32)


@pytest.mark.parametrize(
    ("holder", "named"),
    [
        ("cache = weakref.WeakValueDictionary(a=part)", "cache"),
        ("weakref.finalize(part, fired.append, 1);", "weakref.finalize"),
        ("ref = weakref.ref(part.base)", "ref"),
    ],
)
@pytest.mark.parametrize("fix", ["float32", "spill", "compact"])
def test_weak_holders_are_named_and_kept(nb, holder, named, fix):
    nb.run(f"fired = []; part = rng.random(4_000_000)[:1_000_000]; at = part.ctypes.data\n{holder}")
    assert re.search(f"a weak reference to it would die, in .*{named}", refusal(nb, f"%memwatch {fix} part"))
    assert nb.eval("[part.ctypes.data == at, fired, len(globals().get('cache', 'a'))]") == [True, [], 1]


def test_no_fix_for_a_part_of_a_model(nb):
    nb.run("""
        import torch
        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("b", torch.rand(2000, 2000, dtype=torch.float64))
                self.last = torch.nn.Linear(2000, 2).double()
            def forward(self, x):
                return self.last(x @ self.b)
        net = Net()
    """)
    assert nb.findings("float64") == []
    assert "net (Net) holds it too" in refusal(nb, "%memwatch float32 net._buffers['b']")
    nb.run("net(torch.rand(2, 2000, dtype=torch.float64));")


@pytest.mark.parametrize("line", ["free a# keep b", "free a #keep, b", "free a,# keep b", "free a# 'b"])
def test_a_comments_words_are_no_names(nb, line):
    nb.run(f"a = b = keep = 1\n%memwatch {line}")
    assert nb.eval("[name for name in ('a', 'b', 'keep') if name in globals()]") == ["b", "keep"]


def test_a_square_matrix_gets_a_word_on_conditioning(nb):
    assert "ill-conditioned" in nb.run("A = rng.random((900, 900))\n%memwatch float32 A").text
    assert "ill-conditioned" not in nb.run("A = rng.random((900, 90))\n%memwatch float32 A").text


def test_what_is_still_needed_is_no_leftover(fresh):
    (fresh.folder / "helpers.py").write_text("def show(): return by_function.mean()")
    names = ["by_function", "by_sql", "by_file", "X_te", "Xval", "latest"]
    fresh.run("%run -i helpers.py\nimport pandas as pd")
    fresh.run("\n".join(RAW.replace("raw", name) for name in names))
    fresh.run("df = pd.DataFrame(rng.random((1_000_000, 8), dtype='f4'), columns=list('abcdefgy'))")
    fresh.run("query = 'SELECT avg(a) FROM by_sql'")
    fresh.run("\n".join(f"made{at} = {name} * 2" for at, name in enumerate(names)))
    fresh.run("features = df.drop(columns='y').copy()")
    fresh.run(RAW, cell_id="load")
    fresh.run(f"# {RAW}  # slow, and loaded already\nprint('ready')", cell_id="load")

    assert {found["names"][0] for found in fresh.findings("leftover")} == {"by_file", "latest"}
    stale = finding(fresh, "leftover", "by_file")
    save_notebook(fresh, "print(by_file.mean())", "%memwatch why latest")
    assert not fresh.click(stale["fixes"][0])["ok"]
    [found] = fresh.findings("leftover")
    assert (found["names"], found["fixes"][0]["label"]) == (["latest"], "Delete")

    save_notebook(fresh, "for name in NAMES: plot(globals()[name])")
    assert fresh.findings("leftover") == []


def test_a_cell_of_the_file_that_has_run_protects_no_more(fresh):
    cells = [RAW, "X = raw * 2", "Y = raw * 3"]
    save_notebook(fresh, *cells)
    for text in cells:
        assert fresh.findings("leftover") == []
        fresh.run(text)
    assert finding(fresh, "leftover", "raw")["message"].endswith("to make Y.")


def test_a_leftover_names_what_was_made_from_it(fresh):
    for text in (RAW, "b = raw + 1", "c = b * 2"):
        fresh.run(text)
    assert finding(fresh, "leftover", "raw")["message"].endswith("to make b.")


def test_dropping_outputs_leaves_a_traceback_that_holds_no_data(nb):
    nb.run("rng.random(10_000_000)")
    found = finding(nb, "hidden")
    nb.run("1 / 0", check=False)
    assert "%debug" not in click(nb, found, 80)["message"]
    assert nb.eval("type(__import__('sys').last_value).__name__") == "ZeroDivisionError"


def test_a_fix_succeeds_after_a_cuda_error(nb):
    nb.run("""
        import torch
        from unittest import mock
        X = rng.random(4_000_000)
        broken = mock.Mock(side_effect=RuntimeError("CUDA error: device-side assert triggered"))
        with mock.patch.multiple(torch.cuda, is_initialized=lambda: True, empty_cache=broken):
            %memwatch float32 X
    """)
    assert nb.eval("[str(X.dtype), broken.called]") == ["float32", True]


@pytest.mark.parametrize(
    ("code", "joined"),
    [
        ("v = [rng.random(64) for _ in range(200_000)]", "v = np.stack(v)"),
        ("v = pd.DataFrame({i: rng.random(500) for i in range(8000)}, copy=False)", "v = v.copy()"),
    ],
)
def test_very_many_small_pieces_are_refused_with_a_way_out(nb, code, joined):
    nb.run(code)
    assert all(not found["fixes"] for found in nb.findings("float64"))
    assert "small pieces; join them first" in refusal(nb, "%memwatch float32 v")
    assert "Converted v" in nb.run(f"{joined}\n%memwatch float32 v").text


def test_an_interrupted_fix_keeps_no_memory(nb):
    nb.run("""
        import signal
        from jupyter_memwatch.fixes.change import Change
        def interrupted(self, commit=Change.commit):
            Change.commit = commit
            signal.raise_signal(signal.SIGINT)
        Change.commit = interrupted
        v = [rng.random(20_000) for _ in range(1000)]
    """)
    settle(nb)
    before = nb.rss()
    assert nb.run("%memwatch float32 v", check=False).error == "KeyboardInterrupt"
    assert (nb.rss() - before < 16 * MB, nb.eval("str(v[0].dtype)")) == (True, "float64")


def test_an_id_that_runs_through_a_list_of_rows_is_kept(nb):
    nb.run("rows = [np.r_[123456789.0 + i, rng.random(3000)] for i in range(1000)]")
    nb.run("%memwatch float32 rows", check=False)
    assert nb.eval("[float(row[0]) for row in rows]") == [123456789.0 + i for i in range(1000)]


@pytest.mark.parametrize(
    ("code", "kind", "megabytes"),
    [
        ("parts = [big[:100] for big in (np.ones(6_000_000) for _ in range(5))]", "pinned", 240),
        ("a, b, c, d = (pd.DataFrame(rng.random((1_000_000, 5))) for _ in range(4))", "float64", 80),
    ],
)
def test_one_cause_gets_one_card_and_one_click(nb, code, kind, megabytes):
    nb.run(code)
    [found] = nb.findings()
    assert found["kind"] == kind
    click(nb, found, megabytes)
    assert nb.findings() == []


@pytest.mark.parametrize(
    "code",
    [
        "a, b = rng.random(2000), rng.random(2000)\nR = a[:, None] / b[None, :]",
        "k, w = 3.0, rng.random(4_000_000) + 1\nR = k / w",
        "rng = np.random.RandomState(0)\nR = rng.random(4_000_000)",
        "import torch\nR = torch.rand(4_000_000, dtype=float)",
        "import torch; t = torch.rand(4_000_000).double()\nR = t / 3",
        "R = np.arange(4_000_000) % 256 / 255",
    ],
)
def test_a_better_line_runs_or_is_not_offered(nb, code):
    nb.run(code)
    remedies = finding(nb, "float64", "R")["remedies"]
    assert bool(remedies) == ("/" in code and "torch" not in code)
    for remedy in remedies:
        nb.run(f"before = R\n{remedy['code']}")
        assert nb.eval("R.dtype == 'float32' and np.allclose(R, before, rtol=1e-5)")


def test_an_out_of_memory_card_offers_only_what_would_go_through(nb):
    nb.run("ids = np.arange(10**9, 10**9 + 8_000_000, dtype='float64')")
    assert "float32 ids" not in nb.run("raise MemoryError", check=False).text
    nb.run("X = rng.random(4_000_000)")
    assert "%memwatch float32 X" in nb.run("raise MemoryError", check=False).text


def test_live_arrow_data_is_not_called_freed(fresh):
    fresh.run("import polars as pl\ng = pl.select(**{n: pl.int_range(10_000_000) * 3 for n in 'abc'})")
    fresh.run("frame = g.to_pandas()")
    assert fresh.findings("allocator") == []


def test_a_failure_outside_the_history_quotes_its_own_line(nb):
    nb.run("innocent = 1")
    nb.client.execute("pass\nraise MemoryError", store_history=False, stop_on_error=False, reply=True)
    origin = next(found for found in nb.findings("oom"))["origin"]
    assert (origin["line"], origin["source"]) == (2, "raise MemoryError")


def test_a_reset_takes_the_finding_on_a_rerun_with_it(nb):
    for _ in range(2):
        nb.run("big = np.ones(40_000_000, 'f4')", cell_id="again")
    assert finding(nb, "growth", "big")
    nb.run("%reset -f")
    assert nb.findings("growth") == []


def test_del_hints_at_free(nb):
    assert "Did you mean `%memwatch free`?" in refusal(nb, "%memwatch del X")


def test_polars_gets_a_cast_that_runs_and_leaves_its_ids(nb):
    nb.run("""
        import polars as pl
        df = pl.select(id=pl.int_range(3_000_000) + 1e9, x=pl.int_range(3_000_000).sin() / 3, n=1)
        column = df["x"] * 2
    """)
    for name, check in (
        ("df", "df.dtypes[:2] == [pl.Float64, pl.Float32]"),
        ("column", "column.dtype == pl.Float32"),
    ):
        found = finding(nb, "float64", name)
        [remedy] = found["remedies"]
        assert (found["fixes"], remedy["code"] in refusal(nb, f"%memwatch float32 {name}")) == ([], True)
        nb.run(remedy["code"])
        assert nb.eval(check)
    assert "holds no float64" in refusal(nb, "%memwatch float32 column")


@pytest.mark.parametrize("made", ["pa.table({'x': values, 'n': range(1000)})", "pa.array(values)"])
def test_arrow_data_gets_a_cast_that_runs(nb, made):
    nb.run(f"import pyarrow as pa; values = [0.5] * 1000; data = {made}; size = data.nbytes")
    nb.run(refusal(nb, "%memwatch float32 data").partition("Cast it yourself:")[2])
    assert nb.eval("size - data.nbytes") in (4000, 4000 - 1000 // 8)  # the cast may add a bitmap of nulls

"""Cells' totals, the total budget and the `workers` finding, with real child processes."""

import nbformat
import pytest

from jupyter_memwatch.cli.budgets import OVER_BUDGET
from jupyter_memwatch.cli.run import run
from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.model import Span
from jupyter_memwatch.recorder.curve import Row
from jupyter_memwatch.recorder.totals import total_of
from tests.fixes.kernels import finding
from tests.support.kernel import MB

SETUP = """
import multiprocessing, time, numpy as np
forks = multiprocessing.get_context("fork")
held = []

def work(seconds):
    held.clear()
    held.append(np.ones(100 * 10**6 // 8))
    time.sleep(seconds)
"""
POOL = "with forks.Pool(2) as pool:\n    pool.map(work, [1.3, 1.3])"


@pytest.fixture(scope="module")
def kernel(start_shared_kernel):
    return start_shared_kernel(f"{SETUP}\n%memwatch on")


def added(cell, figure):
    return (cell["total"][figure] - cell["ram"][figure]) / MB


def in_children(kernel):
    return sum(child.memory_full_info().uss for child in kernel.process.children(recursive=True)) / MB


def test_without_children_the_total_is_the_kernels(kernel):
    kernel.run("np.ones(10**7).sum();")
    assert kernel.last_cell()["total"] == kernel.last_cell()["ram"]
    assert "With children" not in kernel.run("%memwatch cells").text


def test_a_pool_that_has_ended_counts_and_its_shared_pages_count_once(kernel):
    kernel.run("shared = np.ones(25 * 10**6)")
    kernel.run(f"x = 1\n{POOL}", cell_id="pool")
    cell, found = kernel.last_cell(), finding(kernel, "workers")
    assert added(cell, "peak") == pytest.approx(210, abs=25)
    assert added(cell, "end") == 0
    assert "Pool(2)" in found["message"]
    assert found["origin"]["line"] == 2
    assert "With children" in kernel.run("%memwatch cells").text
    kernel.run(found["remedies"][0]["code"], cell_id="pool")
    assert added(kernel.last_cell(), "peak") == pytest.approx(105, abs=20)
    kernel.run("del shared", cell_id="pool")
    assert not kernel.findings("workers")


def test_an_open_pool_is_named_from_the_cell_that_made_it(kernel):
    kernel.run("pool = forks.Pool(processes=2)")
    kernel.run("pool.map(work, [0.3, 0.3]);")
    assert added(kernel.last_cell(), "end") == pytest.approx(in_children(kernel), abs=16)
    found = finding(kernel, "workers")
    assert found["origin"]["source"] == "pool = forks.Pool(processes=2)"
    kernel.run(found["remedies"][0]["code"])
    assert in_children(kernel) == 0
    assert not kernel.findings("workers")


def test_a_loader_is_named_and_runs_with_fewer(kernel):
    kernel.run("""
        import torch
        class Slow(torch.utils.data.Dataset):
            def __len__(self): return 2
            def __getitem__(self, index): return work(0.3) or index
        loader = torch.utils.data.DataLoader(Slow(), num_workers=2, persistent_workers=True)
    """)
    kernel.run("batches = list(loader)")
    found = finding(kernel, "workers")
    assert "num_workers=2 in DataLoader" in found["message"]
    assert found["origin"]["line"] == 5
    for remedy in found["remedies"]:
        kernel.run(remedy["code"])
    assert kernel.eval("len(list(loader))") == 2
    assert in_children(kernel) == 0
    assert not kernel.findings("workers")


def test_joblibs_idle_workers_are_named_and_stopped(watched):
    kernel = watched
    kernel.run("""
        from sklearn.model_selection import GridSearchCV
        from sklearn.tree import DecisionTreeClassifier
        X, y = np.eye(8), [0, 1] * 4
        search = GridSearchCV(DecisionTreeClassifier(), {"max_depth": [1, 2, 3]}, cv=2, n_jobs=2)
    """)
    kernel.run("search.fit(X, y);")
    found = finding(kernel, "workers")
    assert "n_jobs=2 in GridSearchCV" in found["message"]
    assert "still running" in found["message"]
    before = in_children(kernel)
    assert added(kernel.last_cell(), "end") == pytest.approx(before, rel=0.15)
    kernel.run("1")
    assert finding(kernel, "workers") == found
    kernel.run(found["remedies"][0]["code"])
    assert in_children(kernel) < before / 3
    assert not kernel.findings("workers")
    kernel.run(found["remedies"][1]["code"] + "\nsearch.fit(X, y);")
    assert not kernel.findings("workers")
    kernel.run("import joblib\nassert joblib.Parallel(2)([joblib.delayed(abs)(-1)]) == [1]")


def rows(*stretches):
    """Each stretch is a count of samples, the kernel's size and the children's."""
    figures = [pair for count, *pair in stretches for _ in range(count)]
    return [Row(at / 10, rss, children=own, children_private=own) for at, (rss, own) in enumerate(figures)]


@pytest.mark.parametrize(
    ("samples", "peak"),
    [
        (rows((5, 100, 0), (2, 100, 400), (3, 300, 400), (5, 300, 0)), 500),  # they ended, unnoticed as yet
        (rows((5, 100, 0), (2, 100, 400), (30, 300, 400), (5, 300, 0)), 700),
        (rows((4, 100, 400), (5, 300, 0)), 300),  # the last cell's
    ],
)
def test_a_stale_figure_for_the_children_makes_no_peak(samples, peak):
    assert total_of(Span(100, 300, 300), samples, at_start=0, at_end=0) == Span(100, 300, peak)


def test_the_total_budget_counts_workers_and_the_plain_one_tells_of_them(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(tmp_path))
    path = tmp_path / "pool.ipynb"
    nbformat.write(nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, (SETUP, POOL)))), path)
    assert run(str(path), "200MB", None) == 0
    assert "in cell [2], which is past that budget" in capsys.readouterr().out
    assert run(str(path), "200MB", None, budget_total="220MB") == OVER_BUDGET
    assert "over the total budget of 220 MB" in capsys.readouterr().out
    with pytest.raises(Refusal, match="not a size"):
        run(str(path), None, None, budget_total="lots")

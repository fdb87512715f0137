"""The run that leads, the lines that are named, and what is said where little is known."""

import os
import time

import pytest

from tests.support.kernel import MB

SLOWLY = "    import time; time.sleep(0.2)\n"


def test_the_headline_is_each_cells_latest_run_and_our_commands_are_no_cells(watched):
    watched.run("np.ones(50_000_000).sum()", cell_id="a")
    watched.run("%memwatch vars")
    watched.run("# which?\n%memwatch cells")
    watched.run("np.ones(10_000_000).sum()", cell_id="a")
    first, again = watched.snapshot()["cells"]
    assert first["ram"]["peak"] > again["ram"]["peak"] + 300 * MB
    assert "in cell [5]" in watched.run("%memwatch peak").text.split("\n")[0]
    assert "in cell [2]" in watched.run("%memwatch peak 2").text
    _, old, new = watched.run("%memwatch cells").text.split("\n")
    assert ("earlier run" in old, "earlier run" in new) == (True, False)
    assert "spiked by 4" not in watched.run("%memwatch advice").text


def test_help_is_a_command(kernel):
    assert all("%memwatch kernels" in kernel.run(f"%memwatch {word}").text for word in ("help", "--help"))


def test_lines_in_a_file_that_is_edited_under_autoreload(watched):
    module = watched.folder / "lib.py"
    method = "class Model:\n    def fit(self):\n        {}\n        import time; time.sleep(0.2)\n"
    made = "made = np.ones(20_000_000)"

    def save(text):
        module.write_text(f"import numpy as np\n{text}")
        os.utime(module, (max(time.time(), save.at + 2),) * 2)
        save.at = module.stat().st_mtime

    def peak_of(call):
        watched.run(call)
        return [watched.last_cell()["peak_at"][key] for key in ("function", "line", "source")]

    save.at = 0
    save(f"def load():\n    {made}\n{SLOWLY}{method.format('pass')}")
    watched.run("%load_ext autoreload\n%autoreload 2\nimport lib")
    assert peak_of("lib.load()") == ["load", 3, made]
    changed = f"def load():\n    first = 1\n\n    # why\n    {made}\n{SLOWLY}{method.format(made)}"
    save(f"\n{changed}")
    assert peak_of("lib.load()") == ["load", 7, made]
    assert peak_of("lib.Model().fit()") == ["Model.fit", 11, made]
    save(f"\n\n\n{changed}")  # which only moves them
    assert peak_of("lib.load()") == ["load", 9, made]
    watched.run("%autoreload 0")
    save("def load():\n    print('another body')\n")
    assert peak_of("lib.load()")[2] == ""


def test_after_a_late_start_an_origin_is_right_or_unknown(kernel):
    large = "np.ones(3_000_000)"
    cells = [
        "import numpy as np",
        f"sure = failed = by_function = {large}",
        f"sure = {large}",
        "failed = 1 / 0",
    ]
    for cell in [*cells, f"def make():\n    global by_function\n    by_function = {large}", "make()"]:
        kernel.run(cell, check=False)
    kernel.request("attach")
    snapshot = kernel.snapshot()
    origins = {one["name"]: one["_view"]["origin"] for one in snapshot["variables"]}
    assert (origins["sure"]["execution_count"], origins["failed"], origins["by_function"]) == (3, None, None)
    kernel.run("x = 1")
    assert "6 more ran while nothing was watching" in kernel.run("%memwatch cells").text


def test_under_a_runner_that_names_no_notebook(start_kernel):
    dying = start_kernel()
    dying.run("%memwatch on")
    dying.kill()
    kernel = start_kernel(env={"JPY_SESSION_NAME": ""})
    for cell in (
        "%memwatch on\nimport numpy as np",
        "a = np.ones(20_000_000)\nn = a.sum()",
        "b = np.ones(20_000_000)",
    ):
        kernel.run(cell)
    edits = kernel.request("plan")["plan"]["edits"]
    assert [(one["exact"], one["safety"]) for one in edits if "a" in one["names"]] == [
        (False, "unless a later cell needs it")
    ]
    assert "`jupyter memwatch crash` shows" in kernel.run("%memwatch crash").text


BROADCASTS = """
import resource, pandas as pd
n = 60_000
y, p, X, w = np.zeros(n), np.zeros((n, 1)), np.zeros((n, 3)), np.zeros((3, 1))
series, held, row = pd.Series(y), {"p": p}, np.zeros((1, n))
def predict(X):
    return X @ w
resource.setrlimit(resource.RLIMIT_AS, (4 * 2**30, -1))
"""
MISTAKEN = [
    "y - p",
    "np.mean((y - p) ** 2)",
    "np.subtract(y, p)",
    "y - X @ w",
    "y - predict(X)",
    "series.values - p",
]
MISTAKEN += [
    "y - held['p']",
    "np.where(p > 0, y, 0)",
    "np.allclose(y, p)",
    "X[:, 0] + X.mean(axis=1, keepdims=True)",
]
MEANT = [
    "p * row",
    "p - p.T",
    "y[:, None] - y",
    "np.zeros(n + 5) - p",
    "X[:, None] - X[None]",
    "np.asmatrix(p) - y",
]


@pytest.fixture(scope="module")
def broadcasting(start_shared_kernel):
    kernel = start_shared_kernel("import numpy as np\n%memwatch on")
    kernel.run(BROADCASTS)
    return kernel


@pytest.mark.parametrize("expression", [*MISTAKEN, *MEANT])
def test_an_impossible_broadcast_gets_code_that_runs_or_none(broadcasting, expression):
    assert broadcasting.run(f"result = {expression}", check=False).error == "MemoryError"
    (card,) = broadcasting.findings("oom")
    codes = [one["code"] for one in card["remedies"] if one["code"] and not one["_view"]["action"]]
    assert any("ravel" in code for code in codes) == (expression in MISTAKEN)
    assert ", 0)" not in card["message"].partition("\n")[0]
    for code in codes:  # one that works through every pair takes long, so it gets its first blocks
        broadcasting.run(code.replace("range(0, len(p),", "range(0, 1000,"))

"""The line, the call and the variables, in a real kernel."""

import pytest

from tests.peaks.attach import peak_of, statement_peaks
from tests.peaks.conftest import SETUP
from tests.support.kernel import MB


def about(megabytes):
    return pytest.approx(megabytes * MB, rel=0.1, abs=8 * MB)


def by_name(variables):
    return {one["name"]: one for one in variables}


def test_a_method_in_an_earlier_cell(tracked):
    defined = tracked.run(
        """
        class Pipeline:
            def train(self, labels):
                data = ones(100 * MB).reshape(1000, -1)
                scaled = slowly.ones(100 * MB, data)
                return len(scaled)
        def main():
            labels = [np.ones(MB, "uint8") for _ in range(3)]
            return Pipeline().train(labels)
        """,
        cell_id="definitions",
    )
    peak = peak_of(tracked, "x = 1\nmain()")
    assert (peak["function"], peak["line"], peak["file"]) == ("Pipeline.train", 4, None)
    assert (peak["execution_count"], peak["cell_id"]) == (defined.reply["execution_count"], "definitions")
    assert (peak["source"], peak["call"]) == ("scaled = slowly.ones(100 * MB, data)", "slowly.ones")
    assert (peak["rise"], peak["top"] - peak["start"]) == (about(100), about(203))
    assert (peak["top_level_line"], peak["uncertain"], peak["failed"]) == (2, False, False)
    assert [(at["function"], at["line"]) for at in peak["callers"]] == [
        (None, 2),
        ("main", 8),
        ("Pipeline.train", 4),
    ]
    assert [(other["at"]["line"], other["rise"]) for other in peak["others"]] == [(3, about(100))]
    assert peak["library_calls"][0] == "slowly.ones"
    data, labels = peak["locals"]
    assert (data["name"], data["type"], data["bytes"]) == ("data", "numpy.ndarray", about(100))
    assert (data["dtype"], data["shape"], data["made_at"]["line"]) == ("uint8", [1000, 100_000], 3)
    assert (labels["function"], labels["length"], labels["item_type"]) == (
        "Pipeline.train",
        3,
        "numpy.ndarray",
    )
    assert [(one["name"], one["bytes"]) for one in peak["arguments"]] == [("source", about(100))]


def test_what_was_freed_before_the_peak_is_not_blamed(tracked):
    peak = peak_of(
        tracked,
        """
        def work():
            first = ones(150 * MB)
            kept = ones(40 * MB)
            del first
            seen()
            second = ones(110 * MB)
            third = ones(60 * MB)
        work()
        """,
    )
    assert peak["source"] == "second = ones(110 * MB)"
    assert [other["at"]["line"] for other in peak["others"]] == [7, 3]


@pytest.mark.parametrize(("added", "line", "names"), [(5, 2, ["chunks"]), (150, 7, ["added"])])
def test_what_malloc_keeps_is_still_explained_by_its_variables(start_kernel, added, line, names):
    kernel = start_kernel()  # its heap is left full of holes
    kernel.run(SETUP)
    peak = peak_of(
        kernel,
        f"""
        def collect():
            chunks = [b"x" * 50_000 for _ in range(2000)]; seen()
            return chunks[199::200]  # which keep malloc from returning the others
        def work():
            survivors = collect()
            seen()
            added = ones({added} * MB); seen()
        work()
        """,
    )
    assert peak["top"] - peak["start"] == about(100 + added)
    assert (peak["line"], [one["name"] for one in peak["locals"] if one["bytes"] > 4 * MB]) == (line, names)


def test_each_statement_has_its_own_record_and_the_cell_blames_the_largest(tracked):
    peak = peak_of(tracked, "len(ones(50 * MB))\nkept = ones(150 * MB)\nx = 1\nlen(ones(40 * MB))\ndel kept")
    assert (peak["line"], peak["function"], peak["rise"]) == (2, None, about(150))
    assert [other["at"]["line"] for other in peak["others"]] == [4]
    found = [(one["line"], one["rise"]) for one in statement_peaks(tracked)]
    assert found == [(1, about(50)), (2, about(150)), (4, about(40))]


@pytest.mark.parametrize("cell", ["x = 1", "len(ones(10 * MB))", "len(np.zeros(50 * MB)), seen()"])
def test_a_cell_that_takes_little_has_no_record(tracked, cell):
    assert peak_of(tracked, cell) is None


def test_a_module_of_the_users(tracked):
    file = tracked.folder / "loading.py"
    file.write_text("import slowly\ndef load():\n    return [len(slowly.ones(n)) for n in [60_000_000]]\n")
    peak = peak_of(tracked, "import importlib; importlib.invalidate_caches()\nimport loading\nloading.load()")
    assert (peak["function"], peak["file"], peak["line"]) == ("load", str(file), 3)
    assert (peak["execution_count"], peak["call"]) == (None, "slowly.ones")
    assert peak["source"].startswith("return [len(")
    assert [at["function"] for at in peak["callers"]] == [None, "load"]


@pytest.mark.parametrize(
    ("cell", "function"),
    [
        ("%%time\nx = 1\nlen(ones(60 * MB))", None),
        ("%%time\ndef timed():\n    len(ones(60 * MB))\ntimed()", "timed"),
        ("%%capture\ndef captured():\n    len(ones(60 * MB))\ncaptured()", "captured"),
        ("x = 1\n\n%time len(ones(60 * MB))", None),
        ("x = 1\n\nexec('len(ones(60 * MB))')", None),
        ("\f\ndef after_a_blank():\n    len(ones(60 * MB))\nafter_a_blank()", "after_a_blank"),
        ("import asyncio\nasync def later():\n    len(ones(60 * MB))\nawait later()", "later"),
    ],
)
def test_lines_are_as_typed(tracked, cell, function):
    for _ in range(2):  # a cell that is run again has the same file name
        peak = peak_of(tracked, cell, cell_id="typed")
        assert (peak["line"], peak["source"]) == (3, cell.split("\n")[2].strip())
        assert (peak["function"], peak["cell_id"], peak["file"]) == (function, "typed", None)
        assert peak["execution_count"] == tracked.eval("len(In) - 1")


def test_a_function_from_an_earlier_timed_cell(tracked):
    defined = tracked.run("%%time\nx = 1\ndef early():\n    len(ones(60 * MB))")
    peak = peak_of(tracked, "%%time\nx = 2\nx = 3\nearly()")
    assert (peak["execution_count"], peak["line"]) == (defined.reply["execution_count"], 4)
    assert peak["source"] == "len(ones(60 * MB))"


@pytest.mark.parametrize(
    ("before", "after"),
    [("seen", "seen"), ("slowly.look_away", "slowly.look_again")],
    ids=["at once", "only when the next call is under way"],
)
def test_an_operator_that_holds_the_gil_is_found_and_called_near(tracked, before, after):
    peak = peak_of(
        tracked,
        f"""
        def work():
            {before}()
            blob = b"x" * (400 * MB)
            half = MB * 2
            {after}()
        work()
        """,
    )
    assert (peak["line"], peak["operator"], peak["uncertain"]) == (3, "*", True)
    assert by_name(peak["locals"])["blob"]["bytes"] == about(400)


def test_a_loop_blames_the_line_that_fills_and_not_the_slowest(tracked):
    # What an earlier test left would otherwise be freed in mid-loop, and the peak would come early.
    tracked.run("from jupyter_memwatch.fixes import settle\nsettle();")
    peak = peak_of(
        tracked,
        """
        def work():
            parts = []
            for _ in range(30):
                parts.append(np.ones(4 * MB, "uint8"))
                seen()
        work()
        """,
    )
    assert peak["line"] == 4
    assert by_name(peak["locals"])["parts"]["bytes"] == about(120)


def test_a_small_container_does_not_take_a_loops_blame(tracked):
    tracked.run(
        """
        scores = {"old": np.ones(100 * MB, "uint8")}
        def work():
            for size in (40, 80, 160):
                total = len(ones(size * MB))
                scores[size] = 1.0
        """,
    )
    peak = peak_of(tracked, "work()\ndel scores")
    assert peak["source"] == "total = len(ones(size * MB))"


@pytest.mark.parametrize(
    ("expression", "call"),
    [
        ("frame.merge(frame, on='missing')", "pandas.DataFrame.merge"),
        ("frame.head().merge(frame, on='missing')", "pandas.DataFrame.merge"),
        ("pd.concat([])", "pandas.concat"),
        ("np.concatenate([])", "numpy.concatenate"),
        ("np.empty(2**50)", "numpy.empty"),
        ("np.linalg.inv(array)", "numpy.linalg.inv"),
        ("array.reshape(7, 11)", "numpy.ndarray.reshape"),
        ("array + array[1:]", None),
    ],
)
def test_a_failure_has_the_same_record(tracked, expression, call):
    cell = f"""
        def work():
            array, frame = np.ones(MB), pd.DataFrame({{"a": np.ones(10_000)}})
            return {expression}
        work()
    """
    peak = peak_of(tracked, cell, check=False)
    assert (peak["failed"], peak["function"], peak["line"], peak["call"]) == (True, "work", 3, call)
    assert [(one["name"], one["bytes"]) for one in peak["locals"]] == [("array", about(8))]
    assert peak["top_level_line"] == 4
    if "merge" in expression:
        assert by_name(peak["arguments"])["right"]["shape"] == [10_000, 1]


def test_a_line_is_found_after_linecache_has_been_emptied(tracked):
    peak = peak_of(tracked, "import linecache\nlinecache.clearcache(); len(ones(60 * MB))")
    assert (peak["line"], peak["source"]) == (2, "linecache.clearcache(); len(ones(60 * MB))")


def test_arguments_of_an_inner_function_are_not_given_as_the_calls(tracked):
    (tracked.folder / "site-packages/filtering.py").write_text(
        "def inner(part):\n    raise MemoryError\ndef predict(*args):\n    inner(args[0][:20_000].copy())\n"
    )
    tracked.run("import importlib; importlib.invalidate_caches()\nimport filtering")
    peak = peak_of(tracked, "filtering.predict(np.ones(MB))", check=False)
    assert (peak["call"], peak["arguments"]) == ("filtering.predict", [])


def test_a_kept_graph_is_told_apart(tracked):
    tracked.run("import torch\nnet = torch.nn.Sequential(torch.nn.Linear(8, 9000), torch.nn.Linear(9000, 1))")
    peak = peak_of(
        tracked,
        """
        def validate():
            outputs = []
            for batch in torch.ones(2500, 8).split(250):
                outputs.append(net(batch))
                seen()
            for _ in range(3):
                seen()
        validate()
        """,
    )
    outputs = by_name(peak["locals"])["outputs"]
    assert (peak["line"], outputs["item_type"], outputs["dtype"]) == (4, "torch.Tensor", "float32")
    assert outputs["graph_bytes"] == pytest.approx(outputs["length"] * 9 * MB, rel=0.15)

"""The plan stays true as the notebook is edited and rerun, or says to run it all again."""

import pytest

from tests.edits.conftest import IMPORTS, clear
from tests.edits.outside import applied
from tests.support.kernel import MB

CELLS = {
    "imports": IMPORTS,
    "size": "rows = 10_000",
    "load": "X = np.random.default_rng(0).integers(0, 9, (rows, 1000))",
    "use": "total = int(X.sum())",
    "spike": "print(np.arange(15_000_000).sum())",
    "next": "n = total + 1",
    "last": "m = n",
}


@pytest.fixture
def kernel(bench):
    clear(bench.watched)
    for cell_id, source in CELLS.items():
        bench.watched.run(source, cell_id=cell_id)
    return bench.watched


def plan_of(kernel, cells):
    told = [{"cell_id": key, "source": source, "pending": False} for key, source in cells.items()]
    plan = kernel.request("plan", cells=told)["plan"]
    kernel.snapshot()  # which fails if anything went wrong inside
    return plan


def without(cell_id):
    return {key: source for key, source in CELLS.items() if key != cell_id}


def assert_asks_for_run_all(plan, reason):
    assert (plan["edits"], plan["cells"]) == ([], [])
    (note,) = plan["notes"]
    assert reason in note
    assert note.endswith("Run All for a true plan.")


@pytest.mark.parametrize("again", [["imports"], ["load"], ["spike"], ["load", "use"], list(CELLS)])
def test_a_rerun_changes_nothing(kernel, again):
    first = plan_of(kernel, CELLS)
    for cell_id in again:
        kernel.run(CELLS[cell_id], cell_id=cell_id)
    second = plan_of(kernel, CELLS)
    assert applied(second, CELLS) == applied(first, CELLS)
    assert applied(first, CELLS)[3] == "total = int(X.sum())\ndel X"
    for figure in ("recorded_peak", "expected_peak"):
        assert second[figure] == pytest.approx(first[figure], abs=8 * MB)


def test_a_deleted_spike_leaves_a_true_plan(kernel):
    whole, plan = plan_of(kernel, CELLS), plan_of(kernel, without("spike"))
    assert whole["recorded_peak"] - plan["recorded_peak"] == pytest.approx(120 * MB, abs=8 * MB)
    assert all(0 < cell["expected"] <= cell["recorded"] for cell in plan["cells"])


def test_a_deleted_cell_whose_data_was_there_at_the_peak(kernel):
    assert_asks_for_run_all(plan_of(kernel, without("load")), "a deleted cell")


def test_the_cell_that_peaked_is_edited(kernel):
    assert_asks_for_run_all(plan_of(kernel, CELLS | {"spike": CELLS["spike"] + "  # why"}), "was edited")


def test_an_edited_cell_that_ran_again_beside_its_old_data(kernel):
    cells = CELLS | {"load": CELLS["load"].replace("9", "8")}
    for cell_id in list(cells)[2:]:
        kernel.run(cells[cell_id], cell_id=cell_id)
    assert_asks_for_run_all(plan_of(kernel, cells), "Restart")


def test_a_setting_that_changed_after_the_data_was_made(kernel):
    cells = CELLS | {"size": "rows = 99_000"}
    kernel.run(cells["size"], cell_id="size")
    assert_asks_for_run_all(plan_of(kernel, cells), "ran before a cell above it")


def test_a_function_that_changed_after_it_made_the_data(kernel):
    cells = CELLS | {"def": "def make():\n    return np.arange(9_000_000)", "call": "Y = make()"}
    for cell_id in ("def", "call"):
        kernel.run(cells[cell_id], cell_id=cell_id)
    cells["def"] = cells["def"].replace("9", "99")
    kernel.run(cells["def"], cell_id="def")
    assert_asks_for_run_all(plan_of(kernel, cells), "ran before a cell above it")


def test_a_slow_cell_that_was_added_above_and_moved_no_memory(kernel):
    first, cells = plan_of(kernel, CELLS), {"wait": "import time; time.sleep(0.1)"} | CELLS
    kernel.run(cells["wait"], cell_id="wait")
    second = plan_of(kernel, cells)
    assert applied(second, cells)[1:] == applied(first, CELLS)
    assert (second["recorded_peak"], second["notes"]) == (first["recorded_peak"], [])
    assert second["cells"][0]["recorded"] < first["recorded_peak"] - 150 * MB


def test_an_import_is_added_to_the_first_cell(start_kernel):
    kernel = start_kernel()
    kernel.run("%memwatch on")
    for cell_id, source in CELLS.items():
        kernel.run(source, cell_id=cell_id)
    cells = CELLS | {"imports": f"{IMPORTS}, json"}
    kernel.run(cells["imports"], cell_id="imports")
    assert applied(plan_of(kernel, cells), cells)[3] == "total = int(X.sum())\ndel X"


def test_moved_cells(kernel):
    assert_asks_for_run_all(plan_of(kernel, {"spike": ""} | CELLS), "ran before a cell above it")


def test_a_new_cell_is_left_out_and_keeps_its_names(kernel):
    plan = plan_of(kernel, CELLS | {"new": "X.max()"})
    assert (plan["edits"], plan["notes"]) == (
        [],
        ["The figures leave out the cells that have not run as they now read."],
    )


def test_a_repeated_cell_counts_before_it_has_run(kernel):
    cells = CELLS | {"more": "Y = np.arange(12_000_000)", "again": CELLS["spike"], "end": "Y.sum()"}
    kernel.run(cells["more"], cell_id="more")
    expected = plan_of(kernel, cells)["recorded_peak"]
    kernel.run(cells["again"], cell_id="again")
    assert kernel.last_cell()["ram"]["peak"] == pytest.approx(expected, abs=8 * MB)


def test_cells_that_ran_after_a_click(kernel):
    assert kernel.click_variable("free", "X")["ok"]
    assert plan_of(kernel, CELLS)["edits"]
    cells = CELLS | {"later": "print(np.arange(30_000_000).sum())"}
    kernel.run(cells["later"], cell_id="later")
    assert_asks_for_run_all(plan_of(kernel, cells), "a fix")

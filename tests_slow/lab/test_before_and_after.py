"""After Apply: when two runs' peaks are compared, and that Undo outlasts reloads and errors."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser.test_sidebar import watch
from tests.browser.view import parse_bytes
from tests.support.kernel import MB

SHOWN = "np.ones(80_000_000, 'uint8')"
# A test makes the cell fail or die from outside, so that its source stays as it is.
LAST = """assert not os.path.exists('fail')
if os.path.exists('die'):
    os.kill(os.getpid(), 9)
print(np.ones(100_000_000, 'uint8').max())"""
NOTEBOOK = ["import os\nimport numpy as np", SHOWN, LAST]
WORKER = """import os, subprocess, sys, time
import numpy as np
hold = "import sys; data = b'x' * 200_000_000; print(flush=True); sys.stdin.read()"
worker = subprocess.Popen([sys.executable, "-c", hold], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
worker.stdout.readline()
time.sleep(2)"""


@pytest.fixture
def fault(lab):
    paths = {name: lab.server.root / name for name in ("fail", "die")}
    yield paths
    for path in paths.values():
        path.unlink(missing_ok=True)


def applied(lab):
    return lab.sidebar.root.get_by_role("region", name="Applied edits")


def apply_all(lab):
    lab.sidebar.open_tab("Plan")
    lab.sidebar.button("Apply all").click()
    assert lab.sources()[1] == f"display({SHOWN})"


def restart_and_run_all(lab):
    lab.begin_command("notebook:restart-run-all")
    lab.answer_dialog()


def expect_no_comparison(lab):
    """Wait for the plan of the run, since the comparison would come with that."""
    expect(lab.sidebar.button("Keep the edit")).to_be_visible()
    for tab in ("Advice", "Plan"):  # opening the tab asks anew, and an expression queues behind that
        lab.sidebar.open_tab(tab)
        lab.page.wait_for_timeout(300)
        lab.evaluate("None")
    expect(lab.sidebar.plan).to_contain_text(re.compile("No edit that is known to be safe|No plan yet"))
    expect(lab.sidebar.plan).not_to_contain_text("Before the edits")


def test_two_whole_runs_are_compared_with_child_processes_on_both_sides(lab):
    watch(lab, WORKER, *NOTEBOOK[1:])
    lab.command("notebook:run-all-cells")
    own = lab.kernel_process().memory_info().rss + 100 * MB
    apply_all(lab)
    restart_and_run_all(lab)
    after, before = map(parse_bytes, lab.sidebar.plan.locator(".mw-compared").inner_text().split("Before"))
    assert before == pytest.approx(own + 200 * MB, abs=40 * MB)
    assert before - after == pytest.approx(80 * MB, abs=25 * MB)


@pytest.mark.parametrize("earlier", ["stopped short", "failed", "was watched late"])
def test_an_earlier_run_that_was_not_whole_is_not_compared(lab, fault, earlier):
    sources = [*NOTEBOOK, "print(np.ones(200_000_000, 'uint8').max())"]
    if earlier == "failed":
        sources[2:] = [sources[3], LAST]
        fault["fail"].touch()
    if earlier == "was watched late":
        sources[0] += "\nnp.ones(400_000_000, 'uint8').max()"
    lab.new_notebook(*sources)
    if earlier == "was watched late":
        lab.run(0)
    lab.open_sidebar()
    lab.sidebar.wait_until_watching()
    for index in {"stopped short": (0, 1, 2), "failed": (0, 1, 2, 3), "was watched late": (1, 2, 3)}[earlier]:
        lab.run(index)
    apply_all(lab)
    fault["fail"].unlink(missing_ok=True)
    restart_and_run_all(lab)
    expect_no_comparison(lab)


def test_a_later_run_that_is_not_whole_is_not_compared(lab, fault):
    watch(lab, *NOTEBOOK)
    lab.command("notebook:run-all-cells")
    apply_all(lab)
    lab.run(2)  # no edited cell
    expect(applied(lab)).to_contain_text("Run all cells to see")
    expect(lab.sidebar.plan).not_to_contain_text("Before the edits")

    fault["fail"].touch()
    restart_and_run_all(lab)
    expect(applied(lab)).to_contain_text("The run stopped at an error")
    expect(lab.sidebar.button("Apply all")).to_have_count(0)
    expect(lab.sidebar.plan).not_to_contain_text("Before the edits")

    fault["fail"].unlink()
    lab.command("notebook:run-all-cells")  # whole, but on top of what the failed run left
    expect(applied(lab)).to_contain_text("No output changed")
    expect_no_comparison(lab)

    restart_and_run_all(lab)
    expect(lab.sidebar.plan).to_contain_text("Before the edits")


def test_undo_outlasts_reloads_an_error_and_a_dead_kernel(lab, fault):
    name = watch(lab, *NOTEBOOK)

    def reload():
        lab.command("docmanager:save")
        lab.reload(current=name)
        lab.sidebar.open_tab("Plan")

    undo = applied(lab).get_by_role("button", name="Undo")
    lab.command("notebook:run-all-cells")
    apply_all(lab)
    reload()
    expect(undo).to_be_visible()

    fault["fail"].touch()
    lab.command("notebook:run-all-cells")
    expect(applied(lab)).to_contain_text("AssertionError")
    expect(undo).to_be_visible()

    fault["fail"].rename(fault["die"])
    lab.begin_command("notebook:run-all-cells")
    lab.answer_dialog()  # JupyterLab's own news of the restart
    expect(applied(lab)).to_contain_text("The kernel died.")
    lab.wait_until_idle()
    reload()
    undo.click()
    assert lab.sources()[:3] == NOTEBOOK

"""From a real kernel's peak to its line, and to a lower one by the plan or a click, in JupyterLab."""

import re
import textwrap
import threading
from contextlib import contextmanager, suppress

import psutil
import pytest
from playwright.sync_api import expect

from tests.browser.test_sidebar import FLOAT64, watch
from tests.browser.view import parse_bytes
from tests.support.kernel import MB, wait_until
from tests.support.residency import WITHOUT_PROC

SPIKE = """import time
import numpy as np

def train():
    data = np.ones(15_000_000)
    time.sleep(0.2)
    centred = np.concatenate([data, data])
    time.sleep(0.2)
    return centred.mean()"""
LINE = "centred = np.concatenate([data, data])"

NOTEBOOK = [
    "import numpy as np\nraw = np.ones(120_000_000, 'uint8')",
    "# Only the first rows are needed.\nhead = raw[:1000].copy()\nnp.ones(60_000_000, 'uint8')",
    "tail = np.ones(1000, 'uint8')\nnp.ones(70_000_000, 'uint8')",
    "table = np.ones(150_000_000, 'uint8')\nprint(head.sum(), tail.sum(), table.max())",
]
OUTPUT = "1000 1000 1\n"


@contextmanager
def sampling_the_next_kernel(lab):
    """Gives the resident sizes of the kernel that replaces the present one, as seen from outside."""
    sizes, done, old = [], threading.Event(), lab.kernel_process()

    def sample():
        while not done.wait(0.005):
            with suppress(psutil.Error):
                sizes.extend(new.memory_info().rss for new in lab.server.process.children() if new != old)

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield sizes
    finally:
        done.set()
        thread.join()


def open_plan(lab):
    lab.sidebar.open_tab("Plan")
    expect(lab.sidebar.button("Apply all")).to_be_visible()


def test_a_plan_applied_after_a_reload_lowers_the_next_peak(lab):
    name = watch(lab, *NOTEBOOK)
    lab.command("notebook:run-all-cells")
    before = lab.kernel_process().memory_info().rss  # nothing is freed, so this is the peak
    lab.command("docmanager:save")
    lab.page.evaluate("jupyterapp.shell.collapseRight()")
    lab.reload(current=name, sidebar=False)
    expect(lab.notebook.locator(".mw-badge")).to_have_count(len(NOTEBOOK))
    lab.page.locator(".mw-status").click()

    open_plan(lab)
    lab.sidebar.button("Apply all").dblclick()
    assert "".join(lab.sources()).count("display(") == 2
    lab.sidebar.button("Apply this edit").dblclick()
    assert "".join(lab.sources()).count("del raw") == 1
    expected = parse_bytes(lab.sidebar.plan.get_by_text("Expect a peak").inner_text())
    lab.sidebar.button("Restart and Run All").click()
    with sampling_the_next_kernel(lab) as sizes:
        lab.answer_dialog()
        expect(lab.sidebar.plan).to_contain_text("Before the edits")
        wait_until(lambda: lab.output(3) == OUTPUT)
        wait_until(lambda: sizes[-1] > 150 * MB)
    assert max(sizes) < before - 200 * MB
    assert max(sizes) == pytest.approx(expected, rel=0.15)


def apply_and_undo_in_each_way(lab):
    open_plan(lab)
    sidebar = lab.sidebar

    def changed():
        return [index for index, source in enumerate(lab.sources()[:4]) if source != NOTEBOOK[index]]

    for undo in (lambda: lab.command("notebook:undo-cell-action"), sidebar.button("Undo").click):
        sidebar.button("Apply all").click()
        assert changed() == [1, 2]
        undo()
        assert changed() == []

    sidebar.button("Apply this edit").first.click()
    expect(sidebar.plan).to_contain_text("1 edit applied")
    [index] = changed()
    lab.notebook.locator(".jp-Cell .cm-content").nth(index).click()
    lab.page.keyboard.press("ControlOrMeta+z")
    wait_until(lambda: changed() == [])


def test_one_undo_takes_the_plan_back_and_an_edited_notebook_is_refused(lab):
    watch(lab, *NOTEBOOK)
    lab.command("notebook:run-all-cells")
    apply_and_undo_in_each_way(lab)

    sidebar = lab.sidebar
    # Undo asks for a new plan a frame after it shows, and that must be of the notebook before this edit.
    expect(sidebar.plan).not_to_contain_text("edit applied")
    lab.page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
    lab.edit(3, f"{NOTEBOOK[3]}\nraw.max()")
    expect(sidebar.plan).to_contain_text("A cell has been edited since")
    expect(sidebar.button("Apply")).to_have_count(0)
    sidebar.button("Plan again").click()
    expect(sidebar.plan).not_to_contain_text(re.compile("edited since|del raw"))


def test_a_peak_leads_to_its_line_in_another_cell_or_a_file(lab):
    (lab.server.root / "steps.py").write_text(SPIKE)
    name = watch(lab, SPIKE, "train()", "import steps\nsteps.train()")
    for index in range(3):
        lab.run(index)
    sidebar = lab.sidebar
    lab.edit(0, f"# The line has moved down since it ran.\n{SPIKE}")
    wait_until(lambda: "[3]" in sidebar.figure()["layout"]["xaxis"]["ticktext"])
    sidebar.finding("peak").filter(has_text="steps.py").get_by_role("button", name="Show the line").click()
    wait_until(lambda: lab.selection("panel.content.editor") == LINE)
    assert lab.panel("panel.context.path") == "steps.py"
    expect(lab.page.locator(".mw-status")).to_be_hidden()  # it is the notebook's figure

    sidebar.open_tab("Cells")
    sidebar.click_cell("[2]")
    expect(sidebar.peak).to_contain_text("Cell 1, line 7, in train")
    expect(sidebar.peak.locator("dl")).to_contain_text(re.compile(r"data float64.*120 MB"))
    wait_until(lambda: lab.selection("panel.content.activeCell?.editor") == LINE)
    assert lab.panel("[panel.context.path, panel.content.activeCellIndex]") == [name, 0]
    expect(lab.page.locator(".mw-status")).to_be_visible()


def test_rows_convert_and_delete_and_their_code_goes_in_once_after_a_reload(lab):
    name = watch(lab, FLOAT64, "total = X.sum()", "print(total > 0)")
    lab.command("notebook:run-all-cells")
    lab.command("docmanager:save")
    lab.select(0)
    lab.reload(current=name)
    sidebar, kernel = lab.sidebar, lab.kernel_process()
    sidebar.open_tab("Variables")
    for verb, size in (("Convert", "160 MB"), ("Delete", "80 MB")):
        # A row takes back its first click when its size changes.
        expect(sidebar.root.locator(".mw-variable", has_text="ndarray")).to_contain_text(size)
        before = kernel.memory_info().rss
        sidebar.variable("X").button(verb).click()
        sidebar.button(f"{verb} X").click()
        wait_until(lambda before=before: before - kernel.memory_info().rss > 70 * MB)
    expect(sidebar.root.locator(".mw-variable", has_text="ndarray")).to_have_count(0)
    expect(sidebar.results).to_contain_text("del X")

    lab.select(0)
    sidebar.button("Insert as code").dblclick()
    sources = lab.sources()
    assert sources.count("del X") == 1
    assert sources.index("del X") > sources.index("total = X.sum()")


def test_a_keras_model_gets_its_size_with_no_click(lab):
    layers = "[keras.Input((1000,)), *(keras.layers.Dense(1000) for _ in range(46))]"
    lab.new_notebook(f"import keras\nmodel = keras.Sequential({layers})")
    lab.open_sidebar()
    lab.sidebar.wait_until_watching()
    lab.sidebar.open_tab("Variables")
    lab.run(0)
    expect(lab.sidebar.variable("model").root.locator("td").nth(1)).to_have_text(re.compile(r"^(≈ )?18\d MB"))


def test_apply_has_no_figure_where_residency_is_unknown(lab):
    hide = textwrap.dedent(WITHOUT_PROC)
    lab.new_notebook(hide, "np.arange(12_000_000)", "print(np.arange(24_000_000).sum())")
    for index in range(3):
        lab.run(index)
    lab.open_sidebar()
    lab.sidebar.open_tab("Plan")
    expect(lab.sidebar.button("Apply all")).to_have_text("Apply all")

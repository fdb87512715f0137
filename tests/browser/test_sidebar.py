"""The Memory panel in JupyterLab, with no magic typed."""

import re
import sys

import pytest
from playwright.sync_api import expect

from tests.support.kernel import MB, samplers_of, wait_until

FLOAT64 = "import numpy as np\nX = np.random.rand(20_000_000)"
LOADED = "'jupyter_memwatch' in __import__('sys').modules"


def watch(lab, *sources, **options):
    name = lab.new_notebook(*sources, **options)
    lab.open_sidebar()
    lab.sidebar.wait_until_watching()
    return name


def test_from_opening_the_tab_to_a_permanent_fix(lab):
    lab.new_notebook(FLOAT64, "early = 1")
    asked = []
    lab.page.on("request", lambda request: asked.append(request.url))
    lab.run(1)
    assert lab.evaluate(LOADED) == "False"  # it costs nothing until it is opened
    assert not samplers_of(lab.kernel_process().pid)
    assert not [url for url in asked if "/memwatch/" in url]

    lab.open_sidebar()
    sidebar = lab.sidebar
    sidebar.wait_until_watching()
    lab.run(0)
    expect(lab.notebook.locator(".mw-badge")).to_have_text(re.compile(r"\+1\d\d MB · peak 2\d\d MB"))
    expect(lab.page.locator(".mw-status")).to_have_text(re.compile(r"2\d\d MB of "))

    sidebar.open_tab("Variables")
    sidebar.button("X").click()
    expect(sidebar.root.locator(".mw-why pre")).to_contain_text("X = np.random.rand")
    sidebar.open_tab("Advice")
    assert sidebar.fix("Convert to float32", lab.kernel_process()) == 80 * MB

    code = sidebar.results.locator("pre").inner_text()
    sidebar.results.get_by_role("button", name="Insert as code").click()
    assert [cell["source"] for cell in lab.cells()] == [FLOAT64, code, "early = 1"]
    lab.run(0)
    lab.run(1)
    assert lab.evaluate("X.dtype.name") == "'float32'"
    assert lab.cells()[1]["execution_count"] == 4  # none of our requests counted as a cell


def test_delete_spares_the_value_that_a_running_cell_makes(lab, tmp_path):
    busy = tmp_path / "busy"
    rebinds = (
        f"busy = pathlib.Path({str(busy)!r})\nbusy.touch()\nwhile busy.exists(): time.sleep(0.02)\nX = X + 1"
    )
    watch(lab, "import pathlib, time, numpy as np\nX = np.zeros(5_000_000) + 1", rebinds)
    sidebar = lab.sidebar
    lab.run(0)
    sidebar.open_tab("Variables")
    row = sidebar.root.locator('tbody[data-item="variable X"]')

    def delete():
        row.hover()
        row.get_by_role("button", name="Delete").click()
        row.get_by_role("button", name="Delete X").click()

    expect(row).to_be_visible()
    lab.begin(1)
    wait_until(busy.exists)
    delete()
    busy.unlink()
    expect(sidebar.results).to_contain_text("X now means another value, so nothing was changed")
    assert lab.evaluate("float(X[0])") == "2.0"
    row.get_by_role("button", name="X", exact=True).click()
    expect(row.locator(".mw-statement code").last).to_have_text("X = X + 1")
    delete()
    expect(sidebar.results).to_contain_text("Deleted X")


def test_a_killed_kernel_leaves_a_card_and_watching_resumes(lab, tmp_path):
    began = tmp_path / "began"
    doomed = (
        f"import pathlib, time\nmore = X + 1\nlate = pathlib.Path({str(began)!r}).touch() or time.sleep(600)"
    )
    name = watch(lab, FLOAT64, doomed, "after = b'x' * 50_000_000")
    lab.run(0)
    lab.begin(1)
    wait_until(began.exists)
    lab.kernel_process().kill()
    lab.answer_dialog()

    crash = lab.sidebar.crash
    expect(crash).to_contain_text("Cell 2, line 3")
    expect(crash.locator(".mw-culprit")).to_contain_text("time.sleep(600)")
    expect(crash.locator(".mw-globals > div").first).to_have_text(re.compile(r"X .*160 MB"))
    expect(crash.locator("header")).to_have_text("The kernel died")  # there is no evidence of more
    expect(crash.locator(".main-svg").first).to_be_visible()

    lab.sidebar.wait_until_watching()
    lab.run(2)
    lab.sidebar.open_tab("Cells")
    expect(lab.sidebar.rows).to_have_text([re.compile(r"\[1\]\s*after")])
    lab.sidebar.button("Close the crash record").click()
    expect(crash).to_have_count(0)
    lab.command("docmanager:save")
    lab.reload(current=name)
    lab.sidebar.open_tab("Cells")
    expect(lab.sidebar.rows).to_have_count(1)
    expect(crash).to_have_count(0)


def test_restart_and_run_all_is_watched_from_its_first_cell(lab):
    watch(lab, "first = b'x' * 50_000_000", "second = 2")
    lab.run(1)
    lab.sidebar.open_tab("Cells")
    expect(lab.sidebar.rows).to_have_count(1)
    lab.begin_command("notebook:restart-run-all")
    lab.answer_dialog()
    expect(lab.sidebar.rows).to_have_text([re.compile(r"\[2\]\s*second"), re.compile(r"\[1\]\s*first")])
    expect(lab.sidebar.crash).to_have_count(0)


def test_markup_in_a_line_or_a_key_is_text(lab):
    key = "<img src=x onerror=alert(1)>"
    watch(lab, "import numpy as np", f"data = {{'{key}': np.random.rand(10_000_000)}}")
    lab.run(0)
    lab.run(1)
    expect(lab.sidebar.finding("float64")).to_contain_text(key)
    lab.sidebar.fix("Convert to float32", lab.kernel_process())
    expect(lab.sidebar.results).to_contain_text(key)
    lab.sidebar.open_tab("Cells")
    expect(lab.sidebar.rows.first).to_contain_text(key)
    expect(lab.page.locator("img[src=x]")).to_have_count(0)


def test_a_variable_used_further_down_is_no_leftover(lab):
    watch(
        lab, "import numpy as np\nraw = np.ones(30_000_000, 'uint8')", "X = raw / 255", 'raw.max()  # é \\ "'
    )
    lab.run(0)
    lab.run(1)
    leftover = lab.sidebar.finding("leftover")
    expect(lab.sidebar.finding("float64")).to_be_visible()
    expect(leftover).to_have_count(0)
    lab.edit(2, "X.max()")
    expect(leftover).to_contain_text("raw")

    leftover.get_by_role("button", name="Dismiss").click()
    lab.command("memwatch:rescan")
    expect(leftover).to_have_count(0)


@pytest.mark.thorough
def test_a_fix_is_made_permanent_by_the_plan_or_else_below_the_last_use(lab):
    watch(lab, "import numpy as np\nraw = np.ones(30_000_000, 'uint8')", "X = raw / 255", "print(X.dtype)")
    sidebar = lab.sidebar
    lab.command("notebook:run-all-cells")
    sidebar.fix("Convert to float32", lab.kernel_process())
    expect(sidebar.button("Insert as code")).to_have_count(0)
    sidebar.fix("Delete", lab.kernel_process())
    sidebar.button("Insert as code").click()
    assert lab.sources()[2] == "del raw"

    sidebar.button("Make it permanent").click()
    sidebar.plan.locator(".mw-primary").click()
    lab.command("notebook:run-all-cells")
    assert [lab.output(index) for index in range(4)] == ["", "", "", "float32\n"]


@pytest.mark.thorough
def test_near_the_limit_the_gauges_warn_and_the_guard_can_be_set(lab):
    lab.server.add_kernel(
        "small", [sys.executable, "-m", "ipykernel_launcher"], env={"MEM_LIMIT": str(400 * MB)}
    )
    lab.page.evaluate("jupyterapp.serviceManager.kernelspecs.refreshSpecs()")
    fill = "import psutil\nfull = b'x' * (380_000_000 - psutil.Process().memory_info().rss)"
    watch(lab, fill, kernel="small")
    control = lab.sidebar.root.get_by_role("radiogroup")
    control.get_by_role("radio", name="Stop the cell").click()
    expect(control).to_contain_text("Near the limit, at 360 MB")
    lab.command("memwatch:toggle-overflow")
    expect(control).to_contain_text("Near the limit, past 200 MB")
    lab.command("memwatch:toggle-overflow")
    expect(control.get_by_role("radio", name="Off")).to_be_checked()

    lab.run(0)
    expect(lab.sidebar.root.locator(".mw-tight")).to_contain_text("free under MEM_LIMIT")
    lab.page.evaluate("jupyterapp.shell.collapseRight()")
    lab.page.locator(".mw-status.mw-tight", has_text="only").click()
    expect(lab.sidebar.root).to_be_visible()


def test_a_setting_watches_every_notebook(lab):
    lab.command("memwatch:toggle-watch-every-notebook")
    try:
        lab.new_notebook("big = b'x' * 50_000_000")
        lab.run(0)
        expect(lab.notebook.locator(".mw-badge")).to_be_visible()
        expect(lab.sidebar.root).to_be_hidden()
    finally:
        lab.command("memwatch:toggle-watch-every-notebook")

"""The Memory panel in JupyterLab: reloads, long notebooks and rarer states."""

import os
import re
import sys
from contextlib import suppress

from playwright.sync_api import TimeoutError as PageTimeout
from playwright.sync_api import expect

from tests.browser.test_sidebar import FLOAT64, LOADED, watch
from tests.support.kernel import MB, samplers_of, wait_until
from tests.test_version import LATER_KERNEL, REFUSAL


def test_the_curve_moves_while_the_gil_is_held(lab, tmp_path):
    gate, began, release = (tmp_path / name for name in ("gate", "began", "release"))
    os.mkfifo(release)
    # ipykernel sends "busy" from a thread, which may not get the GIL before a cell that takes it at once.
    hold = f"""import ctypes, os, time
while not os.path.exists({str(gate)!r}): time.sleep(0.05)
pipe = os.open({str(release)!r}, os.O_RDWR)
open({str(began)!r}, "w").close()
ctypes.PyDLL(None).read(pipe, ctypes.create_string_buffer(1), 1);"""
    watch(lab, hold)
    indicator = lab.notebook.locator(".jp-Notebook-ExecutionIndicator")
    lab.begin(0)
    expect(indicator).to_have_attribute("data-status", "busy")
    gate.touch()
    wait_until(began.exists)
    seen = []

    def has_moved_twice():
        seen.append((lab.sidebar.curve_end(), indicator.get_attribute("data-status")))
        return len({end for end, _ in seen}) >= 3

    wait_until(has_moved_twice)
    release.write_text("x")
    assert {status for _, status in seen} == {"busy"}
    expect(indicator).to_have_attribute("data-status", "idle")


def test_two_notebooks_keep_apart_and_outlast_a_reload_and_so_does_off(lab):
    one = watch(lab, "in_one = b'x' * 50_000_000")
    lab.run(0)
    two = lab.new_notebook("in_two = 2", "%memwatch off")
    lab.sidebar.wait_until_watching()
    lab.run(0)
    lab.sidebar.open_tab("Cells")
    expect(lab.sidebar.rows).to_have_text([re.compile("in_two")])
    lab.run(1)
    expect(lab.sidebar.notice).to_contain_text("Watching is off")
    lab.command("docmanager:save")
    lab.open(one)
    lab.sidebar.open_tab("Cells")
    expect(lab.sidebar.rows).to_have_text([re.compile("in_one")])
    lab.command("docmanager:save")

    lab.reload(current=one)
    lab.sidebar.open_tab("Cells")
    expect(lab.sidebar.rows).to_have_text([re.compile("in_one")])
    sizes = lab.sidebar.traces("Kernel")[0]["y"]
    assert max(sizes) - min(sizes) > 45 * MB
    expect(lab.notebook.locator(".mw-badge")).to_have_count(1)

    lab.open(two)
    expect(lab.sidebar.notice).to_contain_text("turned off with %memwatch off")
    assert not samplers_of(lab.kernel_process().pid)
    lab.sidebar.button("Start watching").click()
    lab.sidebar.wait_until_watching()
    expect(lab.sidebar.notice).to_have_count(0)


def test_badges_and_clicks_find_their_cell_among_200(lab):
    sources = [f"n = {index}" for index in range(200)]
    sources[2], sources[190] = "small = b'x' * 40_000_000", FLOAT64
    watch(lab, *sources)
    for index in (1, 2, 190):
        lab.run(index)

    def badged():
        return lab.panel(
            "panel.content.widgets.flatMap((cell, at) => cell.node.querySelector('.mw-badge') ? [at] : [])"
        )

    wait_until(lambda: badged() == [2, 190])
    lab.panel("(panel.content.moveCell(2, 150), panel.content.moveCell(190, 199))")
    wait_until(lambda: badged() == [150, 199])

    # JupyterLab adds cells to the page in its idle time, and can't scroll to one before that.
    wait_until(lambda: lab.panel("panel.content.widgets[199].node.isConnected"), timeout=120)
    lab.scroll_to(0)

    def expect_at(index):
        wait_until(lambda: lab.panel("panel.content.activeCellIndex") == index)
        expect(lab.notebook.locator(".jp-Cell.jp-mod-active .mw-badge")).to_be_in_viewport()

    lab.sidebar.finding("float64").locator("p").first.click()
    expect_at(199)
    lab.sidebar.open_tab("Cells")
    lab.sidebar.rows.filter(has_text="small").locator("td").last.click()
    expect_at(150)
    lab.sidebar.click_cell("[3]")
    expect_at(199)

    lab.command("memwatch:toggle-badges")
    wait_until(lambda: badged() == [])
    lab.command("memwatch:toggle-badges")


def test_a_scan_that_was_cut_short_is_finished_once_the_kernel_is_idle(lab):
    # Each branch is short enough to be read whole, and the array is in the last to be reached.
    sprawl = """import numpy as np
tree = [[[[] for _ in range(16)] for _ in range(16)] for _ in range(16)]
tree[-1][-1][-1].append(np.random.rand(10_000_000))"""
    watch(lab, sprawl)
    lab.run(0)
    lab.sidebar.fix("Convert to float32", lab.kernel_process())
    expect(lab.sidebar.root).to_contain_text("No advice is open")


def test_a_click_behind_a_failing_cell_says_what_happened(lab, tmp_path):
    gate = tmp_path / "gate"
    watch(lab, FLOAT64, f"import os, time\nwhile not os.path.exists({str(gate)!r}): time.sleep(0.05)\n1 / 0")
    lab.run(0)
    lab.begin(1)
    lab.sidebar.button("Convert to float32").click()
    expect(lab.sidebar.finding("float64")).to_contain_text("Queued behind the running cell")
    gate.touch()
    expect(lab.sidebar.results).to_contain_text("nothing was done")
    assert lab.evaluate("X.dtype.name, __import__('sys').last_type") == "('float64', ZeroDivisionError)"


def test_empty_states_give_the_cause_and_the_remedy(lab):
    notice = lab.sidebar.notice
    lab.open_sidebar()
    expect(notice).to_contain_text("No notebook is open")

    # A module that is None in sys.modules can't be found, exactly as if it were not installed.
    hide = "--IPKernelApp.exec_lines=import sys; sys.modules['jupyter_memwatch'] = None"
    lab.server.add_kernel("bare", [sys.executable, "-m", "ipykernel_launcher", hide])
    lab.server.add_kernel("other", [sys.executable, "-m", "ipykernel_launcher"], language="R")
    lab.page.evaluate("jupyterapp.serviceManager.kernelspecs.refreshSpecs()")
    lab.new_notebook("del sys.modules['jupyter_memwatch']", kernel="bare")
    expect(notice).to_contain_text("%pip install path/to/jupyter-memwatch")
    assert lab.evaluate("hasattr(sys, 'last_value')") == "False"
    lab.run(0)
    lab.sidebar.button("Try again").click()
    lab.sidebar.wait_until_watching()

    lab.panel("panel.sessionContext.changeKernel({name: 'other'}).then(() => null)")
    expect(notice).to_contain_text("This kernel runs R")
    assert lab.evaluate(LOADED) == "False"
    lab.panel("panel.sessionContext.shutdown()")
    expect(notice).to_contain_text("This notebook has no kernel")


def test_a_kernel_of_another_version_is_named_and_not_watched(lab):
    lab.server.add_kernel("later", LATER_KERNEL)
    lab.page.evaluate("jupyterapp.serviceManager.kernelspecs.refreshSpecs()")
    lab.new_notebook(kernel="later")
    lab.open_sidebar()
    expect(lab.sidebar.notice).to_contain_text(REFUSAL)
    expect(lab.sidebar.root.get_by_role("radiogroup")).to_have_count(0)


def test_the_keyboard_leads_into_the_panel_and_back_to_the_cells(lab):
    lab.new_notebook("first = 1", "second = 2")
    keys = lab.page.keyboard
    item = lab.page.locator('.lm-CommandPalette-item.lm-mod-active[data-command="memwatch:open"]')

    def is_chosen():  # any command shuts the palette, and JupyterLab runs some of its own as it starts
        keys.press("Control+Shift+C")
        with suppress(PageTimeout):
            lab.page.locator(".lm-CommandPalette-input").fill("Memory Panel", timeout=2000)
            item.click(timeout=2000)
            return True

    for cell in (0, 1):  # the panel is shut at first, and then open
        wait_until(is_chosen)
        expect(lab.sidebar.root).to_be_focused()
        lab.sidebar.wait_until_watching()
        keys.press("Tab")
        expect(lab.sidebar.root.get_by_role("radio", name="Off")).to_be_focused()
        keys.press("Escape")
        expect(lab.notebook.locator(":focus")).to_have_count(1)
        keys.press("Shift+Enter")
        wait_until(lambda cell=cell: lab.cells()[cell]["execution_count"])


def test_jupyterlabs_shortcuts_work_in_the_panel(lab):
    watch(lab, "first = 1")
    lab.run(0)
    root, files = lab.sidebar.root, lab.page.locator("#filebrowser")
    for control in ("input:checked", ".mw-frame", '[role="tab"][aria-selected="true"]'):
        was_shown = files.is_visible()
        root.locator(control).press("Control+B")
        expect(files).to_be_visible(visible=not was_shown)

"""What leads the view, what stays in sight, and a page that is busy."""

import re

from playwright.sync_api import expect

from tests.support.kernel import wait_until

NUMPY = "import numpy as np"
ARRAYS = "\n".join(f"{name} = np.random.rand(4_000_000)" for name in "abcdefghijkl")
# It blocks the page once anywidget has begun to load our script.
BUSY = """() => {
    const make = URL.createObjectURL;
    URL.createObjectURL = blob => {
        URL.createObjectURL = make;
        window.blocked = blob.size;
        for (const until = performance.now() + 2500; performance.now() < until; );
        return make(blob);
    };
}"""


def watched(lab, *cells):
    lab.new_notebook(*cells)
    lab.open_sidebar()
    lab.sidebar.wait_until_watching()
    return lab.sidebar


def is_in_sight(view, locator):
    own, frame = locator.bounding_box(), view.root.bounding_box()
    return frame["y"] <= own["y"] and own["y"] + own["height"] <= frame["y"] + frame["height"] + 1


def test_the_widget_comes_up_on_a_busy_page(lab):
    lab.new_notebook("%memwatch", f"{NUMPY}\nX = np.random.rand(10_000_000)")
    lab.page.evaluate(BUSY)
    lab.run(0)
    lab.widget.wait_until_watching()
    assert 10_000 < lab.page.evaluate("blocked") < 200_000  # so the chart's library is not in it
    lab.run(1)
    lab.widget.fix("Convert to float32", lab.kernel_process())
    assert lab.widget.traces("Kernel")


def test_the_latest_run_leads_and_our_commands_are_no_cells(lab):
    view = watched(lab, NUMPY, "np.ones(12_000_000).sum();", "%memwatch vars")
    for index in range(3):
        lab.run(index)
    lab.edit(1, "np.ones(6_000_000).sum();")
    lab.run(1)
    expect(view.root.locator(".mw-peak-card")).to_contain_text("in cell 4")
    view.open_tab("Cells")
    expect(view.rows).to_have_count(3)
    expect(view.rows.filter(has_text="earlier run")).to_contain_text("[2]")


def test_a_crash_card_names_what_the_cell_had_made(lab):
    view = watched(lab, f"import os\n{NUMPY}\n{ARRAYS}\nos.kill(os.getpid(), 9)")
    lab.begin(0)
    lab.answer_dialog()
    made = view.crash.locator(".mw-globals > div")
    expect(made).to_have_count(12)
    expect(made.filter(has_text="l = np.random")).to_contain_text(re.compile("32 MB.*Cell 1, line 14"))


def test_cells_that_a_server_runs_get_badges_and_missed_ones_are_counted(lab):
    cells = [NUMPY, "X = np.ones(10_000_000)"]
    lab.new_notebook(*cells)
    lab.run(0)
    lab.open_sidebar()
    expect(lab.sidebar.root).to_contain_text("1 cell ran while nothing was watching")
    # As jupyter-server-nbmodel does: with no cell id, and the count written into the document.
    reply = lab.panel(f"panel.sessionContext.session.kernel.requestExecute({{code: {cells[1]!r}}}).done")
    lab.panel(f"panel.model.cells.get(1).executionCount = {reply['content']['execution_count']}")
    expect(lab.notebook.locator(".jp-Cell").nth(1).locator(".mw-badge")).to_contain_text("+80")


def test_a_double_click_dismisses_one_card(lab):
    view = watched(lab, f"{NUMPY}\n{ARRAYS}")
    lab.run(0)
    close = view.root.locator(".mw-finding").first.get_by_role("button", name="Dismiss")
    close.hover()
    for count in (1, 2):
        lab.page.mouse.down(click_count=count)
        lab.page.mouse.up(click_count=count)
        expect(view.root.locator(".mw-dismissed")).to_contain_text("1 dismissed")
    lab.page.wait_for_timeout(1000)
    expect(view.root.locator(".mw-dismissed")).to_contain_text("1 dismissed")


def test_each_tab_has_its_own_scroll_position_and_a_result_comes_into_sight(lab):
    view = watched(lab, f"{NUMPY}\n{ARRAYS}", "import time; time.sleep(2)")
    lab.run(0)
    view.open_tab("Variables")
    expect(view.variable("l").root).to_be_attached()
    far = view.root.evaluate("panel => (panel.scrollTop = 1e4, panel.scrollTop)")
    view.open_tab("Advice")
    assert is_in_sight(view, view.root.locator(".mw-finding").first)
    view.open_tab("Variables")
    assert view.root.evaluate("panel => panel.scrollTop") == far > 200

    lab.begin(1)
    view.variable("l").button("Delete").click()
    view.variable("l").button("Delete l").click()
    view.root.evaluate("panel => (panel.scrollTop = 0)")
    expect(view.results).to_contain_text("Deleted l")
    wait_until(lambda: is_in_sight(view, view.results))


def test_escape_closes_and_the_focus_stays_near(lab):
    view = watched(lab, f"{NUMPY}\nX = np.random.rand(10_000_000)")
    lab.run(0)
    press, variable = lab.page.keyboard.press, view.variable("X")
    view.button("Convert to float32").press("Enter")
    expect(view.button("Cancel")).to_be_focused()
    press("Escape")
    expect(view.button("Convert to float32")).to_be_focused()

    view.root.locator(".mw-frame").press("ArrowRight")
    press("Enter")
    view.button("Close the peak").press("Escape")
    expect(view.root.locator(".mw-peak-card")).to_have_count(0)
    expect(view.root.locator(".mw-frame")).to_be_focused()

    view.open_tab("Variables")
    name = variable.root.locator(".mw-link").first
    name.press("Enter")
    variable.button("Delete").press("Enter")
    expect(variable.button("Cancel")).to_be_focused()
    press("Escape")
    expect(variable.button("Convert")).to_be_focused()
    press("Escape")
    expect(name).to_have_attribute("aria-expanded", "false")
    assert lab.evaluate("X.dtype.name") == "'float64'"

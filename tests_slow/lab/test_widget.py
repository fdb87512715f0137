"""`%memwatch` in JupyterLab: a whole tutorial, a reopened tab and a dead kernel."""

import json
import shutil

import pytest
from playwright.sync_api import expect

from tests.browser.test_widget import FLOAT64
from tests.browser.tutorial import TUTORIAL, run_through, tagged
from tests.browser.view import parse_bytes
from tests.support.kernel import MB, wait_until


def test_the_first_tutorial(lab):
    shutil.copy(TUTORIAL, lab.server.root)
    lab.open(TUTORIAL.name)
    kernel, widget = lab.kernel_process(), lab.widget
    first, second = tagged(lab, "first-fit"), tagged(lab, "second-fit")
    run_through(lab, first - 1)

    before = kernel.memory_info().rss
    lab.begin(first)
    lab.scroll_to(1)  # the chart is drawn only while on screen
    running = "panel.sessionContext.session.kernel.status === 'busy'"
    wait_until(lambda: lab.panel(running))
    seen = set()
    while lab.panel(running):
        curve = widget.curve_end()
        if lab.panel(running):
            seen.add(curve)
        lab.page.wait_for_timeout(100)
    assert len(seen) >= 3
    assert max(size for _, size in seen) > before + 100 * MB
    wait_until(lambda: widget.traces("Epoch"))

    assert widget.fix("Convert to float32", kernel) == pytest.approx(199 * MB, abs=2 * MB)
    assert widget.fix("Delete", kernel) == pytest.approx(50 * MB, abs=2 * MB)
    assert lab.evaluate("str(X.dtype), 'raw' in globals()") == "('float32', False)"

    lab.run(second)
    lab.scroll_to(1)
    widget.open_tab("Cells")
    fits = widget.rows.filter(has_text="fit, 8 epochs").filter(has_not_text="running")
    expect(fits).to_have_count(2)
    later, earlier = (parse_bytes(text) for text in fits.locator("td:nth-child(4)").all_inner_texts())
    assert later < earlier - 100 * MB


def test_the_saved_picture_follows_in_a_reopened_tab(lab):
    name = lab.new_notebook("%memwatch", FLOAT64)
    lab.run(0)
    lab.command("docmanager:save")
    lab.close_notebooks()

    lab.open(name)
    lab.run(1)
    lab.command("docmanager:save")
    picture = json.loads((lab.server.root / name).read_text())["cells"][0]["outputs"][1]
    assert "in [2]" in "".join(picture["data"]["text/plain"])


def test_the_widget_reaches_its_notebook_and_notices_a_dead_kernel(lab):
    lab.new_notebook("%memwatch", FLOAT64)
    lab.run(0)
    lab.run(1)
    lab.widget.root.get_by_role("tab", name="Advice").press("End")
    lab.page.keyboard.press("ArrowLeft")
    lab.widget.button("[2]").press("Enter")
    assert lab.panel("panel.content.activeCellIndex") == 1

    lab.kernel_process().kill()
    lab.answer_dialog()
    expect(lab.widget.notice).to_contain_text("This kernel is gone")
    lab.wait_until_idle()
    lab.run(0)
    expect(lab.widget.crash).to_contain_text("No cell was running")
    lab.panel("panel.sessionContext.shutdown()")
    expect(lab.widget.notice).to_contain_text("This kernel is gone")

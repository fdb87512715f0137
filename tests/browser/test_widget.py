"""`%memwatch` in JupyterLab, with the sidebar never opened."""

import pytest
from playwright.sync_api import expect

FLOAT64 = "import numpy as np\nX = np.random.rand(20_000_000)"


@pytest.mark.parametrize(
    "pause", [pytest.param("time.sleep(0.05)", marks=pytest.mark.thorough), "await asyncio.sleep(0.05)"]
)
def test_a_click_during_a_cell_acts_only_after_it(lab, tmp_path, pause):
    gate = tmp_path / "gate"
    waiting = (
        f"import asyncio, os, time\nwhile not os.path.exists({str(gate)!r}):\n    {pause}\nprint(X.dtype)"
    )
    lab.new_notebook("%memwatch", FLOAT64, waiting)
    lab.run(0)
    lab.run(1)
    button = lab.widget.button("Convert to float32")
    expect(button).to_be_visible()  # a widget that is still loading would greet the kernel behind the cell
    lab.begin(2)
    button.click()
    expect(lab.widget.finding("float64")).to_contain_text("Queued behind the running cell")
    lab.page.wait_for_timeout(1000)  # time enough for it to act too soon
    expect(lab.widget.results).to_have_count(0)

    gate.touch()
    expect(lab.widget.results).to_be_visible()
    assert lab.output(2) == "float64\n"
    assert lab.evaluate("X.dtype.name") == "'float32'"


@pytest.mark.thorough
def test_a_card_that_goes_leaves_the_active_cell_alone(lab):
    lab.new_notebook("%memwatch", FLOAT64, "X.mean()")
    lab.run(0)
    lab.run(1)
    lab.widget.button("Convert to float32").click()
    lab.select(2)
    expect(lab.widget.results).to_be_focused()
    assert lab.panel("panel.content.activeCellIndex") == 2


def test_a_saved_notebook_keeps_a_picture(lab):
    name = lab.new_notebook("%memwatch", FLOAT64)
    lab.run(0)
    lab.run(1)
    picture = lab.notebook.locator(".mw-static")
    expect(lab.widget.button("Convert to float32")).to_be_visible()
    expect(picture).to_contain_text("float64")
    expect(picture).to_be_hidden()
    lab.command("docmanager:save")
    assert (lab.server.root / name).stat().st_size < 100_000

    lab.close_notebooks()
    lab.server.end_sessions()
    lab.open(name)
    expect(picture.locator("img")).to_be_visible()
    assert picture.locator("img").evaluate("image => image.decode().then(() => image.naturalWidth)") > 0
    expect(picture).to_contain_text("float64")
    expect(picture).to_contain_text("Run %memwatch again")

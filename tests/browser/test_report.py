"""`%memwatch report FILE.html`, opened with no server and no network."""

import re

from playwright.sync_api import expect

from tests.browser.chromium import new_page
from tests.browser.view import View
from tests.support.kernel import MB


def test_the_report_draws_itself_offline(page, watched):
    watched.run("data = np.random.rand(10_000_000)  # <b>")
    watched.run("odd = type('<' + '/' + 'scr' + 'ipt' + '>', (), {})(); odd.rows = np.ones(20_000_000, 'u1')")
    watched.run("np.ones(30_000_000).sum();")
    peak = watched.last_cell()["ram"]["peak"]
    watched.run("%memwatch report x.html")

    report = (watched.folder / "x.html").as_uri()
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.context.set_offline(True)
    page.goto(report)
    view = View(page.locator("#memwatch"))
    assert peak > 300 * MB
    assert peak in view.traces("Peak")[0]["y"]
    expect(view.finding("float64")).to_contain_text("%memwatch float32 data")
    expect(view.finding("float64").get_by_role("button")).to_have_text(["Copy"])
    view.open_tab("Cells")
    expect(view.root).to_contain_text("data = np.random.rand(10_000_000)  # <b>")
    expect(view.rows).to_have_count(3)  # not the cell that wrote it
    view.open_tab("Variables")
    expect(view.root).to_contain_text("</script>")
    expect(page.locator("header")).to_contain_text("np.ones(30_000_000).sum()")
    expect(page.locator("#memwatch-plain")).to_have_count(0)
    assert asked == [report]
    assert page.evaluate("performance.getEntriesByName('memwatch-draw').length") == 1

    light = view.traces("Kernel")[0]["line"]["color"]
    page.emulate_media(color_scheme="dark")
    page.wait_for_function(
        "light => document.querySelector('.mw-plot').data.at(0).line.color !== light", arg=light
    )
    page.wait_for_function("getComputedStyle(document.body).color === 'rgb(255, 255, 255)'")


def test_the_report_needs_no_script(browser, watched):
    watched.run("X = np.random.rand(10_000_000)")
    watched.run("np.ones(30_000_000).sum();")
    watched.run("y = 1\n%memwatch report x.html")
    with new_page(browser, java_script_enabled=False) as page:
        page.goto((watched.folder / "x.html").as_uri())
        lead = r"Written \d{4}-\d\d-\d\d \d\d:\d\d.*Peak \d+ MB in cell \[3\].*np\.ones\(30_000_000\)"
        expect(page.locator("header")).to_contain_text(re.compile(lead, re.DOTALL))
        assert page.get_by_alt_text("RAM by cell").bounding_box()["height"] > 100
        expect(page.get_by_text("%memwatch float32 X")).to_be_visible()
        expect(page.get_by_role("cell", name="[4]", exact=True)).to_be_visible()
        expect(page.get_by_role("row", name="X ndarray float64").last).to_contain_text("80 MB")
        assert "running" not in page.locator("body").inner_text()


def test_the_report_says_when_watching_is_off(page, kernel):
    def lead():
        kernel.run("%memwatch report x.html")
        page.goto((kernel.folder / "x.html").as_uri())
        return page.locator("header").inner_text()

    assert "Watching was off, so no cell was recorded. Run `%memwatch on`" in lead()
    kernel.run("%memwatch on")
    kernel.run("x = 1")
    assert "Watching was off" not in lead()
    kernel.run("%memwatch off")
    assert re.search("Watching was off, so cells run since.*Peak ", lead(), re.DOTALL)

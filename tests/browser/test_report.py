"""`%memwatch report FILE.html`, opened with no server and no network."""

from playwright.sync_api import expect

from tests.browser.view import View
from tests.support.kernel import MB


def test_the_report_draws_itself_offline(page, watched):
    watched.run("data = {'</script><b>': np.random.rand(10_000_000)}")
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
    expect(view.root).to_contain_text("data = {'</script><b>': np.random.rand(10_000_000)}")
    assert asked == [report]
    assert page.evaluate("performance.getEntriesByName('memwatch-draw').length") == 1

    light = view.traces("Kernel")[0]["line"]["color"]
    page.emulate_media(color_scheme="dark")
    page.wait_for_function(
        "light => document.querySelector('.mw-plot').data.at(0).line.color !== light", arg=light
    )
    page.wait_for_function("getComputedStyle(document.body).color === 'rgb(255, 255, 255)'")

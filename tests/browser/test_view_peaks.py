"""Peaks, the account and the crash card, on made-up updates."""

from dataclasses import replace

from playwright.sync_api import expect

from jupyter_memwatch.messages import Crash, EpochStart, Outcome, Update
from jupyter_memwatch.model import Account, Finding, Origin, Remedy, Span
from jupyter_memwatch.report.picture import chart
from tests.browser.updates import GB, MB, RAM, START, cell, local, peak_at, sample, state

DATA = local("data", dtype="float64", shape=(59_000, 1000), function="Pipeline.train")
IMAGES = local("images", type="list", length=5000, item_type="Image", estimated=True, function="main")
SPIKE = cell(2, 2, peak=1730 * MB, title="main()", peak_at=peak_at(call="numpy.mean", locals=(DATA, IMAGES)))
CELLS = (cell(1, 0), SPIKE, cell(3, 4))
FINDING = Finding(
    id="peak:2", kind="peak", message="It spiked.", origin=Origin(1, "id-1", 10, "data = data - data.mean()")
)


def expect_the_spike(peak):
    expect(peak).to_contain_text("Cell 1, line 10, in Pipeline.train")
    expect(peak.locator("pre")).to_have_text("data = data - data.mean()")
    expect(peak).to_contain_text("numpy.mean")
    expect(peak.locator("dl > div")).to_have_text(
        ["data float64 (59000, 1000)472 MB", "images list of 5,000 Image, in main≈ 472 MB"]
    )


def test_the_chart_a_row_and_a_finding_all_explain_a_peak(widget):
    widget.show(cells=CELLS, state=state(findings=(FINDING,)))
    widget.click_cell("[2]")
    expect(widget.root.get_by_role("region", name="Peak")).to_contain_text("Peak 1.73 GB in cell 2")
    expect_the_spike(widget.peak)
    widget.click_cell("[3]")
    expect(widget.peak).to_have_count(0)

    widget.finding("peak").get_by_text("It spiked.").click()
    expect_the_spike(widget.peak)
    widget.open_tab("Cells")
    widget.button("peak in Pipeline.train").click()
    expect_the_spike(widget.peak)


def test_a_spike_outlasts_its_dismissed_finding_and_an_unsure_line_says_so(widget):
    unsure = replace(SPIKE, peak_at=peak_at(file="/home/ada/train.py", cell_id=None, uncertain=True))
    widget.show(cells=(cell(1, 0), unsure), state=state(findings=(FINDING,)))
    widget.button("Dismiss").click()
    panel = widget.root.get_by_role("tabpanel")
    expect(panel).to_contain_text("Peak 1.73 GB in cell 2")
    expect(panel).to_contain_text("train.py, near line 10")
    expect(panel).not_to_contain_text("waste")
    widget.push(Update("watching", "one", state=state(dismissed=1)))
    widget.answer(Outcome(""))
    expect(panel).to_contain_text("1 dismissed")
    widget.button("Restore").click()
    assert widget.requests() == [("dismiss", "peak:2"), ("dismiss", "")]


def test_the_peak_belongs_to_the_cell_that_raised_it_and_not_to_the_one_that_freed_it(widget):
    raised = cell(1, 0, ram=Span(500 * MB, 900 * MB, 900 * MB), peak_at=peak_at())
    freed = cell(2, 2, ram=Span(900 * MB, 500 * MB, 900 * MB + 4096))
    widget.show(cells=(raised, freed), state=state())
    expect(widget.root.get_by_role("tabpanel")).to_contain_text("Peak 900 MB in cell 1")
    assert chart(replace(state(), cells=(raised, freed))).text.endswith("900 MB, in [1].")


def test_the_keyboard_reads_the_chart_and_a_double_click_ends_a_zoom(widget, page):
    widget.show(cells=CELLS, state=state(findings=(FINDING,)))
    top = widget.figure() and widget.plot.bounding_box()["y"]
    page.mouse.move(400, top + 80)
    page.mouse.down()
    page.mouse.move(1000, top + 80, steps=4)
    page.mouse.up()
    page.wait_for_function("document.querySelector('.mw-plot').layout.xaxis.range[0] > 0")
    expect(widget.button("Show all")).to_be_visible()
    widget.click_cell("[2]", clicks=2)
    expect(widget.button("Show all")).to_have_count(0)
    expect(widget.peak).to_have_count(0)

    page.mouse.move(0, 0)
    chart = widget.root.get_by_role("group", name="Chart")
    for title in ("[3] pass", "[2] main()"):
        chart.press("ArrowLeft")
        expect(widget.root.locator(".mw-readout")).to_contain_text(title)
    chart.press("Enter")
    expect_the_spike(widget.peak)


def test_the_account_and_the_totals(widget):
    account = Account(
        variables=300 * MB, libraries=100 * MB, allocators=0, file_backed=75 * MB, unexplained=25 * MB
    )
    alone, pool = Span(500 * MB, 500 * MB, 500 * MB), Span(500 * MB, 500 * MB, 2 * GB)
    cells = (cell(1, 0, total=alone), cell(2, 2, total=pool))
    widget.show(cells=cells, state=state(ram=replace(RAM, account=account)))
    widget.open_tab("Cells")
    expect(widget.rows.locator("td:nth-child(4)")).to_have_text(["500 MB2 GB with children", "500 MB"])
    widget.open_tab("Variables")
    expect(widget.root.locator(".mw-account dl > div")).to_have_text(
        ["Variables300 MB", "Libraries≈ 100 MB", "File-backed75 MB", "Unexplained≈ 25 MB"]
    )
    widths = [part.bounding_box()["width"] for part in widget.root.locator(".mw-account-bar i").all()]
    assert [round(100 * width / sum(widths)) for width in widths] == [60, 20, 15, 5]


def test_the_crash_card_has_the_inner_line_only_of_the_statement_that_died(widget):
    at = replace(SPIKE.peak_at, looked_at=START + 7)
    dying = replace(SPIKE, status="killed", line=1, line_source="main()", peak_at=at)
    advice = [Finding(id=str(number), kind="float64", message="Old advice.") for number in range(7)]
    advice.append(
        Finding(id="crash", kind="oom", message="Next.", remedies=(Remedy("Plan.", "%memwatch plan"),))
    )
    crash = Crash(
        "dead", START + 9, True, "Killed.", dying, None, (sample(2.5),), state(findings=tuple(advice))
    )
    widget.show(crash=crash)
    expect(widget.crash.locator(".mw-culprit")).to_have_text("main()")
    expect_the_spike(widget.crash.locator(".mw-peak"))
    expect(widget.crash).to_contain_text("2.0 s before the end")
    expect(widget.crash).to_contain_text("%memwatch plan")

    widget.show(crash=replace(crash, cell=replace(dying, line=5, line_source="later()")))
    expect(widget.crash.locator(".mw-culprit")).to_have_text("later()")
    expect(widget.crash.locator(".mw-peak")).to_have_count(0)


def test_the_guard_line_counts_what_the_curve_counts_and_a_peak_hides_no_tick(widget):
    widget.show(
        cells=(cell(1, 0, peak=600 * MB),),
        samples=(sample(0.5, file=200 * MB),),
        epochs=(EpochStart(START + 0.5, 1, "fit", 0),),
        state=state(guard=500 * MB),
    )
    figure = widget.figure()
    assert [shape["y0"] for shape in figure["layout"]["shapes"] if shape["type"] == "line"] == [700 * MB]
    assert [trace["name"] for trace in figure["data"]][-2:] == ["Peak", "Epoch"]

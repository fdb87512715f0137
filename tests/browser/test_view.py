"""The built widget, fed made-up updates by a stand-in for anywidget's model."""

import itertools
import json
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from jupyter_memwatch.messages import Advice, Crash, EpochStart, Outcome, Update
from jupyter_memwatch.model import (
    Account,
    Epoch,
    Finding,
    Gpu,
    GpuReading,
    Offer,
    Origin,
    Ram,
    Remedy,
    Run,
    Span,
    Variable,
)
from jupyter_memwatch.text import format_size
from tests.browser.updates import GB, MB, RAM, START, cell, edit, local, peak_at, plan, sample, state, update

GRACE_MS = 1500


def finding(name="X", **view):
    fix = Offer("Convert to float32", f"%memwatch float32 {name}", 750 * MB, f"token-{name}")
    return Finding(
        id=f"float64:{name}",
        kind="float64",
        names=(name,),
        message=f"{name} is float64.",
        fixes=(fix,),
        **view,
    )


def advice(*findings):
    return Update("watching", "one", state=state(findings=findings))


def gpu(index, **view):
    return Gpu(uuid=f"GPU-{index}", name="Tesla T4", total=16 * GB, index=index, **view)


def test_nothing_shows_until_the_kernel_has_spoken(widget, page):
    assert page.evaluate("sent") == [{"type": "hello"}]
    assert page.locator("body").inner_text() == ""
    widget.show(reset=False)
    expect(widget.gauges).to_contain_text("500 MB of 16 GB")
    expect(widget.gauges).to_contain_text("12 GB free on this machine · no GPU")
    expect(widget.root).to_contain_text("No advice is open")


def test_unknown_is_never_zero(widget):
    gpus = (
        gpu(0, now=GpuReading(device=15 * GB, process=14 * GB, live=5 * GB, free=GB)),
        gpu(1, now=GpuReading(device=3 * GB)),
        gpu(2),
        gpu(3, now=GpuReading(device=GB), lost=True),
        gpu(4, now=GpuReading(process=2 * GB), unified=True),
    )
    widget.show(state=state(ram=Ram(500 * MB, None, None, None, None), gpus=gpus))
    ram, known, shared, silent, lost, unified = widget.gauges.all()
    expect(ram).to_contain_text("limit unknown")
    expect(known).to_contain_text("5 GB live of 16 GB")
    expect(known).to_contain_text("14 GB held · 15 GB used in all")
    expect(shared).to_contain_text("kernel's share unknown")
    expect(silent).to_contain_text("GPU 2 unknown")
    expect(lost).to_contain_text("GPU 3 unknown")
    expect(unified).to_contain_text("2 GB held, within RAM")
    assert " 0 B" not in " ".join(widget.gauges.all_text_contents())
    assert [each.get_by_role("meter").count() for each in widget.gauges.all()] == [0, 1, 1, 0, 0, 0]
    expect(widget.root.locator(".mw-tight")).to_have_count(0)  # a framework may reserve the whole card
    assert [max(trace["y"]) for trace in widget.traces("Held")] == [14 * GB, 2 * GB]


def test_sizes_read_as_the_kernel_writes_them(widget):
    sizes = [0, 999, 1000, 999_499, 999_500, 1_234_567, 2_250_000_000, 12_449_999_999, 10**15, 2 * 10**18]
    sizes += [1125 * MB, 1375 * MB, 10_250_000, 100_500_000, 101_500_000, *(7**power for power in range(19))]
    variables = tuple(
        Variable(name=f"v{index}", type="bytes", estimated=False, bytes=size, reclaimable=None)
        for index, size in enumerate(sizes)
    )
    widget.show(state=state(variables=variables))
    widget.open_tab("Variables")
    expect(widget.rows.locator("td:nth-child(2)")).to_have_text([format_size(size) for size in sizes])
    expect(widget.rows.first.locator("td").last).to_have_text("unknown")


def test_the_chart_marks_cells_epochs_and_a_peak_that_no_sample_saw(widget):
    span = Span(500 * MB, 500 * MB, 500 * MB)
    fit = Run("fit", tuple(Epoch(epoch=epoch, ram=span, vram={}) for epoch in range(3)))
    after_lunch = 7200
    widget.show(
        cells=(cell(1, 0, peak=900 * MB, title="spike()"), cell(2, after_lunch, 9, run_count=1, runs=(fit,))),
        samples=tuple(sample(at, file=100 * MB, children=50 * MB) for at in (0.5, 60, after_lunch + 5)),
        epochs=tuple(EpochStart(START + after_lunch + 3 * epoch, 2, "fit", epoch) for epoch in range(3)),
    )
    axis = widget.figure()["layout"]["xaxis"]
    labels = dict(zip(axis["ticktext"], axis["tickvals"], strict=True))
    assert set(labels) == {"[1]", "[2] fit"}
    assert widget.traces("Peak")[0]["y"] == [900 * MB]
    assert set(widget.traces("File-backed")[0]["y"]) == {100 * MB}
    assert set(widget.traces("Children")[0]["y"]) == {550 * MB}
    epochs = widget.traces("Epoch")[0]["x"]
    assert len(epochs) == 3
    assert epochs[0] < axis["range"][1] / 3  # two idle hours take less room than nine busy seconds

    widget.plot.hover(position={"x": 150, "y": 80})
    expect(widget.root.locator(".mw-readout")).to_contain_text("[1] spike()")
    expect(widget.root.locator(".mw-readout")).to_contain_text("Peak, line 1900 MB")


@pytest.mark.parametrize(("limit", "drawn"), [(512 * GB, False), (700 * MB, True)])
def test_a_limit_is_drawn_only_when_near(widget, limit, drawn):
    widget.show(state=state(ram=replace(RAM, limit=limit)))
    layout = widget.figure()["layout"]
    assert (layout["yaxis"]["range"][1] >= limit) == drawn
    assert layout["yaxis"]["range"][1] < GB
    expect(widget.plot).to_contain_text(f"limit {format_size(limit)}")


@pytest.mark.parametrize("peak", [980 * MB, 760 * MB])
@pytest.mark.parametrize("place", [0, 2, 4])
def test_a_peaks_label_keeps_clear_of_the_limits_labels(widget, page, peak, place):
    page.set_viewport_size({"width": 300, "height": 700})
    cells = tuple(cell(at + 1, at, peak=peak if at == place else 500 * MB) for at in range(8))
    widget.show(cells=cells, samples=(), state=state(ram=replace(RAM, limit=GB), guard=900 * MB))
    expect(widget.plot).to_contain_text("guard")
    labels = widget.plot.locator(".annotation-text, .textpoint text").filter(has_text="B")
    boxes = labels.evaluate_all("all => all.map(one => one.getBoundingClientRect().toJSON())")
    assert len(boxes) >= 2
    for a, b in itertools.combinations(boxes, 2):
        assert (
            max(
                a["left"] - b["right"], b["left"] - a["right"], a["top"] - b["bottom"], b["top"] - a["bottom"]
            )
            >= 0
        )


def test_a_zoom_outlasts_updates(widget, page):
    widget.show()
    whole = widget.figure()["layout"]["xaxis"]["range"]
    page.mouse.move(400, widget.plot.bounding_box()["y"] + 80)
    page.mouse.down()
    page.mouse.move(800, widget.plot.bounding_box()["y"] + 80, steps=4)
    page.mouse.up()
    expect(widget.button("Show all")).to_be_visible()
    widget.push(Update("watching", "one", samples=(sample(0.45, 900 * MB), sample(9))))
    expect(widget.plot).to_contain_text("800 MB")
    start, end = widget.figure()["layout"]["xaxis"]["range"]
    assert whole[0] < start < end < whole[1]
    widget.button("Show all").click()
    page.wait_for_function("document.querySelector('.mw-plot').layout.xaxis.range[0] === 0")


@pytest.mark.thorough
def test_ten_thousand_cells_stay_bounded_and_keep_their_peak(widget):
    def batch(serials):
        cells = tuple(cell(n, 2 * n, peak=(3 * GB if n == 77 else (500 + n % 50) * MB)) for n in serials)
        samples = tuple(
            sample(2 * n + step / 4, 2 * GB if (n, step) == (4321, 2) else (500 + (n + step) % 7) * MB)
            for n in serials
            for step in range(4)
        )
        return Update("watching", "one", cells=cells, samples=samples, state=state())

    widget.push(*(batch(range(first, first + 500)) for first in range(1, 10_001, 500)))
    figure = widget.figure()
    assert max(widget.traces("Kernel")[0]["y"]) == 2 * GB
    assert max(widget.traces("Peak")[0]["y"]) == 3 * GB
    assert sum(len(trace["x"]) for trace in figure["data"]) < 2500
    assert len(figure["layout"]["shapes"]) < 5
    axis, [peaks] = figure["layout"]["xaxis"], widget.traces("Peak")
    assert max(axis["tickvals"]) > 0.9 * axis["range"][1]  # labels reach the newest cells
    labelled = [x for x, text in zip(peaks["x"], peaks["text"], strict=True) if text]
    assert all(right - left > axis["range"][1] / 30 for left, right in itertools.pairwise(labelled))
    widget.open_tab("Cells")
    expect(widget.rows).to_have_count(100)
    expect(widget.rows.first).to_contain_text("[10000]")
    widget.button("Peak").click()
    expect(widget.rows.first).to_contain_text("[77]")


def test_a_click_waits_for_a_cancel_then_queues_then_reports(widget, page):
    page.clock.install()
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 60)
    widget.show(state=state(findings=(finding(),)), cells=(cell(1, 0, status="running"),))
    widget.button("Convert to float32 −750 MB").click()
    widget.button("Cancel").click()
    page.clock.run_for(2 * GRACE_MS)
    assert widget.requests() == []

    widget.button("Convert to float32").dblclick(position={"x": 180, "y": 10})
    page.clock.run_for(GRACE_MS)
    assert widget.requests() == [("fix", "token-X")]
    widget.push(advice())  # the finding goes while the click is still unanswered
    expect(widget.finding("float64")).to_contain_text("Queued behind the running cell")
    widget.answer(Outcome("Gave back 750 MB.", code="X = X.astype('float32')"))
    expect(widget.results).to_contain_text("Gave back 750 MB.")
    expect(widget.results.locator("pre")).to_have_text("X = X.astype('float32')")
    expect(widget.finding("float64")).to_have_count(0)


def test_the_keyboard_reaches_everything_and_keeps_its_place(widget, page):
    widget.show(state=state(findings=(finding("X"), finding("Y"))))
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowRight")
    widget.answer(Outcome("The limit is unknown.", ok=False))
    expect(widget.results).to_have_text("The limit is unknown.")
    for _ in ("chart", "tabs"):
        page.keyboard.press("Tab")
    page.keyboard.press("ArrowLeft")
    expect(widget.root.get_by_role("tabpanel", name="Variables")).to_be_visible()
    page.keyboard.press("Home")
    for _ in ("rescan", "close", "fix"):
        page.keyboard.press("Tab")
    button = page.locator('[data-item="float64:X"] .mw-primary')
    expect(button).to_be_focused()
    widget.push(advice(finding("Y"), finding("Z"), finding("X")))
    expect(button).to_be_focused()
    page.keyboard.press("Enter")
    assert page.evaluate("document.activeElement.closest('[data-item]').dataset.item") == "float64:X"
    page.wait_for_function("sent.at(-1).request.op === 'fix'")
    widget.push(advice(finding("Y")))
    widget.answer(Outcome("Done."))
    expect(widget.results.last).to_be_focused()
    assert widget.requests() == [("near_limit", "stop"), ("fix", "token-X")]


def test_a_lost_kernel_ends_what_was_queued(widget, page):
    widget.show(state=state(findings=(finding(),)))
    widget.button("Dismiss").click()
    expect(widget.finding("float64")).to_have_count(0)
    page.evaluate("handlers.comm_live_update()")
    expect(widget.notice).to_contain_text("This kernel is gone")
    expect(widget.results).to_contain_text("went away before it answered")
    expect(widget.finding("float64").locator("pre")).to_have_text("%memwatch float32 X")


def crowded(text):
    """An update with `text` in every field that a user's code or data can reach."""
    origin = Origin(1, "id-1", 1, text + " as source")
    fixes = (Offer(text, text, GB, "token"),)
    findings = (
        Finding(
            id=text,
            kind=text,
            names=(text,),
            message=text,
            fixes=fixes,
            origin=origin,
            remedies=(Remedy(text, text),),
            urgent=True,
        ),
    )
    variables = (
        Variable(
            name=text,
            type=text,
            estimated=True,
            bytes=GB,
            reclaimable=GB,
            detail=text,
            gpu_bytes=GB,
            origin=origin,
        ),
    )
    account = Account(variables=GB, libraries=GB, allocators=GB, file_backed=GB, unexplained=GB)
    gpus = (Gpu(uuid=text, name=text, total=GB, now=GpuReading(MB, MB, MB, MB)),)
    ram, view = (
        replace(RAM, limit_source=text, account=account),
        {"notebook": text, "guard": GB, "problems": (text,)},
    )
    snapshot = state(ram=ram, gpus=gpus, variables=variables, findings=findings, **view)
    at = peak_at(
        function=text, file=text, source=text, call=text, locals=(local(text, type=text, function=text),)
    )
    busy = cell(1, 0, peak=GB, title=text, peak_at=at, line=1, line_source="main()", total=Span(0, 0, 2 * GB))
    crash = Crash(
        "earlier", START, True, text, busy, EpochStart(START, 1, "fit", 2), (sample(0.5),), snapshot
    )
    return update(state=snapshot, cells=(busy,), crash=crash)


def tour(widget, text):
    """Stops at each tab."""
    widget.push(crowded(text))
    widget.plot.click()
    yield
    widget.open_tab("Plan")
    edits = (edit("id-1", text, text + "!", summary=text),)
    widget.answer(
        Outcome("", plan=plan(*edits, advice=(Advice(text, (Remedy(text, text),)),), notes=(text,)))
    )
    yield
    widget.open_tab("Cells")
    widget.rows.first.locator("td").last.click()
    yield
    widget.open_tab("Variables")
    widget.rows.first.get_by_role("button").click()
    widget.answer(Outcome(text))
    expect(widget.root.locator(".mw-why pre")).to_have_text(text)
    widget.button("Delete").click()
    yield


def test_markup_stays_text_everywhere(widget):
    markup = '<a href="#"><img src=x onerror="throw 1"></a><b>"]'
    for _ in tour(widget, markup):
        expect(widget.root.get_by_role("tabpanel")).to_contain_text(markup)
        expect(widget.root.locator("a, img")).to_have_count(0)
        assert "img" not in json.dumps(widget.figure())
    expect(widget.crash).to_contain_text("in epoch 3 of fit")


def test_long_names_fit_in_280_pixels(widget, page):
    page.set_viewport_size({"width": 280, "height": 2000})
    for _ in tour(widget, "W" * 90):
        assert page.evaluate("document.documentElement.scrollWidth") == 280
        assert widget.root.get_by_role("tabpanel").evaluate("panel => panel.scrollWidth <= panel.clientWidth")


def test_the_chart_follows_the_theme(widget, page):
    widget.show()
    light = widget.traces("Kernel")[0]["line"]["color"]
    page.evaluate("document.body.dataset.jpThemeLight = 'false'")
    page.wait_for_function(
        "light => document.querySelector('.mw-plot').data[0].line.color !== light", arg=light
    )


def test_the_users_own_plotly_is_left_in_place(widget, page):
    page.evaluate("window.Plotly = 'theirs'")
    widget.show()
    widget.figure()
    assert page.evaluate("window.Plotly") == "theirs"

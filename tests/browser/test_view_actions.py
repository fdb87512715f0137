"""The plan, the buttons of Variables and the results of clicks, on made-up updates."""

from dataclasses import replace

from playwright.sync_api import expect

from jupyter_memwatch.messages import Advice, Outcome, Plan, Update
from jupyter_memwatch.model import Finding, Offer, Remedy, Variable
from tests.browser.updates import GB, MB, cell, edit, plan, state

X = Variable(name="X", type="ndarray", estimated=False, bytes=GB, reclaimable=GB, convertible=True)
RAW = Variable(name="raw", type="bytes", estimated=False, bytes=200 * MB, reclaimable=200 * MB)


def offer(name):
    return Offer("Delete", f"%memwatch free {name}", 100 * MB, token=name)


def news(**changes):
    return Update("watching", "one", state=state(**changes))


def test_without_a_notebook_the_plan_is_there_to_copy(widget, page):
    page.evaluate("navigator.clipboard = {writeText: async text => void (window.copied = text)}")
    narrower = edit(
        "id-1",
        "b",
        "c",
        summary="Make X float32",
        exact=False,
        safety="changes values",
        caution="Results may differ.",
        expected_peak=500 * MB,
    )
    advice = Advice("The merge repeats rows.", (Remedy("Check the keys.", "validate='m:1'"),))
    widget.show()
    widget.open_tab("Plan")
    widget.answer(Outcome("", plan=plan(edit("id-1", "a", "b"), narrower, advice=(advice,))))
    expect(widget.plan).to_contain_text(
        "2 edits together should lower the next run's peak from 1 GB to about 500 MB."
    )
    expect(widget.plan.locator(".mw-edit-safety")).to_have_text(
        ["exact", "changes valuesResults may differ."]
    )
    # The second edit has a forecast only together with the first.
    expect(widget.plan.locator(".mw-edit .mw-fixes")).to_have_text(["Peak ≈ 600 MB", ""])
    expect(widget.plan.locator(".mw-removed")).to_have_text(["-a", "-b"])
    expect(widget.plan.locator(".mw-added")).to_have_text(["+b", "+c"])
    expect(widget.plan).to_contain_text("validate='m:1'")
    expect(widget.button("Apply")).to_have_count(0)

    curve = widget.plan.locator("polyline")
    expect(curve).to_have_attribute("points", "0,0.75 1,0.75 1,0.5 2,0.5")
    widget.plan.locator(".mw-edit").first.hover()
    expect(curve).to_have_attribute("points", "0,0.75 1,0.75 1,0.4 2,0.4")
    widget.button("Copy the new cell").last.click()
    page.wait_for_function("window.copied === 'c'")

    widget.push(Update("watching", "one", cells=(cell(2, 2),)))
    widget.answer(Outcome("", plan=plan()))
    expect(widget.plan).to_contain_text("No edit that is known to be safe would lower the peak of 1 GB.")
    assert widget.requests() == [("plan", "")] * 2


def test_a_plan_from_a_failed_run_promises_no_peak_for_the_next(widget):
    widget.show()
    widget.open_tab("Plan")
    widget.answer(Outcome("", plan=plan(edit("id-1", "a", "b"), ran_out=True)))
    expect(widget.plan).to_contain_text("should lower the peak before the failure from 1 GB to about 600 MB.")
    expect(widget.plan).not_to_contain_text("next run")


def test_what_the_allocator_may_keep_makes_the_expected_peak_a_range(widget):
    edits = (edit("id-1", "a", "b", expected_peak=900 * MB), edit("id-1", "b", "c", expected_peak=520 * MB))
    widget.show()
    widget.open_tab("Plan")
    widget.answer(Outcome("", plan=plan(*edits, may_stay=180 * MB)))
    expect(widget.plan).to_contain_text("the next run's peak of 1 GB. Expect about 520 MB to 700 MB,")
    # No range reaches past what was recorded.
    expect(widget.plan.locator(".mw-edit .mw-fixes").first).to_have_text("Peak ≈ 900 MB to 1 GB")
    expect(widget.plan.locator("title")).to_have_text(
        [
            "cell 1: 250 MB recorded, about 250 MB expected",
            "cell 2: 1 GB recorded, about 520 MB to 700 MB expected",
        ]
    )


def test_a_plan_without_cells_shows_its_note_and_no_figure(widget):
    widget.show()
    widget.open_tab("Plan")
    widget.answer(Outcome("", plan=Plan(recorded_peak=0, expected_peak=0, notes=("Run all first.",))))
    expect(widget.plan).to_have_text("No plan yetRun all first.")


def test_a_refused_plan_gives_its_reason_and_is_not_asked_for_again(widget):
    widget.show()
    widget.open_tab("Plan")
    widget.answer(Outcome("Interrupted.", ok=False))
    expect(widget.notice).to_contain_text("Interrupted.")
    assert widget.requests() == [("plan", "")]


def test_a_row_takes_a_second_click_and_its_result_stays_in_its_place(widget):
    last = replace(RAW, name="last")
    widget.show(state=state(variables=(X, RAW, last)))
    widget.open_tab("Variables")
    expect(widget.button("Delete")).to_have_count(3)
    expect(widget.button("Convert")).to_have_count(1)

    raw = widget.variable("raw")
    raw.button("Delete").dblclick()
    raw.button("Cancel").click()
    assert widget.requests() == []
    raw.button("Delete").click()
    raw.button("Delete raw").click()
    expect(raw.root).to_contain_text("Working…")
    widget.push(news(variables=(X, last)))
    widget.answer(Outcome("Deleted raw.", code="del raw"))
    expect(widget.root.locator("tbody")).to_contain_text(["X", "Deleted raw.", "last"])

    widget.button("Convert").click()
    widget.button("Convert X").click()
    widget.answer(Outcome("Converted X.", code="X = X.astype('float32')", plan=plan(edit("id-1", "a", "b"))))
    expect(widget.results.first).not_to_contain_text("astype")
    widget.button("Make it permanent").click()
    expect(widget.root.get_by_role("tabpanel", name="Plan")).to_be_visible()
    expect(widget.results).to_have_count(0)
    widget.answer(Outcome("", plan=plan()))
    assert widget.requests() == [("free", "raw"), ("float32", "X"), ("plan", "")]


def test_a_why_answer_follows_its_variable_and_an_error_ends_with_its_kernel(widget):
    widget.show(state=state(variables=(X,)))
    widget.open_tab("Variables")
    widget.variable("X").button("X").click()
    widget.answer(Outcome("X holds 1 GB."))
    widget.push(news(variables=(X, RAW)))
    widget.push(news(variables=(replace(X, bytes=500 * MB), RAW)))
    widget.answer(Outcome("X holds 500 MB."))
    expect(widget.root.locator(".mw-why")).to_have_text("X holds 500 MB.")
    assert widget.requests() == [("why", "X")] * 2

    widget.root.get_by_role("radio", name="Stop the cell").click()
    widget.answer(Outcome("The limit is unknown.", ok=False))
    expect(widget.results).to_have_count(1)
    widget.show(journal="two")
    expect(widget.results).to_have_count(0)


def test_one_finding_leads_and_those_past_the_third_are_a_click_away(widget):
    findings = tuple(
        Finding(id=name, kind="leftover", names=(name,), message=f"{name} is unused.", fixes=(offer(name),))
        for name in "abcde"
    )
    widget.show(state=state(findings=findings))
    expect(widget.finding("leftover")).to_contain_text(["a is", "b is", "c is"])
    expect(widget.finding("leftover")).to_have_count(3)
    fills = [
        one.evaluate("one => getComputedStyle(one).backgroundColor") for one in widget.button("Delete").all()
    ]
    assert fills[0] != fills[1] == fills[2]
    widget.button("Show 2 more").click()
    expect(widget.finding("leftover")).to_have_count(5)


def test_an_unfinished_scan_is_asked_for_once_and_only_between_cells(widget, page):
    page.clock.install()
    widget.show(state=state(scan_cut_short=True), cells=(cell(1, 0, status="running"),))
    page.clock.run_for(10_000)
    assert widget.requests() == []
    widget.push(Update("watching", "one", cells=(cell(1, 0),)))
    page.clock.run_for(10_000)
    widget.answer(Outcome("An earlier cell failed.", ok=False))
    page.clock.run_for(10_000)
    assert widget.requests() == [("rescan", "unfinished")]
    expect(widget.results).to_have_count(0)


def test_a_size_that_a_scan_did_not_finish_is_a_lower_bound(widget):
    widget.show(state=state(variables=(replace(X, is_partial=True), RAW)))
    widget.open_tab("Variables")
    expect(widget.variable("X").root).to_contain_text("at least 1 GB")
    expect(widget.variable("raw").root).not_to_contain_text("at least")

"""The Plan tab in JupyterLab, with a kernel whose plans a test alters."""

import re

from playwright.sync_api import expect

from tests.browser.test_sidebar import watch
from tests_slow.lab.test_before_and_after import NOTEBOOK, applied, apply_all

REMOTE = "__import__('jupyter_memwatch.kernel.remote', fromlist=['_'])"
RANGE = r"about \d+ MB to \d+ MB"


def alter_plans(lab, expression):
    """From now on the kernel answers with this expression, in which `plan` is the true one."""
    code = f"""
from dataclasses import replace
true_plan = vars(remote).setdefault("true_plan", remote._plan)
remote._plan = lambda *asked: (lambda plan: {expression})(true_plan(*asked))"""
    lab.evaluate(f"exec({code!r}, {{'remote': {REMOTE}}})")


def test_a_range_is_shown_before_and_after_apply_and_no_gain_is_promised(lab):
    watch(lab, *NOTEBOOK)
    lab.command("notebook:run-all-cells")
    alter_plans(lab, "replace(plan, may_stay=40_000_000)")
    lab.sidebar.open_tab("Plan")
    expect(lab.sidebar.plan).to_contain_text(re.compile(f"for a peak of {RANGE}"))
    expect(lab.sidebar.button("Apply all")).to_have_text("Apply all")
    apply_all(lab)
    expect(applied(lab)).to_contain_text(re.compile(f"Expect a peak of {RANGE}"))


def test_a_record_that_does_not_fit_leaves_applied_edits_as_they_are(lab):
    watch(lab, *NOTEBOOK)
    sidebar = lab.sidebar
    lab.command("notebook:run-all-cells")
    apply_all(lab)
    alter_plans(lab, "remote.Plan(recorded_peak=0, expected_peak=0, notes=('Run all first.',))")
    lab.run(1)
    expect(sidebar.notice).to_contain_text("Run all first.")
    expect(sidebar.plan).not_to_contain_text("0 B")
    expect(applied(lab)).to_contain_text("with display()")
    expect(sidebar.button("Restart and Run All")).to_have_count(1)

    lab.command("notebook:run-all-cells")
    expect(applied(lab)).to_contain_text("No output changed")
    expect(sidebar.plan).not_to_contain_text("Before the edits")
    sidebar.notice.get_by_role("button", name="Restart and Run All").click()
    lab.answer_dialog()
    expect(sidebar.plan).to_contain_text("Before the edits")
    sidebar.button("Undo").click()
    assert lab.sources()[:3] == NOTEBOOK

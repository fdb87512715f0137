"""What a reload of the page keeps, and the way from the widget to the panel."""

import json

from playwright.sync_api import expect

MAKE = "import numpy as np\nraw = np.ones(30_000_000, 'uint8')"


def notebook_with_a_leftover(lab):
    name = lab.new_notebook(MAKE, "X = raw / 2")
    lab.run(0)
    lab.run(1)
    lab.open_sidebar()
    expect(lab.sidebar.finding("leftover")).to_contain_text("raw")
    return name


def test_leftovers_from_before_the_panel_opened_and_results_outlast_a_reload(lab):
    name = notebook_with_a_leftover(lab)
    lab.sidebar.fix("Convert to float32", lab.kernel_process())
    lab.command("docmanager:save")

    lab.reload(current=name)
    expect(lab.sidebar.results).to_contain_text("Converted X")
    lab.sidebar.fix("Delete", lab.kernel_process())  # it queues behind the news of which cells have run
    lab.sidebar.results.get_by_role("button", name="Close").first.click()
    lab.reload(current=name)
    expect(lab.sidebar.results).to_have_count(1)


def tokens_of_buttons(lab):
    """The kernel answers after all that the panel has sent it so far."""
    sessions = "(one for one in __import__('gc').get_objects() if type(one).__name__ == 'Session')"
    findings = f"next(one for one in {sessions} if hasattr(one, 'advisor')).advisor.findings.open"
    tokens = f"[fix.token for one in {findings} for fix in one.fixes]"
    asked = json.dumps({"code": "", "silent": True, "user_expressions": {"tokens": tokens}})
    reply = f"panel.sessionContext.session.kernel.requestExecute({asked}).done"
    return lab.panel(f"{reply}.then(reply => reply.content.user_expressions.tokens.data['text/plain'])")


def test_a_reload_leaves_the_buttons_as_they_were(lab):
    """Else a click just after it would be refused as out of date."""
    name = notebook_with_a_leftover(lab)
    before = tokens_of_buttons(lab)
    lab.command("docmanager:save")

    lab.reload(current=name)
    expect(lab.sidebar.finding("leftover")).to_contain_text("raw")
    assert tokens_of_buttons(lab) == before != "[]"


def test_the_widget_opens_the_panel(lab):
    lab.new_notebook("%memwatch")
    lab.run(0)
    lab.widget.button("Open the Memory panel").click()
    lab.sidebar.wait_until_watching()
    expect(lab.sidebar.button("Open the Memory panel")).to_have_count(0)

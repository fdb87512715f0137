"""The Kernels tab."""

import re

import psutil
import pytest
from playwright.sync_api import expect

from tests.browser.view import View, parse_bytes
from tests.support.kernel import MB, wait_until

LARGE = "import numpy as np\nX = np.ones(50_000_000)"


def row_of(lab, name):
    return View(lab.sidebar.root.locator(".mw-kernel", has_text=name))


def test_a_forgotten_kernel_is_found_opened_and_shut_down(lab, start_kernel):
    forgotten = lab.new_notebook(LARGE)
    lab.run(0)
    process = lab.kernel_process()
    lab.close_notebooks()
    elsewhere, theirs = start_kernel(), start_kernel(env={"JUPYTERHUB_USER": "grace"})
    own = lab.new_notebook("1")
    lab.open_sidebar()
    lab.sidebar.open_tab("Kernels")
    row = row_of(lab, forgotten)
    expect(row.root).to_contain_text(re.compile(r"idle \d+ s"))
    assert parse_bytes(row.root.locator("b").inner_text()) == pytest.approx(
        process.memory_info().rss, rel=0.02
    )
    expect(row_of(lab, own).root).to_contain_text("this notebook")
    expect(row_of(lab, f"started elsewhere, pid {elsewhere.pid}").root.get_by_role("button")).to_have_count(0)
    expect(row_of(lab, f"pid {elsewhere.pid}").root).to_be_visible()
    expect(lab.sidebar.root).not_to_contain_text(f"pid {theirs.pid}")

    row.button("Shut down").focus()
    lab.page.keyboard.press("Enter")
    expect(row.root).to_contain_text("All of its variables will be lost. ")
    expect(row.button("Cancel")).to_be_focused()
    lab.page.keyboard.press("Escape")
    expect(row.button("Shut down")).to_be_focused()
    assert process.is_running()

    family = [psutil.Process(lab.server.process.pid), *lab.server.process.children()]

    def held():
        return sum(one.memory_info().rss for one in family if one.is_running())

    before = held()
    row.button("Shut down").click()
    row.button("Shut it down").click()
    expect(lab.sidebar.root).to_contain_text(f"Shut down the kernel of {forgotten}, which held 4")
    expect(row.root).to_have_count(0)
    assert before - held() > 400 * MB


def test_a_watched_kernels_variables_are_named_and_its_row_opens_it(lab):
    watched = lab.new_notebook("%memwatch on", LARGE)
    lab.run(0)
    lab.run(1)
    lab.close_notebooks()
    lab.open_sidebar()
    lab.sidebar.button("Show all kernels").click()
    row = row_of(lab, watched)
    row.button("Shut down").click()
    expect(row.root).to_contain_text("such as X (400 MB)")
    row.button(watched).click()
    wait_until(lambda: lab.panel("panel?.context?.path") == watched)


def test_nothing_is_asked_while_the_tab_is_closed(lab):
    asked = []

    def note(request):
        asked.extend([request.url] * bool(re.search(r"memwatch/kernels(\?|$)", request.url)))

    lab.page.on("request", note)
    lab.new_notebook("1")
    lab.open_sidebar()
    lab.sidebar.wait_until_watching()
    assert asked == []
    for close in (
        lambda: lab.sidebar.open_tab("Cells"),
        lambda: lab.page.evaluate("jupyterapp.shell.collapseRight()"),
    ):
        lab.sidebar.open_tab("Kernels")
        expect(lab.sidebar.root.locator(".mw-kernel").first).to_be_visible()
        close()
        lab.page.wait_for_timeout(200)
        assert asked
        asked.clear()
        lab.page.wait_for_timeout(4000)
        assert asked == []
    lab.page.remove_listener("request", note)

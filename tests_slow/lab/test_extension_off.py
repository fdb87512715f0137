"""A server that can't read the journal, so that readings come through the kernel."""

import re

from playwright.sync_api import expect

from tests.browser.lab import Lab
from tests.browser.server import Server


def expect_restart_and_run_all_watched(lab):
    lab.sidebar.open_tab("Cells")
    lab.edit(0, "again = 1")
    for index in (1, 2, 3):
        lab.edit(index, "")
    lab.begin_command("notebook:restart-run-all")
    lab.answer_dialog()
    expect(lab.sidebar.rows.last).to_have_text(re.compile(r"\[1\]\s*again"))


def test_a_server_with_the_extension_off(page, tmp_path):
    with Server(tmp_path, "--ServerApp.jpserver_extensions={'jupyter_memwatch': False}") as server:
        lab = Lab(page, server).visit()
        lab.new_notebook("first = 1", "", "", "")
        lab.open_sidebar()
        expect(lab.sidebar.notice).to_contain_text("jupyter server extension enable jupyter_memwatch")
        lab.run(0)
        lab.sidebar.open_tab("Cells")
        expect(lab.sidebar.rows).to_have_text([re.compile("first")])
        expect_restart_and_run_all_watched(lab)

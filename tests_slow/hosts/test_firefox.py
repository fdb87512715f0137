"""The widget and the sidebar in Firefox."""

import os

import pytest

from tests.browser.conftest import assert_no_error_of_ours
from tests.browser.server import Server
from tests_slow.hosts.firefox import find_firefox, launch

NOTEBOOK = (
    "%memwatch",
    "import numpy as np\nX = np.random.rand(10_000_000)",
    "Y = np.random.rand(10_000_000)",
)
PANEL = "jupyterapp.shell.currentWidget"
KERNEL = f"{PANEL}?.sessionContext?.session?.kernel"


@pytest.fixture
def tab(tmp_path):
    if not find_firefox():
        refuse = pytest.fail if os.environ.get("MEMWATCH_REQUIRE_BROWSER") == "1" else pytest.skip
        refuse("No Firefox was found. Install one (`apt install firefox-esr`).")
    with Server(tmp_path) as server, launch(tmp_path / "firefox") as tab:
        server.write_notebook("smoke.ipynb", NOTEBOOK)
        tab.goto(f"{server.url}lab/tree/smoke.ipynb?token={server.token}")
        tab.wait_for("window.jupyterapp")
        tab.wait_for(f"{KERNEL}?.status === 'idle' && {KERNEL}.connectionStatus === 'connected'")
        tab.evaluate("jupyterapp.restored.then(() => null)")
        yield tab


def command(tab, name):
    tab.evaluate(f"jupyterapp.commands.execute('{name}').then(() => null)")


def run(tab, index):
    tab.evaluate(f"{PANEL}.content.deselectAll(), {PANEL}.content.activeCellIndex = {index}")
    command(tab, "notebook:run-cell")


def test_both_views_draw_and_fix(tab):
    run(tab, 0)
    command(tab, "memwatch:open")
    for index, name, view in ((1, "X", ".mw-widget"), (2, "Y", "#jupyter-memwatch")):
        run(tab, index)
        button = f"document.querySelector('{view} [data-kind=float64] .mw-fixes button')"
        tab.wait_for(f"{button}?.closest('.mw-finding').innerText.includes('{name} is float64')")
        lines = f"[...document.querySelectorAll('{view} .js-line')]"
        tab.wait_for(f"{lines}.some(line => line.getBBox().height > 10)")
        tab.evaluate(f"{button}.click()")
        tab.wait_for(f"document.querySelector('{view} .mw-done')?.innerText.includes('Converted {name}')")

    assert tab.evaluate("document.querySelector('.mw-static').checkVisibility()") is False
    tab.wait_for("document.querySelector('.mw-badge')?.innerText.includes('peak')")
    assert_no_error_of_ours(tab)

"""From a stopped cell, or a dead kernel, to a finished notebook, in JupyterLab."""

import sys

import pytest
from playwright.sync_api import expect

from tests.browser.test_sidebar import watch
from tests.support.kernel import MB, anonymous, wait_until

TOO_LARGE = "X = np.ones(60_000_000)\nprint(int(X.sum()), kept)"


@pytest.fixture
def small(lab):
    lab.server.add_kernel(
        "small", [sys.executable, "-m", "ipykernel_launcher"], env={"MEM_LIMIT": str(400 * MB)}
    )
    lab.page.evaluate("jupyterapp.serviceManager.kernelspecs.refreshSpecs()")
    return lab


def choice(lab, name):
    return lab.sidebar.root.get_by_role("radio", name=name)


def test_from_the_guards_card_to_the_finished_cell_and_through_a_restart(small):
    watch(small, "import numpy as np\nkept = 42", TOO_LARGE, kernel="small")
    choice(small, "Stop the cell").click()
    small.run(0)
    small.run(1)
    assert "MemoryError" in small.output(1)
    card = small.sidebar.root.locator(".mw-stop")
    expect(card).to_contain_text("The guard stopped a cell")
    expect(card).to_be_in_viewport(ratio=1)

    card.get_by_role("button", name="Run it with overflow").click()
    wait_until(lambda: small.output(1) == "60000000 42\n")
    assert anonymous(small.kernel_process().pid) < 200 * MB
    expect(card).to_have_count(0)
    expect(choice(small, "Use the disk")).to_be_checked()
    expect(small.sidebar.root.locator(".mw-gauges")).to_contain_text("480 MB in overflow")
    wait_until(lambda: "On disk" in [trace["name"] for trace in small.sidebar.figure()["data"]])

    choice(small, "Off").click()
    expect(small.sidebar.root.get_by_role("radiogroup")).to_have_attribute("aria-busy", "false")
    expect(choice(small, "Off")).to_be_checked()
    expect(card).to_have_count(0)
    choice(small, "Use the disk").click()
    expect(small.sidebar.root.get_by_role("radiogroup")).to_contain_text("past")

    small.page.evaluate("jupyterapp.shell.collapseRight()")
    kernel_id = small.panel("panel.sessionContext.session.kernel.id")
    small.server.api(f"kernels/{kernel_id}/restart", "POST")
    wait_until(lambda: small.evaluate("'kept' in globals()") == "False")
    assert small.evaluate("len(made := b'x' * 450_000_000)") == "450000000"
    assert anonymous(small.kernel_process().pid) < 200 * MB


@pytest.mark.thorough
def test_from_the_crash_card_to_the_finished_notebook(small):
    """MEM_LIMIT kills nothing, so the cell sends the killer's signal itself when it is over."""
    killer = (
        "import os, time\nif int(open('/proc/self/status').read().split('RssAnon:')[1].split()[0]) > 400_000:"
    )
    cells = (
        "import numpy as np\nkept = 42",
        TOO_LARGE,
        f"{killer}\n    time.sleep(0.3); os.kill(os.getpid(), 9)",
    )
    watch(small, *cells, "print('end')", kernel="small")
    small.begin_command("notebook:run-all-cells")
    small.answer_dialog()
    small.sidebar.crash.get_by_role("button", name="Run all cells with overflow").click()
    wait_until(lambda: small.output(3) == "end\n")
    expect(small.sidebar.crash).to_have_count(0)


@pytest.mark.thorough
def test_the_widget_and_the_panel_both_show_the_choice(lab):
    watch(lab, "%memwatch")
    lab.run(0)
    for name in ("Stop the cell", "Off"):
        lab.widget.root.get_by_role("radio", name=name).click()
        expect(choice(lab, name)).to_be_checked()
        expect(lab.widget.root.get_by_role("radio", name=name)).to_be_checked()


@pytest.mark.thorough
def test_a_cell_that_the_guard_interrupted_is_called_so_once_the_guard_is_off(small):
    growing = """import time
rows = []
for _ in range(500):
    rows.append([b"x" * size for size in [9000] * 111])
    time.sleep(0.005)"""
    watch(small, growing, kernel="small")
    choice(small, "Stop the cell").click()
    small.run(0)
    choice(small, "Off").click()
    expect(small.sidebar.root.get_by_role("radiogroup")).to_have_attribute("aria-busy", "false")
    expect(choice(small, "Off")).to_be_checked()
    expect(small.sidebar.root.locator(".mw-stop")).to_contain_text("The guard stopped a cell")


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("before", "code", "after", "title"),
    [
        ("Stop the cell", "np.ones(60_000_000)", "Off", "The guard stopped a cell"),
        ("Off", "raise MemoryError", "Stop the cell", "A cell ran out of RAM"),
    ],
)
def test_a_memory_error_keeps_its_cause_when_the_guard_is_switched(small, before, code, after, title):
    watch(small, f"import numpy as np\n{code}", kernel="small")
    choice(small, before).click()
    small.run(0)
    assert "MemoryError" in small.output(0)
    choice(small, after).click()
    expect(small.sidebar.root.get_by_role("radiogroup")).to_have_attribute("aria-busy", "false")
    expect(choice(small, after)).to_be_checked()
    expect(small.sidebar.root.locator(".mw-stop")).to_contain_text(title)

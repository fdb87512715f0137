"""The widget's kernel side. tests/browser has the rest."""

from tests.support.kernel import wait_until

WIDGET = "application/vnd.jupyter.widget-view+json"


def updates(result):
    contents = [content["data"].get("content", {}) for content in result.contents("comm_msg")]
    return [content["update"] for content in contents if content.get("type") == "update"]


def test_it_moves_during_a_cell_and_is_silent_when_idle(kernel):
    kernel.run("%memwatch")
    during = updates(kernel.run("import time\ntime.sleep(3)"))
    assert len({update["samples"][-1]["t"] for update in during if update["samples"]}) >= 2
    assert next(cell for update in during for cell in update["cells"])["status"] == "running"
    assert {update["reset"] for update in during} == {True, False}

    def statuses():
        return [cell["status"] for update in during + updates(kernel.listen(0.5)) for cell in update["cells"]]

    wait_until(lambda: "ok" in statuses())
    kernel.listen(1.5)
    assert kernel.listen(2.5).messages == []


def test_the_static_picture_follows_cells_that_move_memory(kernel):
    live, static = kernel.run("%memwatch").displays
    assert WIDGET in live
    assert "no GPU" in static["text/plain"]
    [redrawn] = kernel.run("import numpy as np\nX = np.ones(9_000_000)").contents("update_display_data")
    assert 'src="data:image/svg+xml;base64,' in redrawn["data"]["text/html"]
    assert "X is float64" in redrawn["data"]["text/plain"]
    assert kernel.run("x = 1").contents("update_display_data") == []


def test_a_kernel_keeps_one_widget(kernel):
    first = kernel.run("%memwatch").displays[0][WIDGET]["model_id"]
    again = kernel.run("%memwatch")
    assert first in [content["comm_id"] for content in again.contents("comm_close")]
    closed = [content["comm_id"] for content in kernel.run("%memwatch off").contents("comm_close")]
    assert again.displays[0][WIDGET]["model_id"] in closed

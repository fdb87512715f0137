"""The widget's kernel side. tests/browser has the rest."""

from jupyter_memwatch.kernel.background import Channel
from jupyter_memwatch.messages import Update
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


def test_a_cell_with_news_is_pushed_before_the_kernel_goes_idle(kernel):
    kernel.run("%memwatch on\nget_ipython()._memwatch_session._push = lambda: None")  # none from the thread
    kernel.run("%memwatch")
    kernel.request("rescan")
    assert updates(kernel.run("x = 1")) == []  # the last push promised another
    [update] = updates(kernel.run("import numpy as np\nX = np.ones(9_000_000)"))
    last = update["cells"][-2:]  # the update has every cell if the sampler began its file meanwhile
    assert [(cell["execution_count"], cell["status"]) for cell in last] == [(3, "ok"), (4, "ok")]
    assert [finding["kind"] for finding in update["state"]["findings"]] == ["float64"]


def test_quick_cells_share_a_push_and_each_push_names_the_one_before():
    sent = []
    channel = Channel(lambda cursor: Update("watching", cursor=cursor + "."), sent.append)
    channel.greet()
    for _ in range(2):
        for _ in range(3):
            channel.push_before_idle(has_news=False)
        assert channel.push()
    assert not channel.push()
    channel.greet(2, "..")
    places = [(one["after"], one["number"], one["more"], len(one["update"]["cursor"])) for one in sent]
    assert places == [
        (0, 1, False, 1),
        (1, 2, True, 2),
        (2, 3, True, 3),
        (3, 4, True, 4),
        (4, 5, False, 5),
        (2, 6, False, 3),
    ]


def test_a_page_that_opens_later_is_sent_the_latest_picture(kernel):
    comm = kernel.run("%memwatch").displays[0][WIDGET]["model_id"]
    [redrawn] = kernel.run("import numpy as np\nX = np.ones(9_000_000)").contents("update_display_data")
    hello = {"comm_id": comm, "data": {"method": "custom", "content": {"type": "hello"}}}
    kernel.client.shell_channel.send(kernel.client.session.msg("comm_msg", hello))
    assert kernel.run("pass").contents("update_display_data") == [redrawn]

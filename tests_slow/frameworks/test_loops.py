"""Growth outside Keras: loops of the user's own, worker processes, and cells that run again."""

import re

import pytest

from tests.support.kernel import MB, wait_until
from tests.training.helpers import extra_peak, leave_room, published, raised, snippet

LOAD = "def load():\n    return np.ones(31_250_000)"


@pytest.mark.parametrize("magic", ["", "%%time\n"])
def test_a_loop_is_flagged_with_half_its_room_left_and_its_variable_named_after(watched, magic):
    watched.run("""
        import time
        def train(log):
            start = time.time()
            for step in range(10_000):
                while len(log) < (time.time() - start) * 10:  # 80 MB a second, however busy the machine
                    log.append(np.ones(1_000_000))
                time.sleep(0.02)
    """)
    leave_room(watched, 1400 * MB)
    request = watched.send(f"{magic}X = np.ones(30_000_000)\noutputs = []\ntrain(outputs)")
    (live,) = wait_until(lambda: published(watched, "growth"), 20)
    watched.interrupt()
    result = watched.wait(request)
    figures = r"by ([\d.]+) MB a second.* the (\d+) MB that is left lasts about (\d+) s"
    speed, room, seconds = map(float, re.search(figures, live["message"]).groups())
    assert speed == pytest.approx(80, rel=0.25)
    assert room == pytest.approx((1400 - 240) / 2, rel=0.25)
    assert seconds == pytest.approx(room / speed, abs=1)
    (finding,) = raised(watched, result)
    assert finding["names"] == ["outputs"]
    watched.run("del outputs\n%memwatch free")
    assert raised(watched, result) == []


@pytest.mark.parametrize("is_short", [False, True])
def test_a_loop_that_is_no_recorded_run_is_judged_by_the_room_left(watched, is_short):
    leave_room(watched, (450 if is_short else 4000) * MB)
    result = watched.run("""
        import time
        X, w, outputs = np.ones((1_000_000, 2)), np.zeros(2), []
        for epoch in range(40):
            outputs.append(X @ w)
            w -= 1e-9 * (X.T @ (outputs[-1] - 1))
            time.sleep(0.1)
    """)
    assert [finding["names"] for finding in raised(watched, result)] == ([["outputs"]] if is_short else [])


def test_loading_that_heads_for_the_limit_is_flagged_and_its_list_named_after(watched):
    watched.run("import time\ndef read_part():\n    time.sleep(0.1)\n    return np.ones(500_000)")
    leave_room(watched, 250 * MB)
    request = watched.send("parts = []\nwhile not os.path.exists('done'):\n    parts.append(read_part())")
    (live,) = wait_until(lambda: published(watched, "growth"))
    (watched.folder / "done").touch()
    watched.wait(request)
    assert live["_view"]["urgent"]
    (after,) = watched.findings("growth")
    assert (after["names"], after["_view"]["urgent"]) == (["parts"], False)


@pytest.mark.parametrize("ending", ["    if i == 39: raise ValueError", "raise MemoryError"])
def test_loading_with_room_to_spare_is_not_blamed_for_another_failure(watched, ending):
    loading = "parts = []\nfor i in range(40):\n    parts.append(np.ones(1_000_000))\n    time.sleep(0.1)"
    watched.run(f"import time\n{loading}\n{ending}", check=False)
    assert [found for found in watched.findings() if "rose by" in found["message"]] == []


def test_a_cell_that_runs_again_holds_old_and_new(watched):
    watched.run(LOAD)
    assert raised(watched, watched.run("data = load()", cell_id="c")) == []
    (finding,) = raised(watched, watched.run("data = load()", cell_id="c"))
    assert (finding["kind"], finding["names"]) == ("growth", ["data"])
    assert "The old data, 250 MB" in finding["message"]
    code = snippet(finding, "None")
    for _ in range(2):
        watched.run(code, cell_id="c")
        assert watched.findings("growth") == []
    assert extra_peak(watched, code) < 10 * MB < 240 * MB < extra_peak(watched, "data = load()")


@pytest.mark.parametrize("cell", ["data = data + 1", "data = None\ndata = load() + load()"])
def test_a_second_run_that_needs_or_drops_the_old_value_is_left_alone(watched, cell):
    watched.run(f"{LOAD}\ndata = load()")
    for _ in range(2):
        watched.run(cell, cell_id="c")
    assert watched.findings("growth") == []


@pytest.fixture(scope="module")
def with_torch(start_shared_kernel):
    return start_shared_kernel("import time, numpy as np, torch\n%memwatch on")


def test_torch_losses(with_torch):
    watched = with_torch
    watched.run("""
        net = torch.nn.Sequential(torch.nn.Linear(64, 2048), torch.nn.ReLU(), torch.nn.Linear(2048, 1))
        x = torch.randn(100_000, 64)[:1024]  # each graph reaches all 26 MB, which are not its doing
        net(x).mean().backward()
    """)
    watched.run("""
        losses = []
        for i in range(30):
            loss = net(x).pow(2).mean()
            loss.backward()
            losses.append(loss)
    """)
    assert watched.findings("growth") == []

    # If the list was sized while it grew, the peak's card explains it, and takes over the button.
    for start, keep, cause in [
        ("0", "+= {}", "total keeps the autograd graph of 30 steps"),
        ("[]", "+= [{}]", "total (keeps the autograd graph of 30 steps|is filled with autograd on)"),
    ]:
        watched.run(f"total = {start}\nfor i in range(30):\n    total {keep.format('net(x).pow(2).mean()')}")
        (finding,) = [found for found in watched.findings() if found["names"] == ["total"]]
        assert re.search(cause, finding["message"])
        assert finding["fixes"][0]["bytes"] == pytest.approx(252 * MB, rel=0.1)
        assert (finding["fixes"][0]["label"], watched.findings("growth")) == ("Detach from the graph", [])
        watched.run(snippet(finding, "detach") if start == "0" else finding["fixes"][0]["command"])
        assert [found for found in watched.findings() if found["fixes"] and "total" in found["names"]] == []

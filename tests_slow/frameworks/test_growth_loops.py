"""Loops that must run for seconds: loading, and worker processes."""

import pytest

from tests.support.kernel import MB, wait_until
from tests.training.helpers import advice_text, leave_room, published, raised, snippet
from tests_slow.frameworks.test_loops import with_torch

__all__ = ["with_torch"]


@pytest.mark.parametrize(
    "cell",
    [
        "parts = []\nfor i in range(30):\n    parts.append(read_part(i))",
        "parts = []\nfor i in range(40):\n    parts.append(np.ones(1_000_000))\n    time.sleep(0.1)",
        "parts = [read_part(step) for step in range(30)]",
        "X = np.empty((30, 1_000_000))\nfor i in range(30):\n    X[i] = 1\n    time.sleep(0.1)",
        "for step in range(30):\n    batch = read_part(step)",
    ],
    ids=["loading", "making", "comprehension", "filling", "steady"],
)
def test_loading_data_is_no_growth(watched, cell):
    watched.run("import time\ndef read_part(i):\n    time.sleep(0.1)\n    return np.ones(1_000_000)")
    watched.run(cell)
    assert watched.findings("growth") == []


def test_workers_that_copy_a_list_by_reading_it(with_torch):
    watched = with_torch
    watched.run("""
        class Paths(torch.utils.data.Dataset):
            def __init__(self, items):
                self.items = items
            def __len__(self):
                return 100
            def __getitem__(self, i):
                time.sleep(pause)
                return sum(len(path) for path in self.items[i * 20_000 : (i + 1) * 20_000 : 10])
        optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 0.1)
        def epoch(items):
            for batch in torch.utils.data.DataLoader(Paths(items), num_workers=2):
                optimizer.step()
        paths = [f"/data/images/train/{i:030d}.jpg" for i in range(2_000_000)]
    """)
    (early,) = watched.findings("python-list")  # all there is to go by, if the epoch is too short for a trend
    assert "data-loader workers" in advice_text(early)
    (finding,) = raised(watched, watched.run("for pause in (0.13, 0.03):\n    epoch(paths)"))
    assert finding["message"].startswith("The RAM of worker processes rose")
    assert watched.findings("workers") == []
    watched.run(snippet(finding, "np.array(paths)"))
    watched.run("pause = 0.08\nepoch(paths)")
    assert watched.findings("growth") == []


def test_a_rise_in_workers_is_kept_though_no_reading_saw_them_end(with_torch):
    watched = with_torch
    watched.run("""
        import multiprocessing, time
        from jupyter_memwatch.rules.growth.levels import Workers
        read, between_epochs = Workers.read, False
        Workers.read = lambda self, known: {} if between_epochs else read(self, 0)
        def leak(steps):
            kept = []
            for _ in range(steps):
                kept.append(np.ones(1_000_000))
                time.sleep(0.2)
        def hold(ready):
            kept = np.ones(34_000_000)  # a little under where the first one ended
            ready.set()
            time.sleep(3)
        optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 0.1)
        def epoch(first):
            global between_epochs
            optimizer.step()  # which makes this a training run
            fork = multiprocessing.get_context("fork")
            ready = fork.Event()
            worker = fork.Process(target=leak if first else hold, args=(40 if first else ready,))
            worker.start()
            if not first:
                ready.wait()
                between_epochs = False
            worker.join(7.5 if first else 2.5)
            between_epochs = True
            worker.kill()
            worker.join()
    """)
    (finding,) = raised(watched, watched.run("for first in (True, False):\n    epoch(first)"))
    watched.run("Workers.read = read")
    assert "worker processes" in finding["message"]


def test_workers_outside_training_are_flagged_as_they_head_for_the_limit(watched):
    watched.run("""
        import multiprocessing, time
        def copy_by_writing():
            for start in range(0, len(shared), 500_000):
                shared[start : start + 500_000] = 2
                time.sleep(0.1)
            time.sleep(2)
        shared = np.ones(50_000_000)
    """)
    leave_room(watched, 300 * MB)
    request = watched.send("""
        worker = multiprocessing.get_context("fork").Process(target=copy_by_writing)
        worker.start(); worker.join()
    """)
    (live,) = wait_until(lambda: published(watched, "growth"), 15)
    watched.wait(request)
    assert live["message"].startswith("The RAM of worker processes is rising")

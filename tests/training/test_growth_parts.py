"""Growth is named down to the attribute, and its remedy empties that and keeps the model."""

import pytest

from tests.support.kernel import MB, wait_until
from tests.training.helpers import advice_text, leave_room, published, raised, snippet, tidied

pytestmark = pytest.mark.thorough

SETUP = """
import gc, os, time, numpy as np, torch
from torch.utils.data import DataLoader, TensorDataset
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(5)))
        self.outputs, self._seen, self.log, self.total = [], {}, {"h": [], "z": [], "lr": [0.1]}, 0
    def forward(self, x):
        return self.layers(x)
    def see(self, value):
        self._seen[len(self._seen)] = value
def block(mb=36):
    return torch.ones(mb * 250_000)
def train(model, each_epoch):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(6):
        for (x,) in DataLoader(TensorDataset(torch.ones(8, 4)), batch_size=4):
            model(x).sum().backward()
            optimizer.step()
        each_epoch()
train(Net(), int)
%memwatch on
_kept = {*globals(), '_kept'}
"""


@pytest.fixture(scope="module")
def shared(start_shared_kernel):
    return start_shared_kernel(SETUP)


@pytest.fixture
def torch(shared):
    with tidied(shared):
        yield shared


@pytest.mark.parametrize(
    ("leak", "names"),
    [
        ("model.outputs.append({'h': block()})", ["model.outputs"]),
        ("model.see(block())", ["model._seen"]),
        (
            "(model.log['h'].append(block(40)), model.log['z'].append(block()))",
            ["model.log['h']", "model.log['z']"],
        ),
    ],
)
def test_the_remedy_empties_the_attribute_and_keeps_the_model(torch, leak, names):
    torch.run("model = Net()")
    (finding,) = raised(torch, result := torch.run(f"train(model, lambda: {leak})"), "growth")
    assert (finding["names"], finding["fixes"]) == (names, [])
    before = torch.rss()
    torch.run(snippet(finding, ".clear()"))
    assert before - torch.rss() > 200 * MB
    assert torch.eval("[len(model(torch.ones(4))), model.log['lr']]") == [4, [0.1]]
    assert raised(torch, result, "growth") == []


def test_data_that_the_model_already_held_is_not_emptied(torch):
    torch.run("model = Net()\nmodel.samples = [block(33) for _ in range(6)]")
    (finding,) = raised(torch, torch.run("train(model, lambda: model.outputs.append(block()))"), "growth")
    assert snippet(finding, ".clear()") == "model.outputs.clear()"


def test_a_sum_of_graphs_in_an_attribute_is_detached(torch):
    torch.run("model = Net()\ndef add():\n    model.total += (block() * model.layers[0].bias[0]).sum()")
    (finding,) = raised(torch, torch.run("train(model, add)"), "growth")
    assert (finding["names"], finding["fixes"]) == (["model.total"], [])
    before = torch.rss()
    torch.run(snippet(finding, "detach"))
    assert before - torch.rss() > 200 * MB


def test_an_object_that_holds_the_model_gets_no_delete_button(torch):
    torch.run("class Job: pass\njob = Job()\njob.model, job.kept = Net(), []")
    (finding,) = raised(torch, torch.run("train(job.model, lambda: job.kept.append(block()))"), "growth")
    assert (finding["names"], finding["fixes"]) == (["job.kept"], [])


def test_a_leak_in_no_variable_speaks_of_no_library_that_is_not_loaded(torch):
    (finding,) = raised(torch, torch.run("time.kept = []\ntrain(Net(), lambda: time.kept.append(block()))"))
    torch.run("del time.kept")
    assert "Look for a list" in advice_text(finding)
    assert "tf.data" not in advice_text(finding)


@pytest.mark.parametrize("slow_part", ["structured_traceback", "clean_up"])
def test_a_read_that_fails_is_no_leak(watched, slow_part):
    watched.run(f"""
        import os, time
        def read_table():
            parts = []
            for _ in iter(lambda: os.path.exists("full"), True):
                parts.append(np.ones(500_000))
                time.sleep(0.1)
            ending.clean_up()
            raise MemoryError
        ending = get_ipython().InteractiveTB
        ending.clean_up = int
        def slowly(*args, original=ending.{slow_part}, **options):  # as on a busy machine
            for _ in range(22):
                time.sleep(0.1)
            return original(*args, **options)
        ending.{slow_part} = slowly
    """)
    leave_room(watched, 250 * MB)
    request = watched.send("table = read_table()")
    wait_until(lambda: published(watched, "growth"))
    (watched.folder / "full").touch()
    watched.wait(request)
    (card,) = watched.findings("oom")
    assert "RAM rose by" in card["message"]
    assert "tf.data" not in advice_text(card)
    assert "callback" not in advice_text(card)

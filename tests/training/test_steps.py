"""A training step's parts in RAM, in a real kernel with real torch."""

import pytest

from tests.support.kernel import MB
from tests.training.helpers import snippet
from tests.training.steps import last_run, parts_total, promise_of

SETUP = """
%memwatch on
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
torch.set_num_threads(1)
def build(*widths):
    layers = [layer for pair in zip(widths, widths[1:]) for layer in (nn.Linear(*pair), nn.Tanh())]
    model = nn.Sequential(*layers)
    return model, torch.optim.Adam(model.parameters())
def rows(count, *shape):
    return TensorDataset(torch.ones(count, *shape))
"""
LOOP = """for (x,) in loader:
    opt.zero_grad()
    out = model(x)
    loss = out.sum()
    loss.backward()
    opt.step()"""
LAYER = 4 * 140_000 * 32 * 4  # one activation of a batch of the first test


@pytest.fixture(scope="module")
def kernel(start_shared_kernel):
    return start_shared_kernel(f"{SETUP}model, opt = build(2, 2)\nloader = DataLoader(rows(2, 2))\n{LOOP}")


def test_a_textbook_loop_gets_its_parts_and_no_other_cause(kernel):
    kernel.run("model, opt = build(1, 32, 32, 32, 1)\nloader = DataLoader(rows(10, 140_000, 1), 4)")
    kernel.run(LOOP)
    cell, run = kernel.last_cell(), last_run(kernel)
    parts = run["parts"]
    assert (run["batch_size"], parts["memory"], parts["_view"]["at"]["source"]) == (
        4,
        "ram",
        "loss.backward()",
    )
    assert [parts["activations"], parts["temporaries"]] == pytest.approx([3 * LAYER, 2 * LAYER], rel=0.05)
    assert parts_total(parts) + parts["_view"]["cache"] == pytest.approx(cell["ram"]["peak"], rel=0.03)
    assert run["largest_batch"] > 4  # from the short last batch
    (card,) = [one for one in kernel.findings() if one["kind"] != "allocator"]
    assert card["kind"] == "step"
    shown = kernel.run(f"%memwatch peak {cell['execution_count']}").text
    assert "in the backward pass, in cell" in shown
    assert "Alive then" not in shown

    (smaller,) = [one for one in card["remedies"] if "batch_size" in one["code"]]
    kernel.run(smaller["code"])
    saved = cell["ram"]["peak"] - kernel.last_cell()["ram"]["peak"]
    assert saved == pytest.approx(promise_of(smaller), rel=0.1)
    assert kernel.eval("[int(state['step']) for state in opt.state.values()]") == [3 + 2] * 8


def test_weights_count_once_and_the_optimizer_gets_no_smaller_batch(kernel):
    kernel.run(f"model, opt = build(3000, 3000, *[8] * 40)\nloader = DataLoader(rows(4, 3000), 2)\n{LOOP}")
    parts, weights = last_run(kernel)["parts"], kernel.eval("sum(one.nbytes for one in model.parameters())")
    assert [parts[name] for name in ("weights", "gradients", "optimizer")] == pytest.approx(
        [weights, weights, 2 * weights], rel=0.01
    )
    (card,) = kernel.findings("step")
    assert parts["_view"]["phase"] == "optimizer"
    assert not [one for one in card["remedies"] if "batch" in one["text"]]
    sizes = {one["name"]: one["bytes"] for one in kernel.snapshot()["variables"]}
    assert [sizes["model"], sizes["opt"]] == pytest.approx([2 * weights, 2 * weights], rel=0.02)
    assert sizes["loss"] < MB


def test_weights_that_are_mapped_from_a_file_have_their_size(kernel):
    kernel.run("""
        torch.save(nn.Linear(2000, 5000).state_dict(), "weights.pt")
        mapped = nn.Linear(2000, 5000, device="meta")
        mapped.load_state_dict(torch.load("weights.pt", mmap=True), assign=True);
    """)
    (variable,) = [one for one in kernel.snapshot()["variables"] if one["name"] == "mapped"]
    assert (variable["bytes"] // MB, variable["reclaimable"] // MB) == (40, 0)
    assert variable["_view"]["detail"] == "with 40 MB mapped from a file"


def test_a_step_that_fails_is_described_and_its_remedy_runs(kernel):
    kernel.run("""
        class Tight(nn.Module):
            def forward(self, x):
                if len(x) > 4:
                    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
                return x
        model, opt = build(4, 1000, 1000)
        model.append(Tight())
        loader = DataLoader(rows(16, 4), 8)
    """)
    kernel.run(LOOP, check=False)
    (card,) = kernel.findings("oom")
    assert "It was in the forward pass of a training step, with a batch of 8." in card["message"]
    assert "4.02 MB of weights, 4.02 MB of gradients and 8.05 MB of optimizer state" in card["message"]
    kernel.run(snippet(card, "batch_size"))
    assert (last_run(kernel)["batch_size"], kernel.findings("oom")) == (4, [])


def test_measuring_keeps_nothing_alive_and_runs_none_of_the_users_code(kernel):
    kernel.run("""
        import gc, sys, weakref
        asked = []
        class Nosy(TensorDataset):
            def __len__(self):
                asked.append(sys._getframe(1).f_code.co_filename)
                return 5
        def unpack(packed):
            asked.append("unpack")
            return packed[0]
        def train():
            model, opt = build(4, 4, 4)
            gone = [weakref.ref(model), weakref.ref(opt)]
            for (x,) in DataLoader(Nosy(torch.ones(5, 4)), 2):
                with torch.autograd.graph.saved_tensors_hooks(lambda one: [one.detach()], unpack):
                    out = model(x)
                out.sum().backward()
                opt.step()
                gone.append(weakref.ref(out))
                del out
                assert gone[-1]() is None
            return gone
        gone = train()
        gc.collect()
        %memwatch off
        watched, asked = asked, []
        train()
        %memwatch on
    """)
    assert kernel.eval("[one() for one in gone]") == [None] * 5
    assert kernel.eval("watched") == kernel.eval("asked")


def test_a_step_on_another_thread_is_measured_and_one_that_cant_be_read_is_not_tried_for_ever(kernel):
    kernel.run("""
        import threading, unittest.mock
        from jupyter_memwatch.libraries.torch import marks
        model, opt = build(4, 4)
        def steps(count):
            for _ in range(count):
                model(torch.ones(3, 4)).sum().backward()
                opt.step()
    """)
    kernel.run("thread = threading.Thread(target=steps, args=[3])\nthread.start() or thread.join()")
    assert last_run(kernel)["batch_size"] == 3
    kernel.run(
        "with unittest.mock.patch.object(marks, 'read_forward_pass', return_value=None) as read: steps(500)"
    )
    assert 0 < kernel.eval("read.call_count") < 50


SHORT_STEPS = """
import time
from torch.optim.optimizer import _global_optimizer_post_hooks as hooks
model, opt = build(2, 2)
def train(loader):
    hooked = []
    for (x,) in loader:
        model(x).sum().backward()
        opt.step()
        hooked.append(len(hooks))
    return hooked
"""


def test_hooks_rest_among_short_steps_and_miss_no_epoch_or_run(kernel):
    kernel.run(f"{SHORT_STEPS}loader = DataLoader(rows(60, 2))")
    kernel.run("passes = [train(loader) for _ in range(4)]\ntrain(loader)")
    assert [len(run["epochs"]) for run in kernel.last_cell()["runs"]] == [4, 1]
    assert kernel.eval("[0 in hooked for hooked in passes]") == [True] * 4
    assert kernel.eval("len(hooks)") == 1


@pytest.mark.thorough
def test_resting_hooks_come_back_for_a_larger_batch_in_an_endless_loop(kernel):
    kernel.run(f"""{SHORT_STEPS}
def batches():
    yield from [(torch.ones(4, 2),)] * 50
    began = time.time()
    while time.time() - began < 5:
        time.sleep(0.2)  # as for data or a GPU, which earns no allowance
        yield (torch.ones(1_000_000, 2),)
train(batches());""")
    assert last_run(kernel)["batch_size"] == 1_000_000


def test_hooks_stay_put_beside_another_tools(kernel):
    kernel.run(f"""{SHORT_STEPS}
from torch.optim.optimizer import register_optimizer_step_post_hook
with register_optimizer_step_post_hook(lambda *_: None):
    hooked = train(DataLoader(rows(60, 2)))""")
    assert kernel.eval("sorted(set(hooked))") == [2]

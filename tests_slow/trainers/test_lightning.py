"""Lightning's runs, leaks and out-of-memory card, in a real kernel."""

from contextlib import closing

import pytest

from tests.support.kernel import MB, Kernel
from tests.training.helpers import raised, snippet, tidied
from tests.training.trainers import (
    LEAK,
    assert_flagged_by_the_fifth_epoch,
    assert_same_unwatched,
    runs_of,
    runs_without,
)

SETUP = f"""
%memwatch on
{LEAK}
import logging, warnings, lightning as L, pytorch_lightning
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
warnings.simplefilter("ignore")
logging.disable(logging.WARNING)
x = torch.randn(32, 16)
loader = DataLoader(TensorDataset(x, (x[:, 0] > 0).long()), 8, shuffle=True)
class Steps:
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(16, 2048), nn.ReLU(), nn.Linear(2048, 2))
        self.outputs = []
    def forward(self, batch):
        return nn.functional.cross_entropy(self.body(batch[0]), batch[1])
    def training_step(self, batch, index):
        return self(batch)
    validation_step = test_step = predict_step = training_step
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())
class Lit(Steps, L.LightningModule): pass
class OldName(Steps, pytorch_lightning.LightningModule): pass
def make(epochs=3, package=L):
    quiet = dict(enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
    return package.Trainer(max_epochs=epochs, logger=False, **quiet)
def trained():
    torch.manual_seed(0)
    model, trainer = Lit(), make()
    trainer.fit(model, loader, loader)
    trainer.save_checkpoint("last.ckpt")
    checkpoint = hashlib.sha256(open("last.ckpt", "rb").read()).hexdigest()
    return [saved(model.state_dict()), checkpoint, saved(make()), len(trainer.callbacks)]
trained()
_kept = {{*globals(), '_kept'}}
"""
FIT = ("lightning", "fit", [0, 1, 2])


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with closing(Kernel(tmp_path_factory.mktemp("lightning"))) as kernel:
        kernel.run(SETUP)
        yield kernel


@pytest.fixture
def kernel(shared):
    with tidied(shared):
        yield shared


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("make().fit(Lit(), loader, loader)", FIT),
        ("make(package=pytorch_lightning).fit(OldName(), loader)", FIT),
        ("make(5).fit(Lit(), loader, ckpt_path='last.ckpt')", ("lightning", "fit", [3, 4])),
        ("make().validate(Lit(), loader);", ("lightning", "evaluate", [0])),
        ("make().test(Lit(), loader);", ("lightning", "evaluate", [0])),
        ("make().predict(Lit(), loader);", ("lightning", "predict", [0])),
    ],
)
def test_runs_and_epochs(kernel, cell, expected):
    assert runs_of(kernel, cell) == [expected]


def test_what_is_saved_is_the_same_unwatched(kernel):
    assert_same_unwatched(kernel, "trained()")


@pytest.mark.parametrize(
    ("method", "expected"), [("on_advance_start", [("lightning", "fit", [])]), ("_teardown", [FIT])]
)
def test_a_release_without_our_hook_loses_only_its_epochs(kernel, method, expected):
    assert runs_without(kernel, method, "make().fit(Lit(), loader)") == expected


def test_a_leak_of_30_mb_an_epoch_is_flagged_by_the_fifth(kernel):
    kernel.run("""
        class Leaky(Lit):
            def on_train_epoch_start(self):
                pause(self.outputs)
            def on_train_epoch_end(self):
                leak(self.outputs)
        model, trainer = Leaky(), make(7)
    """)
    assert_flagged_by_the_fifth_epoch(kernel, "trainer.fit(model, loader)")


@pytest.mark.parametrize("is_cleared", [False, True])
def test_step_outputs(kernel, is_cleared):
    result = kernel.run(f"""
        class Keeps(Lit):
            def __init__(self):
                super().__init__()
                self.training_step_outputs = []
            def training_step(self, batch, index):
                loss = self(batch)
                self.training_step_outputs.append(dict(loss=loss, hidden=self.body[:2](batch[0])))
                return loss
            def on_train_epoch_end(self):
                if {is_cleared}:
                    self.training_step_outputs.clear()
        rows = TensorDataset(torch.randn(8000, 16), torch.zeros(8000).long())
        model, trainer = Keeps(), make(8)
        trainer.fit(model, DataLoader(rows, 128))
    """)
    findings = raised(kernel, result)
    assert [one["names"] for one in findings] == ([] if is_cleared else [["model.training_step_outputs"]])
    for finding in findings:
        before = kernel.rss()
        kernel.run(snippet(finding, ".clear()") + "\n%memwatch free")
        assert before - kernel.rss() > 450 * MB


def test_the_card_for_a_step_that_does_not_fit(kernel):
    kernel.run("""
        class Tight(nn.Module):
            def forward(self, x):
                seen.append((len(x), str(x.dtype)))
                if len(x) > 4:
                    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
                return x
        seen, batches, model, trainer = [], DataLoader(loader.dataset, 8), Lit(), make(1)
        first = nn.Linear(16, 8), Tight(), nn.Tanh()
        model.body = nn.Sequential(*first, nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 2))
    """)
    kernel.run("trainer.fit(model, batches)", check=False)
    (card,) = kernel.findings("oom")

    def after(containing):
        kernel.run(
            f"seen.clear()\ntrainer = make(1)\n{snippet(card, containing)}\ntrainer.fit(model, batches)"
        )
        return kernel.eval("seen")

    assert after("accumulate_grad_batches") == [[4, "torch.float32"]] * 8
    assert kernel.eval("trainer.global_step") == 4
    assert after("bf16") == [[4, "torch.bfloat16"]] * 8
    assert len(after("checkpoint")) == 16  # each block ran again for backward

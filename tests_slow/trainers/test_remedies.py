"""On the CPU, each remedy's code lowers the resident peak by what it promised, under each trainer."""

import pytest

from tests.support.kernel import MB
from tests.training.helpers import snippet
from tests.training.steps import check_remedies, last_run, promise_of

SETUP = """
%memwatch on
import logging, warnings, torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
warnings.simplefilter("ignore")
logging.disable(logging.WARNING)
def forget():
    for name in ("model", "opt", "out", "loss", "x", "y", "block", "trainer", "without_padding"):
        globals().pop(name, None)
def blocks():
    return [nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 8), nn.GELU()) for _ in range(3)]
"""
# Even at half the batch size, these tensors are large enough for malloc to return them by itself.
LONG_ROWS = "loader = DataLoader(TensorDataset(torch.randn(8, 540_000, 2), torch.randn(8, 540_000, 1)), 4)"
LOOP = """for x, y in loader:
    opt.zero_grad()
    loss = nn.functional.mse_loss(model(x), y)
    loss.backward()
    opt.step()"""
GPT = """forget()
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
model = GPT2LMHeadModel(GPT2Config(vocab_size=500, n_embd=64, n_layer=4, n_head=4))
mask = (torch.arange(256) < 100).long()
rows = [{"input_ids": ids, "labels": ids, "attention_mask": mask} for ids in torch.randint(500, (32, 256))]
"""
ADAM = "opt = torch.optim.AdamW(model.parameters())\n"
GPT_LOOP = """for x in loader:
    out = model(**x)
    out.loss.backward()
    opt.step()
    opt.zero_grad()"""
RETURN_AT_ONCE = "import ctypes\n\nctypes.CDLL(None).mallopt(-3, 2**17)  # M_MMAP_THRESHOLD"


def rise_of(kernel):
    def measure(code):
        kernel.run("%memwatch free")
        kernel.run(code)
        ram = kernel.last_cell()["ram"]
        return ram["peak"] - ram["start"]

    return measure


@pytest.fixture(scope="module")
def kernel(start_shared_kernel):
    kernel = start_shared_kernel(SETUP)
    kernel.run(f"model = nn.Linear(2, 1)\nopt = torch.optim.AdamW(model.parameters())\n{LONG_ROWS}\n{LOOP}")
    return kernel


@pytest.fixture(scope="module")
def start_gpt(start_shared_kernel):
    def start(first=""):
        kernel = start_shared_kernel(f"{first}\n{SETUP}", env={"HF_HUB_OFFLINE": "1"})
        kernel.run(f"{GPT}{ADAM}loader = DataLoader(rows[:2])\n{GPT_LOOP}")
        return kernel

    return start


def follow_the_card(start_gpt, setup, loop, expected, *, warm_up=""):
    """Take the card from a kernel with malloc's own settings, and do as it says."""
    kernel = start_gpt()
    kernel.run(f"{warm_up}\n{setup}")
    rise_of(kernel)(loop)
    (card,) = kernel.findings("step")
    first, *others = card["remedies"]
    assert first["code"] == RETURN_AT_ONCE
    assert all("less, once malloc returns its blocks)" in one["text"] for one in others)
    restarted = start_gpt(first["code"])
    restarted.run(warm_up)
    check_remedies(restarted, setup, loop, expected, rise_of(restarted), remedies=others)


def test_where_activations_dominate(kernel):
    setup = f"""forget()
model = nn.Sequential(nn.Linear(2, 8), *blocks(), nn.Linear(8, 1))
opt = torch.optim.AdamW(model.parameters())
{LONG_ROWS}"""
    check_remedies(kernel, setup, LOOP, ["batch_size", "autocast", "checkpoint"], rise_of(kernel))


def test_where_the_optimizer_sets_the_peak(kernel):
    setup = """forget()
model = nn.Sequential(*[nn.Linear(3072, 3072) for _ in range(3)], nn.Linear(3072, 1))
opt = torch.optim.AdamW(model.parameters())
loader = DataLoader(TensorDataset(torch.randn(16, 3072), torch.randn(16, 1)), 8)"""
    check_remedies(kernel, setup, LOOP, ["fused", "Adafactor"], rise_of(kernel))


def test_under_lightning(kernel):
    setup = f"""forget()
import lightning as L
class Model(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(2, 8), *blocks(), nn.Linear(8, 1))
    def training_step(self, batch, index):
        return nn.functional.mse_loss(self.body(batch[0]), batch[1])
    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())
model, trainer = Model(), L.Trainer(max_epochs=1, logger=False, enable_checkpointing=False)
{LONG_ROWS}"""
    kernel.run(f"{setup}\ntrainer.fit(model, DataLoader(TensorDataset(torch.ones(2, 2), torch.ones(2, 1))))")
    expected = ["accumulate_grad_batches", "bf16-mixed", "checkpoint,"]
    check_remedies(kernel, setup, "trainer.fit(model, loader)", expected, rise_of(kernel))
    assert last_run(kernel)["parts"]["_view"]["at"]["source"] == "trainer.fit(model, loader)"


def test_a_hugging_face_model_in_a_loop(start_gpt):
    expected = ["batch_size", "autocast", "checkpointing_enable", "without_padding"]
    follow_the_card(start_gpt, f"{GPT}{ADAM}loader = DataLoader(rows, 16)", GPT_LOOP, expected)


def test_a_hugging_face_model_in_its_trainer(start_gpt):
    setup = f"""{GPT}
args = TrainingArguments(
    "out", num_train_epochs=1, per_device_train_batch_size=16, save_strategy="no", report_to=[], use_cpu=True
)
trainer = Trainer(model, args, train_dataset=rows)"""
    again = """collate = trainer.data_collator
trainer = Trainer(model, args, train_dataset=rows, data_collator=collate)
trainer.train();"""
    expected = ["accumulation_steps", "bf16", "checkpointing=True", "without_padding"]
    warm_up = f"{setup}\nTrainer(model, args, train_dataset=rows[:1]).train();"
    follow_the_card(start_gpt, setup, again, expected, warm_up=warm_up)


def test_what_malloc_keeps_of_a_small_models_tensors(start_kernel):
    work = f"{SETUP}\n{GPT}opt = torch.optim.AdamW(model.parameters())\nloader = DataLoader(rows * 2, 32)"
    kernel = start_kernel()
    kernel.run(work)
    before = rise_of(kernel)(GPT_LOOP)
    (card,) = kernel.findings("step")
    assert "61% of the batch is padding" in card["message"]
    assert snippet(card, "mallopt") == RETURN_AT_ONCE
    restarted = start_kernel()
    restarted.run(f"{RETURN_AT_ONCE}\n{work}")
    saved = before - rise_of(restarted)(GPT_LOOP)
    assert saved == pytest.approx(promise_of(card["remedies"][0]), rel=0.1, abs=17 * MB)

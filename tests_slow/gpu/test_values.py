"""What only a card computes: the same values when watched, after a fix, and with overflow on."""

import pytest

from tests.support.kernel import MB, anonymous
from tests.support.nvml import GB
from tests.training.steps import last_run, parts_total
from tests_slow.gpu.work import LOOP, MODELS, TORCH, live, smi

pytestmark = pytest.mark.card

EXACT = f"""
import hashlib, os
os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
{TORCH}{MODELS}
torch.use_deterministic_algorithms(True)
torch.manual_seed(0)
def digest(tensors):
    return hashlib.sha256(b"".join(one.detach().cpu().numpy().tobytes() for one in tensors)).hexdigest()
"""
DENSE = """
model, rows = dense()[0].cuda(), TensorDataset(torch.randn(20_000, 2048), torch.randint(10, (20_000,)))
opt, loader = torch.optim.AdamW(model.parameters()), DataLoader(rows, 6000)
"""
LIGHTNING = """
import lightning
class Learner(lightning.LightningModule):
    def training_step(self, batch):
        return nn.functional.cross_entropy(self.model(batch[0]), batch[1])
    def configure_optimizers(self):
        return opt
learner = Learner()
learner.model = model
lightning.Trainer(max_epochs=2, logger=False, enable_checkpointing=False).fit(learner, loader)
"""
TRAINER = """
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
model = GPT2LMHeadModel(GPT2Config(vocab_size=4000, n_embd=384, n_layer=6, n_head=6))
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(4000, (56, 256))]
options = TrainingArguments(per_device_train_batch_size=16, save_strategy="no", report_to="none", bf16=True)
Trainer(model, options, train_dataset=rows).train();
"""
WEIGHTS = "digest(model.parameters())"


def held_by(kernel):
    return {int(pid): int(size) * 2**20 for pid, size in smi("--query-compute-apps=pid,used_memory")}[
        kernel.pid
    ]


@pytest.mark.parametrize(
    ("setup", "training"),
    [
        pytest.param(DENSE, LOOP, id="loop"),
        pytest.param(f"{DENSE}model = torch.compile(model)", LOOP, id="compiled"),
        pytest.param(DENSE, LIGHTNING, id="Lightning", marks=pytest.mark.needs("lightning")),
        pytest.param("", TRAINER, id="Trainer", marks=pytest.mark.needs("transformers")),
    ],
)
def test_a_measured_run_learns_the_same_weights(start, setup, training, figures, request):
    watched, unwatched = start(EXACT + setup), start(EXACT + setup, watch=False)
    for kernel in (watched, unwatched):
        kernel.run(training)
    run, peak = last_run(watched), live(watched.last_cell())["peak"]
    figures[f"run, {request.node.callspec.id}"] = {"parts": run["parts"], "peak": peak}
    assert watched.eval(WEIGHTS) == unwatched.eval(WEIGHTS)
    assert peak == pytest.approx(unwatched.eval("torch.cuda.max_memory_allocated()"), rel=0.01)
    assert parts_total(run["parts"]) == pytest.approx(peak, rel=0.05)


def test_fixes_give_back_what_nvidia_smi_then_misses(start, figures):
    kernel = start(f"{TORCH}\nwide = torch.rand({GB // 4}, dtype=torch.float64, device='cuda')")
    kernel.run(f"spare, first = take({GB}), wide[:1000].float().tolist()")
    held, said = [held_by(kernel)], []
    for fix in ("free spare", "float32 wide --force"):
        said.append(kernel.run(f"%memwatch {fix}").text)
        held.append(held_by(kernel))
    figures["fixes"] = {"held": held, "said": said}
    assert [held[0] - held[1], held[1] - held[2]] == pytest.approx([GB, GB], rel=0.05)
    assert kernel.eval("[str(wide.dtype), wide.is_cuda, wide[:1000].tolist() == first]") == [
        "torch.float32",
        True,
        True,
    ]


@pytest.mark.parametrize("is_cuda_first", [False, True], ids=["overflow first", "CUDA first"])
def test_data_in_overflow_trains_the_same_weights(start, is_cuda_first, figures, request):
    data = """
        rows = TensorDataset(torch.randn(200_000, 2048), torch.randint(10, (200_000,)))
        model = dense()[0].cuda()
        opt = torch.optim.AdamW(model.parameters())
    """
    loops = [
        f"loader = DataLoader(rows, 4096, shuffle=True, {options})\n"
        + LOOP.replace(".cuda()", ".cuda(non_blocking=True)")
        for options in ("pin_memory=False", "pin_memory=True, num_workers=2")
    ]
    weights, sizes = [], []
    for overflow in ("", "%memwatch overflow 200MB"):
        kernel = start(EXACT + "take(1)" * is_cuda_first)
        for cell in (overflow, data, *loops, "back = rows.tensors[0].cuda().cpu()"):
            kernel.run(cell)
        sizes.append(anonymous(kernel.pid))
        weights.append(kernel.eval("digest([*model.parameters(), back[::100]])"))
    figures[request.node.callspec.id] = sizes
    assert weights[0] == weights[1]
    assert sizes[1] < sizes[0] - 3 * GB


def test_pages_that_the_driver_has_pinned_stay_where_they_are(start):
    kernel = start(f"""{TORCH}
source, target = torch.ones({400 * MB}, dtype=torch.uint8), take({400 * MB})
assert not int(torch.cuda.cudart().cudaHostRegister(source.data_ptr(), source.nbytes, 0))""")
    kernel.run(f"%memwatch overflow 200MB\nmore = torch.ones({GB // 4})\n__import__('time').sleep(2)")
    assert kernel.snapshot()["ram"]["overflow"] > 0.9 * GB
    kernel.run("source += 1\ntarget.copy_(source, non_blocking=True);")
    assert kernel.eval("[int(target.min()), int(target.max())]") == [2, 2]

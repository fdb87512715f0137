"""Models, loops and readings that the tests share."""

import subprocess

from tests.support.nvml import GB

CAP = 4 * GB
TORCH = """
import gc, os, sys, torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
torch.backends.cudnn.enabled = {has_cudnn}
def take(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")
def cap(size):
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction(min(1.0, size / total) if size else 1.0)
"""
MODELS = """
def dense():
    layers = [layer for _ in range(9) for layer in (nn.Linear(2048, 2048), nn.ReLU())]
    return nn.Sequential(*layers, nn.Linear(2048, 10)), (2048,)
class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(48, 48, 3, padding=1), nn.BatchNorm2d(48), nn.ReLU(), nn.Conv2d(48, 48, 3, padding=1)
        )
    def forward(self, x):
        return (x + self.body(x)).relu()
def convolutional():
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(48, 10)
    return nn.Sequential(nn.Conv2d(3, 48, 3), *[Residual() for _ in range(6)], *head), (3, 96, 96)
class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        layer = nn.TransformerEncoderLayer(256, 8, 1024, batch_first=True)
        self.encoder, self.head = nn.TransformerEncoder(layer, 6), nn.Linear(256, 10)
    def forward(self, x):
        return self.head(self.encoder(x).mean(1))
def attention():
    return Attention(), (128, 256)
def loader_of(shape, size, rows):
    inputs = torch.zeros(shape).expand(rows, *shape)
    return DataLoader(Rows(inputs), size, collate_fn=lambda batch: batch)
class Rows(TensorDataset):
    def __getitems__(self, rows):
        return self.tensors[0][: len(rows)], torch.zeros(len(rows), dtype=torch.long)
def forget():
    for name in ("model", "opt", "out", "loss", "x", "y", "block", "step_loss"):
        globals().pop(name, None)
    sys.last_traceback = sys.last_value = None
    gc.collect()
    torch.cuda.empty_cache()
"""
BUILD = "forget()\nmodel, shape = {}()\nmodel.cuda()\nopt = torch.optim.AdamW(model.parameters())"
LOOP = """for x, y in loader:
    x, y = x.cuda(), y.cuda()
    opt.zero_grad()
    loss = nn.functional.cross_entropy(model(x), y)
    loss.backward()
    opt.step()"""


def smi(query):
    command = ["nvidia-smi", query, "--format=csv,noheader,nounits"]
    return [row.split(", ") for row in subprocess.check_output(command, text=True).splitlines()]


def live(cell):
    (vram,) = [one for one in cell["vram"].values() if one["live"] and one["live"]["peak"]]
    return vram["live"] | {"sampled": vram["_view"]["sampled"]}


def peak_of(kernel, code, **options):
    kernel.run(code, **options)
    return live(kernel.last_cell())["peak"]


def build(kernel, kind, size, rows=None):
    kernel.run(f"{BUILD.format(kind)}\nloader = loader_of(shape, {size}, {rows or 4 * size})")

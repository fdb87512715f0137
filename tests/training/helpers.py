"""Kernels with Keras in them, which take too long to start for each test to have its own."""

import os
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from jupyter_memwatch.codec import to_plain
from jupyter_memwatch.recorder.reader import read_update
from tests.support.kernel import Kernel

OURS = ("fit-copy", "growth", "oom", "gpu", "neighbours")

BUILD = """
import gc, os, time, weakref, numpy as np, keras
def build(width=8, optimizer="sgd"):
    model = keras.Sequential([keras.Input((500,)), keras.layers.Dense(width), keras.layers.Dense(1)])
    model.compile(optimizer, "mse")
    return model
def each_epoch(function):
    return keras.callbacks.LambdaCallback(on_epoch_end=function)
few, few_y = np.ones((64, 500), "float32"), np.ones(64, "float32")
"""

WARM_UP = """
model = build()
model.fit(np.ones((2048, 500), "float32"), np.ones(2048, "float32"), batch_size=512, verbose=0)
model.evaluate(few, few_y, verbose=0)
model.predict(few, verbose=0);
"""


@contextmanager
def keras_kernel(folder, *, setup="", **env):
    kernel = Kernel(folder, env=env)
    try:
        kernel.run("%memwatch on")
        kernel.run(BUILD + setup + WARM_UP)
        kernel.run("_kept = {*globals(), '_kept'}")
        yield kernel
    finally:
        kernel.close()


@contextmanager
def tidied(kernel):
    """Takes away what a test left in a shared kernel."""
    yield kernel
    kernel.run("""
        for _name in [name for name in globals() if name not in _kept and name[0] != "_"]:
            del globals()[_name]
        os.environ.pop("MEM_LIMIT", None)
        gc.collect()
        # Or the next test's leak may fill what this one freed, and not raise the resident size.
        __import__("ctypes").CDLL(None).malloc_trim(0);
    """)


def raised(kernel, result, kind=None):
    """The findings about training that the cell of `result` raised, and that still stand."""
    count = result.reply["execution_count"]
    return [
        finding
        for finding in kernel.findings(kind)
        if finding["kind"] in OURS and _raised_in(finding) == count
    ]


def _raised_in(finding):
    """An error's origin is its deepest line, which can be in an earlier cell."""
    if finding["kind"] == "oom":
        return int(finding["id"].removeprefix("oom:"))
    return (finding["origin"] or {}).get("execution_count")


def published(kernel, kind):
    """What a view would show now, read from the journal while the kernel is busy."""
    with mock.patch.dict(os.environ, JUPYTER_RUNTIME_DIR=str(kernel.runtime_dir)):
        state = read_update(kernel.id).state
    return [to_plain(finding) for finding in state.findings if finding.kind == kind] if state else []


def snippets(finding):
    return [remedy["code"] for remedy in finding["remedies"] if remedy["code"]]


def snippet(finding, containing):
    (code,) = [code for code in snippets(finding) if containing in code]
    return code


def advice_text(finding):
    return " ".join(remedy["text"] for remedy in finding["remedies"])


def leave_room(kernel, size):
    """Set a limit, which nothing enforces, `size` above what the kernel holds."""
    memory = kernel.process.memory_info()
    kernel.run(f"import os; os.environ['MEM_LIMIT'] = '{memory.rss - memory.shared + size}'")


def extra_peak(kernel, code):
    """How far `code` lifts the kernel's high-water mark, read from outside with watching off."""
    kernel.run("%memwatch off")
    Path(f"/proc/{kernel.pid}/clear_refs").write_text("5")
    start = kernel.rss()
    kernel.run(code)
    peak = int(Path(f"/proc/{kernel.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    kernel.run("%memwatch on")
    return peak - start

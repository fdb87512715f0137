"""Exact VRAM peaks, and the user's own readings of torch's counter."""

import re

import pytest

from tests.support.nvml import GB
from tests_slow.gpu.work import LOOP, MODELS, TORCH, build, live

READINGS = """[
    torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved(), torch.cuda.memory_stats(),
    torch.accelerator.max_memory_allocated(), torch.cuda.memory_summary(),
]"""
TRAIN = "model, shape = dense()\nmodel.cuda()\nopt = torch.optim.AdamW(model.parameters())"
CELLS = [
    f"take({3 * GB});",
    f"take({3 * GB});",
    f"take({GB});",
    f"take({2 * GB}); torch.cuda.reset_peak_memory_stats()",
    f"def spike():\n  take({GB})\n  torch.accelerator.reset_peak_memory_stats()\n  take(10**8)\nspike()",
    f"{TRAIN}\nloader = loader_of(shape, 8192, 20_000)\n{LOOP}",
    LOOP,
    f"loader = loader_of(shape, 2048, 8192)\n{LOOP}",
    f"torch.cuda.reset_peak_memory_stats()\n{LOOP}",
]


@pytest.fixture(scope="module")
def kernel(start_shared):
    return start_shared(TORCH + MODELS)


def test_each_cell_has_torchs_own_peak_and_the_user_reads_as_unwatched(start, figures):
    watched, unwatched = start(TORCH + MODELS), start(TORCH + MODELS, watch=False)
    ours = []
    for cell in CELLS:
        watched.run(cell), unwatched.run(cell)
        ours.append(live(watched.last_cell()))
        assert watched.eval(READINGS) == unwatched.eval(READINGS), cell
    watched.run(f"take({GB});\n%memwatch off"), unwatched.run(f"take({GB});")
    assert watched.eval(READINGS) == unwatched.eval(READINGS)
    watched.run("torch.cuda.reset_peak_memory_stats()")
    assert watched.eval("type(torch._C._cuda_memoryStats).__name__") == "builtin_function_or_method"

    # torch's own figure for each cell, from a kernel in which only we reset the counter.
    plain, theirs = start(TORCH + MODELS, watch=False), []
    for cell in CELLS:
        plain.run("torch.cuda.init(); torch.cuda.reset_peak_memory_stats()")
        plain.run(cell.replace("reset_peak_memory_stats", "synchronize"))
        theirs.append(plain.eval("torch.cuda.max_memory_allocated()"))
    figures["peaks"] = {"ours": ours, "torch": theirs}
    assert [one["peak"] for one in ours] == pytest.approx(theirs, rel=0.01)
    assert not any(one["sampled"] for one in ours)


def test_each_epoch_and_each_statement_has_its_own_peak(kernel):
    build(kernel, "dense", 64, rows=60_000)
    loop = f"loader.batch_sampler.batch_size = size\n{LOOP}".replace("\n", "\n    ")
    kernel.run(f"for size in (20_000, 10_000, 15_000):\n    {loop}")
    (run,) = kernel.last_cell()["runs"]
    first, second, third = (live(epoch)["peak"] for epoch in run["epochs"])
    assert third - second == pytest.approx(first - third, rel=0.15)
    assert second < third < first == live(kernel.last_cell())["peak"]

    kernel.run("forget()\ndef work():\n    take(500_000_000)\n    take(2_000_000_000)\n    take(10)")
    table = kernel.run(f"%%memwatch -f work\ntake({3 * GB})\nwork()").text
    rises = [row.split("take(")[0].split()[-2:] for row in table.splitlines() if "take(" in row]
    assert [" ".join(one) for one in rises[:3]] == ["+3 GB", "+500 MB", "+2 GB"]


def test_a_peak_has_its_line_and_its_variables(kernel):
    kernel.run(f"forget()\nkept = take({GB})\ntake({2 * GB})\nlater = take({GB // 2})")
    peak = kernel.last_cell()["_view"]["vram_peak_at"]
    assert (peak["line"], [one["name"] for one in peak["locals"]]) == (3, ["kept"])
    card = kernel.run(f"%memwatch peak {peak['execution_count']}").text
    assert card.startswith("VRAM peak 3.0")
    assert "line 3" in card
    kernel.run("del kept, later")


@pytest.mark.parametrize("why", ["reset_peak", pytest.param("cudaMallocAsync", marks=pytest.mark.card)])
def test_a_counter_that_we_may_not_reset_gives_a_lower_bound_below_its_record(start, why):
    env = {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"} if why == "cudaMallocAsync" else {}
    kernel = start(
        f"%load_ext jupyter_memwatch\n%config MemWatch.reset_peak = {why != 'reset_peak'}\n{TORCH}",
        watch=False,
        **env,
    )
    kernel.run("%memwatch on")
    kernel.run(f"take({2 * GB});")
    assert live(kernel.last_cell()) | {"start": 0} == pytest.approx(
        {"start": 0, "end": 0, "peak": 2 * GB, "sampled": False}, rel=0.01
    )
    kernel.run(f"kept = take({GB // 2})\ntake({GB});")
    assert live(kernel.last_cell())["sampled"]
    assert re.search("≥.* live", kernel.run("%memwatch cells").text)

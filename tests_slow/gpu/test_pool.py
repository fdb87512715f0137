"""torch's pool: its cache, fragments and cap, pinned RAM, leftovers and the plan."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.kernel import MB
from tests.support.nvml import GB
from tests.training.helpers import advice_text, snippet
from tests_slow.gpu.work import CAP, TORCH, live, peak_of

RESERVED = "torch.cuda.memory_reserved()"
SPLIT = f"big = take({3 * GB})\ndel big\nsmall = take({50 * MB})"


@pytest.fixture
def kernel(start):
    return start(TORCH)


def test_the_cache_gives_back_what_was_promised(kernel):
    kernel.run(f"kept = take({GB})\ntake({3 * GB});")
    (cache,) = kernel.findings("gpu")
    before = kernel.eval(RESERVED)
    kernel.run(snippet(cache, "empty_cache"))
    assert before - kernel.eval(RESERVED) == pytest.approx(cache["_view"]["gain"], rel=0.02)


def test_a_leftover_on_the_gpu_is_deleted_in_a_click(kernel):
    kernel.run(f"raw = take({2 * GB})")
    kernel.run("clean = raw.clone()")
    kernel.run("total = clean.sum(dtype=torch.uint8)")
    (leftover,) = kernel.findings("leftover")
    assert leftover["message"].startswith("raw, 2 GB on the GPU")
    before = kernel.eval(RESERVED)
    kernel.click(leftover["fixes"][0])
    assert before - kernel.eval(RESERVED) == pytest.approx(2 * GB, rel=0.02)


def test_fragments_are_not_offered_as_cache(kernel):
    kernel.run(SPLIT)
    (card,) = kernel.findings("gpu")
    assert "It can't give back 2.95 GB" in card["message"]
    assert card["names"] == ["small"]
    assert "expandable_segments" in snippet(card, "ALLOC_CONF")
    kernel.run("torch.cuda.empty_cache()")
    assert kernel.eval(RESERVED) > 3 * GB
    kernel.run(snippet(card, "small.cpu()"))
    assert kernel.eval(RESERVED) < 100 * MB
    assert kernel.findings("gpu") == []


def test_an_error_from_fragments_says_so_and_its_remedy_works(start):
    kernel, work = start(f"{TORCH}\ncap({CAP})"), f"{SPLIT}\nlarge = take({3_500 * MB})"
    assert kernel.run(work, check=False).error == "OutOfMemoryError"
    (card,) = kernel.findings("oom")
    assert "2.95 GB more reserved and unused, but in fragments" in card["message"]
    assert "Halve" not in advice_text(card)
    start(f"{snippet(card, 'ALLOC_CONF')}\n{TORCH}\ncap({CAP})\n{work}")


def test_an_error_from_a_cap_names_the_cap(kernel):
    kernel.run(f"cap({CAP})\nheld = take({GB})")
    assert kernel.run(f"take({5 * GB});", check=False).error == "OutOfMemoryError"
    (card,) = kernel.findings("oom")
    assert card["message"].startswith("Out of VRAM on GPU 0: it asked for 5 GB, with 3")
    assert "is the framework's own cap" in card["message"]
    (now,) = [one["_view"]["now"] for one in kernel.snapshot()["gpus"][:1]]
    assert now["limit"] == pytest.approx(CAP, rel=0.01)
    kernel.run(f"{snippet(card, 'memory_fraction')}\ntake({5 * GB});")


def test_pinned_tensors_have_a_size_and_come_back(kernel):
    kernel.run("take(1)\npinned = torch.empty(270_000_000, dtype=torch.uint8, pin_memory=True)")
    kernel.run(f"torch.empty({200 * MB}, dtype=torch.uint8, pin_memory=True);")
    snapshot = kernel.snapshot()
    assert [(one["name"], one["bytes"] // MB) for one in snapshot["variables"][:1]] == [("pinned", 536)]
    assert snapshot["ram"]["account"]["allocators"] == pytest.approx(268 * MB, rel=0.2)
    assert snapshot["ram"]["account"]["unexplained"] < 100 * MB
    before = kernel.rss()
    kernel.run("%memwatch free pinned")
    assert before - kernel.rss() == pytest.approx(805 * MB, rel=0.1)


@pytest.mark.stand_in
def test_a_failure_to_pin_is_not_out_of_vram(kernel):
    assert kernel.run(f"torch.empty({3 * GB}, dtype=torch.uint8, pin_memory=True)", check=False).error
    (card,) = kernel.findings("oom")
    assert card["message"].startswith("Out of pinned RAM.")


def test_the_plan_lowers_the_vram_peak_by_what_it_expects(start):
    cells = [
        f"raw = take({2 * GB})",
        "clean = raw.clone()",
        f"n = len(take({3 * GB})) + len(clean)",
        "print(n)",
    ]
    kernel = start(TORCH)
    before = max(peak_of(kernel, cell, cell_id=str(at)) for at, cell in enumerate(cells))
    live_cells = [{"cell_id": str(at), "source": cell, "pending": False} for at, cell in enumerate(cells)]
    plan = kernel.request("plan", cells=live_cells)["plan"]
    (edit,) = plan["edits"]
    assert (edit["summary"], plan["recorded_vram"]) == ("Delete raw after its last use", before)
    assert "VRAM peak from 7 GB to about 5 GB" in kernel.run("%memwatch plan").text
    cells[int(edit["changes"][0]["cell_id"])] = edit["changes"][0]["new_source"]
    again = start(TORCH)
    assert max(peak_of(again, cell) for cell in cells) == pytest.approx(plan["expected_vram"], rel=0.01)


def test_visible_devices_that_are_set_too_late(kernel):
    kernel.run("torch.cuda.is_available()\nos.environ['CUDA_VISIBLE_DEVICES'] = '7'")
    assert peak_of(kernel, f"take({GB});") == pytest.approx(GB, rel=0.01)
    (card,) = kernel.findings("gpu")
    assert card["message"].startswith("CUDA_VISIBLE_DEVICES is now '7', but was ")
    assert not live(kernel.last_cell())["sampled"]


@pytest.mark.needs("nbclient")
@pytest.mark.parametrize(("budget", "code"), [("2.5GB", 3), ("3.5GB", 0)])
def test_a_budget_for_vram_sees_a_peak_that_the_notebook_has_reset(environment, tmp_path, budget, code):
    sources = [
        TORCH.replace("{has_cudnn}", "False"),
        f"pass\ntake({3 * GB})\ntorch.cuda.reset_peak_memory_stats()",
    ]
    cells = [{"cell_type": "code", "source": one, "metadata": {}, "outputs": []} for one in sources]
    (path := tmp_path / "job.ipynb").write_text(
        json.dumps({"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": cells})
    )
    command = [sys.executable, "-c", "from jupyter_memwatch.cli import main; raise SystemExit(main())"]
    env = {**os.environ, "JUPYTER_RUNTIME_DIR": str(tmp_path), **environment(tmp_path)}
    done = subprocess.run(
        [*command, "run", path, "--budget-vram", budget], env=env, capture_output=True, text=True
    )
    assert done.returncode == code, done.stderr
    assert "The peak on GPU 0 was 3 GB, in cell [2]: " in done.stdout
    assert f"It was in cell 2, line 2: take({3 * GB})" in done.stdout

"""Each tutorial runs from top to bottom in a real kernel, and does what its text says."""

import re

import nbformat
import pytest

from tests.edits.outside import applied
from tests.support.kernel import MB, wait_until
from tests.test_tutorials import cells, rise, run, split, tagged


def test_first_fit(kernel):
    before, after = split(cells(1), "clicks")
    (first,) = tagged(run(kernel, before), "first-fit")
    assert {finding["kind"] for finding in kernel.findings()} - {"allocator"} == {
        "float64",
        "leftover",
        "fit-copy",
    }
    for kind, name, label in (("float64", "X", "Convert to float32"), ("leftover", "raw", "Delete")):
        (finding,) = kernel.findings(kind)
        assert (finding["names"], finding["fixes"][0]["label"]) == ([name], label)
        assert kernel.click(finding["fixes"][0])["ok"]
    (second,) = tagged(run(kernel, after), "second-fit")
    # 380 MB lower, or 200 on a CPU where oneDNN is on, since its pool keeps the first fit's copy.
    assert second.ram["peak"] < first.ram["peak"] - 100 * MB
    accuracies = [re.findall(r"accuracy: ([\d.]+)", step.result.stdout) for step in (first, second)]
    assert accuracies[0] == accuracies[1]
    assert float(accuracies[0][-1]) > 0.95


def test_why_del_freed_nothing(kernel):
    steps = run(kernel, cells(2))
    assert [step.freed for step in tagged(steps, "frees")] == pytest.approx([200 * MB] * 4, rel=0.1)
    assert "backup['before cleaning']" in tagged(steps, "alias")[0].result.text
    assert "%memwatch free" in tagged(steps, "hidden")[0].result.text
    _, history, _, traceback = (step.result.text for step in tagged(steps, "frees"))
    assert history.startswith("Dropped the output history: ")
    assert traceback.startswith("Dropped the last traceback: ")
    assert "%memwatch compact head" in tagged(steps, "pinned")[0].result.text


def test_bigger_than_memory(kernel):
    steps = run(kernel, cells(3))
    assert rise(tagged(steps, "copies")[0]) > 350 * MB
    assert max(map(rise, tagged(steps, "streams"))) < 128 * MB
    assert not (kernel.folder / "tutorial_data").exists()


def test_a_leak_in_training(kernel, start_kernel):
    steps = run(kernel, cells(4))
    leak = re.search(r"([\d.]+) MB an epoch.*activations grew", tagged(steps, "leak")[0].result.text)
    assert float(leak[1]) == pytest.approx(32, rel=0.2)
    (stopped,) = tagged(steps, "raises-exception")
    assert stopped.result.error == "KeyboardInterrupt"
    assert "guard" in stopped.result.text
    assert 100 * MB < rise(stopped) < 400 * MB  # the line is 200 MB up, and a step adds 16

    die, crash, *_ = split(cells(4), "die")[1]
    kernel.send(die.source.replace("DIE = False", "DIE = True"))
    wait_until(lambda: not kernel.manager.is_alive())
    restarted = start_kernel()
    wait_until(lambda: "if DIE:" in restarted.run(crash.source).text)


def test_gpu_memory(start_kernel):
    steps = run(start_kernel(env={"CUDA_VISIBLE_DEVICES": ""}), cells(5))
    printed = "".join(step.result.stdout for step in steps)
    assert printed.count("No GPU: skipping") == 2
    assert "Each of 2 devices" in printed
    assert rise(tagged(steps, "large-batch")[0]) > 2 * rise(tagged(steps, "small-batch")[0])


def test_a_leak_in_torch(start_kernel):
    kernel = start_kernel(env={"OMP_NUM_THREADS": "1"})
    steps = run(kernel, cells(7))
    advice = tagged(steps, "advice")[0].result.text
    rate, grown = map(float, re.search(r"([\d.]+) MB an epoch.*outputs grew by ([\d.]+) MB", advice).groups())
    assert grown == pytest.approx(336, rel=0.02)
    # Each output takes 32 MiB, so malloc maps it alone and leaves no holes that would add to the rate.
    assert rate == pytest.approx(34, rel=0.3)
    assert "model.outputs.clear()" in advice
    assert tagged(steps, "frees")[0].freed > 300 * MB
    assert rise(tagged(steps, "level")[0]) < rise(tagged(steps, "leaks")[0]) / 3
    assert kernel.findings("growth") == []


def test_make_it_fit(kernel):
    steps = run(kernel, cells(6))
    assert "Make scaled float32 (changes values)" in tagged(steps, "plan")[0].result.text
    assert "MemoryError" in tagged(steps, "dies")[0].result.text
    printed = tagged(steps, "slim")[0].result.text
    assert "within the budget" in printed
    assert "grey (" not in printed.partition("Alive then")[2], "it has been deleted by then"
    assert re.search(r"Left out:.*float32\.\s+model\.coef_\[0, \d+\] changed", printed, re.DOTALL), printed


def edited(notebook_cells, changes):
    sources = {change["cell_id"]: change["new_source"] for change in changes}
    return [
        nbformat.from_dict(cell | {"source": sources.get(cell.id, cell.source)}) for cell in notebook_cells
    ]


def test_make_it_fit_goes_on_as_it_says_after_apply(start_kernel, tmp_path):
    """Check that the commands would get the notebook that is tested above, since running them takes long."""
    before, (dies, *_) = split(cells(6), "dies")

    def run_all(kernel, changes):
        run(kernel, edited(before, changes))
        return kernel.eval("[cell.source for cell in nbformat.read(folder / 'big.ipynb', 4).cells]")

    kernel, restarted = (start_kernel(env={"TMPDIR": str(tmp_path)}) for _ in range(2))
    saved = run_all(kernel, [])
    code = [cell for cell in cells(6) if cell.cell_type == "code"]
    shown = [{"cell_id": cell.id, "source": cell.source, "pending": cell not in before} for cell in code]
    edits = kernel.request("plan", cells=shown)["plan"]["edits"]
    assert len(edits) > 1
    for edit in edits:
        assert run_all(kernel, edit["changes"]) == saved
    kernel.run("%reset -f")
    sources = applied({"edits": edits}, {cell.id: cell.source for cell in code})
    changes = [{"cell_id": cell.id, "new_source": new} for cell, new in zip(code, sources, strict=True)]
    assert run_all(restarted, changes) == saved
    assert "MemoryError" in restarted.run(dies.source).text


def test_finish_it_as_it_is(kernel):
    steps = run(kernel, cells(9))
    assert "guard refused" in tagged(steps, "raises-exception")[0].result.text
    (finished,) = tagged(steps, "finishes")
    assert finished.ram["peak"] < 200 * MB
    assert re.search(r"Overflow.*78\d MB", tagged(steps, "cells")[0].result.text, re.DOTALL)
    assert "MemoryError" in tagged(steps, "dies")[0].result.text
    assert finished.result.stdout.strip() in tagged(steps, "overflows")[0].result.stdout
    printed = tagged(steps, "slim")[0].result.stdout
    print(*(tagged(steps, tag)[0].result.stdout for tag in ("dies", "overflows", "slim")))
    assert "X -= X.mean(axis=0)" in printed
    assert re.search(r"\nEdited .* finished\s*\n", printed)

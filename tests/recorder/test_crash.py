import json
import os
import re
import signal
import subprocess
import sys
import time
from dataclasses import replace

import psutil
import pytest

from jupyter_memwatch import codec
from jupyter_memwatch.model import Ram, Snapshot
from jupyter_memwatch.probes import process
from jupyter_memwatch.probes.limits import Limits
from jupyter_memwatch.recorder import notebooks
from jupyter_memwatch.recorder.crash import last_crash
from jupyter_memwatch.recorder.curve import CurveWriter, Row
from jupyter_memwatch.recorder.journal import Ending, journals
from jupyter_memwatch.recorder.reader import read_update
from jupyter_memwatch.recorder.writer import Writer
from jupyter_memwatch.report.crash import crash_card
from tests.recorder.helpers import sampler_of, wait_for_samples
from tests.support.kernel import MB, wait_until

GB = 1000 * MB
STAND_IN = """
import os, sys, time
from jupyter_memwatch.recorder.recorder import Recorder
recorder = Recorder(kernel_id="k", notebook="a.ipynb")
recorder.start(reset_peak=True)
recorder.begin_cell(execution_count=1, cell_id=None, source="fit()")
recorder.begin_statement(1)
while not recorder.samples():
    time.sleep(0.02)
exec(sys.argv[1])
"""


def end_with(code):
    """A process that records itself and then runs `code`. Like a kernel, it is not collected at once."""
    with subprocess.Popen([sys.executable, "-c", STAND_IN, code], start_new_session=True):
        return wait_until(lambda: (update := read_update("k")).status in ("dead", "off") and update)


def test_a_kernel_killed_at_its_limit_with_its_sampler(start_kernel):
    kernel = start_kernel(env={"MEM_LIMIT": str(400 * MB)})
    kernel.run("import numpy as np, time\n%memwatch on")
    kernel.run("X = np.ones(12_000_000)")
    before = read_update(kernel.id)
    kernel.send("note = 'é'\ngrößer = np.ones(38_000_000), time.sleep(100)", cell_id="last")
    wait_for_samples(kernel.id, lambda sample: sample.available == 0)
    sampler = sampler_of(kernel.pid)
    kernel.process.suspend()  # or it might revive the sampler
    sampler.kill()
    kernel.kill()

    update = wait_until(lambda: (update := read_update(kernel.id, before.cursor)).crash and update)
    crash, cell = update.crash, update.crash.cell
    assert (update.status, update.cells[-1]) == ("dead", cell)
    assert crash.out_of_memory
    assert "MEM_LIMIT of 400 MB" in crash.verdict
    assert (cell.status, cell.cell_id, cell.line, cell.peak_line) == ("killed", "last", 2, 2)
    assert cell.line_source.startswith("größer =")
    assert cell.ram.peak == max(sample.rss for sample in crash.samples) >= 400 * MB
    assert (crash.snapshot.variables[0].name, crash.epoch) == ("X", None)
    assert read_update(kernel.id, update.cursor).crash is None

    assert last_crash() == last_crash(kernel_id=kernel.id) == crash
    assert last_crash(kernel_id="next", notebook=str(kernel.folder / "notebook.ipynb")) == crash
    assert last_crash(kernel_id="next", notebook="another.ipynb") is None


def test_a_shutdown_is_no_crash_and_ends_the_sampler(watched):
    assert watched.samplers()
    watched.close(gracefully=True)
    assert (read_update(watched.id).status, last_crash()) == ("off", None)
    assert not watched.samplers()


def test_sigterm_is_how_any_client_shuts_down_a_busy_kernel():
    assert end_with(f"os.killpg(0, {signal.SIGTERM:d})").status == "off"


@pytest.mark.parametrize(
    ("code", "how"),
    [
        ("os.kill(os.getpid(), 9)", "SIGKILL"),
        ("import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); os.abort()", "SIGABRT"),
        ("os._exit(3)", "exited with code 3"),
    ],
)
def test_a_death_far_from_the_limit_is_not_blamed_on_memory(code, how):
    crash = end_with(code).crash
    assert not crash.out_of_memory
    assert how in crash.verdict
    assert "can't tell" in crash.verdict


def test_a_fork_that_outlives_the_kernel_hides_nothing(tmp_path):
    fork = "os.fork() and os.kill(os.getpid(), 9)"
    done = tmp_path / "done"
    try:
        assert end_with(f"{fork}\nwhile not os.path.exists({str(done)!r}): time.sleep(0.05)").crash
    finally:
        done.touch()


@pytest.mark.parametrize(("ended", "epoch"), [("", 4), ("recorder.end_run();", None)])
def test_the_epoch_is_named_only_if_it_was_in_progress(ended, epoch):
    crash = end_with(f"recorder.begin_run('fit'); recorder.begin_epoch(4); {ended} os._exit(1)").crash
    assert (crash.epoch and crash.epoch.epoch) == epoch


def test_an_idle_kernel_dies_in_no_cell():
    assert end_with("recorder.end_cell('ok'); os._exit(1)").crash.cell is None


@pytest.mark.parametrize(("long_ago", "expected"), [(False, True), (True, False)])
def test_the_kill_counter_counts_only_if_it_rose_as_the_kernel_died(
    tmp_path, monkeypatch, long_ago, expected
):
    events = tmp_path / "memory.events"
    events.write_text("oom 0\noom_kill 2\n")
    # The sampler takes its control group from this folder instead of from the system.
    prelude = (
        "from jupyter_memwatch.probes import cgroup; "
        f"cgroup.groups_of = lambda pid: [cgroup.Group({str(tmp_path)!r}, cgroup._V2, True)]; main("
    )
    code = f"""
from jupyter_memwatch.recorder import sampler_process
recorder.stop()
sampler_process._PROGRAM = sampler_process._PROGRAM.replace("main(", {prelude!r})
recorder.start(reset_peak=True)
recorder.begin_cell(execution_count=2, cell_id=None, source="")
def wait_for_sample(after):
    while not recorder.samples(since=after):
        time.sleep(0.02)
wait_for_sample(time.time())
open({str(events)!r}, "r+", buffering=1).write("oom 1\\noom_kill 3\\n")
for _ in range(2 * {long_ago}):
    wait_for_sample(time.time() + 1.1)
os.kill(os.getpid(), 9)
"""
    with subprocess.Popen([sys.executable, "-c", STAND_IN, code]):
        assert wait_until(last_crash).out_of_memory == expected


def dead_journal(left, *, source="cgroup", ending=None):
    """A kernel with a limit of 8 GB that had `left` of it, one figure a second, and then died."""
    kernel = Writer("k", "a.ipynb")
    kernel.open()
    kernel.write_state(Snapshot(taken_at=0.0, ram=Ram(GB, 0, 8 * GB, source, 7 * GB)))
    samples = CurveWriter(kernel.journal.samples_path)
    for t, available in enumerate(left):
        samples.add(Row(float(t), 8 * GB - available, available=available))
    samples.close()
    if ending:
        kernel.journal.ending_path.write_text(codec.dumps(ending))
    kernel.release()
    return kernel.journal


@pytest.mark.parametrize(
    ("left", "options", "expected"),
    [
        ([4 * GB, 100 * MB], {}, True),
        ([100 * MB, 3 * GB], {}, True),  # it was already letting go of its memory
        ([100 * MB, 4 * GB, 4 * GB], {}, False),
        ([4 * GB, GB], {}, False),
        ([], {}, False),
        ([0], {"ending": Ending(1.0, signal=signal.SIGSEGV.value)}, False),
        ([0], {"ending": Ending(1.0, signal=signal.SIGABRT.value), "source": "RLIMIT_AS"}, True),
        ([4 * GB], {"ending": Ending(1.0, exit_code=1, oom_kill=True)}, False),  # the victim was a child
    ],
)
def test_out_of_memory_is_said_only_on_evidence(left, options, expected):
    dead_journal(left, **options)
    crash = last_crash()
    assert crash.out_of_memory == expected
    assert ("ran out of memory" if expected else "can't tell") in crash.verdict


@pytest.mark.parametrize("locked", [True, False])
def test_a_live_process_with_the_same_pid_is_not_the_kernel(locked):
    journal = dead_journal([GB])
    header = replace(journal.header(), locked=locked)
    assert header.pid == os.getpid()
    journal.header_path.write_text(codec.dumps(replace(header, pid_started_at=header.pid_started_at - 600)))
    assert journal.status() == "dead"


def test_a_kernel_whose_pid_means_nothing_here_is_known_by_its_lock(started):
    [journal] = journals()
    journal.header_path.write_text(codec.dumps(replace(journal.header(), pid=max(psutil.pids()) + 10**6)))
    assert journal.status() == "watching"


@pytest.mark.parametrize(
    ("kernel_id", "notebook", "carries"),
    [("k", None, True), ("new", "a.ipynb", True), ("new", "b.ipynb", False)],
)
def test_the_next_journal_carries_the_crash_and_the_one_after_does_not(kernel_id, notebook, carries):
    dead = dead_journal([0])
    cursor = read_update("k").cursor
    for expected in (dead.name if carries else None, None):
        time.sleep(0.002)  # journals are ordered by the millisecond
        kernel = Writer(kernel_id, notebook)
        kernel.open()
        update = read_update(kernel_id, cursor)
        assert (update.status, update.reset) == ("watching", True)
        assert (update.crash and update.crash.journal) == expected
        kernel.close()


def test_outside_any_control_group_the_machines_counter_tells_of_a_kill(tmp_path, monkeypatch):
    monkeypatch.setattr(process, "PROC", str(tmp_path))
    assert Limits(1).kills() is None
    (tmp_path / "vmstat").write_text("drop_slab 0\noom_kill 7\nnuma_hit 3\n")
    assert Limits(1).kills() == 7


def test_the_record_keeps_no_advice_that_needs_a_live_kernel(start_kernel):
    kernel = start_kernel(env={"MEM_LIMIT": str(500 * MB)})
    kernel.run("import numpy as np, time\n%memwatch on")
    kernel.run("X = np.random.rand(12_000_000)")
    kernel.send("parts = []\nwhile True:\n    parts.append(np.ones(500_000))\n    time.sleep(0.05)")
    wait_until(lambda: any(f.kind == "growth" for f in read_update(kernel.id).state.findings))
    wait_for_samples(kernel.id, lambda sample: sample.available == 0)
    kernel.kill()
    crash = wait_until(last_crash)
    card = crash_card(crash).text
    assert {"float64", "growth"} <= {finding.kind for finding in crash.snapshot.findings}
    assert "RAM was rising" in card
    assert re.findall("%memwatch.*", card)[-2:] == ["%memwatch overflow", "%memwatch plan"]
    assert "Convert to float32, in a cell after it is made" in card
    assert not any(fix.token for finding in crash.snapshot.findings for fix in finding.fixes)
    assert not re.search("interrupt it now|At this rate", card)


@pytest.mark.parametrize(
    ("code", "place"),
    [
        ("del old\nfill([])", "in fill (cell 2, "),
        ("del old\nparts = []\nwhile True:\n    parts.append(np.ones(500_000)); time.sleep(0.01)", "line 4"),
    ],
    ids=["local", "global"],
)
def test_the_card_has_the_inner_line_and_what_the_dying_cell_made(watched, code, place):
    watched.run("""
        def fill(parts):
            while True:
                parts.append(np.ones(500_000)); time.sleep(0.01)
        import time
        old = np.ones(12_000_000)
    """)
    watched.send(code)
    wait_until(lambda: watched.rss() > 600 * MB)
    watched.kill()
    crash = wait_until(last_crash)
    card, largest = crash_card(crash).text, crash.cell.peak_at.locals[0]
    assert place in card
    assert "parts.append(np.ones(500_000))" in card
    assert (largest.name, largest.bytes > 200 * MB) == ("parts", True)
    assert re.search(r"running code, .* before the end:\nName.*\nparts +list", card)
    assert not re.search(r"\nold +ndarray", card)  # the cell had deleted it


def test_the_later_cells_are_read_from_the_notebooks_new_name(watched):
    def save(name, source):
        cells = [{"cell_type": "code", "id": "later", "source": source}]
        (watched.folder / name).write_text(json.dumps({"cells": cells}))

    old = str(watched.folder / "notebook.ipynb")
    save("notebook.ipynb", "1")
    watched.run("raw = np.ones(40_000_000, 'uint8')\nX = raw + 1")
    assert watched.findings("leftover")
    save("renamed.ipynb", "raw.sum()")
    notebooks.note_move(old, str(watched.folder / "renamed.ipynb"), {watched.id: old})
    assert not watched.findings("leftover")


def test_the_card_names_what_the_cell_had_made_and_gives_one_figure(start_kernel):
    kernel = start_kernel(env={"MEM_LIMIT": str(600 * MB)})
    kernel.run("%memwatch on\nimport os, numpy as np")
    kernel.run("gone, kept = np.ones(5_000_000), np.ones(3_000_000)")
    parts = [f"part{number} = np.ones(10_000_000)" for number in range(7)]
    kernel.send("\n".join(["del gone", *parts, "os.kill(os.getpid(), 9)"]))
    wait_until(lambda: list(kernel.runtime_dir.glob("memwatch/*/ending.json")))
    card = start_kernel().run("%memwatch crash").text
    for line, part in enumerate(parts, 2):
        assert re.search(rf"{part[:5]} .* 80 MB +\[3\] line {line}: {re.escape(part)}", card)
    assert re.findall(r"(?m)^(kept|gone) +ndarray", card) == ["kept"]
    held = re.search(r"ran out of memory\. It held (\d+) MB", card)[1]
    assert int(held) > 640
    assert re.search(rf"█  {held} MB", card)
    assert "The kernel holds" not in card

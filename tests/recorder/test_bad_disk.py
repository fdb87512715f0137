"""A full, read-only or vanishing disk fails no cell."""

import shutil

import pytest

from jupyter_memwatch.model import Ram, Snapshot
from jupyter_memwatch.recorder import log, writer
from jupyter_memwatch.recorder.crash import last_crash
from jupyter_memwatch.recorder.journal import journals
from jupyter_memwatch.recorder.reader import read_update
from tests.recorder.helpers import run_cell, spike, wait_for_samples
from tests.support.kernel import MB


@pytest.fixture
def quick_retry(monkeypatch):
    monkeypatch.setattr(writer, "_RETRY_SECONDS", 0)


def test_with_no_folder_a_kernel_is_measured_and_guarded_from_memory(start_kernel, runtime_dir):
    runtime_dir.mkdir()
    (runtime_dir / "memwatch").write_text("a file in the folder's place")
    kernel = start_kernel()
    kernel.run("%memwatch on")
    assert not kernel.run("size = len(b'x' * int(80e6))").text
    snapshot = kernel.snapshot()
    ram = snapshot["cells"][-1]["ram"]
    assert ram["peak"] - ram["start"] == pytest.approx(80 * MB, abs=4 * MB)
    assert "journal can't be written" in snapshot["_view"]["notes"][0]

    kernel.run(f"%memwatch guard {kernel.rss() + 100 * MB}")
    result = kernel.run(
        "import time; p = []\nfor _ in range(200): p += [b'x' * 5_000_000]; time.sleep(0.02)", check=False
    )
    assert result.error == "KeyboardInterrupt"
    assert "guard interrupted" in result.text


def test_a_disk_that_fills_fails_no_cell_and_a_shutdown_stays_clean(watched):
    watched.run("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (6000, resource.RLIM_INFINITY))")
    for number in range(15):
        # IPython's history thread prints its own complaint about the disk, at a moment of its choosing.
        assert f"<{number}>" in watched.run(f"print('<{number}>')").stdout
    assert "File too large" in watched.snapshot()["_view"]["notes"][0]
    assert read_update(watched.id).cells[0].status == "ok"
    watched.run("%memwatch off")
    watched.kill()
    assert last_crash() is None


def test_updates_come_from_memory_while_the_disk_is_full_and_nothing_is_lost(started, quick_retry):
    run_cell(started)
    on_disk = started.read()
    journals()[0].state_path.with_suffix(".new").symlink_to("/dev/full")  # a failed draft is removed
    started.publish(on_disk.state)
    assert "No space left" in started.problems()[0]
    assert started.read(on_disk.cursor).state == on_disk.state

    run_cell(started, lambda: spike(30 * MB))
    assert started.problems() == ()
    assert read_update("k").cells == started.cells()


def test_updates_from_memory_bring_each_thing_once(recorder, runtime_dir):
    runtime_dir.write_text("")
    recorder.start(reset_peak=True)
    first_cell = run_cell(recorder)
    first = recorder.read()
    assert (first.status, first.reset, first.cells, len(first.samples)) == (
        "watching",
        True,
        (first_cell,),
        1,
    )
    assert first.state
    second_cell = run_cell(recorder, lambda: spike(30 * MB))
    second = recorder.read(first.cursor)
    assert (second.reset, second.cells, len(second.samples), second.state) == (False, (second_cell,), 1, None)
    assert recorder.read(second.cursor).cells == ()


def test_a_deleted_journal_is_written_again(started, runtime_dir, quick_retry):
    run_cell(started)
    state = started.read().state
    wait_for_samples("k")
    shutil.rmtree(runtime_dir)
    started.publish(state)
    run_cell(started)
    update = read_update("k")
    assert (update.status, len(update.cells)) == ("watching", 2)
    wait_for_samples("k")


@pytest.mark.parametrize("call", ["replace", "unlink"])
def test_a_file_that_a_reader_holds_on_windows_is_tried_again(runtime_dir, monkeypatch, call):
    journal_writer = writer.Writer("k", None)
    journal_writer.open()
    real, refusals = getattr(log.os, call), [PermissionError(13, "Access is denied")] * 3

    def change(*paths):
        if refusals:
            raise refusals.pop()
        real(*paths)

    monkeypatch.setattr(log.os, call, change)
    journal_writer.write_state(Snapshot(taken_at=1.0, ram=Ram(1, None, None, None, None)))
    journal_writer.close()
    assert (refusals, journal_writer.problem) == ([], None)
    assert (read_update("k").status, read_update("k").state.taken_at) == ("off", 1.0)

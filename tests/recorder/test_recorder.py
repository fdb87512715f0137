"""The recorder, measuring the process that runs the tests."""

import os
import stat
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

import psutil
import pytest

from jupyter_memwatch.probes import children, process
from jupyter_memwatch.recorder import retention, sampler_process
from jupyter_memwatch.recorder.reader import read_update
from tests.recorder.helpers import holding, run_cell, sampler_of, spike, wait_for_samples
from tests.support.kernel import MB, wait_until


def rise(span):
    return span.peak - span.start


def about(size):
    return pytest.approx(size, abs=4 * MB)


def test_each_nested_span_keeps_its_own_peak(started):
    started.begin_cell(execution_count=1, cell_id="a", source="# fit\nmodel.fit()")
    started.begin_statement(2)
    spike(90 * MB)
    started.begin_run("fit")
    for epoch, size in enumerate([60 * MB, 20 * MB]):
        started.begin_epoch(epoch)
        spike(size)
        with started.measure() as inner:
            spike(10 * MB)
    cell = started.end_cell("interrupted")
    assert (rise(cell.ram), cell.peak_line, cell.title) == (about(90 * MB), 2, "model.fit()")
    assert [rise(epoch.ram) for epoch in cell.runs[0].epochs] == [about(60 * MB), about(20 * MB)]
    assert (rise(inner.ram), inner.exact) == (about(10 * MB), True)
    assert read_update("k").cells == started.cells() == (cell,)
    assert [(tick.cell, tick.epoch) for tick in read_update("k").epochs] == [(1, 0), (1, 1)]


def test_a_cell_that_takes_nothing_has_no_peak_line(started):
    assert run_cell(started, int, int).peak_line is None


def test_a_run_that_was_never_ended_ends_with_the_next_or_with_the_cell(started):
    started.begin_cell(execution_count=1, cell_id=None, source="")
    for kind in ("fit", "predict"):
        started.begin_run(kind)
        started.begin_epoch(7)
    cell = started.end_cell("ok")
    assert [(run.kind, run.epochs[0].epoch) for run in cell.runs] == [("fit", 7), ("predict", 7)]
    assert (cell.run_count, started.end_epoch()) == (2, None)


def test_endless_runs_and_epochs_keep_the_first_the_last_and_the_peak(started):
    started.begin_cell(execution_count=1, cell_id=None, source="")
    started.begin_run("fit")
    for epoch in range(600):
        started.begin_epoch(epoch)
        if epoch == 123:
            spike(50 * MB)
    started.end_run()
    for _ in range(300):
        started.begin_run("predict")
        started.begin_epoch(0)
        started.end_run()
    cell = started.end_cell("ok")
    assert (cell.run_count, cell.runs[0].kind) == (301, "fit")
    assert len(cell.runs) <= retention.MAX_RUNS
    assert len(cell.runs[0].epochs) <= retention.MAX_EPOCHS
    assert {0, 123, 599} <= {epoch.epoch for epoch in cell.runs[0].epochs}
    assert len(read_update("k").epochs) <= retention.MAX_TICKS


def test_calls_that_an_interrupt_left_unpaired_do_no_harm(started):
    started.end_statement()
    assert started.end_cell("ok") is None
    started.begin_cell(execution_count=1, cell_id=None, source="")
    started.begin_statement(1)
    started.begin_statement(2)
    run_cell(started)
    assert [cell.status for cell in read_update("k").cells] == ["interrupted", "ok"]


def test_measuring_needs_no_start_and_leaves_nothing_open(recorder, runtime_dir):
    descriptors = psutil.Process().num_fds()
    with recorder.measure() as measurement:
        spike(50 * MB)
    assert rise(measurement.ram) == about(50 * MB)
    assert recorder.ram().rss == about(psutil.Process().memory_info().rss)
    assert (recorder.gpus(), recorder.samples(), recorder.read().status) == ((), (), "off")
    assert psutil.Process().num_fds() == descriptors
    assert not runtime_dir.exists()


@pytest.mark.parametrize("why", ["reset_peak is off", "no peak counter"])
def test_without_resets_the_samples_give_the_peak(recorder, monkeypatch, tmp_path, why):
    def plateau():
        with holding(60 * MB):
            held = time.time()
            wait_for_samples("k", lambda sample: sample.t > held)
            time.sleep(0.02)

    if why == "no peak counter":
        monkeypatch.setattr(process, "PROC", str(tmp_path))
    spike(150 * MB)  # a record that the cell will not beat
    record = process.own_memory().high_water
    recorder.start(reset_peak=why != "reset_peak is off")
    cell = run_cell(recorder, int, plateau, int)
    assert (rise(cell.ram), cell.peak_line, cell.peak_sampled) == (about(60 * MB), 2, True)
    assert process.own_memory().high_water >= record
    assert why in recorder.problems()[0]


def test_without_resets_a_new_record_is_still_exact(recorder):
    Path("/proc/self/clear_refs").write_text("5")  # lowers the record
    recorder.start(reset_peak=False)
    cell = run_cell(recorder, int, lambda: spike(80 * MB))
    assert (rise(cell.ram), cell.peak_line, cell.peak_sampled) == (about(80 * MB), 2, False)


def test_it_records_with_nothing_that_only_linux_has(runtime_dir):
    program = """
import os, subprocess, sys, time, psutil
from jupyter_core import paths
sys.modules["fcntl"] = sys.modules["resource"] = None
memory_info = psutil.Process.memory_info
psutil.Process.memory_info = lambda self: type("Info", (), {"rss": memory_info(self).rss, "peak_wset": 1})
sys.platform = "win32"
from jupyter_memwatch.probes import children, process
del process.os.pread
process._pread = None
process.PROC = "/nowhere"
from jupyter_memwatch.recorder.recorder import Recorder
recorder = Recorder(kernel_id="k", notebook=None)
recorder.start(reset_peak=True)
with recorder.protecting() as protection:
    protection.stop_cells(1, None, None)
recorder.begin_cell(execution_count=1, cell_id=None, source="")
data = b"x" * 50_000_000
while not recorder.samples():
    time.sleep(0.05)
cell = recorder.end_cell("ok")
assert cell.peak_sampled and cell.ram.end - cell.ram.start > 45e6
assert recorder.read().status == "watching" and recorder.ram().limit_source == "host"
assert "Peaks come from samples" in recorder.problems()[-1]
os._exit(0)
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
    assert read_update("k").status == "dead"


@pytest.mark.thorough
def test_a_hundred_rounds_leave_no_process_thread_or_descriptor(recorder, runtime_dir):
    own = psutil.Process()
    before = own.num_fds(), set(threading.enumerate()), own.children()
    for _ in range(100):
        recorder.start(reset_peak=True)
        run_cell(recorder, int)
        assert read_update("k").status == "watching"
        recorder.stop()
    assert (own.num_fds(), set(threading.enumerate()), own.children()) == before
    assert sampler_of() is None
    assert (read_update("k").status, len(recorder.cells())) == ("off", 100)
    assert len(list((runtime_dir / "memwatch").iterdir())) == 1


def test_children_too_large_to_measure_in_the_kernel_come_from_the_sampler(started, monkeypatch):
    monkeypatch.setattr(children, "QUICK_BYTES", 0)
    command = [sys.executable, "-c", "data = b'x' * 100_000_000; input()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as child:
        started.begin_cell(execution_count=1, cell_id=None, source="")
        wait_until(lambda: (started.ram().children or 0) > 100 * MB)
        child.communicate(b"\n")


def test_the_journal_is_for_its_owner_alone(started, runtime_dir):
    wait_for_samples("k")
    assert {stat.S_IMODE(path.stat().st_mode) for path in runtime_dir.rglob("*")} == {0o700, 0o600}


def test_the_sampler_is_small_and_ignores_modules_in_the_working_folder(recorder, tmp_path, monkeypatch):
    (tmp_path / "json.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    recorder.start(reset_peak=True)
    wait_for_samples("k")
    assert sampler_of().memory_info().rss < 30 * MB


def test_a_sampler_that_cannot_start_is_noted_and_not_retried_for_every_cell(recorder, monkeypatch):
    attempts, popen = [], subprocess.Popen
    monkeypatch.setattr(sys, "executable", os.devnull)
    monkeypatch.setattr(
        sampler_process._subprocess, "Popen", lambda *a, **k: attempts.append(a) or popen(*a, **k)
    )
    recorder.start(reset_peak=True)
    for _ in range(50):
        run_cell(recorder)
    assert 0 < len(attempts) < 10
    assert "sampler won't run" in recorder.problems()[0]
    assert len(recorder.samples()) == 50


def test_updates_bring_each_thing_once(started):
    first = started.read()
    assert first.reset
    assert first.state.ram.limit

    started.begin_cell(execution_count=1, cell_id="a", source="x = 'é'\ny = 2")
    started.begin_statement(2)
    running = started.read(first.cursor)
    assert [(cell.status, cell.line_source) for cell in running.cells] == [("running", "y = 2")]
    started.end_cell("ok")
    started.publish(replace(first.state, taken_at=5.0))
    wait_for_samples("k")
    done = started.read(running.cursor)
    assert ([cell.status for cell in done.cells], done.state.taken_at) == (["ok"], 5.0)

    with holding(30 * MB):
        later = wait_until(lambda: (update := started.read(done.cursor)).samples and update)
    assert (later.reset, later.cells, later.state) == (False, (), None)
    assert all(sample.t < later.samples[0].t for sample in (*running.samples, *done.samples))
    assert started.samples(since=later.samples[0].t - 0.0001)[0] == later.samples[0]


def test_quick_cells_cost_the_sampler_two_messages_in_all(started, monkeypatch):
    monkeypatch.setattr(sampler_process, "json", mock.Mock(wraps=sampler_process.json))
    for _ in range(20):
        run_cell(started, int)
    started.rest()
    assert [call.args[0].busy for call in sampler_process.json.dumps.call_args_list] == [True, False]

"""Figures and advice on one real cluster, checked against the workers' /proc."""

import re
from pathlib import Path

import pytest

from tests.support.kernel import MB, wait_until
from tests_slow.dask.clusters import click, finding, on_workers, persist, resident, use_in, workers_of


def rise(use):
    return use["workers"]["peak"] - use["workers"]["start"]


def test_a_spike_is_charged_to_its_cell_and_not_to_those_around_it(cluster):
    cluster.snapshot()
    cells = ("time.sleep(0.5)", "client.submit(spike, 250_000_000, pure=False).result()", "time.sleep(0.5)")
    results = [cluster.wait(request) for request in list(map(cluster.send, cells))]  # as Run All does
    before, during, after = (use_in(cluster, result) for result in results)
    assert rise(during) == pytest.approx(250 * MB, rel=0.05)
    assert not during["_view"]["sampled"]
    assert 250 * MB < during["worker_peak"] < during["workers"]["peak"]
    assert max(rise(before), rise(after)) < 10 * MB
    assert re.search(r"workers \S+ \w+, peak \d+ MB", cluster.run("%memwatch cells").text)


def test_a_workers_own_ru_maxrss_keeps_its_peak(cluster):
    peak = use_in(cluster, cluster.run("client.submit(spike, 300_000_000, pure=False).result()"))[
        "worker_peak"
    ]
    cluster.run("time.sleep(0.5)")
    read = "1024 * max(client.run(lambda: __import__('resource').getrusage(0).ru_maxrss).values())"
    wait_until(lambda: cluster.eval(read) >= peak)
    counters = [Path(f"/proc/{one.pid}/status").read_text() for one in workers_of(cluster)]
    assert all(1024 * int(text.split("VmHWM:")[1].split()[0]) < peak - 200 * MB for text in counters)


def test_without_worker_peaks_no_function_is_run_there(cluster):
    cluster.run("%config MemWatch.worker_peaks = False")
    try:
        cluster.snapshot()
        cluster.run("""
            asked, broadcast = [], cluster.scheduler.handlers["broadcast"]
            cluster.scheduler.handlers["broadcast"] = lambda **given: asked.append(1) or broadcast(**given)
        """)
        assert use_in(cluster, cluster.run(f"{persist('x')}; wait(x); time.sleep(1.5)"))["_view"]["sampled"]
        assert cluster.eval("asked") == []
    finally:
        cluster.run(
            "cluster.scheduler.handlers['broadcast'] = broadcast\n%config MemWatch.worker_peaks = True"
        )


def test_variables_have_their_size_and_watching_submits_no_task(cluster):
    workers = workers_of(cluster)
    before = resident(workers)
    cluster.run(f"{persist('x')}; wait(x);")
    held = resident(workers) - before
    cluster.run("""
        import dask.dataframe as dd, pandas as pd, xarray
        table = dd.from_pandas(pd.DataFrame({"a": np.arange(10**6), "b": 1.0}), npartitions=4).persist()
        wait(table)
        lazy, boxed, labelled, by_a = x[:10] + 1, {"parts": [x]}, xarray.DataArray(x), table.set_index("a")
        tasks = cluster.scheduler.n_tasks
    """)
    sizes = on_workers(cluster)
    assert sizes["x"] == pytest.approx(held, rel=0.1)
    assert not cluster.findings("workers")
    assert sizes["x"] == sizes["lazy"] == sizes["boxed"] == sizes["labelled"] == 320 * MB
    assert sizes["by_a"] == sizes["table"] == pytest.approx(16 * MB, rel=0.1)
    assert "On workers" in cluster.run("%memwatch vars").text
    assert "320 MB of it stays on the workers, held by boxed, labelled and lazy" in (
        cluster.run("%memwatch free x").text
    )
    assert cluster.eval("cluster.scheduler.n_tasks - tasks") == 0


def test_deleting_a_leftover_keeps_its_promise_though_out_holds_it_too(cluster):
    workers = workers_of(cluster)
    cluster.run(f"{persist('raw')}\nwait(raw)")
    cluster.run("scaled = (raw * 2).astype('float32').persist(); wait(scaled);")
    found, before = finding(cluster, "leftover:raw"), resident(workers)
    message = click(cluster, found)
    assert found["fixes"][0]["bytes"] == pytest.approx(before - resident(workers), rel=0.1)
    assert float(re.search(r"The workers gave back (\d+) MB,", message)[1]) == pytest.approx(320, rel=0.1)
    assert not cluster.findings("cluster")


def test_a_collection_that_a_function_from_a_script_reads_is_no_leftover(cluster):
    (cluster.folder / "helpers.py").write_text("def total():\n    return raw.sum()")
    cluster.run("%run -i helpers.py")
    cluster.run(f"{persist('raw')}; wait(raw);")
    cluster.run("scaled = (raw * 2).astype('float32').persist(); wait(scaled);")
    finding(cluster, "float64:raw")  # which a leftover would not get
    cluster.run("del total")
    finding(cluster, "leftover:raw")


@pytest.mark.parametrize(
    ("cell", "holder"),
    [
        (f"{persist('x')}\nwait(x)", r"Out\[\d+\]"),
        (f"def fail():\n    {persist('x')}; wait(x); 1 / 0\nx = 0; fail()", "traceback"),
    ],
)
def test_futures_that_only_ipython_holds_are_found_and_freed(cluster, cell, holder):
    workers = workers_of(cluster)
    cluster.run(cell, check=False)
    cluster.run("del x")
    found, before = finding(cluster, "hidden"), resident(workers)
    assert re.search(holder, found["message"])
    assert "The workers gave back" in click(cluster, found)
    assert before - resident(workers) == pytest.approx(found["fixes"][0]["bytes"], rel=0.1)


def test_free_says_so_when_the_workers_keep_it(cluster):
    cluster.run(f"{persist('x', 80)}; wait(x); client.publish_dataset(kept_one=x)")
    text = cluster.run("%memwatch free x").text
    cluster.run("client.unpublish_dataset('kept_one')")
    assert re.search("So far the workers gave back .* of 80 MB", text)


@pytest.mark.parametrize("make", ["x", "x[:, :200].to_dask_dataframe()"])
def test_the_float64_remedy_shrinks_it(cluster, make):
    cluster.run(f"{persist('x', 160)}; x = {make}.persist(); wait(x);")
    before = on_workers(cluster)["x"]
    cluster.run(finding(cluster, "float64:x")["remedies"][0]["code"] + "; wait(x);")
    assert 0.45 < on_workers(cluster)["x"] / before < 0.65
    assert not [one for one in cluster.findings("cluster") if "float64" in one["id"]]


def test_a_fragmented_worker_gets_a_trim_that_works(cluster):
    workers = workers_of(cluster)
    cluster.run("""
        def fragment():
            import sys
            blocks = [bytes([index % 256]) * 40_000 for index in range(5000)]
            sys.survivors = blocks[49::50]
        client.submit(fragment).result()
    """)
    found, before = finding(cluster, "trim"), resident(workers)
    cluster.run(found["remedies"][0]["code"])
    assert 0.6 < (before - resident(workers)) / found["_view"]["gain"] < 1.25
    wait_until(lambda: not cluster.findings("cluster"))


def test_a_tasks_memory_error_has_the_workers_limit(cluster):
    text = cluster.run("client.submit(np.ones, (10**9, 10**6)).result()", check=False).text
    assert "Out of RAM on a Dask worker" in text
    assert "8 PB for float64 (1000000000, 1000000). The worker's limit is 1 GB." in text
    assert not cluster.findings("oom")
    assert "Dask worker" not in cluster.run("np.ones((10**9, 10**6))", check=False).text
    assert cluster.findings("oom")


def test_compute_is_named_as_the_cause_of_a_peak_and_its_remedy_halves_it(cluster):
    cluster.run(f"{persist('z', 240)}; wait(z);")
    assert not cluster.run("whole = z.compute()").stderr
    found = finding(cluster, "compute:z")
    assert found["origin"]["source"] == "whole = z.compute()"
    cluster.run(found["remedies"][1]["code"])
    first, second = (cell["ram"]["peak"] - cell["ram"]["start"] for cell in cluster.snapshot()["cells"][-2:])
    assert second < 0.7 * first
    assert cluster.eval("bool((result == whole).all())")


def test_a_compute_that_cannot_fit_is_warned_of_before_it_starts(cluster):
    cluster.run("huge = da.ones((10**7, 10**6), chunks=(10**6, 10**6))")
    assert "Computing huge makes one result of 80 TB" in cluster.run("start = huge.compute").stderr
    assert not cluster.run("huge[:1, :1].compute\nhuge[huge[:, 0] > 0].compute;").stderr


def run_all(cluster, *cells):
    cluster.snapshot()
    results = [cluster.wait(request) for request in list(map(cluster.send, cells))]
    return [use_in(cluster, result)["workers"] for result in results]


def test_cells_that_run_back_to_back_each_get_their_own_figures(cluster):
    sizes = [300 * MB, 60 * MB, 200 * MB, 100 * MB]
    spans = run_all(cluster, *(f"client.submit(spike, {size}, pure=False).result()" for size in sizes))
    assert [span["peak"] - span["start"] for span in spans] == pytest.approx(sizes, abs=12 * MB)


def test_memory_that_comes_or_goes_after_its_cell_has_ended_is_still_that_cells(cluster):
    slowly = "x = client.submit(lambda: time.sleep(1) or np.ones(20_000_000))"
    cells = slowly, "wait(x);", "del x", "y = client.submit(np.ones, 10_000_000); wait(y);"
    changes = [span["end"] - span["start"] for span in run_all(cluster, *cells)]
    assert changes == pytest.approx([160 * MB, 0, -160 * MB, 80 * MB], abs=12 * MB)


@pytest.mark.parametrize("chunks", [(2000, 1000), -1])
def test_float32_takes_a_computed_result(cluster, chunks):
    cluster.run(f"whole = da.random.default_rng(0).random((16_000, 1000), chunks={chunks}).compute()")
    cluster.run("expected, part = whole[::500].astype('float32'), whole[500::500]\n%memwatch free")
    before = cluster.rss()
    cluster.run("%memwatch float32 whole")
    assert before - cluster.rss() == pytest.approx(64 * MB, rel=0.1)
    assert (
        cluster.eval("[bool((whole[::500] == expected).all()), np.shares_memory(part, whole)]") == [True] * 2
    )


def test_fixes_on_a_collection_speak_of_the_workers(cluster):
    cluster.run(f"{persist('x', 160)}; wait(x);")
    cluster.run(cluster.run("%memwatch float32 x", check=False).stderr.strip().split("\n")[-1] + "; wait(x);")
    assert on_workers(cluster)["x"] == 80 * MB
    said = cluster.run("%memwatch free x").text
    assert re.match(r"Deleted x\. The workers gave back \d+ MB", said)
    assert "RAM went" not in said


def test_a_release_that_records_no_kill_is_not_taken_to_have_crashed(cluster):
    cluster.run("""
        import types, unittest.mock
        from distributed import KilledWorker
        killed = KilledWorker("task", types.SimpleNamespace(address="nowhere", memory_limit=10**9), 1)
        older = unittest.mock.patch.object(dask, "__version__", "2024.1.0")
        older.start()
    """)
    then = cluster.run("raise killed", check=False).text
    cluster.run("older.stop()")
    assert "records no kill for memory" in then
    assert "may have crashed" not in then
    assert "may have crashed" in cluster.run("raise killed", check=False).text

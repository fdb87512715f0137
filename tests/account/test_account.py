"""The account, and measured sizes, against a real kernel's resident size."""

import pytest

from tests.fixes.kernels import finding, is_close, returned, settle
from tests.support.kernel import MB

SETUP = """
import ctypes, io, sqlite3, numpy as np
libc = ctypes.CDLL(None)
libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]

def written(megabytes):
    address = libc.malloc(megabytes * 10**6)
    ctypes.memset(address, 1, megabytes * 10**6)
    return address

class Handle(ctypes.c_void_p):
    def __del__(self):
        libc.free(self.value)

def fill(connection, megabytes):
    connection.execute("create table if not exists t (x)")
    connection.executemany("insert into t values (zeroblob(100000))", [()] * 10 * megabytes)
    connection.commit()
%memwatch on
"""


@pytest.fixture(scope="module")
def shared(start_shared_kernel):
    kernel = start_shared_kernel(SETUP)
    kernel.run("_known = {*globals(), '_known'}")
    return kernel


@pytest.fixture
def kernel(shared):
    yield shared
    shared.run("[globals().pop(name) for name in set(globals()) - _known if name[0] != '_'];")
    shared.run("%memwatch free")


def account(kernel):
    ram = kernel.snapshot()["ram"]
    assert sum(ram["account"].values()) == ram["rss"]
    assert min(ram["account"].values()) >= 0
    assert is_close(ram["rss"], kernel.rss())
    return ram["account"]


def moved(kernel, code):
    """The parts that a cell changes by more than 12 MB."""
    before = account(kernel)
    kernel.run(code)
    changes = {part: (size - before[part]) / MB for part, size in account(kernel).items()}
    return {part: change for part, change in changes.items() if abs(change) > 12}


def about(**megabytes):
    return pytest.approx(megabytes, abs=12)


def estimates(kernel):
    variables = [one for one in kernel.snapshot()["variables"] if one["bytes"] > 12 * MB and one["estimated"]]
    assert all((one["reclaimable"] or 0) < MB for one in variables)
    return {one["name"]: one["bytes"] / MB for one in variables}


def test_what_was_imported_before_watching_is_the_libraries(kernel):
    parts = account(kernel)
    assert parts["libraries"] > 30 * MB
    assert parts["unexplained"] < 5 * MB


def test_data_counts_once_however_many_names_it_has(kernel):
    assert moved(kernel, "a = np.ones(10**7); b = a[1:]; c = [a, b]") == about(variables=80)
    assert "in variables" in kernel.run("%memwatch vars").text


def test_a_mapped_file_is_file_backed(kernel):
    kernel.run("np.save('a.npy', np.ones(10**7))")
    assert moved(kernel, "a = np.load('a.npy', mmap_mode='r'); total = a.sum()") == about(file_backed=80)


def test_freed_blocks_are_the_allocators_until_they_are_returned(kernel):
    kernel.run("blocks = [np.ones(5000) for _ in range(2500)]; last = blocks[-1]")
    assert moved(kernel, "del blocks") == about(variables=-100, allocators=100)
    assert moved(kernel, "libc.malloc_trim(0);") == about(allocators=-100)


def test_a_leak_that_no_object_owns_stays_unexplained(kernel):
    assert moved(kernel, "address = written(90)") == about(unexplained=90)
    assert moved(kernel, "handle = Handle(written(50))") == about(variables=50)
    assert moved(kernel, "libc.free(address); libc.malloc_trim(0);") == about(unexplained=-90)
    assert estimates(kernel) == about(handle=50)


def test_an_import_is_the_libraries(kernel):
    changes = moved(kernel, "import pandas, scipy.stats")
    assert set(changes) <= {"libraries", "file_backed"}
    assert changes["libraries"] > 30


def test_each_statement_of_a_cell_has_its_own_share(kernel):
    kernel.run("a = Handle(written(40))\ndata = np.ones(10**7)\nb = Handle(written(70))")
    assert estimates(kernel) == about(a=40, b=70)
    assert not kernel.findings("opaque")


@pytest.mark.parametrize("seconds_to_read_allocators", [0.0, 1.0])
def test_an_estimate_follows_its_object_and_goes_with_it(kernel, seconds_to_read_allocators):
    accountant = "get_ipython()._memwatch_session.advisor.accountant"
    kernel.eval(f"setattr({accountant}, '_reading_cost', {seconds_to_read_allocators})")
    kernel.run("first = Handle(written(60))")
    kernel.run("kept = {'one': first}; del first")
    assert estimates(kernel) == about(kept=60)
    assert moved(kernel, "kept.clear(); libc.malloc_trim(0);") == about(variables=-60)
    kernel.run("again = Handle(0)")
    assert not estimates(kernel)


def test_making_it_again_replaces_the_estimate(kernel):
    for megabytes in (60, 90, 40):
        kernel.run(f"model = Handle(written({megabytes}))")
        assert estimates(kernel) == about(model=megabytes)


@pytest.mark.parametrize("earlier", [0, 90])
def test_a_scan_that_runs_out_of_time_loses_no_estimate(kernel, earlier):
    kernel.run(f"model = Handle(written({earlier}))")
    kernel.run("from jupyter_memwatch.kernel import advisor; usual = advisor.AFTER_CELL")
    kernel.run("import dataclasses; advisor.AFTER_CELL = dataclasses.replace(usual, seconds=0)")
    kernel.run("other = Handle(written(30))\nmodel = Handle(written(50))")
    kernel.run("advisor.AFTER_CELL = usual")
    assert estimates(kernel) == about(other=30, model=50)


def test_a_loop_shares_its_memory_among_what_it_made(kernel):
    kernel.run(
        "models = []\nfor _fold in range(3):\n    model = Handle(written(40))\n    models.append(model)"
    )
    assert estimates(kernel) == about(models=120, model=40)


def test_a_database_grows_through_a_function_and_the_advice_empties_it(kernel):
    kernel.run("db = sqlite3.connect(':memory:')")
    kernel.run("fill(db, 70)")
    kernel.run("fill(db, 80)")
    size = estimates(kernel)["db"] * MB
    assert size > 140 * MB
    code = finding(kernel, "opaque", "db")["remedies"][-1]["code"]
    assert is_close(returned(kernel, f"{code}\n%memwatch free") * MB, size)
    assert not estimates(kernel)
    assert not kernel.findings("opaque")


def test_an_object_that_dominates_the_kernel_gets_a_word(kernel):
    kernel.run("index = Handle(written(300))")
    found = finding(kernel, "opaque", "index")
    assert found["fixes"][0]["bytes"] is None
    assert is_close(returned(kernel, found["remedies"][0]["code"]) * MB, 300 * MB)


def test_duckdb_is_sized_and_its_pending_result_is_left_alone(kernel):
    kernel.run("import duckdb\ncon = duckdb.connect()")
    before = kernel.rss()
    kernel.run("con.execute('create table t as select random() a, random() b from range(10000000)');")
    assert is_close(estimates(kernel)["con"] * MB, kernel.rss() - before)
    kernel.run("con.execute('select count(*) from t');")
    code = finding(kernel, "opaque", "con")["remedies"][-1]["code"]
    assert kernel.eval("con.fetchone()[0]") == 10_000_000
    assert returned(kernel, f"{code}\n%memwatch free") > 120


def test_lightgbm_is_sized_by_what_deleting_it_gives_back(kernel):
    kernel.run("import lightgbm\nX = np.random.default_rng(0).random((250_000, 100), 'f4')")
    kernel.run(
        "data = lightgbm.Dataset(X, params={'verbose': -1, 'bin_construct_sample_cnt': 2000}).construct()"
    )
    size = estimates(kernel)["data"] * MB
    settle(kernel)
    assert size > 20 * MB
    assert is_close(returned(kernel, "%memwatch free data") * MB, size)


def test_too_much_from_before_watching_is_not_put_down_to_libraries(start_kernel):
    kernel = start_kernel()
    kernel.run(SETUP.replace("%memwatch on", "address = written(400)"))
    kernel.run("%memwatch on")
    parts = account(kernel)
    assert 10 * MB < parts["libraries"] < 80 * MB
    assert parts["unexplained"] > 390 * MB

"""float32 when there is no room for the copy: only then are pages released while they are read."""

import sys

import pytest

from jupyter_memwatch.probes.limits import Limit
from tests.fixes.kernels import is_close, limit_leaving, peak_of, refusal, returned, settle
from tests.support.kernel import MB

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="releases pages with Linux's madvise")

PRELUDE = """
import os, signal, threading, weakref, numpy as np, psutil
def leave(headroom):
    memory = psutil.Process().memory_info()
    os.environ["MEM_LIMIT"] = str(memory.rss - memory.shared + headroom)
def filled():
    return np.arange(12_000_000.0)
def is_intact(values, dtype):
    return bool(values.dtype == dtype and np.array_equal(values, filled()))
"""


@pytest.fixture(scope="module")
def shared_kernel(start_shared_kernel):
    return start_shared_kernel()


@pytest.fixture
def nb(shared_kernel):
    shared_kernel.run(f"%reset -f\n{PRELUDE}\nos.environ.pop('MEM_LIMIT', None)\n%memwatch free")
    return shared_kernel


@pytest.mark.parametrize("order", "CF")
def test_480_mb_convert_with_190_mb_of_headroom(start_kernel, order):
    kernel = start_kernel()
    kernel.run("import numpy.random\n%memwatch free")
    limit = limit_leaving(kernel, (480 + 190) * MB)
    kernel.close()
    kernel = start_kernel(env={"MEM_LIMIT": str(limit)})
    kernel.run(f"""
        %memwatch free
        import numpy as np
        X = np.random.default_rng(0).random((6000, 10_000)){".T" if order == "F" else ""}
        tail = X[::-7, 5]
        sums = [float(X[i].astype("float32").sum()) for i in range(0, 6000, 50)]
    """)
    extra, given_back, text = peak_of(kernel, "%memwatch float32 X")
    assert "released as it was read" in text
    assert extra < 0.05 * 480 * MB
    assert is_close(given_back, 240 * MB)
    assert kernel.eval("[float(X[i].copy().sum()) for i in range(0, 6000, 50)] == sums")
    assert kernel.eval("np.shares_memory(tail, X) and np.array_equal(tail, X[::-7, 5])")


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("X = np.frombuffer(bytearray(filled()))", "belongs to another library or object"),
        ("import pyarrow as pa; X = pa.concat_arrays([pa.array(filled())]).to_numpy()", "another library"),
        ("X = filled(); threading.Thread(target=stop.wait, name='loader').start()", "the thread loader"),
        ("import _thread; X = filled(); _thread.start_new_thread(stop.wait, ())", "could read it meanwhile"),
    ],
)
def test_pages_that_others_can_see_are_never_released(nb, code, reason):
    nb.run(f"stop = threading.Event()\n{code}\n%memwatch free\nleave(20_000_000)")
    try:
        assert reason in refusal(nb, "%memwatch float32 X")
    finally:
        nb.run("stop.set()")
    assert nb.eval("is_intact(X, 'float64')")
    nb.run("leave(10**9)\n%memwatch float32 X")
    assert nb.eval("is_intact(X, 'float32')")


@pytest.mark.parametrize(("headroom", "dtype"), [(20_000_000, "float32"), (10**9, "float64")])
def test_an_interrupt_in_mid_copy_loses_nothing(nb, headroom, dtype):
    nb.run(f"""
        from jupyter_memwatch.fixes.float32.copies import Float32Copy
        def interrupted(self, copy=Float32Copy._copy):
            Float32Copy._copy = copy
            for index, copied in enumerate(copy(self)):
                if index == 9:
                    os.kill(os.getpid(), signal.SIGINT)
                yield copied
        Float32Copy._copy = interrupted
        X = filled(); d = {{"view": X[::-1]}}
        %memwatch free
        leave({headroom})
    """)
    assert nb.run("%memwatch float32 X", check=False).error == "KeyboardInterrupt"
    assert nb.eval(f"is_intact(X, '{dtype}') and is_intact(d['view'][::-1], '{dtype}')")


def test_a_traceback_that_holds_the_array_is_dropped(nb):
    nb.run("def fail(a):\n    raise MemoryError\nX = filled()\nfail(X)", check=False)
    settle(nb)
    nb.run("leave(20_000_000)")
    extra, given_back, text = peak_of(nb, "%memwatch float32 X")
    assert (extra < 16 * MB, is_close(given_back, 48 * MB), "%debug is gone" in text) == (True, True, True)
    assert nb.eval("is_intact(X, 'float32')")


def test_no_address_space_for_the_result(watched):
    watched.run("""
        import psutil, resource
        X = np.arange(20_000_000.0)  # half of it is more than the 64 MiB that malloc reserves for a thread
        %memwatch vars
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 40_000_000, -1))
    """)
    assert "othing was changed" in refusal(watched, "%memwatch float32 X")
    assert watched.eval("[str(X.dtype), X[-1]]") == ["float64", 19_999_999]


def test_free_works_after_a_cell_has_used_up_the_address_space(watched):
    watched.run("""
        import psutil, resource
        def leave(room):
            resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + room, -1))
    """)
    watched.run("raise MemoryError", check=False)  # IPython imports much for its first traceback
    # Room for three arrays and a half: with none left over, any kernel dies as it reports the error.
    watched.run("leave(84_000_000)")
    filling = "kept = []\nfor i in range(999): kept.append(np.ones(3_000_000))"
    assert watched.run(filling, check=False).error == "MemoryError"
    watched.run("leave(3_000_000)")  # the cell left anything up to 24 MB
    assert "no room to work in" in refusal(watched, "%memwatch float32 kept")
    assert returned(watched, "%memwatch free kept") > 48
    assert watched.eval("'kept' not in globals()")


def test_a_fix_that_cant_be_measured_still_says_what_it_did(notebook, monkeypatch):
    def fail():
        raise MemoryError

    notebook.run("X = np.random.rand(10**6)")
    monkeypatch.setattr("jupyter_memwatch.fixes.settle", fail)
    assert notebook.command("free X").message == "Deleted X."
    assert notebook.eval("'X' not in globals()")


def test_a_scan_reads_no_values_once_address_space_has_run_out(notebook, monkeypatch):
    notebook.run("X = np.random.rand(10**6)")
    before = notebook.findings()
    monkeypatch.setattr(
        "jupyter_memwatch.probes.limits._rlimits", lambda _: [Limit("RLIMIT_AS", 10**9, 10 * MB)]
    )
    monkeypatch.setattr("jupyter_memwatch.heap.precision.glance", lambda table: pytest.fail("it read values"))
    notebook.run("Y = np.random.rand(10**6)")
    assert (notebook.findings(), notebook.variables().keys()) == (before, {"X", "Y"})

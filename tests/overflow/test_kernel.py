"""Overflow in a running kernel, measured from outside."""

import json
import os
from pathlib import Path

import pytest

from tests.support.kernel import MB, anonymous, highest_anonymous, wait_until

BUDGET, SLACK = 200 * MB, 100 * MB
IN_A_THREAD = (
    "made = futures.ThreadPoolExecutor().submit(lambda: [b'\\7' * n for n in [9000] * 44_000]).result()"
)
ROUTES = {  # each makes about 400 MB, with a library that is loaded only now
    "numpy": ("made = np.arange(50_000_000)", "int(made[::1000].sum())", 1249975000000),
    "unwritten at first": (
        "made = [np.empty(8_000_000) for _ in range(6)]\nfor one in made: one[:] = 2",
        "sum(one.sum() for one in made)",
        96e6,
    ),
    "small arrays": ("made = [np.full(1250, i) for i in range(40_000)]", "int(sum(made)[0])", 799980000),
    "strings": ("made = [str(i).ljust(400) for i in range(900_000)]", "sum(map(int, made))", 404999550000),
    "grown": (
        "made = bytearray()\nfor i in range(4000): made += bytes([i % 256]) * 100_000",
        "sum(made[::100_000])",
        502320,
    ),
    "another thread": (
        "import concurrent.futures as futures\n" + IN_A_THREAD,
        "sum(one[-1] for one in made)",
        308000,
    ),
    "arrow": ("import pyarrow as pa\nmade = pa.repeat('x' * 1000, 400_000)", "made[-1].as_py()[-2:]", "xx"),
    "polars": (
        "import polars as pl\nmade = pl.int_range(50_000_000, eager=True)",
        "made.sum()",
        1249999975000000,
    ),
}
TWO_ARRAYS = """
import ctypes, os, time, numpy as np
idle, busy = np.ones(30_000_000), np.ones(30_000_000)
def page_out():
    for name in os.listdir("/proc/self/fd"):
        if os.path.exists(path := f"/proc/self/fd/{name}") and os.stat(path).st_size > 2**20:
            os.fsync(int(name))
    start = ctypes.c_size_t(busy.ctypes.data // 4096 * 4096)
    ctypes.CDLL(None).madvise(start, ctypes.c_size_t(busy.nbytes), 21)  # MADV_PAGEOUT
"""
READ_ONE_BACK = """
for _ in range(3):
    page_out(); time.sleep(1.1)
    idle[0] = busy[::512].sum(); time.sleep(1.1)
"""


def files_of(kernel):
    """Its open files that have no name, on the disk of its folder."""
    statuses = (path.stat() for path in Path(f"/proc/{kernel.pid}/fd").iterdir() if path.exists())
    return [
        one
        for one in statuses
        if one.st_nlink == 0 and one.st_size > MB and one.st_dev == kernel.folder.stat().st_dev
    ]


def on_disk(kernel):
    return sum(one.st_blocks * 512 for one in files_of(kernel))


@pytest.mark.parametrize("route", ROUTES)
def test_memory_from_any_allocator_stays_near_the_budget(overflowing, route):
    make, check, expected = ROUTES[route]
    with highest_anonymous(overflowing.pid) as sizes:
        overflowing.run(make)
        assert overflowing.eval(check) == expected
    assert max(sizes) < BUDGET + SLACK


def has_huge_pages(kernel):
    return "THP_enabled:\t1" in Path(f"/proc/{kernel.pid}/status").read_text()


@pytest.mark.parametrize("begin", ["overflow 450MB --dir .", "guard 410MB"])
def test_huge_pages_are_withheld_only_near_the_budget(start_kernel, begin):
    kernel = start_kernel()
    if not has_huge_pages(kernel):
        pytest.skip("this system gives no huge pages")
    kernel.run(f"import numpy as np\n%memwatch {begin}")
    for way_back in ["del X", f"%memwatch {begin.split()[0]} off"]:
        kernel.run("X = np.ones(25_000_000)")
        wait_until(lambda: not has_huge_pages(kernel))
        kernel.run(way_back)
        wait_until(lambda: has_huge_pages(kernel))


def test_huge_pages_that_the_program_turned_off_stay_off(start_kernel):
    kernel = start_kernel()
    kernel.run("import ctypes, numpy as np\nctypes.CDLL(None).prctl(41, 1, 0, 0, 0)  # PR_SET_THP_DISABLE")
    kernel.run("%memwatch overflow 100MB --dir .\nX = np.ones(20_000_000)")
    wait_until(lambda: files_of(kernel))
    kernel.run("%memwatch overflow off\ndel X")
    wait_until(lambda: not files_of(kernel))  # a chore, which is rarer than a look at the budget
    assert not has_huge_pages(kernel)


def test_a_running_kernel_keeps_its_variables_and_moves_them(start_kernel):
    kernel = start_kernel(env={"MEM_LIMIT": str(400 * MB)})
    kernel.run("import numpy as np\nX = np.arange(36_000_000); view = X[5:]; address = X.ctypes.data")
    assert "Past 200 MB of RAM" in kernel.run("%memwatch overflow").text
    wait_until(lambda: anonymous(kernel.pid) < BUDGET)
    kernel.run("view[0] = -1; assert X[5] == -1 and X.ctypes.data == address\nX[5] = 5; del view")
    kernel.run("X.resize(40_000_000, refcheck=False)")
    assert kernel.eval("bool((X[:36_000_000] == np.arange(36_000_000)).all() and not X[36_000_000:].any())")
    assert "stays until it is freed" in kernel.run("%memwatch overflow off").text
    kernel.run("del X\nY = np.ones(36_000_000)")
    assert anonymous(kernel.pid) > 288 * MB
    assert kernel.eval("sorted({'LD_PRELOAD', 'MEMWATCH_FAMILY'} & set(__import__('os').environ))") == []


def test_under_its_budget_nothing_touches_the_disk(start_kernel):
    kernel = start_kernel()
    kernel.run("import numpy as np\n%memwatch overflow 1GB --dir .\nX = np.ones(20_000_000)")
    assert (files_of(kernel), kernel.snapshot()["ram"]["overflow"]) == ([], 0)
    assert kernel.last_cell()["overflow"] is None


def test_the_figures_keep_overflow_apart_from_ram_and_agree_with_the_system(start_kernel):
    kernel = start_kernel(env={"MEM_LIMIT": str(400 * MB)})
    kernel.run("import numpy as np\n%memwatch overflow --dir .")
    kernel.run("step = 1\nX = np.ones(40_000_000) + np.ones(40_000_000)[::-1]")
    kernel.run("%memwatch report report.json")
    report = json.loads((kernel.folder / "report.json").read_text())
    cell = report["cells"][-1]
    assert report["ram"]["overflow"] == pytest.approx(320 * MB, abs=2 * MB)
    assert wait_until(lambda: on_disk(kernel) == pytest.approx(320 * MB, abs=4 * MB))
    assert report["ram"]["rss"] == pytest.approx(kernel.rss() - 320 * MB, abs=16 * MB)
    assert cell["ram"]["peak"] < 150 * MB
    assert cell["overflow"]["peak"] >= 640 * MB - 2 * MB
    assert (cell["peak_line"], cell["peak_at"]["line"]) == (2, 2)
    assert report["variables"][0]["bytes"] == pytest.approx(320 * MB, abs=2 * MB)
    assert "in overflow" in kernel.run("%memwatch peak").text
    assert "Overflow" in kernel.run("%memwatch cells").text
    assert "Overflow" in kernel.eval("[one.name for one in __import__('jupyter_memwatch').figure().data]")

    assert "RAM and overflow went from" in kernel.run("%memwatch float32 X").text
    assert "−160 MB" in kernel.run("%memwatch free X").text
    wait_until(lambda: on_disk(kernel) < 4 * MB)


def test_its_files_are_private_and_nameless(overflowing):
    before = set(os.listdir(overflowing.folder))  # noqa: PTH208
    overflowing.run("X = np.ones(40_000_000)")
    assert {one.st_mode & 0o777 for one in files_of(overflowing)} == {0o600}
    assert set(os.listdir(overflowing.folder)) == before  # noqa: PTH208


def test_a_purged_range_reads_as_zeros_and_a_map_can_grow(overflowing):
    overflowing.run("""
        block = mmap.mmap(-1, 300 * 2**20, mmap.MAP_PRIVATE)
        block[5000] = block[2**24] = block[-1] = 7
        block.madvise(mmap.MADV_DONTNEED, 0, 8192)
        block.madvise(mmap.MADV_DONTNEED, 2**23, 2**24)
        block.resize(301 * 2**20)
    """)
    assert overflowing.eval("[block[at] for at in (5000, 2**24, 300 * 2**20 - 1, -1)]") == [0, 0, 7, 0]


def test_it_grants_what_a_limit_on_data_would_refuse(start_kernel):
    kernel = start_kernel()
    kernel.run("""
        import numpy as np, psutil, resource
        %memwatch on
        resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + 200_000_000, -1))
    """)
    assert kernel.run("X = np.ones(50_000_000)", check=False).error == "MemoryError"
    [card] = kernel.findings("oom")
    [command] = [one["code"] for one in card["remedies"] if one["code"] == "%memwatch overflow"]
    kernel.run(command)
    kernel.run("X = np.ones(50_000_000)\n!true\nX[::2] += 1; small = [str(i) * 9 for i in range(100_000)]")
    assert kernel.eval("X.sum()") == 75e6
    kernel.run("del X")


def test_a_file_that_cant_grow_is_a_memory_error_and_the_kernel_goes_on(start_kernel):
    kernel = start_kernel()
    kernel.run("import numpy as np, resource\n%memwatch overflow 200MB")
    kernel.run("resource.setrlimit(resource.RLIMIT_FSIZE, (10**7, -1))")
    result = kernel.run("np.ones(50_000_000)", check=False)
    assert (result.error, "no more room on its disk" in result.text) == ("MemoryError", True)
    assert kernel.eval("np.ones(1_000_000).sum()") == 1e6


@pytest.mark.thorough
def test_a_cell_that_reads_from_disk_is_told_how_much_and_which_variable(overflowing):
    overflowing.run(TWO_ARRAYS)
    result = overflowing.run(READ_ONE_BACK)
    assert "Overflow is slowing this cell: it has read" in result.stderr
    [finding] = overflowing.findings("overflow")
    assert finding["names"] == ["busy"]
    assert "busy, which has 240 MB in overflow" in finding["message"]
    overflowing.run("for _ in range(4): idle += 1; time.sleep(0.5)")
    assert overflowing.findings("overflow") == [finding]


def test_with_pinned_pages_only_new_blocks_go_to_disk(start_kernel):
    """io_uring pins a buffer as a GPU's driver does, and would go on writing to the page that was moved."""
    kernel = start_kernel()
    kernel.run("""
        import ctypes, mmap, numpy as np
        syscall, pinned = ctypes.CDLL(None).syscall, np.ones(12_000_000)
        ring = syscall(425, 4, ctypes.create_string_buffer(120))
        is_pinned = syscall(427, ring, 0, (ctypes.c_size_t * 2)(pinned.ctypes.data + 2**23, 4096), 1) == 0
    """)
    if not kernel.eval("is_pinned"):
        pytest.skip("This system forbids io_uring.")
    kernel.run("ctypes.CDLL(None).mmap(None, 4096, mmap.PROT_READ, mmap.MAP_SHARED, ring, ctypes.c_long(0))")
    kernel.run("%memwatch overflow 50MB\nimport time; time.sleep(0.2)")
    before = anonymous(kernel.pid)
    kernel.run(
        "rows = [str(i).ljust(400) for i in range(400_000)]; parts = [np.ones(250_000) for _ in range(50)]"
    )
    assert 96 * MB < before < anonymous(kernel.pid) < before + 40 * MB


def test_a_new_folder_takes_the_next_block(overflowing):
    (overflowing.folder / "other").mkdir()
    overflowing.run("X = np.ones(30_000_000)\n%memwatch overflow --dir other\nY = np.ones(30_000_000)")
    maps = Path(f"/proc/{overflowing.pid}/maps").read_text()
    assert f"{overflowing.folder}/other/" in maps


def test_a_users_file_that_grows_onto_freed_addresses_stays_their_file(overflowing):
    overflowing.run("""
        def grow_and_purge():
            with open("own", "w+b") as file:
                file.truncate(2**20)
                mapped = mmap.mmap(file.fileno(), 0)
                np.ones(40_000_000)
                mapped.resize(300 * 2**20); mapped.resize(301 * 2**20)
                mapped.madvise(mmap.MADV_DONTNEED); mapped[2**28] = 7
                return os.pread(file.fileno(), 1, 2**28)[0]
    """)
    assert overflowing.eval("grow_and_purge()") == 7

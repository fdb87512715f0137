"""Forks, workers and commands behave as they would with no overflow, and share the kernel's budget."""

import pytest

from tests.overflow.test_kernel import on_disk
from tests.support.kernel import MB, anonymous, highest_anonymous, wait_until

pytestmark = pytest.mark.thorough


def test_writes_cross_neither_way_and_leave_ram_again(overflowing):
    with highest_anonymous(overflowing.pid) as sizes:
        overflowing.run("""
            mine, theirs = np.zeros(40_000_000), np.zeros(40_000_000)
            reader, writer = os.pipe()
            if not (child := os.fork()):
                theirs[:] = 1; os.read(reader, 1); os._exit(int(mine.any()) + 2 * int(not theirs.all()))
            mine[:] = 1; os.write(writer, b"x")
            status = os.waitpid(child, 0)[1]
        """)
    assert overflowing.eval("[status, bool(mine.all()), bool(theirs.any())]") == [0, True, False]
    assert max(sizes) < 320 * MB


@pytest.mark.parametrize("command", ["!echo hi", "os.system('echo hi >said'); print(open('said').read())"])
def test_a_command_runs_and_later_writes_stay_on_disk(overflowing, command):
    overflowing.run("X = np.ones(50_000_000)")
    assert overflowing.run(command).stdout.strip() == "hi"
    overflowing.run("X += 1")
    assert (overflowing.eval("X.sum()"), anonymous(overflowing.pid) < 250 * MB) == (1e8, True)


def test_a_command_that_is_not_python_is_left_alone(overflowing):
    assert overflowing.eval("subprocess.getoutput('ls /proc/self/task').count(chr(10))") == 0


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_share_the_budget(overflowing, method):
    overflowing.run(f"pool = multiprocessing.get_context({method!r}).Pool(3)")
    task = (
        "(globals().update(kept=bytearray(b'x') * 150_000_000), __import__('time').sleep(0.7), len(kept))[2]"
    )
    with highest_anonymous(overflowing.pid, with_children=True) as sizes:
        overflowing.run(f"sizes = pool.starmap(eval, [({task!r}, {{}})] * 3, 1)")
    overflowing.run("pool.terminate(); pool.join()")
    assert overflowing.eval("sizes") == [150_000_000] * 3
    assert max(sizes) < 400 * MB  # they hold 450 MB, on top of four interpreters


def test_waiting_for_any_child_never_gets_our_helper(overflowing):
    overflowing.run("""
        child = subprocess.Popen(["sleep", "1"]).pid
        grower = threading.Thread(target=lambda: [str(i).ljust(400) for i in range(700_000)])
        grower.start(); waited = os.wait()[0]; grower.join()
    """)
    assert overflowing.eval("waited == child")


def test_data_loader_workers_change_only_their_own_copy(overflowing):
    result = overflowing.run("""
        import torch
        X = torch.arange(40_000_000).reshape(-1, 10_000)
        class Data(torch.utils.data.Dataset):
            def __len__(self): return 400
            def __getitem__(self, index): return X[index].add_(1)
        loader = torch.utils.data.DataLoader(Data(), 100, num_workers=2, timeout=120)
        print([sum(int(batch.sum()) for batch in loader) for _ in range(2)], int(X.sum()))
    """)
    once = 4_000_000 * 4_000_001 // 2
    assert result.stdout.strip() == f"{[once, once]} {40_000_000 * 39_999_999 // 2}"
    assert overflowing.snapshot()["ram"]["overflow"] > 300 * MB


@pytest.mark.parametrize(
    ("before", "after"),
    [("X += 1", "X += 1"), ("pass", "X += 2; os.fork() and os._exit(os.wait()[1] != 0)")],
    ids=["writes on", "forks again"],
)
def test_a_daemon_that_closes_every_descriptor_keeps_its_own_files_whole(overflowing, before, after):
    overflowing.run(f"""
        X = np.ones(40_000_000)
        open("log", "w").close()
        if not (child := os.fork()):
            {before}; os.closerange(3, 1000)
            logs = [os.open("log", os.O_RDWR | os.O_APPEND) for _ in range(200)]
            {after}
            os._exit(int(sum(os.write(log, b"x") for log in logs) != 200 or X.min() != 3))
        status = os.waitpid(child, 0)[1]
    """)
    assert overflowing.eval("[status, open('log').read(), X.max()]") == [0, "x" * 200, 1]


def test_a_fork_that_cant_get_its_own_view_ends_and_leaves_the_kernel_whole(start_kernel):
    kernel = start_kernel()
    kernel.run("""
        import numpy as np, os, psutil, resource
        resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + 300_000_000,) * 2)
        %memwatch overflow
        X = np.ones(50_000_000)
        if not (child := os.fork()): X[:] = 2; os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    """)
    assert kernel.eval("[status, X.max(), len([str(i) * 9 for i in range(500_000)])]") == [127, 1, 500_000]


def test_a_childs_new_file_is_not_taken_for_one_that_it_inherited(start_kernel):
    kernel = start_kernel()
    kernel.run("""
        import numpy as np, os, time
        %memwatch overflow 150MB
        X = np.ones(20_000_000)
        if not (child := os.fork()):
            time.sleep(0.7)  # for the parent to close the file, whose inode is then free
            del X; Y = np.ones(20_000_000); time.sleep(0.7)
            os._exit(int(Y.sum() != 20_000_000))
        del X
        status = os.waitpid(child, 0)[1]
    """)
    assert kernel.eval("status") == 0


def test_a_lasting_worker_holds_up_only_the_disk_that_it_could_see_and_outlasts_off_and_on(start_kernel):
    kernel = start_kernel()
    kernel.run("import multiprocessing, numpy as np, time\n%memwatch overflow 150MB --dir .")
    kernel.run("kept = np.ones(15_000_000); pool = multiprocessing.get_context('fork').Pool(1)")
    kernel.run("X, Y = np.ones(15_000_000), np.ones(15_000_000)\n!true\ndel X")
    wait_until(lambda: on_disk(kernel) == pytest.approx(240 * MB, abs=10 * MB))

    kernel.run(
        "pool.terminate(); del kept, Y; pool = multiprocessing.get_context('spawn').Pool(1); pool.apply(int)"
    )
    kernel.run("%memwatch overflow off\ntime.sleep(0.5)\n%memwatch overflow 150MB --dir .")
    kernel.run("pool.apply(exec, ['import sys; sys.rows = [str(i).ljust(400) for i in range(700_000)]'])")
    wait_until(lambda: anonymous(kernel.pid, with_children=True) < 200 * MB)

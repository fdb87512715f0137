"""The list of kernels, and the limit that they share."""

import os
import re

import psutil
import pytest

from jupyter_memwatch.probes import kernels
from jupyter_memwatch.recorder.census import Census
from tests.support.kernel import MB, wait_until
from tests.support.nvml import GB, OPEN_CUDA, NvmlDouble, gpu

FORKS = """
import multiprocessing, time, numpy as np
X = np.ones(25_000_000)
def work(ready):
    own = np.ones(10_000_000)
    ready.release()
    time.sleep(100)
ready = multiprocessing.Semaphore(0)
for _ in range(2):
    multiprocessing.get_context("fork").Process(target=work, args=[ready], daemon=True).start()
    ready.acquire()
"""


def listed(census=None):
    return {one.pid: one for one in (census or Census()).take(lambda _: {}).kernels}


def test_an_unwatched_kernel_counts_its_workers_and_their_shared_pages_once(start_kernel, tmp_path, memwatch):
    gpus = NvmlDouble(tmp_path, gpu())
    idle = start_kernel(env={"JPY_SESSION_NAME": "forgotten.ipynb"})
    idle.run(f"{FORKS}\n{OPEN_CUDA}")
    workers = idle.process.children()
    gpus.set(gpu(used=4 * GB), f"proc GPU-a {idle.pid} {GB}", f"proc GPU-a {workers[0].pid} {2 * GB}")
    found = listed()
    assert not found.keys() & {worker.pid for worker in workers}
    assert found[idle.pid].ram == pytest.approx(idle.rss() + 160 * MB, abs=25 * MB)
    assert (found[idle.pid].is_watched, found[idle.pid].idle_seconds) == (False, None)

    row = rf"{idle.pid} +forgotten\.ipynb +\d+ MB +1[67]\d MB +3 GB +unknown"
    assert re.search(row, memwatch("kernels", env=gpus.env).stdout)
    own = start_kernel(env=gpus.env)
    shown = own.run("%memwatch on\n%memwatch kernels").text
    assert re.search(row, shown)
    assert re.search(rf"{own.pid} .* busy +this one, watched", shown)


def test_only_kernels_and_only_the_users_own_are_listed(lookalike, monkeypatch):
    own = lookalike("-m", "ipykernel_launcher", "-f", "/run/kernel-a.json")
    in_r = lookalike("IRkernel::main()", "/run/kernel-b.json", JPY_PARENT_PID="1")
    console = lookalike("console", "--existing", "/run/kernel-c.json", JPY_PARENT_PID="1")
    editor = lookalike("/run/kernel-d.json")
    on_the_same_hub = lookalike(
        "-m", "ipykernel_launcher", "-f", "/run/kernel-e.json", JUPYTERHUB_USER="grace"
    )
    installer = lookalike("-m", "pip", "install", "ipykernel")
    assert listed().keys() & {own, in_r, console, editor, installer, on_the_same_hub} == {own, in_r}
    other = os.getuid() + 1
    monkeypatch.setattr(kernels.os, "getuid", lambda: other)
    assert own not in listed()


@pytest.mark.skipif(os.getuid() != 0, reason="only root can start a process as another user")
def test_root_lists_no_other_accounts_kernel(lookalike):
    own, theirs = (lookalike("-m", "ipykernel_launcher", user=user) for user in (0, 65534))
    assert listed().keys() & {own, theirs} == {own}


def test_a_census_that_is_kept_follows_kernels_that_come_and_go(lookalike):
    census = Census()
    listed(census)
    pid = lookalike("-m", "ipykernel_launcher", "--f=/run/kernel-v3abc.json")
    assert wait_until(lambda: listed(census).get(pid)).kernel_id == "v3abc"
    psutil.Process(pid).kill()
    wait_until(lambda: pid not in listed(census))

"""Watching changes no program."""

import sys
from pathlib import Path

import pytest

from tests.support.kernel import MB


def test_a_warning_that_shows_once_still_does(watched):
    (watched.folder / "library.py").write_text("import warnings\ndef f(): warnings.warn('only once')")
    watched.run("import library\nd = {'X': np.random.rand(5_000_000) / 3}; X = d['X'] + 1")
    shown = "".join(watched.run("library.f(); X.sum(); len(d);").stderr for _ in range(5))
    assert shown.count("UserWarning: only once") == 1


def test_a_thread_can_take_snapshots_while_cells_run(watched):
    watched.run("""
        import sys, threading, jupyter_memwatch
        from jupyter_memwatch.source.lineage import Lineage
        raw = np.ones(5_000_000, "f4"); X = raw * 2
        taken, errors, stop = [], [], threading.Event()
        def poll():
            while not stop.is_set():
                try:
                    taken.append(len(jupyter_memwatch.snapshot().variables))
                except Exception as error:
                    errors.append(repr(error))
        def slow(self, name, is_awaited=Lineage._is_awaited):
            for _ in self._ahead:  # widens the moment in which the running cell could move on
                stop.wait(0.0001)
            return is_awaited(self, name)
        Lineage._is_awaited = slow
        sys.setswitchinterval(1e-5)
        poller = threading.Thread(target=poll); poller.start()
    """)
    while watched.eval("len(taken) + len(errors)") < 6:
        watched.run("\n".join(f"v{index} = {index}" for index in range(30)))
    watched.run("stop.set(); poller.join()")
    assert watched.eval("errors") == []
    assert watched.snapshot()["variables"]


def test_ru_maxrss_is_what_it_would_be_unwatched(start_kernel, tmp_path):
    (launcher := tmp_path / "python").write_text(f'#!/bin/sh\n{sys.executable} "$@"; exit')
    launcher.chmod(0o700)  # a kernel that we start directly inherits the peak of this process
    kernel = start_kernel(python=launcher)
    pid = kernel.eval("__import__('os').getpid()")

    def counter():
        return 1024 * int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])

    kernel.run(
        "import os, resource, numpy as np\nfrom resource import getrusage as usage\nnp.ones(20_000_000).sum()"
    )
    readings = "[1024 * read(0).ru_maxrss for read in (resource.getrusage, usage)]"
    unwatched = counter()
    kernel.run("%memwatch on")
    kernel.run("x = 1")
    assert counter() < unwatched - 100 * MB
    assert kernel.eval(readings) == pytest.approx([unwatched] * 2, abs=2 * MB)
    kernel.run("np.ones(40_000_000).sum()")
    peak = kernel.last_cell()["ram"]["peak"]
    kernel.run("if not (child := os.fork()): os._exit(usage(0).ru_maxrss // 10_000)")
    assert kernel.eval("os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])") * 10 * MB < peak - 200 * MB
    assert kernel.eval(readings) == pytest.approx([peak] * 2, abs=2 * MB)

    kernel.run("%memwatch off")  # as at the exit, which is what /usr/bin/time reads
    assert counter() == pytest.approx(peak, abs=8 * MB)
    assert kernel.eval("[type(usage).__name__, usage is resource.getrusage]") == [
        "builtin_function_or_method",
        True,
    ]

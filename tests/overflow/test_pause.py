"""What happens to a kernel's pause from outside."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

PROGRAM = """
import os, sys, threading, numpy as np
from jupyter_memwatch.overflow import library
counts, rounds, is_counting = np.ones(40_000_000, int), 1, True
def count():
    global rounds
    while is_counting:
        counts[::512] += 1
        rounds += 1
counter = threading.Thread(target=count)
counter.start()
family = library.start()
family.folder, family.budget = os.fsencode(sys.argv[1]), 1
library.watch()
sys.stdin.read()
is_counting = False
counter.join()
print((counts[::512] != rounds).sum())
"""


def helper_in_mid_copy(pid):
    """Freeze the helper inside a write, where a signal can't fall in the gap just before its mmap."""
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        for helper in map(
            int, "".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")).split()
        ):
            try:
                os.kill(helper, signal.SIGSTOP)
                while (call := Path(f"/proc/{helper}/syscall").read_text().split())[0] == "running":
                    pass
                if int(call[0]) == {"x86_64": 18, "aarch64": 68}[os.uname().machine]:  # pwrite64
                    return helper
                os.kill(helper, signal.SIGCONT)
            except (ProcessLookupError, FileNotFoundError):
                continue
        time.sleep(0.002)
    raise AssertionError("nothing was copied")


@pytest.fixture
def counting(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", PROGRAM, tmp_path], **pipes) as process:
        yield process
        process.kill()


def test_a_continue_signal_loses_no_write(counting):
    for _ in range(12):  # the first pieces are the interpreter's, and the later ones the counters'
        helper = helper_in_mid_copy(counting.pid)
        counting.send_signal(signal.SIGCONT)
        time.sleep(0.03)
        os.kill(helper, signal.SIGCONT)
    assert counting.communicate(timeout=60)[0] == "0\n"


def test_the_process_goes_on_if_its_helper_is_killed(counting):
    os.kill(helper_in_mid_copy(counting.pid), signal.SIGKILL)
    assert counting.communicate(timeout=60)[0] == "0\n"

"""Runs inside the emulated machine. Prints a line of JSON for each case, for test_rescues.py to judge."""

import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import nbformat

from tests.support.kernel import MB, Kernel, wait_until
from tests.support.machine import report
from tests_slow.rescues.workloads import WORKLOADS

USER = 1000
PATIENCE = 1500  # seconds; emulation is slow
IS_V1 = Path("/sys/fs/cgroup/memory").exists()
ENVIRONMENT = {
    "HOME": "/disk/home",
    "OPENBLAS_NUM_THREADS": "1",
    "POLARS_SKIP_CPU_CHECK": "1",
    "PATH": "/bin",
}


def limited_python(name, limit):
    """Make a program that starts Python as an ordinary user, in a new control group."""
    group = Path("/sys/fs/cgroup", "memory" * IS_V1, name)
    group.mkdir()
    (group / ("memory.limit_in_bytes" if IS_V1 else "memory.max")).write_text(str(limit))
    program = Path("/guest", name)
    drop = f"/usr/bin/setpriv --reuid {USER} --regid {USER} --clear-groups"
    program.write_text(f'#!/bin/sh\necho $$ >{group}/cgroup.procs\nexec {drop} "{sys.executable}" "$@"\n')
    program.chmod(0o755)
    return program


def warm(imports):
    """Read the libraries outside the group, since reading them again from the host is very slow."""
    ours = "ipykernel.kernelapp, jupyter_memwatch.cli.run, jupyter_memwatch.kernel.remote"
    subprocess.run([sys.executable, "-c", f"{imports}\nimport {ours}"], check=True)


def own_folder(name):
    folder = Path("/disk", name)
    folder.mkdir()
    os.chown(folder, USER, USER)
    return folder


def run_notebook(name, workload, *options):
    limit, imports, cells = WORKLOADS[workload]
    folder = own_folder(name)
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, (imports, *cells))))
    nbformat.write(notebook, folder / "work.ipynb")
    main = "import sys; from jupyter_memwatch.cli import main; sys.exit(main())"
    command = [
        limited_python(name, limit),
        "-c",
        main,
        "run",
        "work.ipynb",
        "--output",
        "done.ipynb",
        *options,
    ]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=PATIENCE)
    result = {"code": done.returncode, "text": done.stdout + done.stderr}
    if done.returncode == 0:
        outputs = nbformat.read(folder / "done.ipynb", 4).cells[-1].outputs
        result["printed"] = "".join(one.text for one in outputs if one.get("name") == "stdout")
    return result


def start_kernel(name, limit):
    folder = own_folder(name)
    os.chown((folder / "runtime").mkdir() or folder / "runtime", USER, USER)
    program = limited_python(name, limit)
    text = program.read_text().replace("\necho", f"\nchown -R {USER} {folder}\necho")  # the connection file
    program.write_text(text)
    return Kernel(folder, python=program, startup_seconds=PATIENCE)


def run_cells(name, limit, *cells):
    with closing(start_kernel(name, limit)) as kernel:
        results = [kernel.wait(kernel.send(cell), timeout=PATIENCE) for cell in cells]
        return {"cells": [{"error": one.error, "text": one.text, "printed": one.stdout} for one in results]}


def rescue_live(name):
    limit, imports, (load, fatal, check) = WORKLOADS["numpy"]
    return run_cells(name, limit, imports, "%memwatch guard", load, fatal, "%memwatch overflow", fatal, check)


def guard_what_cant_be_refused(name):
    warm("import polars, numpy")
    return run_cells(
        name,
        400 * MB,
        "import numpy as np, polars as pl\nkept = 42",
        "%memwatch guard",
        "pl.select(pl.int_range(70_000_000)).height",
        "%memwatch free",
        "zeros = np.zeros(70_000_000)\nzeros += 1",
        "print(kept)",
    )


def free_share():
    disk = os.statvfs("/disk")
    return disk.f_bavail / disk.f_blocks


def fill_the_disk(name):
    """On overlayfs, as in a container. The disk is left with room for about 300 MB."""
    script = "mkdir -p /disk/l /disk/u /disk/w /over; chmod 1777 /disk/u"
    script += "; mount -t overlay o -o lowerdir=/disk/l,upperdir=/disk/u,workdir=/disk/w /over"
    subprocess.run(script, shell=True, check=True)
    disk = os.statvfs("/disk")
    with open("/disk/filler", "wb") as filler:  # noqa: PTH123
        os.posix_fallocate(
            filler.fileno(), 0, int(disk.f_bavail - 0.15 * disk.f_blocks) * disk.f_frsize - 300 * MB
        )
    before = free_share()
    with closing(start_kernel(name, 400 * MB)) as kernel:
        cells = (
            "%memwatch overflow --dir /dev/shm",
            "import numpy as np\n%memwatch overflow 100MB --dir /over",
            "fits = np.ones(25_000_000)",
            "too_much = np.ones(25_000_000)",
            "rows = []\nwhile True: rows.append(bytes(range(200)) * 50)",
            "del rows; print(int(fits.sum()))",
        )
        results, shares = [], []
        for cell in cells:
            results.append(kernel.wait(kernel.send(cell), timeout=PATIENCE))
            shares.append(free_share())
        names = os.listdir("/over")  # noqa: PTH208
        kernel.kill()
        wait_until(lambda: free_share() > before - 0.005, PATIENCE)
    Path("/disk/filler").unlink()
    return {
        "cells": [{"error": one.error, "text": one.text, "printed": one.stdout} for one in results],
        "free": shares,
        "names": names,
    }


IN_A_LIVE_KERNEL = {"live": rescue_live, "unrefusable": guard_what_cant_be_refused, "full": fill_the_disk}

if __name__ == "__main__":
    assert os.getppid() == 1, "this exhausts memory, so only the emulated machine may run it"
    assert Path("/modules/9p.ko").exists()
    os.environ.update(ENVIRONMENT, PATH=f"{Path(sys.executable).parent}:/bin:/usr/bin")
    own_folder("home")
    for case in sys.argv[1:]:
        if case in IN_A_LIVE_KERNEL:
            warm("import numpy")
            report(case, IN_A_LIVE_KERNEL[case])
        else:
            warm(WORKLOADS[case].imports)
            report(f"{case}-plain", run_notebook, case)
            report(f"{case}-overflow", run_notebook, case, "--overflow")

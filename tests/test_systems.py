"""Real kernels on stand-ins for other systems. tests_slow/windows has Windows."""

import shutil
import subprocess
from pathlib import Path

import pytest

from jupyter_memwatch.recorder.reader import read_update
from tests.support.environments import give_up
from tests.support.kernel import MB, wait_until
from tests.support.main_job import run_main_job
from tests.support.residency import (
    WITHOUT_PROC,
    assert_refused,
    check_a_spilled_array_counts_nothing,
    check_zeros_and_maps_count_nothing,
    sizes,
)

COMPRESSED = 500 * MB


@pytest.fixture(scope="module")
def without_proc(start_shared_kernel):
    return start_shared_kernel(WITHOUT_PROC)


def test_without_proc_no_button_has_a_figure_and_the_fixes_work(without_proc):
    kernel = without_proc
    kernel.run("raw = np.random.default_rng(0).integers(0, 256, (50_000, 400), 'uint8')")
    kernel.run("X = raw / 255")
    kernel.run("part = np.ones(40_000_000, 'uint8')[:1000]")
    kernel.run("np.ones(40_000_000, 'uint8')")
    findings = kernel.findings()
    assert {finding["kind"] for finding in findings if finding["fixes"]} == {
        "float64",
        "leftover",
        "pinned",
        "hidden",
    }
    assert {fix["bytes"] for finding in findings for fix in finding["fixes"]} == {None}
    assert (sizes(kernel)["X"]["estimated"], sizes(kernel)["X"]["reclaimable"]) == (True, None)
    assert "can't be promised" in kernel.run("%memwatch why X").text
    for kind, gain in (("float64", 80 * MB), ("pinned", 40 * MB)):
        [finding], before = kernel.findings(kind), kernel.rss()
        assert kernel.click(finding["fixes"][0])["ok"]
        assert before - kernel.rss() > gain - 16 * MB
    kernel.run("%memwatch free raw X part\n%memwatch free")


@pytest.mark.parametrize(
    ("source", "command"),
    [
        ("Z = np.zeros(40_000_000)", "float32 Z"),
        ("Z = np.zeros(40_000_000)\nZ[:10_000_000] = 1", "float32 Z --force"),
        ("Z = np.zeros(40_000_000)[:20_000_000]", "compact Z"),
        (
            "np.save('a.npy', np.ones(10_000_000))\nZ = np.from_dlpack(np.load('a.npy', mmap_mode='c'))",
            "float32 Z",
        ),
    ],
    ids=["zeros", "mostly zeros", "a slice of zeros", "a borrowed map"],
)
def test_without_proc_a_fix_that_could_raise_memory_refuses(without_proc, source, command):
    without_proc.run(source)
    assert not [
        finding for finding in without_proc.findings() if "Z" in finding["names"] and finding["fixes"]
    ]
    assert "doesn't say what is in RAM" in assert_refused(without_proc, command)
    without_proc.run("del Z")


def test_without_proc_a_spilled_array_counts_nothing(without_proc):
    check_a_spilled_array_counts_nothing(without_proc)


def test_without_proc_the_plan_counts_only_what_was_written(kernel):
    kernel.run(WITHOUT_PROC)
    kernel.run("Z = np.zeros(40_000_000, 'int64')")
    kernel.run("X = np.arange(12_000_000)")
    kernel.run("n = len(X) + len(Z)")
    kernel.run("print(np.arange(24_000_000).sum())")
    kernel.run("m = n")
    plan = kernel.run("%memwatch plan").text
    assert "del X" in plan
    assert "Z after its last use" not in plan
    assert kernel.request("plan")["plan"]["is_rough"]


@pytest.fixture(scope="module")
def mac(start_shared_kernel, tmp_path_factory):
    if not shutil.which("cc"):
        give_up("COMPILER", "No C compiler (cc) was found to build the stand-in for macOS.")
    library = tmp_path_factory.mktemp("macos") / "double.so"
    source = Path(__file__).parent / "support/macos_double.c"
    subprocess.run(["cc", "-shared", "-fPIC", f"-DEXTRA={COMPRESSED}", "-o", library, source], check=True)
    return start_shared_kernel(
        "import numpy as np\n%load_ext jupyter_memwatch\n%memwatch on", env={"LD_PRELOAD": str(library)}
    )


def test_on_a_mac_the_kernel_and_the_sampler_read_the_footprint(mac, monkeypatch):
    mac.run("np.ones(100_000_000).sum();")
    cell, memory = mac.last_cell(), mac.process.memory_info()
    footprint = pytest.approx(memory.rss - memory.shared + COMPRESSED, abs=16 * MB)
    assert cell["ram"]["end"] == footprint
    assert cell["ram"]["peak"] - cell["ram"]["end"] == pytest.approx(800 * MB, abs=16 * MB)
    assert not cell["peak_sampled"]
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(mac.runtime_dir))
    wait_until(lambda: any(sample.rss == footprint for sample in read_update(mac.id).samples))
    assert mac.samplers()


def test_on_a_mac_zeros_and_maps_count_nothing(mac):
    check_zeros_and_maps_count_nothing(mac)


def test_on_a_mac_the_buttons_keep_their_promises(mac):
    run_main_job(mac, keras=False)

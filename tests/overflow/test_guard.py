"""The guard within a single call, in real kernels. tests/recorder/test_guard.py has growing cells."""

import resource

import pytest

from tests.overflow.conftest import SETUP
from tests.overflow.test_kernel import files_of
from tests.recorder.helpers import guard_with_room
from tests.support.kernel import MB, anonymous, highest_anonymous


@pytest.fixture(scope="module")
def roomy_kernel(start_shared_kernel):
    return start_shared_kernel(f"""
        {SETUP}
        from concurrent.futures import ThreadPoolExecutor
        earlier = np.arange(1000)
        def reserve(): np.ndarray(10**9)
    """)


@pytest.fixture
def tight(roomy_kernel):
    roomy_kernel.run("made = None\n%memwatch free")
    guard_with_room(roomy_kernel, 100 * MB)
    return roomy_kernel


@pytest.mark.parametrize("flag", ["", "--hard"])
def test_a_call_that_cant_fit_fails_at_once_and_overflow_then_finishes_it(start_kernel, flag):
    kernel = start_kernel()
    kernel.run(f"import numpy as np; earlier = np.arange(1000)\n%memwatch guard 300MB {flag}")
    result = kernel.run("X = np.ones(60_000_000)", check=False)
    assert result.error == "MemoryError"
    assert all(
        part in result.text for part in ("Out of RAM", "refused a request for 480 MB", "%memwatch overflow")
    )
    assert kernel.last_cell()["ram"]["peak"] < 150 * MB
    assert resource.prlimit(kernel.pid, resource.RLIMIT_DATA) == (-1, -1)
    kernel.run("%memwatch overflow 300MB")
    assert (
        kernel.run("X = np.ones(60_000_000); print(X.sum(), earlier.sum())").text.strip()
        == "60000000.0 499500"
    )


@pytest.mark.parametrize(
    "code",
    [
        "made = np.zeros((20_000, 20_000)); made[:100] = 1",
        "made = np.empty((20_000, 20_000)); made[:100] = 1",
        "open('sparse', 'wb').truncate(2**31); made = np.memmap('sparse', mode='c'); made[:10] = 1",
        "mmap.mmap(-1, 200 * 2**30, flags=mmap.MAP_PRIVATE, prot=0).close()",  # as a GPU's runtime reserves
        "import greedy",
        "list(ThreadPoolExecutor(200).map(time.sleep, [0.1] * 200))",
        "subprocess.run([sys.executable, '-c', 'import numpy; numpy.empty(10**9)'], check=True)",
        "with multiprocessing.get_context('fork').Pool(1) as pool: pool.apply(reserve)",
    ],
    ids=["zeros", "empty", "copy-on-write", "reservation", "import", "threads", "subprocess", "fork"],
)
def test_what_is_barely_written_runs_and_touches_no_disk(tight, code):
    (tight.folder / "greedy.py").write_text("import numpy\nnumpy.ndarray(400_000_000)")
    tight.run(code)
    assert files_of(tight) == []


@pytest.mark.parametrize(
    "code",
    [
        "made = np.zeros(70_000_000); made += 1; time.sleep(5)",
        "import json; made = json.loads('[' + '[1.5],' * 4_000_000 + '0]'); time.sleep(5)",
        "import polars as pl\nmade = pl.select(pl.int_range(70_000_000)); time.sleep(5)",
    ],
    ids=["zeros", "small objects", "polars"],
)
def test_a_call_that_cant_be_refused_is_interrupted_and_never_takes_the_ram(tight, code):
    guard = tight.snapshot()["_view"]["guard"]
    with highest_anonymous(tight.pid) as sizes:
        result = tight.run(code, check=False)
    assert (result.error, "guard interrupted" in result.text) == ("KeyboardInterrupt", True)
    assert max(sizes) < guard + 200 * MB
    assert tight.eval("int(earlier.sum())") == 499500
    [card] = tight.findings("guard")
    assert card["remedies"][0]["code"] == "%memwatch overflow"


@pytest.mark.parametrize(
    ("code", "is_blamed"),
    [
        ("b'x' * 10**9", True),
        (
            "ThreadPoolExecutor().submit(np.ones, 10**8).result()",
            True,
        ),
        ("raise MemoryError", False),
        ("try: b'x' * 10**9\nexcept MemoryError: pass\nraise ValueError", False),
    ],
)
def test_only_its_own_refusal_is_blamed_on_it(tight, code, is_blamed):
    assert ("guard refused" in tight.run(code, check=False).text) == is_blamed


@pytest.mark.parametrize("lift", ["guard off", "off"])
def test_once_lifted_it_refuses_nothing(tight, lift):
    tight.run(f"%memwatch {lift}\nmade = np.ndarray(400_000_000)")


def test_overflow_keeps_to_the_size_that_the_guard_was_given_until_both_are_off(kernel):
    kernel.run("import numpy as np\n%memwatch guard 300MB")
    assert kernel.request("near_limit", "disk")["ok"]
    assert "Past 150 MB" in kernel.run("%memwatch overflow").text
    kernel.run("X = np.ones(60_000_000)")
    assert anonymous(kernel.pid) < 150 * MB
    for lift in ("overflow off", "guard"):
        kernel.run(f"%memwatch guard 300MB\n%memwatch overflow\n%memwatch {lift}\n%memwatch overflow")
        assert kernel.snapshot()["_view"]["overflow_from"] > 300 * MB


@pytest.mark.parametrize(("mode", "key"), [("stop", "guard"), ("disk", "overflow_from")])
def test_the_choice_is_on_in_the_next_kernel_with_no_view_open(start_kernel, mode, key):
    first = start_kernel(env={"MEM_LIMIT": str(400 * MB)})
    assert first.request("near_limit", mode)["ok"]
    first.kill()
    second = start_kernel(env={"MEM_LIMIT": str(400 * MB)})
    result = second.run("made = b'x' * 450_000_000", check=False)
    assert result.error == ("MemoryError" if mode == "stop" else None)
    assert second.snapshot()["_view"][key]
    assert second.request("near_limit", "off")["ok"]
    assert not start_kernel().eval("'jupyter_memwatch' in __import__('sys').modules")

"""A fix applies to the value that was shown, while nothing else can be writing to it, or not at all."""

import json

import pytest

from tests.fixes.kernels import finding, refusal
from tests.support.kernel import wait_until

PRELUDE = "import os, threading, time, numpy as np\nrng = np.random.default_rng(0)\nX = rng.random(3_000_000)"


@pytest.fixture(scope="module")
def shared(start_shared_kernel):
    return start_shared_kernel("%memwatch on")


@pytest.fixture
def nb(shared):
    shared.run("%reset -f\n%memwatch free")
    shared.run(PRELUDE)
    (shared.folder / "notebook.ipynb").write_text('{"cells": []}')
    return shared


def click_behind(kernel, cell, op="free"):
    """Click X's button in Variables, so that the click waits for the cell."""
    shown = kernel.snapshot()
    [token] = [one["_view"]["token"] for one in shown["variables"] if one["name"] == "X"]
    kernel.run(cell, check=False)
    return kernel.request(op, "X", token=token, seen=shown["cells"][-1]["_view"]["serial"])


REMAKE = "def remake():\n    global X\n    X = None\n    X = np.full(3_000_000, 0.5)"


@pytest.mark.parametrize(
    ("earlier", "cell", "ops"),
    [
        ("", "X = np.full(3_000_000, 0.5)", ("free", "float32")),
        (REMAKE, "remake()", ("free", "float32")),
        ("", "globals().pop('X'); globals()['X'] = np.full(3_000_000, 0.5)", ("free", "float32")),
        ("", "X[:] = 0.5", ("free",)),
        ("def fill():\n    X[:] = 0.5\njobs = [fill]\ndel fill", "jobs[0]()", ("free",)),
    ],
)
def test_a_value_that_was_never_shown_survives(nb, earlier, cell, ops):
    nb.run(earlier or "pass")
    for op in ops:
        outcome = click_behind(nb, cell, op)
        assert (outcome["ok"], "othing was changed" in outcome["message"]) == (False, True)
        assert nb.eval("[str(X.dtype), float(X[0])]") == ["float64", 0.5]
    assert click_behind(nb, "pass" if not earlier else "")["ok"]


def test_a_click_waits_for_a_cell_that_leaves_the_value_alone(nb):
    assert click_behind(nb, "total = X.sum()", "float32")["ok"]
    assert click_behind(nb, "time.sleep(0.01)")["ok"]
    assert nb.eval("'X' in globals()") is False


def test_a_click_is_dropped_if_the_cell_ahead_fails(nb):
    assert "failed while the click was waiting" in click_behind(nb, "1 / 0")["message"]
    fix, seen = finding(nb, "float64", "X")["fixes"][0], nb.last_cell()["_view"]["serial"]
    nb.run("raise KeyboardInterrupt", check=False)
    assert "was interrupted" in nb.click(fix, seen=seen)["message"]
    assert nb.eval("str(X.dtype)") == "float64"
    assert nb.click(fix, seen=seen + 1)["ok"]


def test_an_output_that_came_after_the_click_is_not_dropped(nb):
    nb.run("rng.random(3_000_000)")
    fix, seen = finding(nb, "hidden")["fixes"][0], nb.last_cell()["_view"]["serial"]
    nb.run("6 * 7")
    assert not nb.click(fix, seen=seen)["ok"]
    assert nb.eval("_") == 42


WRITERS = {
    "by its name": "def write(n): X[n] = 2",
    "through a view": "part = X[:9999]\ndef write(n): part[n] = 2",
    "through a closure": "write = (lambda store: lambda n: store['x'].__setitem__(n, 2))({'x': X})",
    "through an object": (
        "class Log:\n    def add(self, n): self.rows[n] = 2\nlog = Log(); log.rows = X\n"
        "def write(n): log.add(n)"
    ),
}
THREAD = """
written, stop = 0, threading.Event()
def work():
    global written
    while not stop.wait(0.2):
        write(written); written += 1
thread = threading.Thread(target=work, name="logger"); thread.start()
"""


@pytest.mark.parametrize("writer", WRITERS)
def test_a_thread_that_can_reach_the_data_stops_a_fix(nb, writer):
    nb.run(f"{WRITERS[writer]}\nY = rng.random(3_000_000){THREAD}")
    try:
        for fix in ("spill", "float32"):
            assert "othing was changed" in refusal(nb, f"%memwatch {fix} X")
        assert "Converted Y" in nb.run("%memwatch float32 Y").text
    finally:
        nb.run("stop.set(); thread.join()")
    assert nb.eval("[str(X.dtype), bool((X[:written] == 2).all())]") == ["float64", True]
    assert "Converted X" in nb.run("%memwatch float32 X", check=False).text


@pytest.mark.parametrize(
    ("start", "end"),
    [
        (
            "pool = ThreadPoolExecutor(1); pool.submit(stop.wait); pool.submit(lambda: X.sum());",
            "stop.set(); pool.shutdown()",
        ),
        (
            "async def work(): await asyncio.sleep(600); X.sum()\ntask = asyncio.create_task(work())",
            "task.cancel(); await asyncio.wait([task]);",
        ),
    ],
)
def test_a_name_that_a_waiting_job_will_use_is_not_deleted(nb, start, end):
    nb.run("import asyncio\nfrom concurrent.futures import ThreadPoolExecutor\nstop = threading.Event()")
    nb.run(start)
    try:
        assert "othing was changed" in refusal(nb, "%memwatch free X")
    finally:
        nb.run(end)
    nb.run("%memwatch free X")


@pytest.mark.parametrize(
    "held",
    ["ctypes.cast(X.ctypes.data + 80, ctypes.POINTER(ctypes.c_double))", "X.ctypes.data", "{id(X): 'train'}"],
)
def test_a_bare_address_is_not_left_dangling(nb, held):
    nb.run(f"import ctypes\np = {held}")
    for fix in ("float32", "spill"):
        assert "p has the data's address" in refusal(nb, f"%memwatch {fix} X")


def test_a_name_that_a_timer_will_use_is_not_deleted(nb):
    nb.run("timer = threading.Timer(600, lambda: print(X.sum())); timer.name = 'later'; timer.start()")
    try:
        assert "the thread later can reach" in refusal(nb, "%memwatch free X")
    finally:
        nb.run("timer.cancel(); timer.join()")
    nb.run("%memwatch free X")


@pytest.mark.parametrize(("fix", "made"), [("float32", "X"), ("spill", "X"), ("compact", "X[:1000]")])
def test_a_write_from_code_that_we_cannot_follow_is_noticed(nb, fix, made):
    """As from a library's thread, through a bare address."""
    nb.run(f"""
        import ctypes
        from jupyter_memwatch.fixes.change import Change
        X = {made}
        def commit(self, original=Change.commit, address=X.ctypes.data):
            Change.commit = original
            ctypes.c_double.from_address(address).value = 2
            original(self)
        Change.commit = commit
    """)
    assert "wrote to the data while it was being copied" in refusal(nb, f"%memwatch {fix} X")
    assert nb.eval("[float(X[0]), str(X.dtype), type(X).__name__]") == [2, "float64", "ndarray"]
    assert not list(nb.folder.rglob("X*.npy"))


def in_subshell(kernel, code, subshell):
    message = kernel.client.session.msg("execute_request", {"code": code, "silent": False})
    message["header"]["subshell_id"] = subshell
    kernel.client.shell_channel.send(message)
    return message["header"]["msg_id"]


@pytest.mark.parametrize("wait", ["time.sleep", "await asyncio.sleep"])
@pytest.mark.parametrize("busy", ["main shell", "subshell"])
def test_no_fix_under_a_cell_of_another_shell(nb, busy, wait):
    nb.client.control_channel.send(nb.client.session.msg("create_subshell_request", {}))
    subshell = nb.client.get_control_msg(timeout=60)["content"]["subshell_id"]
    works, types = (None, subshell) if busy == "main shell" else (subshell, None)
    (flag := nb.folder / "busy").unlink(missing_ok=True)
    cell = f"import asyncio\nopen('busy', 'w').close()\nwhile os.path.exists('busy'): {wait}(0.02)\nX.sum();"
    running = in_subshell(nb, cell, works)
    wait_until(flag.exists)
    replies = [nb.wait(in_subshell(nb, f"%memwatch {fix} X", types)).reply for fix in ("float32", "free")]
    flag.unlink()
    assert nb.wait(running).reply["status"] == "ok"
    assert all("a cell is running in another shell" in reply["evalue"] for reply in replies)
    assert nb.wait(in_subshell(nb, "%memwatch float32 X", types)).reply["status"] == "ok"


def save_notebook(kernel, *sources, padding=0):
    cells = [{"cell_type": "code", "id": f"c{at}", "source": [text]} for at, text in enumerate(sources)]
    (kernel.folder / "notebook.ipynb").write_text(json.dumps({"cells": cells}) + " " * padding)


def deletions(kernel):
    return [
        fix["command"] for found in kernel.findings() for fix in found["fixes"] if fix["label"] == "Delete"
    ]


def test_delete_is_offered_only_if_the_later_cells_were_read_and_cannot_reach_it(watched):
    watched.run("raw_a = np.arange(4_000_000, dtype='f8')")
    watched.run("clean = raw_a * 2")
    for later in [
        "vars()['raw_' + n]",
        "import sys\ngetattr(sys.modules[__name__], 'raw_' + n)",
        "import __main__ as here",
        "get_ipython().user_ns['raw_' + n]",
        "def show(n): return show.__globals__['raw_' + n]",
        "df.query(f'x > @raw_{n}')",
        "%%timeit\nglobals()['raw_' + n]",
        "print(locals()['raw_' + n] # still typing",
    ]:
        save_notebook(watched, later)
        assert deletions(watched) == [], later
    save_notebook(watched, "print(vars(options), clean.sum())")
    assert deletions(watched) == ["%memwatch free raw_a"]

    save_notebook(watched, "clean.sum()", padding=33 * 2**20)
    found = finding(watched, "leftover", "raw_a")
    assert (deletions(watched), "later cells can't be read" in found["message"]) == ([], True)
    for source, expected in (("raw_a.sum()", []), ("clean.sum()", ["%memwatch free raw_a"])):
        watched.request("sources", cells=[{"cell_id": "c0", "source": source, "pending": True}])
        save_notebook(watched, source, padding=33 * 2**20)  # what the panel told outlasts a save
        assert deletions(watched) == expected
    watched.run(found["remedies"][0]["code"])
    assert watched.eval("'raw_a' in globals()") is False


def test_a_spilled_file_is_private_and_joins_no_data_set(nb):
    nb.run("os.makedirs('days'); np.save('days/day1.npy', np.ones(3)); total = X.sum()")
    path = nb.run("%memwatch spill X --dir days").text.split()[3].rstrip(":")
    nb.run("import glob, pathlib")
    assert (
        nb.eval("glob.glob('days/*') + [str(one) for one in pathlib.Path('days').rglob('*.npy')]")
        == ["days/day1.npy"] * 2
    )
    assert nb.eval(f"[bool(np.load({path!r}).sum() == total), os.stat({path!r}).st_mode & 0o777]") == [
        True,
        0o600,
    ]
    nb.run("Y = rng.random(3_000_000)\n%memwatch spill Y")  # a cell lists files now
    assert nb.eval("glob.glob('*.npy')") == []


def test_compact_keeps_two_views_joined_or_refuses(nb):
    nb.run("P = rng.random((500_000, 8)); train = P[:1000]; age = train[:, 0]; other = P[5000:5100]; del P")
    nb.run("%memwatch compact train\ntrain[:, 0] = 0")
    assert nb.eval("[float(age.sum()), train.base is None, other.base is None]") == [0, True, True]
    nb.run("P = rng.random((500_000, 8)); train, age = P[:1000], P[500:1500]; del P")
    assert "overlap" in refusal(nb, "%memwatch compact train")
    assert not [fix for fix in finding(nb, "pinned", "train")["fixes"] if "compact" in fix["command"]]

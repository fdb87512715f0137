import pytest

from tests.support.kernel import MB, wait_until

SPIKE = "np.ones(10_000_000).sum();"
HOOKS = """(
    lambda ip, sys: [
        {event: len(callbacks) for event, callbacks in ip.events.callbacks.items()},
        "run_code" in vars(ip),
        len(sys.meta_path),
        sorted(thread.name for thread in __import__("threading").enumerate()),
    ]
)(get_ipython(), __import__("sys"))"""


def assert_still_watching(kernel):
    kernel.run(f"import numpy as np\n{SPIKE}", cell_id="proof")
    cell = kernel.last_cell()
    assert (cell["cell_id"], cell["status"], cell["peak_line"]) == ("proof", "ok", 2)
    assert cell["ram"]["peak"] - cell["ram"]["end"] == pytest.approx(80 * MB, abs=8 * MB)


def test_100_rounds_of_on_and_off_leave_nothing(kernel):
    kernel.run("%load_ext jupyter_memwatch")

    def traces():
        return kernel.eval(HOOKS), kernel.process.num_fds(), kernel.samplers()

    before = traces()
    for _ in range(100):
        kernel.run("%memwatch on")
        kernel.run("%memwatch guard\nx = 1")
        kernel.run("%memwatch off")
    wait_until(lambda: traces() == before)
    kernel.run("%memwatch on")
    assert traces() != before
    assert_still_watching(kernel)


def test_off_leaves_a_later_wrapper_of_run_code_working(watched):
    watched.run("""
        ip, calls = get_ipython(), []
        inner = ip.run_code
        ip.run_code = lambda *args, **options: calls.append(1) or inner(*args, **options)
    """)
    watched.run("%memwatch off")
    watched.run("calls.clear()\nx = 1")
    assert watched.eval("calls") == [1]
    watched.run("%memwatch on")
    assert_still_watching(watched)


def test_reset_frees_everything_and_watching_goes_on(watched):
    watched.run("X = np.ones(20_000_000)\nX")
    before = watched.rss()
    watched.run("%reset -f")
    assert before - watched.rss() == pytest.approx(160 * MB, abs=16 * MB)
    assert watched.findings() == []
    assert_still_watching(watched)


def test_reload_ext_leaves_one_sampler_and_keeps_watching(watched):
    before = watched.eval(HOOKS)
    watched.run("%reload_ext jupyter_memwatch")
    assert (watched.eval(HOOKS), len(watched.samplers())) == (before, 1)
    assert_still_watching(watched)
    watched.run("%unload_ext jupyter_memwatch")
    assert watched.samplers() == []


def test_run_and_autoreload(watched):
    script = watched.folder / "スクリプト.py"
    script.write_text("import numpy as np\nデータ = np.ones(10_000_000)\ndef answer(): return 1\n")
    watched.run("%load_ext autoreload\n%autoreload 2")
    watched.run("x = 1\n%run スクリプト.py")
    assert watched.last_cell()["peak_line"] == 2
    assert "データ" in watched.findings("float64")[0]["names"]
    before = watched.rss()
    watched.run("%memwatch free データ")
    assert before - watched.rss() == pytest.approx(80 * MB, abs=16 * MB)
    watched.run("import os, スクリプト")
    script.write_text("def answer(): return 22\n")
    watched.run("os.utime('スクリプト.py', (2**31, 2**31))")
    assert watched.run("スクリプト.answer()").text == "22"
    assert_still_watching(watched)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_multiprocessing(watched, method):
    result = watched.run(f"""
        import math, multiprocessing
        with multiprocessing.get_context("{method}").Pool(2) as pool:
            print(pool.map(math.sqrt, [4, 9]))
    """)
    assert result.stdout == "[2.0, 3.0]\n"
    assert_still_watching(watched)


def test_an_interrupt_at_any_call_inside_our_hooks(watched):
    """A profile function raises what SIGINT would, at the nth call into our code, for a spread of n."""
    watched.run("""
        import sys, threading
        fired = []
        def interrupt_at(n):
            def profile(frame, event, arg):
                nonlocal n
                ours = "jupyter_memwatch" in frame.f_code.co_filename
                if ours and event == "call" and frame.f_code.co_name not in ("_post_run_cell", "run_code"):
                    n -= 1
                    if n < 0:
                        fired.append(frame.f_code.co_name)
                        raise KeyboardInterrupt
            sys.setprofile(profile)
    """)
    for n in [*range(0, 200, 3), *range(200, 800, 29)]:
        result = watched.run(f"interrupt_at({n})\nX = np.ones(3_000_000 + {n})\nX += 1", check=False)
        assert result.error in (None, "KeyboardInterrupt")
        assert "Error in callback" not in result.text
        watched.run("sys.setprofile(None)", silent=True, check=False)
        watched.run("sys.setprofile(None)", silent=True)
    assert len(set(watched.eval("fired"))) > 20
    assert_still_watching(watched)
    assert "running" not in [cell["status"] for cell in watched.snapshot()["cells"]]
    assert len(watched.samplers()) == 1

import pytest

from jupyter_memwatch.probes.limits import Limit
from jupyter_memwatch.recorder.guard import Guard, Stop
from tests.support.kernel import MB, wait_until

GB = 1000 * MB
LIMIT = 600 * MB
ENVIRONMENT = {"MEM_LIMIT": str(LIMIT), "MALLOC_MMAP_THRESHOLD_": "131072"}  # so that freed arrays leave


def stops(sizes, *, guard=9 * GB, others=0):
    """The sizes at which a cell is interrupted, read 20 times a second, on a 10 GB host."""
    watch = Guard(sizes[0])
    return [
        used
        for tick, used in enumerate(sizes)
        if watch.check(tick / 20, used, guard, [Limit("host", 10 * GB, 10 * GB - others - used)])
    ]


def test_faster_growth_is_stopped_earlier():
    slow, fast = (stops(range(GB, 9400 * MB, step))[0] for step in (2 * MB, 250 * MB))
    assert slow == pytest.approx(9 * GB, abs=4 * MB)
    assert 8500 * MB <= fast <= 8750 * MB


def test_a_large_array_that_fits_is_let_through():
    assert stops([GB, 4 * GB, 7 * GB, 7 * GB, 7 * GB]) == []


def test_it_signals_again_only_if_growth_goes_on():
    growing = [*range(8900 * MB, 9010 * MB, 10 * MB)]
    unwinding = [9020 * MB, 9025 * MB, 9030 * MB, *[9030 * MB] * 50]
    assert len(stops(growing + unwinding)) == 1
    assert len(stops([*range(8900 * MB, 9300 * MB, 10 * MB)])) > 3


def test_a_cell_that_starts_above_the_guard_may_tidy_up_but_not_grow():
    assert stops([9200 * MB, 9210 * MB, 9220 * MB, 5 * GB]) == []
    assert stops([9200 * MB, 9220 * MB, 9240 * MB]) == [9240 * MB]


def test_running_out_of_a_shared_limit_trips_it_too():
    assert stops(range(GB, 4 * GB, 2 * MB), others=7 * GB)[0] == pytest.approx(2500 * MB, abs=4 * MB)
    watch = Guard(GB)
    stop = watch.check(0, 2 * GB, 9 * GB, [Limit("host", 10 * GB, 100 * MB)])
    assert "100 MB of the machine's 10 GB" in stop.cause


def test_a_cell_that_has_stopped_growing_is_not_blamed_for_others():
    watch = Guard(GB)
    for tick in range(100):
        assert not watch.check(tick / 20, 2 * GB, 9 * GB, [Limit("host", 10 * GB, 5 * GB - tick * 50 * MB)])


@pytest.fixture(scope="module")
def shared_kernel(start_shared_kernel):
    setup = """
        import multiprocessing, select, threading, time, numpy as np
        earlier, parts = np.arange(1000), []
        def grow(parts, count=250):
            for _ in range(count):
                parts.append(np.ones(500_000))
                time.sleep(0.004)
            time.sleep(1)  # a starved sampler catches up
    """
    return start_shared_kernel(setup, env=ENVIRONMENT)


@pytest.fixture
def guarded(shared_kernel):
    shared_kernel.run("parts.clear()\n%memwatch guard")
    return shared_kernel


def test_a_growing_cell_is_stopped_and_the_next_reads_earlier_variables(guarded):
    result = guarded.run("grow(parts)", check=False)
    assert result.error == "KeyboardInterrupt"
    assert "the guard is set at 540 MB" in result.text
    assert guarded.last_cell()["status"] == "interrupted"
    assert 480 * MB < guarded.rss() < 900 * MB
    assert guarded.run("time.sleep(0.4); print(earlier.sum()); parts.clear()").text.strip() == "499500"


def test_a_cell_that_swallows_the_interrupt_gets_another(guarded):
    code = "try:\n    grow(parts)\nexcept KeyboardInterrupt:\n    print('once')\n    grow(parts)"
    result = guarded.run(code, check=False)
    assert (result.stdout.split()[0], result.error) == ("once", "KeyboardInterrupt")


@pytest.mark.parametrize("during", ["Recorder.end_cell", "Advisor.end_cell", "NearLimitControl.explain"])
def test_an_interrupt_that_comes_after_a_refusal_costs_no_card(guarded, during):
    result = guarded.run(
        f"""
        import signal
        from jupyter_memwatch.kernel.session import Advisor, NearLimitControl, Recorder
        def late(*arguments, original={during}, **options):
            {during} = original
            signal.raise_signal(signal.SIGINT)
            return original(*arguments, **options)
        {during} = late
        np.ones(90_000_000)
        """,
        check=False,
    )
    assert (result.error, "guard refused a request for 720 MB" in result.text) == ("MemoryError", True)
    assert guarded.last_cell()["status"] == "error"


def test_an_idle_kernel_is_never_signalled(guarded):
    guarded.run("""
        import signal
        heard, kernel = [], get_ipython().kernel
        kernel.saved_sigint_handler = lambda *_: heard.append(1)  # what the kernel restores between cells
        worker = threading.Timer(0.2, grow, [parts, 140]); worker.start()
    """)
    wait_until(lambda: guarded.rss() > LIMIT - 60 * MB)  # and no higher: the rest goes to disk
    guarded.listen(1)
    assert guarded.eval("worker.join() or heard") == []


def test_file_backed_pages_do_not_count(guarded):
    guarded.run("open('sparse', 'wb').truncate(700_000_000)")
    guarded.run("mapped = np.memmap('sparse', mode='r')")
    guarded.run("for _ in range(6): time.sleep(0.05); mapped[::4096].sum()")  # the system may take pages back
    assert guarded.rss() > LIMIT
    guarded.run("del mapped; import os; os.remove('sparse')")


def test_children_count_and_are_stopped_too(guarded):
    guarded.run("worker = multiprocessing.get_context('fork').Process(target=grow, args=[[]])")
    # An interrupt in join() can come just after it has reaped the child, and the exit code is then lost.
    result = guarded.run("worker.start(); select.select([worker.sentinel], [], [])", check=False)
    assert result.error == "KeyboardInterrupt"
    assert guarded.eval("worker.join() or worker.exitcode") == 1
    guarded.run("parts.append(np.ones(30_000_000)); time.sleep(0.3)")  # the child no longer counts


def test_forks_do_not_count_their_parents_memory_again(guarded):
    guarded.run("""
        parts.append(np.ones(40_000_000))
        with multiprocessing.get_context("fork").Pool(4) as pool:
            pool.map(time.sleep, [1] * 4)
    """)


def test_once_off_it_lets_a_cell_pass(guarded):
    guarded.run("%memwatch guard off")
    guarded.run("grow(parts, 140)")
    assert guarded.rss() > LIMIT


def test_the_message_gives_the_gauges_figure_and_the_guards():
    message = Stop(676 * MB, 1080 * MB, "the guard is set at 1.1 GB").message(file=480 * MB, children=60 * MB)
    assert "grown by 676 MB, and the kernel held 1.5 GB" in message
    assert "counts as 1.08 GB (without 480 MB of libraries and mapped files, with 60 MB in child" in message


def test_threads_that_grow_on_are_reported(guarded):
    assert "still growing" not in guarded.run("grow(parts)", check=False).text
    guarded.run("""
        del parts[-20:]
        enough = threading.Event()
        def creep():
            while not enough.wait(0.02): parts.append(np.ones(200_000))
    """)
    result = guarded.run(
        "worker = threading.Thread(target=creep); worker.start(); time.sleep(60)", check=False
    )
    guarded.run("enough.set()")
    assert result.error == "KeyboardInterrupt"
    assert "Memory is still growing" in result.text


def test_a_size_needs_a_unit_and_one_below_present_use_gets_a_warning(guarded):
    assert (
        "Write 90% for a share of the limit, or 90GB" in guarded.run("%memwatch guard 90", check=False).stderr
    )
    assert "Warning: the kernel holds" in guarded.run("%memwatch guard 5MB --hard").text


def test_the_switch_is_on_again_in_the_notebooks_next_kernel(start_kernel):
    def guard_of(kernel):
        return kernel.snapshot()["_view"]["guard"]

    first = start_kernel(env=ENVIRONMENT)
    assert first.request("near_limit", "stop")["ok"]
    first.kill()

    for other in ({"JPY_SESSION_NAME": "other.ipynb"}, {"MEMWATCH_BATCH": "1"}):
        unrelated = start_kernel(env=ENVIRONMENT | other)
        unrelated.request("attach")
        assert guard_of(unrelated) is None

    second = start_kernel(env=ENVIRONMENT)
    second.request("attach")
    assert guard_of(second) == 540 * MB
    assert second.run("b'x' * 10**9 and None", check=False).error == "MemoryError"
    second.run("%memwatch guard off")
    second.run("%memwatch off\n%memwatch on")
    assert guard_of(second) is None


@pytest.mark.parametrize(
    ("guard", "code", "error"),
    [
        ("", "made = []\nwhile True: made.append(np.ones(500_000)); time.sleep(0.002)", "KeyboardInterrupt"),
        ("--hard", "made = [np.ones(20_000_000)]\nmade.append(np.ones(90_000_000))", "MemoryError"),
    ],
)
def test_a_stop_names_what_grew_and_its_button_frees_it(guarded, guard, code, error):
    guarded.run(f"%memwatch guard {guard}")
    result = guarded.run(code, check=False)
    assert result.error == error
    assert "made had grown by" in result.text
    [finding] = guarded.findings("growth")
    [fix], before = finding["fixes"], guarded.rss()
    assert guarded.click(fix)["ok"]
    assert before - guarded.rss() == pytest.approx(fix["bytes"], rel=0.1)
    assert fix["bytes"] > 150 * MB
    assert guarded.findings("growth") == []


def test_what_grew_in_a_function_is_freed_by_the_tracebacks_button(guarded):
    assert guarded.run("grow([])", check=False).error == "KeyboardInterrupt"
    [fix] = [fix for finding in guarded.findings("hidden") for fix in finding["fixes"]]
    before = guarded.rss()
    assert guarded.click(fix)["ok"]
    assert before - guarded.rss() > 300 * MB

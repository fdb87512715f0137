"""What the tracker must not do to a program, and what it leaves when the kernel dies."""

import time

from tests.peaks.attach import TRACKER, last_told, peak_of
from tests.peaks.conftest import SETUP
from tests.support.kernel import MB, wait_until

# Sizes the variables at every look, and looks a thousand times a second.
RESTLESS = """
from unittest import mock
from jupyter_memwatch.peaks.pace import Pace
from jupyter_memwatch.peaks import tracker as tracking
looks = []
def counted(*arguments, look=tracking.look_at_variables, **options):
    looks.append(None)
    return look(*arguments, **options)
patches = [
    mock.patch.object(Pace, "wants_sizes", lambda _, statement: statement.rise > 0),
    mock.patch.object(Pace, "interval", lambda *_, **__: 0.001),
    mock.patch.object(tracking, "look_at_variables", counted),
]
for patch in patches:
    patch.start()
ballast = []
"""


def test_a_program_sees_no_extra_reference_and_no_change_to_the_collector(tracked):
    tracked.run(RESTLESS)
    try:
        tracked.run("""
            import gc, weakref
            def work():
                ballast.append(ones(40 * MB))
                while len(looks) < 100:
                    array = np.ones(200_000)
                    doubled = array * 2
                    array.resize(300_000)
                    reference = weakref.ref(doubled)
                    del doubled
                    assert reference() is None
                    assert gc.isenabled()
            work()
        """)
    finally:
        tracked.run("mock.patch.stopall(); ballast.clear()")


def test_no_code_of_the_users_runs(tracked):
    peak = peak_of(
        tracked,
        """
        touched = []
        class Meta(type):
            def __getattribute__(cls, name): touched.append(name); return super().__getattribute__(name)
            def __hash__(cls): touched.append("hash"); return 1
            def __eq__(cls, other): touched.append("eq"); return False
            def __bool__(cls): touched.append("bool"); return True
        class Spy(list, metaclass=Meta):
            def __getattribute__(self, name): touched.append(name); return super().__getattribute__(name)
            def __len__(self): touched.append("len"); return 0
            def __sizeof__(self): touched.append("sizeof"); return 0
            def __eq__(self, other): touched.append("eq"); return False
            def __bool__(self): touched.append("bool"); return True
            make = staticmethod(ones)
        def work(spy):
            blob = spy.make(60 * MB)
            return list(touched)
        spy = Spy([np.ones(MB)])
        touched.clear()
        work(spy);
        """,
    )
    assert [one["name"] for one in peak["locals"]] == ["spy"]
    assert tracked.eval("touched") == ["make"]


def test_patched_clocks_are_not_used(tracked):
    cell = """
        import threading, unittest.mock as mock
        sleepers = set()
        def sleep(seconds, real=time.sleep): sleepers.add(threading.current_thread().name); real(seconds)
        with mock.patch("time.sleep", sleep), mock.patch("time.time", return_value=0):
            len(ones(60 * MB))
    """
    assert peak_of(tracked, cell)["top_level_line"] == 4
    assert tracked.eval("['MainThread' in sleepers, 'memwatch-peaks' in sleepers]") == [True, False]
    assert abs(last_told(tracked)["looked_at"] - time.time()) < 60


def test_a_forked_child_passes_through_the_hooks(tracked):
    tracked.run(f"""
        import os
        with {TRACKER}._lock:
            child = os.fork()
            if child == 0:
                {TRACKER}.end_statement()
                os._exit(0 if {TRACKER}.end_cell() is None else 1)
        assert os.waitpid(child, 0)[1] == 0
    """)


def test_the_thread_sleeps_between_cells_and_ends_when_stopped(tracked):
    is_asleep = f"{TRACKER}._poller._is_asleep"
    wait_until(lambda: tracked.eval(is_asleep))
    assert peak_of(tracked, "len(ones(60 * MB))")["call"] == "slowly.ones"
    threads = "[thread.name for thread in __import__('threading').enumerate()].count('memwatch-peaks')"
    assert tracked.eval(f"[{threads}, {TRACKER}.stop(), {threads}]") == [1, None, 0]
    tracked.eval(f"{TRACKER}.start()")
    assert peak_of(tracked, "len(ones(60 * MB))")["call"] == "slowly.ones"


def test_a_killed_kernel_has_told_its_growing_list_and_new_globals(kernel):
    kernel.run(SETUP)
    kernel.send("""
        table = np.ones(5 * MB)
        def load():
            rows = []
            for _ in range(20):
                rows.append(ones(5 * MB))
            open("full", "w").close()
            time.sleep(100)
        load()
    """)
    wait_until((kernel.folder / "full").exists)
    kernel.kill()
    told = last_told(kernel)
    assert (told["function"], told["source"]) == ("load", "rows.append(ones(5 * MB))")
    rows, table = told["locals"]
    assert (rows["name"], rows["function"], table["name"], table["function"]) == (
        "rows",
        "load",
        "table",
        None,
    )
    assert rows["bytes"] > 80 * MB
    assert abs(told["looked_at"] - time.time()) < 60


def debug(kernel, command, **arguments):
    content = {"type": "request", "seq": 1, "command": command, "arguments": arguments}
    kernel.client.control_channel.send(kernel.client.session.msg("debug_request", content))
    reply = kernel.client.get_control_msg(timeout=60)["content"]
    assert reply["success"], reply
    return reply.get("body")


def test_under_debugpy_an_edit_at_a_breakpoint_survives_a_look(kernel):
    kernel.run(SETUP)
    cell = "def work():\n    data, number = ones(60 * MB), 1\n    return len(data), number\nresult = work()"
    debug(kernel, "initialize", clientID="test", adapterID="", linesStartAt1=True, columnsStartAt1=True)
    debug(kernel, "attach")
    source = {"path": debug(kernel, "dumpCell", code=cell)["sourcePath"]}
    debug(kernel, "setBreakpoints", source=source, breakpoints=[{"line": 3}])
    debug(kernel, "configurationDone")
    request = kernel.send(cell)
    (thread,) = (one["id"] for one in debug(kernel, "threads")["threads"] if one["name"] == "MainThread")
    wait_until(lambda: thread in debug(kernel, "debugInfo")["stoppedThreads"])
    frame = debug(kernel, "stackTrace", threadId=thread)["stackFrames"][0]["id"]
    debug(kernel, "evaluate", expression="number = 7; seen()", frameId=frame, context="repl")
    debug(kernel, "continue", threadId=thread)
    kernel.wait(request)
    assert kernel.eval("result") == [60 * MB, 7]
    told = last_told(kernel)
    assert (told["line"], [one["name"] for one in told["locals"]]) == (2, ["data"])


def test_the_looks_go_on_after_a_fault(kernel):
    kernel.run(SETUP)
    kernel.run(f"""
        from jupyter_memwatch.peaks import poller
        poller._LINGER = 0
        faults = []
        def fail(gauge):
            faults.append(None)
            raise ValueError
        def work():
            {TRACKER}._look = fail
            for _ in range(3000):
                time.sleep(0.01 if len(faults) < 5 else 0)
        work()
    """)
    assert kernel.eval("len(faults)") >= 5

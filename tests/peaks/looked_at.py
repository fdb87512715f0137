"""Scenes in which another thread looks at a function's variables. It runs on any Python, with no pytest."""

import bdb
import gc
import os
import signal
import sys
import threading
import time
import weakref

from jupyter_memwatch.collector import no_collection
from jupyter_memwatch.peaks import bytecode
from jupyter_memwatch.peaks.calls import call_name
from jupyter_memwatch.peaks.pause import main_thread_paused
from jupyter_memwatch.peaks.stack import StackReader, failed, running
from jupyter_memwatch.peaks.variables import look_at_variables

MAIN = threading.get_ident()


class Data(list):
    def __init__(self):
        super().__init__([b"x" * 2_000_000])


def in_thread(work):
    results = []
    thread = threading.Thread(target=lambda: results.append(work()))
    thread.start()
    thread.join()
    return results[0]


def look():
    def names():
        with main_thread_paused(), no_collection():
            frames = StackReader().split(running(MAIN))
            found = look_at_variables(*frames, cell="", fences=set(), rss=0, seconds=1, deep=True)
            return {local.name for local, _ in found.locals if local.bytes > 10**6}

    return in_thread(names)


def frees_at_once(argument):
    argument, plain, enclosed, rebound = Data(), Data(), Data(), Data()
    references = list(map(weakref.ref, (argument, plain, enclosed, rebound)))

    def inner():
        return argument, enclosed

    assert look() == {"argument", "plain", "enclosed", "rebound"}
    assert [reference() for reference in references] == [argument, plain, enclosed, rebound]
    del plain
    argument = enclosed = rebound = None
    assert [reference() for reference in references] == [None] * 4
    assert look() == set()
    return inner


def nothing_stays_alive():
    frees_at_once(None)
    frees_in_a_generator([Data()])


def frees_in_a_generator(box):
    def steps():
        data = box.pop()
        reference = weakref.ref(data)
        yield look()
        del data
        yield reference()

    assert list(steps()) == [{"data"}, None]


def own_locals_stay_as_they_were():
    data, number = Data(), 1
    snapshot = locals()
    number = 2
    assert look() == {"data", "snapshot"}
    assert snapshot == {"data": data, "number": 1}
    assert number == 2


def a_debuggers_edit_survives():
    """The look comes while the debugger has stopped, between its edit and the write back to the frame."""
    seen, files = [], set()

    def work():
        data, number = Data(), 1
        return len(data), number

    class Debugger(bdb.Bdb):
        def user_line(self, frame):
            files.add(frame.f_code.co_filename)
            if frame.f_code is work.__code__ and "number" in (variables := frame.f_locals):
                variables["number"] = 7
                seen.append(look())

    assert Debugger().runcall(work) == (1, 7)
    assert len(seen) == 1
    assert "data" in seen[0]
    assert not [file for file in files if "jupyter_memwatch" in file]


def spin_while(work, step):
    thread = threading.Thread(target=work)
    thread.start()
    while thread.is_alive():
        step()


def a_pause_holds_the_main_thread_and_shows_no_frame():
    turns, moved, called = [], [], set()

    def work():
        while len(moved) < 5:
            with main_thread_paused() as is_waiting:
                before = len(turns)
                time.sleep(0.005)
                if is_waiting:
                    moved.append(len(turns) - before)

    sys.settrace(lambda frame, *_: called.add(os.path.basename(frame.f_code.co_filename)))  # noqa: PTH119
    spin_while(work, lambda: turns.append(None))
    sys.settrace(None)
    assert moved == [0] * 5
    assert "pause.py" not in called


def an_interrupt_ends_a_pause():
    caught = threading.Event()

    def work():
        while not caught.is_set():
            with main_thread_paused() as is_waiting:
                if is_waiting:
                    signal.pthread_kill(MAIN, signal.SIGINT)
                    caught.wait()

    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        spin_while(work, int)
    except KeyboardInterrupt:
        caught.set()
    assert caught.is_set()


def a_child_forked_during_a_look_collects():
    with no_collection():
        child = os.fork()
        if child == 0:
            os._exit(0 if gc.isenabled() else 1)
    assert os.waitpid(child, 0)[1] == 0


def calls_into_c_are_named():
    def name_of(work):
        try:
            work()
        except (TypeError, ValueError, MemoryError) as error:
            stack = StackReader().read(failed(error))
        step = stack.users[-1]
        return call_name(stack) or bytecode.instruction_at(step.code, step.offset).operator

    def method():
        text, count = "a", 1
        text.split(count, maxsplit=count + count)

    assert name_of(lambda: time.sleep(str(1 + len("a")))) == "time.sleep"
    assert name_of(lambda: bytearray(-1)) == "bytearray"
    assert name_of(lambda: time.sleep(*[1, 2], **{"a": 1})) == "time.sleep"  # noqa: PIE804
    assert name_of(method) == "str.split"
    assert name_of(lambda: str(MAIN).split(1)) is None
    assert name_of(lambda: b"x" * (MAIN + 2**60)) == "*"


def kept_results_are_found():
    box, table, key, size = Data(), {}, "key", 20_000_000
    box.parts = []
    plain = b"x" * size
    table[key] = bytes(size + 1000)
    box.one = bytearray(size + 2000)
    box.parts.append(bytes(size + 3000))
    same = bytes(plain)
    found = in_thread(lambda: StackReader().read(running(MAIN)).results)
    assert [(one.size - size) // 1000 for _, one in found] == [3, 2, 1, 0]
    assert [one.maker.line - found[-1][1].maker.line for _, one in found] == [3, 2, 1, 0]
    assert same is plain


SCENES = (
    nothing_stays_alive,
    own_locals_stay_as_they_were,
    a_debuggers_edit_survives,
    a_pause_holds_the_main_thread_and_shows_no_frame,
    a_child_forked_during_a_look_collects,
    calls_into_c_are_named,
    kept_results_are_found,
    an_interrupt_ends_a_pause,
)

if __name__ == "__main__":
    for scene in SCENES:
        scene()
        print(scene.__name__)

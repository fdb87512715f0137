"""Which line gets what happened between two looks. The memory figures are given, and the stacks are real."""

import threading

import pytest

from jupyter_memwatch.peaks.cell_lines import CellLines
from jupyter_memwatch.peaks.charges import Charges
from jupyter_memwatch.peaks.explain import Explainer
from jupyter_memwatch.peaks.stack import StackReader, running
from tests.support.kernel import MB


class Looks:
    def __init__(self):
        self.charges, self.stacks = Charges(1, rss=0, high_water=0), StackReader()

    def __call__(self, rss=0, top=0, *, in_caller=False):
        """Look from inside this function, or as if the caller were in a call into C."""
        frames = list(running(threading.get_ident()))
        own = next(index for index, (frame, _, _) in enumerate(frames) if frame.f_code.co_name == "__call__")
        stack = self.stacks.read(frames[own + in_caller :])
        self.charges.see(rss * MB, top * MB, stack)
        self.charges.offsets = {id(frame.code): frame.offset for frame in reversed(stack.users)}

    def verdict(self):
        peak = Explainer(CellLines(lambda _: None, list)).peak(self.charges)
        return "# here" in peak.source, peak.uncertain


def a_line_in_between(look):
    look()
    size = len("spike")  # here
    del size
    look(top=100)


def the_line_of_the_last_look(look):
    look(in_caller=True)  # here
    look(top=100)


def an_earlier_call_on_the_same_line(look):
    look()
    len("harmless")
    len("spike"), look(top=100, in_caller=True)  # here


def not_an_argument_of_the_running_call(look):
    look()
    len("spike")  # here
    look(
        top=len("argument") + 92,
    )


def not_a_branch_that_was_skipped(look):
    look()
    if look is None:
        len("never")
    look(top=100, in_caller=True)  # here


@pytest.mark.parametrize(
    "scene",
    [
        a_line_in_between,
        the_line_of_the_last_look,
        an_earlier_call_on_the_same_line,
        not_a_branch_that_was_skipped,
        not_an_argument_of_the_running_call,
    ],
)
def test_a_spike_that_no_look_saw_is_near_the_last_call_that_ended(scene):
    scene(look := Looks())
    assert look.verdict() == (True, True)


@pytest.mark.parametrize(("levels", "overrules"), [((60, 95), True), ((95,), False)])
def test_only_a_repeated_line_that_is_seen_near_the_top_overrules_a_guess(levels, overrules):
    look = Looks()
    look(0, 100, in_caller=True)
    for level in levels:
        look(0, 100, in_caller=True)
        look(level, 100, in_caller=True)  # here
    assert look.verdict()[0] == overrules


def test_a_corrected_top_keeps_what_earlier_lines_hold():
    look = Looks()
    look(700, 700, in_caller=True)  # here
    look(700, 700, in_caller=True)
    look(700, 1000, in_caller=True)
    for level in (900, 990):
        look(700, 1000, in_caller=True)
        look(level, 1000, in_caller=True)
    assert look.verdict() == (True, False)
    assert sorted(look.charges.shares.at_top.values()) == [290 * MB, 700 * MB]


def test_a_call_in_an_outer_frame_is_not_named_by_an_inner_variable():
    def inner():
        x = {}
        look(top=100, in_caller=True)
        return x

    look, x = Looks(), [1]
    look()
    x.copy()
    inner()
    assert [site.call for site in look.charges.shares.at_top] == [None]


def deletes_its_result(look):
    first = look(150, 150, in_caller=True)  # here
    del first
    look(200, 200, in_caller=True)


def deletes_its_result_before_an_unseen_spike(look):
    first = look(150, 150, in_caller=True)  # here
    del first
    len("spike")
    look(0, 200)


def deletes_something_else(look):
    other = None
    first = look(150, 150, in_caller=True)  # here
    del other
    look(200, 200, in_caller=True)
    return first


@pytest.mark.parametrize(
    ("scene", "is_uncertain"),
    [
        (deletes_its_result, True),
        (deletes_its_result_before_an_unseen_spike, True),
        (deletes_something_else, False),
    ],
)
def test_a_line_whose_result_was_deleted_unseen_is_not_blamed_for_sure(scene, is_uncertain):
    scene(look := Looks())
    assert look.verdict() == (True, is_uncertain)

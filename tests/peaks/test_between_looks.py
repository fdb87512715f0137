"""Which line gets what happened between two looks. The memory figures are given, and the stacks are real."""

import threading

import numpy as np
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
    look()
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
    other = look()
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


def a_result_made_between_two_looks(look):
    look()
    made = np.ones(100 * MB, "u1")  # here
    len("harmless")
    look(100, 100, in_caller=True)
    return made


def an_operators_result_in_an_outer_frame(look):
    small = np.ones(25 * MB, "u1")
    look()
    made = small * np.float32(2)  # here
    return (lambda: look(100, 100, in_caller=True) or made)()


def a_result_whose_first_pages_were_seen(look):
    made = np.ones(look(2, 2, in_caller=True) or 100 * MB, "u1")  # here
    look(100, 100, in_caller=True)
    return made


def a_result_kept_in_a_dictionary(look):
    kept, key = {"old": None}, "new"
    look()
    kept[key] = np.ones(100 * MB, "u1")  # here
    look(100, 100)


def a_result_kept_in_an_attribute(look):
    look()
    look.stacks.kept = np.ones(100 * MB, "u1")  # here
    look(100, 100)


def a_result_appended_to_a_list(look):
    look.parts = [None]
    look()
    look.parts.append(np.ones(100 * MB, "u1"))  # here
    look(100, 100)


def a_result_from_before_the_last_look(look):
    reused = np.ones(100 * MB, "u1")
    look()
    look(100, 100, in_caller=True)  # here
    return reused


def zeros_that_were_never_written(look):
    look()
    blank = np.zeros(100 * MB, "u1")
    look(100, 100, in_caller=True)  # here
    return blank


def an_array_that_a_call_hands_back(look):
    old = np.ones(100 * MB, "u1")
    look()
    same = np.asarray(old)
    old = np.asarray(old)
    look(100, 100, in_caller=True)  # here
    return same


def a_view_or_an_item(look):
    old = {"x": np.ones(100 * MB, "u1")}
    look()
    item = old["x"]
    view = old["x"].reshape(10, -1)
    look(100, 100, in_caller=True)  # here
    return item, view


def a_result_that_an_inner_line_was_charged_for(look):
    def load():
        return np.ones(look(50, 50, in_caller=True) or 50 * MB, "u1")

    made = load()
    look(150, 150, in_caller=True)  # here
    return made


@pytest.mark.parametrize(
    "scene",
    [
        a_result_made_between_two_looks,
        an_operators_result_in_an_outer_frame,
        a_result_whose_first_pages_were_seen,
        a_result_kept_in_a_dictionary,
        a_result_kept_in_an_attribute,
        a_result_appended_to_a_list,
        a_result_from_before_the_last_look,
        zeros_that_were_never_written,
        an_array_that_a_call_hands_back,
        a_view_or_an_item,
        a_result_that_an_inner_line_was_charged_for,
    ],
)
def test_a_finished_line_gets_what_it_wrote_and_no_more(scene):
    scene(look := Looks())
    assert look.verdict()[0]
    assert max(look.charges.shares.at_top.values()) == pytest.approx(100 * MB, abs=2 * MB)


def test_the_last_pages_of_a_result_are_not_charged_to_the_next_line():
    look = Looks()
    made = np.ones(look(70, 70, in_caller=True) or 80 * MB, "u1")
    look(80, 80, in_caller=True)
    look(200, 200, in_caller=True)
    assert list(look.charges.shares.at_top.values()) == pytest.approx([made.size, 120 * MB], abs=MB)


@pytest.mark.parametrize("is_seen_between", [False, True])
def test_a_rise_is_only_near_its_line_if_another_ran_unseen(is_seen_between):
    def scene(look):
        look()
        len("it may have kept something")
        between()
        look(100, 100, in_caller=True)  # here

    look = Looks()
    between = look if is_seen_between else int
    scene(look)
    assert look.verdict() == (True, not is_seen_between)

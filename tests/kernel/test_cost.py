"""What watching costs, counted in work and not in seconds."""

import pytest

from tests.support.kernel import wait_until

SESSION = "get_ipython()._memwatch_session"
SETUP = f"""
    %memwatch on
    import time
    import numpy as np
    from unittest import mock
    from jupyter_memwatch.peaks import step_log
    from jupyter_memwatch.rules import account
    session = {SESSION}
"""


@pytest.fixture
def kernel(start_kernel):
    started = start_kernel()
    started.run(SETUP)
    started.run("pass")
    return started


def test_the_sampler_slows_down_after_a_cell(kernel):
    kernel.run("was_busy = session.recorder._sampler._sent.busy")
    assert kernel.eval("was_busy")
    wait_until(lambda: not kernel.eval("session.recorder._sampler._sent.busy"))


def test_the_history_and_the_account_read_the_same_step(kernel):
    kernel.run("moves = session.advisor.accountant.moves\nmoves.add = mock.Mock(wraps=moves.add)")
    kernel.run("x = 1\ndata = np.ones(5_000_000)")
    added = "[call.args[0] for call in moves.add.call_args_list]"
    [step] = kernel.eval(
        f"[[step.rise, any(step is one for one in {added})]"
        " for step in session.steps.history.running.steps if step.line == 2]"
    )
    assert step == [pytest.approx(40e6, abs=4e6), True]


def test_a_long_statement_gets_a_long_survey_only_if_it_moved_much(kernel):
    kernel.run("step_log.walk = mock.Mock(wraps=step_log.walk)")
    budgets = []
    for size in (2_000_000, 20_000_000):
        kernel.run(f"step_log.walk.reset_mock()\nx{size} = np.ones({size}), time.sleep(0.5)")
        budgets.append(kernel.eval("step_log.walk.call_args.args[1].seconds"))
    assert budgets[0] < 0.01 < 0.02 < budgets[1]


def test_slow_allocators_are_not_read_after_a_cell_that_kept_nothing(kernel):
    kernel.run("data = np.ones(5_000_000)\naccount.read_usage = mock.Mock(wraps=account.read_usage)")
    reads = []
    for cell in ("time.sleep(0.6), len(data);", "more = np.ones(5_000_000), time.sleep(0.6)"):
        kernel.eval(
            "[setattr(session.advisor.accountant, '_reading_cost', 0.005), account.read_usage.reset_mock()]"
        )
        kernel.run(cell)
        reads.append(kernel.eval("account.read_usage.call_count"))
    assert reads == [0, 1]

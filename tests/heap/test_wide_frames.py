import sys

import numpy as np
import pandas as pd
import pytest

from jupyter_memwatch.libraries.pandas.text_columns import repeated_text

ROWS = 100


def in_one_block(columns):
    return pd.DataFrame(np.zeros((ROWS, columns)))


def in_many_blocks(columns):
    return pd.concat([pd.Series(np.zeros(ROWS), name=at) for at in range(columns)], axis=1)


def with_calls_counted(function, argument):
    events = []
    sys.setprofile(lambda _frame, event, _argument: events.append(event))
    try:
        result = function(argument)
    finally:
        sys.setprofile(None)
    return result, events.count("call") + events.count("c_call")


@pytest.mark.parametrize("make", [in_one_block, in_many_blocks])
@pytest.mark.filterwarnings("ignore:DataFrame is highly fragmented")
def test_columns_of_numbers_add_no_call_to_the_search_for_text(make):
    """A scan looks for repeated text after each cell that touches a large frame."""
    calls = []
    for columns in (10, 10, 2000):  # the first pays for imports
        frame = make(columns)
        frame["city"] = ["Oslo", "Lima"] * (ROWS // 2)
        found, count = with_calls_counted(repeated_text, frame)
        assert list(found) == ["'city'"]
        calls.append(count)
    assert calls[2] < calls[1] + 100

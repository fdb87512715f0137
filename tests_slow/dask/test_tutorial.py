import re
import time

import pytest

from tests.support.kernel import MB, wait_until
from tests.test_tutorials import cells, rise, run, split, tagged


def test_dask_workers(kernel):
    def workers_hold():
        return sum(child.memory_info().rss for child in kernel.process.children(recursive=True))

    def is_steady():
        held = workers_hold()
        time.sleep(1.5)
        return abs(workers_hold() - held) < 5 * MB

    start, (free, *rest) = split(cells(8), "frees")
    steps = run(kernel, start)
    wait_until(is_steady)  # workers drop the last task's blocks a moment after it ends
    before = workers_hold()
    steps += run(kernel, [free])
    fall = before - workers_hold()
    steps += run(kernel, rest)
    persists, table, frees, gathers, advice, reduces = (
        tagged(steps, tag)[0] for tag in ("persists", "vars", "frees", "gathers", "advice", "reduces")
    )
    assert rise(persists) < 50 * MB
    assert re.search(r"raw .* 400 MB", table.result.text)
    # Blocks that a worker's allocator had kept can go too, so the fall may be more than the array.
    assert fall > 360 * MB
    reported = float(re.search(r"workers gave back (\d+) MB", frees.result.text)[1]) * MB
    assert reported == pytest.approx(fall, rel=0.1)
    assert rise(gathers) > 350 * MB
    assert "Computing X brought 200 MB into the kernel" in advice.result.text
    assert rise(reduces) < 30 * MB
    assert gathers.result.stdout == reduces.result.stdout

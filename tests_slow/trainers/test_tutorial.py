"""The tenth tutorial does what its text says, on the CPU."""

import re

from tests.support.kernel import MB
from tests.test_tutorials import cells, rise, run, tagged


def test_the_batch_that_fits(start_kernel):
    steps = run(start_kernel(env={"CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1"}), cells(10))
    failed, advice, fits, trimmed = (
        tagged(steps, tag)[0] for tag in ("raises-exception", "advice", "fits", "trimmed")
    )
    assert "It was in the forward pass of a training step, with a batch of 128." in failed.result.text
    assert "half the batch may still be too much" in failed.result.text
    assert re.search(
        r"MB of activations\. 7\d% of the batch is padding\. Batches of up to", advice.result.text
    )
    first, last = map(float, re.search(r"from ([\d.]+) to ([\d.]+)\.", fits.result.stdout).groups())
    assert last < first
    assert 300 * MB < rise(fits) < 1000 * MB
    assert rise(trimmed) < rise(fits) / 2

"""An rlimit hangs or aborts such work. Under the guard, each run must end and the kernel live."""

import random
from contextlib import closing

import pytest

from tests.recorder.helpers import guard_with_room
from tests.support.kernel import MB, Kernel

KERNELS = 20  # a library's first call is the most fragile, so start afresh often
SETUP = """
    import concurrent.futures, io, json, numpy as np, pandas as pd, polars as pl, pyarrow.csv
    text = b"a,b,c\\n" + b"1,2.5,some words\\n" * 500_000
    def grow(make):
        kept = []
        while True:
            kept.append(make())
"""
WORK = (
    "grow(lambda: {'a': 1.5, 'b': [0]})",
    "grow(lambda: str(list(range(20))))",
    "grow(lambda: np.ones(1_000_000))",
    "grow(lambda: np.ones(12_000_000))",
    "grow(lambda: np.ones((1000, 1000)) @ np.ones((1000, 1000)))",
    "grow(lambda: pd.read_csv(io.BytesIO(text)))",
    "grow(lambda: pyarrow.csv.read_csv(io.BytesIO(text)))",
    "grow(lambda: pl.read_csv(text))",
    "grow(lambda: json.loads('[' + '[1.5],' * 100_000 + '0]'))",
    "grow(lambda: list(concurrent.futures.ThreadPoolExecutor(8).map(np.ones, [100_000] * 16)))",
)


@pytest.mark.parametrize("seed", range(KERNELS))
def test_every_run_ends_and_the_kernel_lives(tmp_path, seed):
    draw = random.Random(seed)
    with closing(Kernel(tmp_path, env={"MEM_LIMIT": str(3000 * MB)})) as kernel:
        kernel.run(SETUP)
        for work in draw.sample(WORK, len(WORK)):
            guard_with_room(kernel, draw.randint(5, 150) * MB)
            result = kernel.wait(kernel.send(work), timeout=60)
            assert result.error, work
            assert "guard" in result.text, (work, result.error, result.reply["evalue"])
            kernel.run("%memwatch free")
        assert kernel.eval("len(text)") == 8_500_006

"""Notebooks that need at least twice their limit. Each ends by printing a checksum of whole numbers."""

from typing import NamedTuple

from tests.support.kernel import MB


class Workload(NamedTuple):
    limit: int
    imports: str
    cells: tuple[str, ...]


WORKLOADS = {
    "numpy": Workload(
        300 * MB,
        "import zlib, numpy as np",
        (
            "pictures = np.random.default_rng(0).integers(0, 256, (40_000, 1000), dtype='uint8')",
            "X = pictures.astype('int64')\nY = X * 3",
            "print('checksum', zlib.crc32(X), zlib.crc32(Y))",
        ),
    ),
    "pandas": Workload(
        340 * MB,
        "import zlib, numpy as np, pandas as pd",
        (
            "names = pd.Series([f'customer {i:0230}' for i in range(100_000)], dtype='string[pyarrow]')",
            "parts = [pd.DataFrame({'n': names.index * m, 'name': names + str(m)}) for m in range(14)]",
            "table = pd.concat(parts, ignore_index=True).iloc[::-1].reset_index(drop=True)",
            "text = ''.join(table.name.iloc[::997])",
            "print('checksum', zlib.crc32(text.encode()), table.n.sum(), table.name.str.endswith('7').sum())",
        ),
    ),
    "polars": Workload(
        300 * MB,
        "import polars as pl",
        (
            "frame = pl.select(a=pl.int_range(20_000_000))",
            "frame = frame.with_columns(b=pl.col('a') * 3, c=pl.col('a') ^ 12345, d=pl.col('a') + 7)",
            "print('checksum', frame.sum().row(0), frame.select((pl.col('b') ^ pl.col('c')).sum()).item())",
        ),
    ),
    "torch": Workload(
        400 * MB,
        "import zlib, torch",
        ("x = torch.arange(36_000_000)", "y = x * 3\nz = x ^ y", "print('checksum', zlib.crc32(z.numpy()))"),
    ),
    "strings": Workload(
        280 * MB,
        "import functools, zlib",
        (
            "rows = [str(i).ljust(400, 'x') for i in range(1_250_000)]",
            "print('checksum', functools.reduce(lambda crc, row: zlib.crc32(row.encode(), crc), rows, 0))",
        ),
    ),
    "forks": Workload(
        300 * MB,
        "import multiprocessing, zlib, numpy as np\nfork = multiprocessing.get_context('fork')",
        (
            "X = np.arange(80_000_000)\ndef total(step):\n    return int(X[::step].sum())",
            "with fork.Pool(1) as pool:\n    X += 1; old = pool.apply(total, [4096])",
            "print('checksum', old, zlib.crc32(X))",
        ),
    ),
}

"""The statement again with fewer workers. tests_slow/frameworks runs such code."""

from types import SimpleNamespace

import pytest

from jupyter_memwatch.rules.workers.starters import starters_in
from jupyter_memwatch.source.cell import Source


@pytest.mark.parametrize(
    ("cell", "fewer"),
    [
        ('s = Search(\n  "é", n_jobs=8,  # all\n)', 's = Search(\n  "é", n_jobs=4,  # all\n)'),
        ("%%time\npool = Pool()", "pool = Pool(processes=1)"),
        (
            "d = Loader(num_workers=2, persistent_workers=True)",
            "d = Loader(num_workers=0, persistent_workers=False)",
        ),
        ("s = Search(n_jobs=1)", None),
    ],
)
def test_only_the_numbers_change(cell, fewer):
    found = starters_in(Source(cell), SimpleNamespace(execution_count=1, cell_id=None))
    assert [one.fewer for one in found] == ([fewer] if fewer else [])

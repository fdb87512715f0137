"""Long use: everything stays bounded, and no peak is lost."""

import random
import tracemalloc

from hypothesis import given, settings
from hypothesis import strategies as st

from jupyter_memwatch import codec
from jupyter_memwatch.model import Cell, Epoch, Run, Span
from jupyter_memwatch.recorder import curve, retention
from jupyter_memwatch.recorder.curve import CurveWriter, Row, thin
from jupyter_memwatch.recorder.journal import journals
from jupyter_memwatch.recorder.reader import read_update
from jupyter_memwatch.recorder.writer import Writer
from tests.recorder.helpers import run_cell, spike
from tests.support.kernel import MB

WEEK = 7 * 24 * 3600


def size_on_disk():
    return sum(path.stat().st_size for path in journals()[0].folder.iterdir())


def test_a_week_of_samples_keeps_every_spike():
    kernel = Writer("k", None)
    kernel.open()
    samples, chance = CurveWriter(kernel.journal.samples_path), random.Random(0)
    times = range(0, WEEK, 5)
    ram_spikes = {t: chance.randrange(1100 * MB, 9000 * MB) for t in chance.sample(times, 100)}
    vram_spikes = {t: chance.randrange(1100 * MB, 9000 * MB) for t in chance.sample(times, 20)}
    for t in times:
        rss = ram_spikes.get(t, 1000 * MB + chance.randrange(20 * MB))
        samples.add(Row(float(t), rss, gpus={"GPU-a": [vram_spikes.get(t, 1000 * MB), None, None, None]}))
    samples.close()
    kernel.close()

    shown = read_update("k").samples
    assert len(shown) <= curve.MAX_SHOWN
    assert ram_spikes.items() <= {sample.t: sample.rss for sample in shown}.items()
    assert vram_spikes.items() <= {sample.t: sample.gpus["GPU-a"].device for sample in shown}.items()
    assert [sample.t for sample in shown[-300:]] == list(times[-300:])
    assert size_on_disk() < MB


@settings(max_examples=40)
@given(st.randoms(use_true_random=True), st.integers(40, 300), st.sampled_from([1, 10**7, 10**12]))
def test_thinning_keeps_the_order_the_ends_and_the_top(chance, most, scale):
    rows = [Row(float(t), chance.randrange(scale), children=chance.randrange(scale)) for t in range(700)]
    kept = thin(rows, most)
    assert len(kept) <= most
    assert kept == sorted(set(kept))
    assert (kept[0], kept[-1]) == (rows[0], rows[-1])
    for figure in ("rss", "children"):
        assert max(getattr(row, figure) for row in kept) == max(getattr(row, figure) for row in rows)


def test_ten_thousand_cells_keep_the_notable_ones(started):
    view = started.read()
    for number in range(1, 10_001):
        if number == 9000:
            tracemalloc.start()
        run_cell(started, (lambda: spike(30 * MB)) if number % 997 == 0 else int)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < MB  # all that the last thousand left behind

    update = started.read(view.cursor)
    assert update.reset
    for cells in (update.cells, started.cells()):
        assert len(cells) <= retention.MAX_CELLS
        assert {*range(997, 10_001, 997), *range(9950, 10_001)} <= {cell.serial for cell in cells}
    assert size_on_disk() < 3 * MB


def test_many_cells_of_many_epochs_stay_small():
    kept = retention.Retained()
    epochs = tuple(
        Epoch(epoch=number, ram=Span(0, 0, 9 if number == 77 else 1), vram={}) for number in range(200)
    )
    for serial in range(400):
        runs = (Run("fit", epochs),) * 2
        kept.add_cell(
            Cell(
                execution_count=None,
                cell_id=None,
                started_at=0.0,
                seconds=0.0,
                status="ok",
                ram=Span(0, 0, 9),
                peak_sampled=False,
                run_count=2,
                runs=runs,
                serial=serial,
            )
        )
    assert len(codec.dumps(kept.cells)) < MB
    assert kept.cells[-1].runs[0].epochs == epochs
    assert {0, 77, 199} <= {epoch.epoch for epoch in kept.cells[0].runs[0].epochs}

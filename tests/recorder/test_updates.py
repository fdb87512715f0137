"""What a kernel pushes to a view comes from memory, and must be what the journal has."""

from types import SimpleNamespace

import pytest

from jupyter_memwatch import privacy
from jupyter_memwatch.model import ClusterUse, Finding, Ram, Snapshot, Span
from jupyter_memwatch.recorder import curve, reader
from jupyter_memwatch.recorder.curve import Row
from jupyter_memwatch.recorder.reader import read_update
from jupyter_memwatch.recorder.sampler import Sampler
from tests.recorder.helpers import run_cell
from tests.support.kernel import MB

SECRET = "sk-Zx81kQp07LmN4vB2cD9eF6gH3jK5"


def with_an_epoch(recorder):
    recorder.begin_run("fit")
    recorder.begin_epoch(0)


def test_a_view_that_follows_ends_with_what_the_journal_has(started):
    cells, epochs, cursor = {}, [], ""
    use = {"a": ClusterUse(workers=Span(1, 2, 3), worker_peak=3)}
    steps = (
        lambda: run_cell(started, lambda: with_an_epoch(started)),
        lambda: started.note_cluster_use(1, use),
        lambda: [run_cell(started, int) for _ in range(3)],
    )
    for step in steps:
        step()
        update = started.read(cursor)
        assert update.reset == (not cursor)
        cells |= {cell.serial: cell for cell in update.cells}
        epochs += update.epochs
        cursor = update.cursor
    journal = read_update("k")
    assert (tuple(cells.values()), tuple(epochs)) == (journal.cells, journal.epochs)
    assert (len(cells), len(epochs), cells[1].clusters) == (4, 1, use)


def test_a_view_that_is_far_behind_starts_again(started):
    cursor = started.read().cursor
    for _ in range(300):
        run_cell(started, int)
    update = started.read(cursor)
    assert (update.reset, len(update.cells)) == (True, 300)


def test_a_view_starts_again_before_it_holds_too_much(recorder, runtime_dir, monkeypatch):
    runtime_dir.write_text("")  # so each cell takes a sample of its own
    recorder.start(reset_peak=True)
    for module, name, most in ((reader, "_EVENTS_A_GENERATION", 4), (curve, "MAX_STORED", 4)):
        with monkeypatch.context() as patch:
            patch.setattr(module, name, most)
            cursor = recorder.read().cursor
            for _ in range(5):
                run_cell(recorder)
            assert recorder.read(cursor).reset


@pytest.mark.parametrize("has_disk", [True, False])
def test_updates_are_masked_as_the_journal_is(recorder, runtime_dir, has_disk):
    if not has_disk:
        runtime_dir.write_text("")
    recorder.start(reset_peak=True)
    cursor, source = recorder.read().cursor, f"token = '{SECRET}'"
    privacy.learn(source)
    run_cell(recorder, int, source=source)
    findings = (Finding(id="a", kind="a", message=source),)
    recorder.publish(Snapshot(taken_at=1, ram=Ram(1, None, None, None, None), findings=findings))
    for update in (recorder.read(cursor), recorder.read()):
        assert update.state.is_masked
        assert update.cells[0].title.startswith("token = ")
        assert SECRET not in repr((update.state, update.cells[0].title))


def test_a_level_stretch_has_few_samples_and_keeps_its_corner():
    sampler, written = object.__new__(Sampler), []
    sampler._curve, sampler._last_written = SimpleNamespace(add=written.append), Row(0.0, 0)
    sampler._last_taken = sampler._last_written
    figures = [(100, 900)] * 13 + [(200, 800)] * 3 + [(200, 20)]  # at the end, a neighbour fills the machine
    for tick, (rss, available) in enumerate(figures):
        sampler._write_if_news(Row(tick, rss * MB, available=available * MB), seconds=5)
    assert [row.t for row in written] == [0, 5, 10, 12, 13, 15, 16]


def test_the_curve_goes_on_after_the_clock_is_set_back(recorder, monkeypatch):
    monkeypatch.setattr(recorder._sampler, "send", lambda settings: None)
    recorder.start(reset_peak=True)
    writer = curve.CurveWriter(recorder._writer.journal.samples_path)
    for t in (900.0, 1000.0):
        writer.add(Row(t, MB))
    cursor = recorder.read().cursor
    for t in (940.0, 941.0):
        writer.add(Row(t, MB))
    writer.close()
    update = recorder.read(cursor)
    assert (update.reset, [sample.t for sample in update.samples]) == (True, [900, 940, 941])

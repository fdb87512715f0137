"""What is shown and what is written, compared without a kernel."""

import base64
import gzip
import io
import random
import time
import zipfile
from functools import partial

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from jupyter_memwatch.runner.clocks import Clocks
from jupyter_memwatch.runner.compare import compare
from jupyter_memwatch.runner.compare.findings import Allowed
from jupyter_memwatch.runner.outputs import Outputs
from jupyter_memwatch.runner.trial import Trial, Written

DEFAULT, EXACT, LOOSE = Allowed(), Allowed(exact=True), Allowed(tolerance=0.001)
START = 1_800_000_000
TIMED = "t = time.perf_counter()\nprint(time.perf_counter() - t)"


def shown(*cells, source="print(x)", stream="stdout"):
    clocks = Clocks.of([source] * len(cells), START, START + 20)
    as_outputs = (
        [{"output_type": "stream", "name": stream, "text": one} if type(one) is str else one] for one in cells
    )
    return Trial(cells=[], outputs=Outputs.of(as_outputs, clocks))


def local(seconds):
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(START + seconds))


@pytest.mark.parametrize(
    ("before", "after", "accepted_by"),
    [
        (
            "10/10 - 3s - 12ms/step - loss: 0.5",
            "1/10\b\b\r10/10 - 2s - 9ms/step - loss: 0.5",
            [DEFAULT, LOOSE],
        ),
        ("10/10 ━━ 3s 12ms/step - loss: 0.5", "10/10 ━━ 0s 900us/step - loss: 0.5", [DEFAULT, LOOSE]),
        ("10/10 ━━ 3s 12ms/step - loss: 0.5", "10/10 ━━ 3s 12ms/step - loss: 0.6", []),
        ("100%|█| 9/9 [00:01<00:00, 8.1it/s]", "100%|█| 9/9 [00:02<00:00,  1.20s/it]", [DEFAULT, LOOSE]),
        ("CPU times: user 1 ms\nWall time: 2 ms", "CPU times: user 3 s\nWall time: 4 s", [DEFAULT, LOOSE]),
        ("<Model at 0x7f00aa001122>", "<Model at 0x7f11bb334455>", [DEFAULT, LOOSE]),
        (f"{local(1)},120 INFO done", f"{local(9)},477 INFO done", [DEFAULT, LOOSE]),
        (f"last order {local(-9000)}", f"last order {local(-8999)}", []),
        ("done", "I0000 00:00:17.5  812 dataset_op.cc:213] Patch applied\ndone", [DEFAULT, LOOSE]),
        ("done", "W0000 00:00:17.5  812 dataset_op.cc:213] Out of range\ndone", []),
        ("checksum 0x7f00aa001122", "checksum 0x7f00aa001123", []),
        ("longest call: 12 ms", "longest call: 13 ms", []),
        ("took 5 GB", "took 6 GB", []),
        ("largest change 1.0e-09", "largest change 0.0e+00", []),
        ("1700000000.0", "1700000016.0", [LOOSE]),
        ("acc 0.8830", "acc 0.8831", [LOOSE]),
        ("acc 0.883", "acc 0.886", []),
        ("array([0.12345678, 1.        ])", "array([0.1234568, 1. ], dtype=float32)", [LOOSE]),
        ("np.float64(0.5)", "np.float32(0.5)", [LOOSE]),
        ("user_10001", "user_10002", []),
        ("2026-01-01", "2027-01-01", []),
        ("loss 0.5", "loss nan", []),
        ("-0.5", "0.5", []),
        ("a\nb", "b\na", []),
        ("a\nb", "a", []),
        ("", "a", []),
    ],
)
@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_text(before, after, accepted_by, stream):
    old, new = shown(before, stream=stream), shown(after, stream=stream)
    for control in (None, old):
        assert [
            one for one in (DEFAULT, LOOSE) if not compare(old, new, control, one).differences
        ] == accepted_by


@pytest.mark.parametrize(
    ("before", "after", "is_same"),
    [
        ("took 0.9 s, acc 0.5", "took 1.2 s, acc 0.5", True),
        ("Time: 0.91", "Time: 11.2", True),
        ("done in 0:00:01.5", "done in 0:00:03.25", True),
        ("took 0.9 s, acc 0.5", "took 0.9 s, acc 0.6", False),
        ("longest call 45999 s", "longest call 45998 s", False),
    ],
)
def test_a_duration_is_ignored_only_where_a_clock_can_have_given_it(before, after, is_same):
    assert compare(shown(before), shown(after), None, DEFAULT).differences
    timed = compare(shown(before, source=TIMED), shown(after, source=TIMED), None, DEFAULT)
    assert (not timed.differences) == is_same


@pytest.mark.parametrize(
    ("line", "is_timing"),
    [
        ("{'eval_model_preparation_time': '#', 'eval_accuracy': '0'}", True),
        ("{'train_runtime': #, 'epoch': 1.0}", True),
        ('  "eval_samples_per_second": #,', True),
        ("  test_steps_per_second   =      #", True),
        ("{'eval_runtime': '0.5', 'eval_loss': '#'}", False),
        ("{'movie_runtime': #}", False),
    ],
)
@pytest.mark.parametrize("has_trainer", [True, False])
def test_a_trainers_timings_are_ignored_though_two_runs_agreed_by_chance(line, is_timing, has_trainer):
    source = "Trainer(model).evaluate()" if has_trainer else "print(timetable)"
    old, new = (shown(line.replace("#", value), source=source) for value in ("0.0004", "0.0005"))
    assert (not compare(old, new, old, DEFAULT).differences) == (is_timing and has_trainer)


def test_a_warning_counts_but_not_its_place():
    def warning(line, code, text="overflow"):
        return shown(
            f"/t/ipykernel_{line}9/{line}.py:{line}: RuntimeWarning: {text}\n  {code}\n", stream="stderr"
        )

    assert not compare(warning(1, "y = x * x"), warning(2, "x *= x"), None, DEFAULT).differences
    assert compare(warning(1, "y = x"), warning(1, "y = x", "invalid"), None, DEFAULT).differences


def test_cells_may_be_split_and_joined():
    assert not compare(shown("a\nb\n", "c\n"), shown("", "a\n", "b\nc\n"), None, DEFAULT).differences
    (difference,) = compare(shown("a\n", "b\n"), shown("a\nc\n"), None, DEFAULT).differences
    assert str(difference) == "The output of cell 2 changed: b → c"


@pytest.mark.parametrize(
    ("before", "control", "same", "different"),
    [
        ("pid 1 rows 5", "pid 2 rows 5", "pid 3 rows 5", "pid 3 rows 6"),
        ("retry\nrows 5", "rows 5", "retry\nretry\nrows 5", "retry\nrows 6"),
        ("a\nb\nc", "b\na\nc", "c\na\nb", "a\nb\nd"),
    ],
)
def test_steady_text_still_counts_beside_what_differs_anyway(before, control, same, different):
    assert not compare(shown(before), shown(same), shown(control), DEFAULT).differences
    assert compare(shown(before), shown(different), shown(control), DEFAULT).differences


def test_one_unsteady_cell_hides_nothing_in_another():
    before, control = shown("a\nb", "x\ny"), shown("b\na", "x\ny")
    assert not compare(before, control, control, DEFAULT).differences
    assert compare(before, shown("a\nb", "y\nx"), control, DEFAULT).differences


@pytest.mark.parametrize(("label", "is_gap"), [("fit_time", False), ("sentiment", True), ("validate", True)])
def test_only_an_unsteady_time_is_no_gap(label, is_gap):
    assert bool(compare(*(shown(f"{label} {value}") for value in (1.5, 9.5, 2.5)), DEFAULT).gaps) == is_gap


@pytest.mark.parametrize(("old", "new"), [(b"02134", b"2134"), (b"1700000001.25", b"1700000000.0")])
def test_a_tables_keys_may_not_be_rounded(written, old, new):
    assert compare(written("t.csv", old), written("t.csv", new), None, DEFAULT).differences


def test_rich_output_is_compared_in_every_form():
    def table(html):
        return shown({"output_type": "display_data", "data": {"text/plain": "a ... z", "text/html": html}})

    assert compare(table("<td>1</td>"), table("<td>2</td>"), None, DEFAULT).differences


@pytest.mark.parametrize("seed", range(5))
def test_one_pixel_is_found(seed):
    def picture(pixels, **options):
        Image.fromarray(pixels).save(file := io.BytesIO(), "png", **options)
        return shown(
            {"output_type": "display_data", "data": {"image/png": base64.b64encode(file.getvalue())}}
        )

    rng = np.random.default_rng(seed)
    pixels = rng.integers(0, 255, (90, 120, 3), dtype="uint8")
    planted, index = pixels.copy(), [int(rng.integers(size)) for size in pixels.shape]
    planted[tuple(index)] += 1
    assert not compare(picture(pixels), picture(pixels, compress_level=0), None, DEFAULT).differences
    for allowed in (DEFAULT, LOOSE):
        (difference,) = compare(picture(pixels), picture(planted), None, allowed).differences
        assert str(difference).startswith(f"A picture in cell 1, pixel {index} changed")


@pytest.fixture
def written(tmp_path):
    """Makes a trial that wrote one file, or with no `write` removed it."""

    def written(name, write):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}-{name}"
        if write:
            path.write_bytes(write) if type(write) is bytes else write(path)
        return Trial(
            cells=[], files={name: Written(path if write else None, tmp_path / name, 0, is_cache=False)}
        )

    return written


@pytest.mark.parametrize("seed", range(6))
def test_one_byte_of_a_file_is_found(written, seed):
    draw = random.Random(seed)
    content = bytearray(draw.randbytes(3_000_000))
    before, at = written("model.bin", bytes(content)), draw.randrange(len(content))
    content[at] ^= 1
    (difference,) = compare(before, written("model.bin", bytes(content)), None, LOOSE).differences
    assert str(difference).startswith(f"The file model.bin, byte {at:,} changed")


@pytest.mark.parametrize(
    ("name", "save", "rounding_is_accepted_by"),
    [
        ("x.npy", lambda x, path: np.save(path, x), [DEFAULT, LOOSE]),
        ("x.npz", lambda x, path: np.savez_compressed(path, x=x), [DEFAULT, LOOSE]),
        ("x.parquet", lambda x, path: pd.DataFrame({"x": x}).to_parquet(path), [DEFAULT, LOOSE]),
        ("x.csv", lambda x, path: pd.Series(x).to_csv(path), [DEFAULT, LOOSE]),
        ("x.csv.gz", lambda x, path: pd.Series(x).to_csv(path), [DEFAULT, LOOSE]),
        ("x.txt", lambda x, path: np.savetxt(path, x), [LOOSE]),
        ("x.json", lambda x, path: pd.Series(x).to_json(path), [LOOSE]),
        ("x.pkl", lambda x, path: pd.to_pickle(x, path), []),
    ],
)
def test_files_of_numbers(written, name, save, rounding_is_accepted_by):
    numbers = np.random.default_rng(0).random(2000) + 0.5
    planted = np.where(np.arange(2000) == 1234, 2, numbers)
    before, rounded, wrong = (
        written(name, partial(save, x)) for x in (numbers, numbers.astype("float32"), planted)
    )
    accepting = [
        one for one in (EXACT, DEFAULT, LOOSE) if not compare(before, rounded, None, one).differences
    ]
    assert accepting == rounding_is_accepted_by
    assert compare(before, wrong, None, LOOSE).differences


def test_an_archives_dates_are_no_difference(written):
    def archive(year, path):
        with zipfile.ZipFile(path, "w") as file:
            file.writestr(zipfile.ZipInfo("a.gz", (year, 1, 1, 0, 0, 0)), gzip.compress(b"same", mtime=year))

    assert compare(*(written("m.keras", partial(archive, year)) for year in (2020, 2021)), None, EXACT).same


def test_a_file_that_only_one_version_makes_changes_or_removes(written, tmp_path):
    (tmp_path / "input.txt").write_text("old")
    untouched = Trial(cells=[])
    assert compare(untouched, written("new.txt", b"x"), None, DEFAULT).differences
    assert compare(untouched, written("input.txt", None), None, DEFAULT).differences
    assert compare(written("input.txt", b"new"), untouched, None, DEFAULT).differences
    assert compare(written("input.txt", b"old"), untouched, None, DEFAULT).same


def test_files_that_are_named_by_the_time_are_still_compared(written):
    before, control = written("log-1.txt", b"5"), written("log-3.txt", b"5")
    assert compare(before, written("log-2.txt", b"5"), control, DEFAULT).same
    assert compare(before, written("log-2.txt", b"6"), control, DEFAULT).differences


def test_a_progress_bar_that_only_a_slow_run_shows_is_no_output():
    def shown(text):
        data = {"application/vnd.jupyter.widget-view+json": {}, "text/plain": text}
        return Outputs.of([[{"output_type": "display_data", "data": data}]], Clocks()).shown

    assert (len(shown("FloatProgress(value=0.0)")), len(shown("FloatSlider(value=0.0)"))) == (0, 1)

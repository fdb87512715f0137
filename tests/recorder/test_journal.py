"""The stored format: a journal that an early release wrote, whole and damaged."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from jupyter_memwatch import codec
from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.messages import Update
from jupyter_memwatch.recorder import log
from jupyter_memwatch.recorder.crash import last_crash
from jupyter_memwatch.recorder.journal import Journal, journals, prune
from jupyter_memwatch.recorder.reader import parse_cursor, read_update
from tests.support.kernel import wait_until

[SAMPLE] = (Path(__file__).parent / "format_1").iterdir()  # never regenerate it: add a format_2 beside it
FILES = sorted(path.name for path in SAMPLE.iterdir() if path.name != "running")
DAY = 24 * 3600

fuzz = settings(max_examples=150, suppress_health_check=list(HealthCheck))


@pytest.fixture
def journal(runtime_dir):
    return Journal(shutil.copytree(SAMPLE, runtime_dir / "memwatch" / SAMPLE.name))


def read_damaged(journal, name, data):
    """The update, after a round trip through JSON as strict as a browser's."""
    (journal.folder / name).write_bytes(data)
    try:
        text = codec.dumps(read_update("sample"))
    finally:
        shutil.copy(SAMPLE / name, journal.folder)
    return codec.from_plain(Update, json.loads(text, parse_constant=pytest.fail))


def test_format_1_opens_whole(journal):
    update = read_update("sample")
    assert (update.status, journal.header().format, journal.ending().signal) == ("dead", 1, 9)
    assert len(update.samples) == len(journal.samples_path.read_text().splitlines()) - 1
    assert update.samples[-1].gpus["GPU-a"].process == 4 * 10**9
    assert [(cell.cell_id, cell.status, cell.peak_line) for cell in update.cells] == [
        ("load", "ok", 1),
        ("train", "killed", 2),
    ]
    assert update.cells[0].vram["GPU-a"].device.peak == 5 * 10**9
    assert [epoch.epoch for epoch in update.cells[1].runs[0].epochs] == [0, 1]
    assert [tick.epoch for tick in update.epochs] == [0, 1, 2]

    crash = last_crash(notebook="träning.ipynb")
    assert crash == update.crash
    assert (crash.out_of_memory, crash.cell.line_source, crash.epoch.epoch) == (True, "model.fit(X)", 2)
    assert (crash.snapshot.ram.limit, crash.snapshot.gpus[0].name) == (200_000_000, "Tesla T4")
    assert crash.snapshot.variables[0].origin.source == "X = load()"
    assert crash.snapshot.findings[0].fixes[0].command == "%memwatch float32 X"


def test_unknown_keys_are_passed_over_and_a_later_format_is_left_alone(journal):
    whole = read_update("sample")
    events = journal.events_path.read_text().replace('{"cell":{', '{"cell":{"new":1,')
    journal.events_path.write_text(events + '{"novelty":{}}\n')
    assert read_update("sample").cells == whole.cells
    journal.header_path.write_text('{"format":2}')
    assert read_update("sample").status == "absent"


@fuzz
@given(cut=st.floats(0, 1))
def test_a_truncated_file_opens_as_far_as_it_is_whole(journal, cut):
    whole = read_update("sample")
    data = (SAMPLE / "samples.jsonl").read_bytes()
    data = data[: int(cut * len(data))]
    assert (
        read_damaged(journal, "samples.jsonl", data).samples == whole.samples[: max(0, data.count(b"\n") - 1)]
    )
    data = (SAMPLE / "events.jsonl").read_bytes()
    data = data[: int(cut * len(data))]
    ticks = data[: data.rfind(b"\n") + 1].count(b'\n{"epoch"')
    assert read_damaged(journal, "events.jsonl", data).epochs == whole.epochs[:ticks]


@fuzz
@given(
    name=st.sampled_from(FILES), at=st.floats(0, 1), length=st.integers(0, 30), junk=st.binary(max_size=30)
)
def test_corruption_costs_only_the_lines_that_it_touches(journal, name, at, length, junk):
    whole, data = read_update("sample"), (SAMPLE / name).read_bytes()
    start = int(at * len(data))
    update = read_damaged(journal, name, data[:start] + junk + data[start + length :])
    if name != "journal.json":  # which could now name a later format
        assert update.crash.verdict
        assert len(update.samples) >= len(whole.samples) - 2
        assert [cell.serial for cell in update.cells].count(1) == 1


ODD_VALUES = [
    None,
    True,
    -1,
    0,
    10**400,
    1e308,
    float("nan"),
    float("inf"),
    1.5,
    "",
    "<b>",
    [],
    [[]],
    {},
    {"a": 1},
]


def places(value):
    """Every (container, key) in a JSON value."""
    for key in range(len(value)) if type(value) is list else value if type(value) is dict else ():
        yield value, key
        yield from places(value[key])


@settings(fuzz, max_examples=400)
@given(name=st.sampled_from(FILES), odd=st.sampled_from(ODD_VALUES), data=st.data())
def test_well_formed_json_of_the_wrong_shape_is_survived(journal, name, odd, data):
    records = [json.loads(line) for line in (SAMPLE / name).read_text().splitlines()]
    container, key = data.draw(st.sampled_from([*places(records)][::-1]))
    container[key] = odd
    update = read_damaged(journal, name, "".join(f"{json.dumps(record)}\n" for record in records).encode())
    assert update.crash or name == "journal.json"


@pytest.mark.parametrize("name", [name for name in FILES if name != "journal.json"])
def test_a_missing_or_monstrous_file_is_survived(journal, name):
    assert read_damaged(journal, name, b"[" * 100_000 + b"\n").crash
    os.truncate(journal.folder / name, 100 * log.MAX_BYTES)  # sparse
    assert read_update("sample").crash
    (journal.folder / name).unlink()
    assert read_update("sample").crash


def test_a_number_too_large_to_show_is_damage(journal):
    data = (SAMPLE / "snapshot.json").read_bytes().replace(b'"limit":', b'"limit":' + b"9" * 400)
    assert read_damaged(journal, "snapshot.json", data).crash.snapshot.ram.limit is None


def test_a_line_still_being_written_is_read_once_it_is_whole(journal):
    data = journal.samples_path.read_bytes()
    journal.samples_path.write_bytes(data[:-10])
    first = read_update("sample")
    journal.samples_path.write_bytes(data)
    second = read_update("sample", first.cursor)
    assert (second.reset, second.crash) == (False, None)
    assert first.samples + second.samples == read_update("sample").samples


@fuzz
@given(text=st.text(), at=st.integers(0, 90))
def test_any_cursor_is_read_or_refused(journal, text, at):
    cursor = read_update("sample").cursor
    try:
        assert read_update("sample", cursor[:at] + text + cursor[at + 1 :]).status == "dead"
    except Refusal as refusal:
        assert "cursor" in str(refusal)  # noqa: PT017  (either outcome is right)


def test_a_cursor_from_elsewhere_or_past_the_end_resets(journal):
    cursor = parse_cursor(read_update("sample").cursor)
    assert not read_update("sample", str(cursor)).reset
    assert read_update("sample", str(cursor._replace(token="1000000000000-00000000"))).reset
    assert read_update("sample", str(cursor._replace(events=cursor.events._replace(offset=10**14)))).reset


@pytest.mark.parametrize("kernel_id", ["", "..", "../sample", "sample\n", "a.b", "é", "x" * 129])
def test_a_malformed_kernel_id_is_refused(kernel_id):
    with pytest.raises(Refusal, match="kernel id"):
        read_update(kernel_id)


def test_old_journals_go_and_crashes_stay_longer(started, runtime_dir):
    def make(name, days_old, *, crashed):
        folder = shutil.copytree(SAMPLE, runtime_dir / "memwatch" / f"{name}.1000000000000-00000000")
        if not crashed:
            Journal(folder).mark_ended()
        for path in (folder, *folder.iterdir()):
            os.utime(path, (now - days_old * DAY,) * 2)

    now = time.time() + 90 * DAY  # so that the running kernel's journal is the oldest
    make("old-crash", 31, crashed=True)
    make("crash", 20, crashed=True)
    make("old", 8, crashed=False)
    for number in range(22):
        make(f"n{number}", number / 10, crashed=False)
    (runtime_dir / "memwatch" / "not ours").mkdir()
    prune(runtime_dir / "memwatch", now)
    assert {journal.kernel_id for journal in journals()} == {"k", "crash", *(f"n{n}" for n in range(20))}
    assert (runtime_dir / "memwatch" / "not ours").exists()


def test_the_sampler_clears_out_old_journals(journal, recorder):
    for path in (journal.folder, *journal.folder.iterdir()):
        os.utime(path, (time.time() - 40 * DAY,) * 2)
    recorder.start(reset_peak=True)
    wait_until(lambda: not journal.folder.exists())

import base64
import io
import json
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.messages import Update
from jupyter_memwatch.model import Cell, Finding, Offer, Ram, Remedy, Snapshot, Span, Variable
from jupyter_memwatch.report import cards, files, tables
from jupyter_memwatch.report.page import page
from jupyter_memwatch.report.picture import picture

HOSTILE = st.lists(st.sampled_from(["<u>", "</script>", "<!--", '"', "&amp;", "$", "\x1b[2J", "\ud800", "é"]))


class Parsed(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


def cell(count, peak, text="x"):
    ram = Span(10**8, 10**8, peak)
    return Cell(
        execution_count=count,
        cell_id=text,
        started_at=float(count),
        seconds=0.5,
        status="ok",
        ram=ram,
        peak_sampled=False,
        peak_line=1,
        serial=count,
        title=text,
        peak_source=text,
    )


def snapshot(text="x", cells=None):
    advice = {"remedies": (Remedy(text, text),)}
    finding = Finding(
        id="id", kind="float64", names=(text,), message=text, fixes=(Offer(text, text, 10**6),), **advice
    )
    variable = Variable(name=text, type=text, estimated=False, bytes=10**8, reclaimable=None)
    ram = Ram(10**8, None, None, None, None)
    cells = cells or (cell(1, 2 * 10**8, text),)
    return Snapshot(
        taken_at=0.0, ram=ram, cells=cells, variables=(variable,), findings=(finding,), notebook=text
    )


@given(HOSTILE.map("".join))
def test_users_text_stays_text(text):
    state = snapshot(text)
    for rendered in (tables.cells(state), tables.variables(state), cards.summary(state), picture(state)):
        assert "u" not in dict(Parsed(rendered.html).tags)
        assert "\x1b" not in rendered.text.encode().decode()


def test_the_page_holds_its_data_whatever_that_says():
    text = '</script><!--<u>"\ud800'
    parsed = Parsed(page(Update("off", state=snapshot(text))))
    assert [tag for tag, _ in parsed.tags].count("script") == 2
    assert "u" not in dict(parsed.tags)
    [data] = [json.loads(text) for text in parsed.texts if text.startswith('{"status"')]
    assert data["state"]["findings"][0]["message"] == text


def test_unknown_is_not_zero():
    assert "unknown available" in cards.gauges(snapshot())
    assert tables.variables(snapshot()).text.endswith("unknown")


def test_a_long_history_keeps_its_peak_in_table_and_picture():
    state = snapshot(cells=tuple(cell(n, 9 * 10**9 if n == 7 else 10**8) for n in range(1, 1001)))
    text = tables.cells(state).text
    assert all(part in text for part in ("[7]", "9 GB", "[1000]", "940 quieter cells"))
    image = dict(Parsed(picture(state).html).tags)["img"]
    labels = set(ElementTree.fromstring(base64.b64decode(image["src"].partition(",")[2])).itertext())
    assert {"[7]", "9 GB", "[1000]"} <= labels


def test_a_failed_write_keeps_the_older_report(tmp_path, monkeypatch):
    report = tmp_path / "memory.json"
    report.write_text("older")
    monkeypatch.setattr(files, "open", lambda *_, **__: io.FileIO("/dev/full", "w"), raising=False)
    with pytest.raises(Refusal, match="No space left"):
        files.write_report(report, snapshot(), [])
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("memory.json", "older")]

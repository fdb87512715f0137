import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jupyter_memwatch.codec import dumps, from_plain, to_plain
from jupyter_memwatch.messages import Request, Update
from jupyter_memwatch.model import Snapshot, Span

SAMPLES = Path(__file__).parent / "samples"


def public(plain, stored):
    """Without the private keys, and those added since `stored` was written."""
    if isinstance(plain, dict):
        return {key: public(plain[key], value) for key, value in stored.items() if key != "_view"}
    return [public(*pair) for pair in zip(plain, stored, strict=True)] if isinstance(plain, list) else plain


@settings(max_examples=30)
@given(st.from_type(Update))
def test_records_survive_json(update):
    text = dumps(update)
    assert dumps(from_plain(Update, json.loads(text))) == text


@pytest.mark.parametrize("name", ["report-format-1.json", "report-format-1-with-peaks.json"])
def test_a_format_1_report_opens_whole(name):
    stored = json.loads((SAMPLES / name).read_text())
    assert all(stored[part] for part in ("cells", "variables", "findings"))
    assert public(to_plain(from_plain(Snapshot, stored)), stored) == public(stored, stored)


def test_unknown_keys_are_ignored():
    assert from_plain(Span, {"start": 1, "end": 2, "peak": 3, "later": []}) == Span(1, 2, 3)


@pytest.mark.parametrize("plain", [None, [], {}, {"op": "eval"}, {"op": "fix", "target": 1}, {"op": ["fix"]}])
def test_another_shape_is_a_value_error(plain):
    with pytest.raises(ValueError, match=r"expected|missing"):
        from_plain(Request, plain)

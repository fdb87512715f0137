"""All that a run showed, as lines and pictures, without what can't be the same twice."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jupyter_memwatch.runner.clocks import MASK, Clocks

_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x08")
_ADDRESS = re.compile(r"(?<= at )0x[0-9a-fA-F]{6,}")
# A warning quotes its line, which an edit moves or changes.
_WARNING = re.compile(
    r"^\S*ipykernel_\d+[/\\]\d+\.py:\d+: (\w+: .*\n(?:\S.*\n|\n)*)(?:  \S.*\n)?", re.MULTILINE
)
_LOG_PREFIX = re.compile(r"^([IWEF])\d{4} [\d:.]+ +\d+ ", re.MULTILINE)  # glog's, with a time and a thread
# TensorFlow's and LightGBM's notes on their own workings, which depend on how they are fed or on timing.
_NATIVE_NOTE = re.compile(
    r"^(I\d{4} |[-\d :.]+: I ).*\.cc:\d+\] .*|^WARNING: All log messages before absl.*"
    r"|^.*(Auto-choosing \w+-wise multi-threading|can set `force_\w+_wise=true`).*",
    re.MULTILINE,
)
_ELEMENT_ID = re.compile(
    r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}|(?<=T_)[0-9a-f]{5}|(?<=[\"#][pm])[0-9a-f]{10}"
)
_PLACEHOLDER = re.compile(r"(<[^\n]*>)?")
_PROGRESS_BAR = re.compile(r"(Int|Float)Progress\(")  # DuckDB shows one only if a query is slow
_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_OUR_CARD = '<div class="tex2jax_ignore mathjax_ignore">'


class Line(NamedTuple):
    cell: int
    text: str


@dataclass
class Outputs:
    """Each list runs through the whole notebook, since a rewrite may split or join cells."""

    shown: list[Line] = field(default_factory=list)
    second_forms: list[Line] = field(default_factory=list)  # such as the HTML of what has plain text too
    stderr: list[Line] = field(default_factory=list)  # apart, since its order with the rest is chance
    pictures: list[tuple[int, bytes]] = field(default_factory=list)

    @classmethod
    def of(cls, cells: Iterable[Iterable[Mapping[str, Any]]], clocks: Clocks) -> Outputs:
        """Read each cell's outputs in nbformat."""
        found = cls()
        for cell, outputs in enumerate(cells):
            shown, second_forms, stderr = list[str](), list[str](), list[str]()
            for output in outputs:
                if output["output_type"] == "stream":
                    (stderr if output["name"] == "stderr" else shown).append(output["text"])
                elif output["output_type"] == "error":
                    shown.append(f"\n{output['ename']}: {output['evalue']}\n")
                elif _OUR_CARD not in output["data"].get("text/html", ""):
                    for text, is_second_form in _texts(output["data"]):
                        (second_forms if is_second_form else shown).append(f"\n{text}\n")
                    pictures = (output["data"][kind] for kind in _PICTURES if kind in output["data"])
                    found.pictures += ((cell, base64.b64decode(picture)) for picture in pictures)
            found.shown += _lines("".join(shown), cell, clocks)
            found.second_forms += _lines("".join(second_forms), cell, clocks)
            found.stderr += _lines(_WARNING.sub(r"\1", "".join(stderr)), cell, clocks)
        return found

    def before(self, cell: int) -> Outputs:
        return Outputs(*([one for one in part if one[0] < cell] for part in vars(self).values()))


def _texts(data: Mapping[str, Any]) -> Iterator[tuple[str, bool]]:
    """Yield each form's text, and whether it only adds to a plain text that says something."""
    if any("widget" in kind for kind in data):
        if not _PROGRESS_BAR.match(data.get("text/plain", "")):
            yield "A widget", False
        return
    has_plain_text = not _PLACEHOLDER.fullmatch(data.get("text/plain", ""))
    for kind in sorted(data.keys() - set(_PICTURES)):
        text = data[kind] if isinstance(data[kind], str) else json.dumps(data[kind], indent=0, sort_keys=True)
        yield (text, False) if kind == "text/plain" else (_ELEMENT_ID.sub(MASK, text), has_plain_text)


def _lines(text: str, cell: int, clocks: Clocks) -> Iterator[Line]:
    text = _ADDRESS.sub(MASK, _COLOURS.sub("", text))
    text = _LOG_PREFIX.sub(r"\1 ", _NATIVE_NOTE.sub("", text))
    for line in text.split("\n"):
        if last_drawn := line.rstrip().rpartition("\r")[2]:
            yield Line(cell, clocks.masked(last_drawn, cell))

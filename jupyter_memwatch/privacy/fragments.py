"""Finds known pieces of source in any text that quotes them, whole or cut short."""

from __future__ import annotations

import bisect
import re
from collections.abc import Callable
from typing import NamedTuple

# Where quoted source can start: at a quote, a key, a comment or a command, or with a line or a clause.
_START = re.compile(r"""['"\[#!%}]|(?:^[-+]? *|(?<=: ))(?=\S)""", re.MULTILINE)
_CUT = re.compile(r"""\s?…|\.?$|\.\s""", re.MULTILINE)
_PROBE = 256
_SHORTEST = 4


class Fragment(NamedTuple):
    masked: str
    content: str
    is_key: bool = False


class Fragments:
    def __init__(self) -> None:
        self._by_text: dict[str, Fragment] = {}
        self._sorted: list[str] = []

    def __len__(self) -> int:
        return len(self._sorted)

    def add(self, text: str, fragment: Fragment) -> None:
        if len(text) >= _SHORTEST and text not in self._by_text and text != fragment.masked:
            self._by_text[text] = fragment
            bisect.insort(self._sorted, text)

    def replace_in(self, text: str, is_a_name: Callable[[Fragment], bool]) -> str:
        kept, done = [], 0
        for start in _START.finditer(text) if self._sorted else ():
            at = start.start() if start[0] in tuple("'\"[#!%}") else start.end()
            if at >= done and (found := self._match(text, at)) and not is_a_name(found[1]):
                kept += [text[done:at], found[1].masked]
                done = found[0]
        return "".join(kept) + text[done:]

    def _match(self, text: str, at: int) -> tuple[int, Fragment] | None:
        """Return the end of the longest fragment that stands at `at`."""
        probe = text[at : at + _PROBE]
        place = bisect.bisect(self._sorted, probe)
        near = self._sorted[max(place - 1, 0) : bisect.bisect(self._sorted, probe + "\U0010ffff") + 1]
        length, nearest = max((_shared_length(one, text, at), one) for one in near)
        for end in range(at + length, at + _SHORTEST - 1, -1):
            whole = self._by_text.get(text[at:end]) if end - at <= _PROBE or end == at + length else None
            if whole and not (text[end - 1].isalnum() and text[end : end + 1].isalnum()):
                return end, whole
            # The sign of a cut can itself match by chance.
            if end >= at + length - 2 and _CUT.match(text, end) and (end - at > 5 or not text[at].isalnum()):
                return end, self._by_text[nearest]
        return None


def _shared_length(fragment: str, text: str, at: int) -> int:
    if text.startswith(fragment, at):
        return len(fragment)
    pairs = enumerate(zip(fragment, text[at : at + len(fragment)], strict=False))
    return next((index for index, (one, other) in pairs if one != other), len(text) - at)

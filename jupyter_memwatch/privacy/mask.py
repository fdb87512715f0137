"""Learns what the user's source and data hold, and takes it out of text and records."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Iterator
from typing import Any, TypeVar, get_args

from jupyter_memwatch.codec import field_types
from jupyter_memwatch.privacy.fragments import Fragment, Fragments
from jupyter_memwatch.privacy.parts import Part, parts_of
from jupyter_memwatch.privacy.shapes import HIDDEN, identifies_someone, is_harmless, is_odd, is_plain, pieces

Record = TypeVar("Record")

_SOURCE_FIELDS = {"source", "title", "peak_source", "line_source"}
_OUR_FIELDS = {
    "cell_id",
    "token",
    "journal",
    "cursor",
    "uuid",
    "memory",
    "notebook",
    "file",
    "kind",
    "framework",
}
_MAX_REMEMBERED = 2000  # masked texts

_EMAIL = r"[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+"
_ALWAYS = re.compile(rf"""(?<=://)[^\s/@'"]+(?=@)|(?<=['"]){_EMAIL}(?=['"])""")
_IN_USERS_TEXT = re.compile(
    rf"""(\w://)[^\s'"]{{1,300}}(?=@)|(\w://[^\s?#]{{0,300}}[?#])[^\s'"]+|(){_EMAIL}"""
    r"""|((?:pass(?:word|wd|phrase)?|pwd|secret|token|api.?key)['"]?(?:\s*[=:]\s*|\s+is\s+)['"]?"""
    r"""|(?:bearer|basic|password)\s+['"]?)[^\s'"]{4,}""",
    re.IGNORECASE,
)
_WORD = re.compile(r"[^\W_]+")
_RUN = re.compile(r"…?[\w+-]+…?")
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "\n": "", "\\": "\\", "'": "'", '"': '"'}
_KEY = re.compile(r"""\[(b?'(?:[^'\\]|\\.)*'|b?"[^"]*"|-?[\d.]+|\([^\]]*\))\]""")


class Mask:
    """Any thread may use it."""

    def __init__(self, *, knows_keys: bool = True) -> None:
        """Without `knows_keys`, as for an old journal, whatever looks like a key or a literal is one."""
        self._knows_keys = knows_keys
        self._fragments = Fragments()
        self._names: set[str] = set()  # the literals that were used as names
        self._words: set[str] = set()  # identifiers, and the pieces of those names
        self._secrets: set[str] = set()
        self._odd_words: set[str] = set()  # of the secrets; these go wherever they turn up
        self._labels: dict[str, frozenset[str]] = {}  # private labels of columns, by their longest piece
        self._examples: dict[str, frozenset[str]] = {}  # words that quote the data, likewise
        self._learned: set[int] = set()
        self._masked: dict[str, str] = {}

    def learn(self, source: str) -> None:
        """Read a cell or a file, before any of it is quoted."""
        if hash(source) not in self._learned:
            before = self._knowledge()
            for part in parts_of(source):
                self._add(part)
            self._learned.add(hash(source))
            if self._knowledge() != before:
                self._masked = {}

    def learn_key(self, written: str) -> None:
        """Note the repr of a dictionary's key. It is shown only if the source has it as a name."""
        content = written.removeprefix("b").strip("'\"")
        if not is_harmless(content):
            known = len(self._fragments)
            self._fragments.add(f"[{written}]", Fragment(f"[{HIDDEN}]", content, is_key=True))
            if len(self._fragments) > known:
                self._masked = {}

    def learn_label(self, label: str) -> None:
        """Note a column's label. It is shown unless it looks like a value from the data."""
        if identifies_someone(label):
            piece = max(pieces(label), key=len)
            if label not in (known := self._labels.get(piece, frozenset())):
                self._labels[piece], self._masked = known | {label}, {}

    def learn_example(self, words: str) -> None:
        """Note words of ours that quote a value from the data. They are shown, but left out of records."""
        piece = max(pieces(words), key=len)
        self._examples[piece] = self._examples.get(piece, frozenset()) | {words}

    def hide(self, text: str) -> str:
        """Mask a text of ours, which may quote source and keys."""
        remembered = self._masked
        if (masked := remembered.get(text)) is None:
            masked = _ALWAYS.sub(HIDDEN, self._fragments.replace_in(text, self._is_a_name))
            for piece in pieces(masked) if self._labels else ():
                for label in self._labels.get(piece, ()):
                    masked = masked.replace(label, HIDDEN)
            if not self._odd_words.isdisjoint(pieces(masked)):
                masked = _WORD.sub(lambda word: HIDDEN if self._is_secret_word(word[0]) else word[0], masked)
            if len(remembered) > _MAX_REMEMBERED:
                remembered.clear()
            remembered[text] = masked
        return masked

    def hide_users_text(self, text: str) -> str:
        """Mask what the user's code printed or raised. A credential in it need not come from the source."""
        text = self.hide(text)
        for secret in sorted(self._secrets - self._names, key=len, reverse=True):
            if secret in text:
                text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", HIDDEN, text)
        text = _IN_USERS_TEXT.sub(lambda found: found[found.lastindex or 0] + HIDDEN, text)
        return _RUN.sub(lambda run: run[0] if self._is_plain_run(run[0]) else HIDDEN, text)

    def hide_record(self, record: Record) -> Record:
        """Return a record, or a tuple of them, with every text masked."""
        texts = dict.fromkeys(_texts(record))
        for field, text in texts:
            if field in _SOURCE_FIELDS:  # it may come from a file, or from a cell that we never saw
                self.learn(self.hide(text))
        for field, text in () if self._knows_keys else texts:
            if field not in _SOURCE_FIELDS:
                self._suspect(text)
        if all(self._stored(text) == text for _, text in texts):
            return record
        masked: Record = self._rebuilt(record)
        return masked

    def _knowledge(self) -> tuple[int, ...]:
        """Count what can change a mask. A new identifier alone may show a key late, which does no harm."""
        return len(self._fragments), len(self._names), len(self._odd_words)

    def _stored(self, text: str) -> str:
        for piece in pieces(text) if self._examples else ():
            for words in self._examples.get(piece, ()):
                text = text.replace(words, "")
        return self.hide(text)

    def _add(self, part: Part) -> None:
        if part.kind in ("code", "name"):
            self._names.add(part.content)
            self._words.update(pieces(part.content) if part.content else [part.typed])
            return
        if part.content in ("", HIDDEN):
            return
        for typed, masked in _as_quoted(part):
            self._fragments.add(typed, Fragment(masked, part.content))
        self._odd_words.update(one for one in pieces(part.content) if len(one) >= 8 and is_odd(one))
        if part.kind == "secret":
            # What follows a label or a scheme, as in user:password and Bearer token.
            values = re.findall(r"""(?:[:=]\s*['"]?|^\S+ (?=\S+$)|^-\w)([^\s:=@/&;,'"]+)""", part.content)
            self._secrets.update(one for one in (part.content.strip("'\""), *values) if not is_harmless(one))

    def _suspect(self, text: str) -> None:
        for key in _KEY.findall(text):
            self.learn_key(key)
        for part in parts_of(self.hide(text)):
            if part.kind in ("secret", "message"):
                self._add(part)
                self._masked = {}

    def _is_a_name(self, fragment: Fragment) -> bool:
        return fragment.content in self._names or (fragment.is_key and fragment.content in self._words)

    def _is_secret_word(self, word: str) -> bool:
        return word in self._odd_words and word not in self._words

    def _is_plain_run(self, run: str) -> bool:
        word = run.strip("…")
        if word != run and word.isalpha() and len(word) > 3 and any(word in one for one in self._secrets):
            return False
        return word in self._words or all(one in self._words or is_plain(one) for one in pieces(word))

    def _rebuilt(self, value: Any) -> Any:
        if type(value) is str:
            return self._stored(value)
        if type(value) is tuple:
            return tuple(map(self._rebuilt, value))
        old = ((name, getattr(value, name)) for name in _text_fields(value.__class__))
        fields = {name: new for name, one in old if one and (new := self._rebuilt(one)) != one}
        if "id" in fields:  # two that differ only in a key must stay apart
            fields["id"] += f":{hash(value.id) % 2**16:x}"
        return dataclasses.replace(value, **fields) if fields else value


def _as_quoted(part: Part) -> Iterator[tuple[str, str]]:
    """Yield each form in which a part can be quoted, with its mask."""
    yield part.typed, part.masked
    if "\n" in part.typed:
        first, *rest = lines = [line.strip() for line in part.typed.split("\n")]
        yield " ".join(lines), part.masked
        yield from ((line, HIDDEN) for line in rest if not is_harmless(line))
        if not is_harmless(first):
            yield first, part.masked.partition("\n")[0]
    if part.typed[0] in "'\"":  # code that we rewrite has each literal as Python prints it
        yield repr(part.content), part.masked
        yield f"'{part.content}'", part.masked
        yield repr(_ESCAPE.sub(lambda sign: _ESCAPED.get(sign[1], sign[0]), part.content)), part.masked


def _texts(value: Any, field: str = "") -> Iterator[tuple[str, str]]:
    if type(value) is str:
        yield field, value
    elif type(value) is tuple:
        for item in value:
            yield from _texts(item, field)
    else:
        for name in _text_fields(value.__class__):
            if type(inside := getattr(value, name)) is str:
                yield name, inside
            elif inside:
                yield from _texts(inside, name)


@functools.cache
def _text_fields(kind: Any) -> tuple[str, ...]:
    """Return the fields that can hold text, so that a new one is masked unless it is listed as ours."""
    hints = field_types(kind) if hasattr(kind, "__dataclass_fields__") else {}
    return tuple(name for name, hint in hints.items() if name not in _OUR_FIELDS and _has_text(hint))


def _has_text(hint: Any) -> bool:
    if hasattr(hint, "__dataclass_fields__"):
        return any(map(_has_text, field_types(hint).values()))
    return hint is str or any(map(_has_text, get_args(hint)))

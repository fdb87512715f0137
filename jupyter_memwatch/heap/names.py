"""NAME, as typed after a command: a variable, or a path into one. It is parsed and never evaluated."""

from __future__ import annotations

import ast
import keyword
import unicodedata
from dataclasses import dataclass

from jupyter_memwatch import privacy
from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.source.parse import parse

MAX_NAME_LENGTH = 500
MAX_KEY_LENGTH = 200

_EXAMPLES = "Write a variable or a path into one, like X, data.train, splits['train set'] or parts[3]."


@dataclass(frozen=True)
class Step:
    key: object
    is_attribute: bool

    def __str__(self) -> str:
        return f".{self.key}" if self.is_attribute else f"[{self.key!r}]"


@dataclass(frozen=True)
class Name:
    variable: str
    steps: tuple[Step, ...] = ()

    def __str__(self) -> str:
        return self.variable + "".join(map(str, self.steps))

    def is_inside(self, outer: Name) -> bool:
        return self != outer and Name(self.variable, self.steps[: len(outer.steps)]) == outer


def parse_name(text: str) -> Name:
    if len(text) > MAX_NAME_LENGTH:
        raise Refusal(f"A name has at most {MAX_NAME_LENGTH} characters. {_EXAMPLES}")
    try:
        match parse(text):
            case ast.Module(body=[ast.Expr(value=path)]):
                return _from_tree(path)
    except (ValueError, TypeError):  # a key that is no constant
        pass
    raise Refusal(f"{text!r} is not a name. {_EXAMPLES}")


def _from_tree(tree: ast.expr) -> Name:
    steps = []
    while not isinstance(tree, ast.Name):
        if isinstance(tree, ast.Attribute):
            steps.append(Step(tree.attr, is_attribute=True))
        elif isinstance(tree, ast.Subscript) and is_plain_key(key := ast.literal_eval(tree.slice)):
            steps.append(Step(key, is_attribute=False))
        else:
            raise ValueError("not a path")
        tree = tree.value
    return Name(tree.id, tuple(reversed(steps)))


def is_plain_key(key: object, depth: int = 0) -> bool:
    """Tell whether this key can be written in a NAME, which also means that its `repr` is Python's own."""
    if type(key) is tuple:
        return depth < 2 and len(key) <= 8 and all(is_plain_key(part, depth + 1) for part in key)
    if type(key) is str or type(key) is bytes:
        return len(key) <= MAX_KEY_LENGTH
    if type(key) is int or type(key) is float:
        return abs(key) < 1e30
    return key is None or type(key) is bool


def label_code(label: object) -> str:
    """Write a column's label as Python, and tell the mask about it. The label must be a plain key."""
    for part in label if type(label) is tuple else (label,):
        privacy.learn_label(str(part))
    return repr(label)


def is_identifier(key: object) -> bool:
    """Tell whether typing this key as a variable or attribute would mean this key."""
    is_word = type(key) is str and len(key) <= MAX_KEY_LENGTH and key.isidentifier()
    return is_word and not keyword.iskeyword(str(key)) and unicodedata.is_normalized("NFKC", str(key))

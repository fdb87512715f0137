"""The rest of the line after a command: names and options.

`shlex` and IPython's `arg_split` would both mangle `splits['train set']`.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass, field

from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.heap.names import Name, parse_name

MAX_LINE_LENGTH = 4000

_QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_PIECE = re.compile(rf"{_QUOTED}|.", re.DOTALL)


@dataclass
class Arguments:
    names: list[Name] = field(default_factory=list)
    force: bool = False
    folder: str | None = None


def parse_arguments(line: str, options: Collection[str] = ()) -> Arguments:
    words, arguments = split_options(line, options)
    arguments.names = list(dict.fromkeys(map(parse_name, words)))
    return arguments


def split_options(line: str, options: Collection[str]) -> tuple[list[str], Arguments]:
    """Return the words that are no options, and the options."""
    if len(line) > MAX_LINE_LENGTH:
        raise Refusal(f"A command has at most {MAX_LINE_LENGTH} characters. Give fewer names at a time.")
    others, arguments, words = [], Arguments(), iter(_words(line))
    for word in words:
        option, equals, value = word.partition("=")
        if not word.startswith("-"):
            others.append(word)
        elif option not in options or (option == "--force" and equals):
            instead = f"Its only option is {' '.join(options)}." if options else "It takes only names."
            raise Refusal(f"{word} is not an option of this command. {instead}")
        elif option == "--force":
            arguments.force = True
        else:
            arguments.folder = unquoted(value if equals else next(words, ""))
            if not arguments.folder or "\0" in arguments.folder:
                raise Refusal("--dir needs a folder, as in --dir /data/scratch.")
    return others, arguments


def _words(line: str) -> list[str]:
    """Split at spaces and commas outside quotes and brackets, up to a comment."""
    words, depth = [""], 0
    for piece in _PIECE.findall(line):
        in_folder = words[-1].startswith("--dir=") or words[-2:-1] == ["--dir"]  # a path may have # or ,
        if piece == "#" and not (in_folder and words[-1]):
            break
        depth += (piece == "[") - (piece == "]")
        if depth > 0 or not (piece.isspace() or (piece == "," and not in_folder)):
            words[-1] += piece
        elif words[-1]:
            words.append("")
    return [word for word in words if word]


def unquoted(word: str) -> str:
    return word[1:-1] if len(word) > 1 and word[0] == word[-1] and word[0] in "'\"" else word

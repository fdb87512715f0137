"""Read a failed allocation out of an exception, without running its methods, which may be the user's."""

from __future__ import annotations

import linecache
import math
import re
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any, Literal, NamedTuple

from jupyter_memwatch.heap import safe
from jupyter_memwatch.text import format_size

MAX_MESSAGE_LENGTH = 64_000  # of a longer message, half of this is read from each end
# "either" is for XLA and TensorFlow errors that name no device.
Where = Literal["ram", "vram", "either", "unified", "shm", "pinned"]
# A limit that is reached with memory still free: Metal's on one buffer, or Windows's on all that is promised.
OtherLimit = Literal["buffer", "commit"]
_NUMBER = r"\d[\d,]{0,30}(?:\.\d{0,6})?"


SIZE = rf"{_NUMBER} ?(?:[KMGTPE]i?B|bytes|B)"
ASKED, SHAPE, DTYPE = rf"(?P<size>{SIZE})", r"(?P<shape>[\d, ]{0,400})", r" type (?P<dtype>\w{0,20})"
_C_TYPES = {"double": "float64", "float": "float32", "half": "float16"}
_MAX_CHAIN = 8
_COMMIT_LIMIT = 1455  # Windows's error number; its text is in the user's language


class ErrorForm(NamedTuple):
    pattern: str  # its groups named size, shape and dtype are read
    where: Where
    whole_input: bool = False
    too_big: bool = False
    limit: OtherLimit | None = None


@dataclass(frozen=True)
class Shortage:
    where: Where
    library: str
    size: int | None = None  # what was asked for
    shape: tuple[int, ...] | None = None
    dtype: str | None = None
    gpu: int | None = None
    total: int | None = None  # this and the next two are as the message gives them
    free: int | None = None
    cached: int | None = None  # reserved by torch, and unused
    allowed: int | None = None  # torch's own cap
    op: str | None = None
    whole_input: bool = False  # a whole array was on its way to the GPU
    too_big: bool = False  # more than an address can count
    limit: OtherLimit | None = None

    @property
    def request(self) -> str | None:
        """Word what was asked for, as in "400 MB for float64 (50000000,)"."""
        if self.size is None:
            return f"an array of shape {self.shape}" if self.shape else None
        return format_size(self.size) + (f" for {self.dtype or 'shape'} {self.shape}" if self.shape else "")


def find_shortage(error: BaseException, forms: Sequence[tuple[str, ErrorForm]]) -> Shortage | None:
    """Read `error` and its causes. `forms` pairs each with its library's name, and the first match wins."""
    for _ in range(_MAX_CHAIN):
        if found := _shortage(error, forms):
            return replace(found, where="pinned") if _was_pinning(found, error) else found
        # Not __context__: an error in an `except MemoryError` block is a different problem.
        if (error := _field(error, "__cause__")) is None:
            break
    return None


def parse_message(message: str, forms: Sequence[tuple[str, ErrorForm]]) -> Shortage | None:
    """Return what `message` says of a failed allocation, or None if it is about something else."""
    if len(message) > MAX_MESSAGE_LENGTH:
        message = f"{message[: MAX_MESSAGE_LENGTH // 2]}\n{message[-MAX_MESSAGE_LENGTH // 2 :]}"
    for library, form in forms:
        if match := re.search(form.pattern, message):
            found = _with_details(_request(match, form, library), message[match.start() :][:2000])
            if found.where == "either":  # an eager op names its device first
                found = _with_details(found, message[max(0, match.start() - 300) :][:2000])
            return found
    return None


def shape_bytes(shape: tuple[int, ...], dtype: str | None) -> int | None:
    bits = re.fullmatch(r"(?:b?float|u?int|complex)(\d{1,3})", dtype or "", re.ASCII)
    if not bits and dtype != "bool":
        return None
    width = int(bits[1]) // 8 if bits else 1
    return min(math.prod(shape) * width, 2**80)


def _request(match: re.Match[str], form: ErrorForm, library: str) -> Shortage:
    fields = match.groupdict()
    dtype = _C_TYPES.get(fields.get("dtype") or "", fields.get("dtype") or None)
    shape = None if fields.get("shape") is None else tuple(map(int, re.findall(r"\d+", fields["shape"])))
    exact = None if shape is None else shape_bytes(shape, dtype)
    size = _bytes(fields.get("size")) if exact is None else exact
    asked = Shortage(form.where, library, size, shape, dtype)
    return replace(asked, whole_input=form.whole_input, too_big=form.too_big, limit=form.limit)


def _with_details(shortage: Shortage, text: str) -> Shortage:
    def find(*patterns: str) -> str | None:
        return next((match[1] for pattern in patterns if (match := re.search(pattern, text))), None)

    where, gpu = shortage.where, find(r"\bGPU[ :_](\d{1,3})(?!\d)", r"device ordinal (\d{1,3})")
    if where == "either":
        if find(r"(device:CPU|allocator \w{0,20}(?:cpu|host))"):
            where = "ram"
        elif gpu:
            where = "vram"
    cached = _bytes(find(rf"({SIZE}) is reserved by PyTorch but unallocated", rf"({SIZE}) cached"))
    reserved = _bytes(find(rf"({SIZE}) reserved in total"))
    if reserved is not None:
        cached = max(0, reserved - (_bytes(find(rf"({SIZE}) already allocated")) or 0))
    capacity = rf"total capaci?ty of ({SIZE})", rf"({SIZE}) total capacity"
    total = _bytes(find(*capacity, rf"(?:max allowed|limit set to): ({SIZE})"))
    free = _bytes(find(rf"({SIZE}) (?:is )?free"))
    if total and (taken := re.findall(rf"(?:MPS allocated|other allocations): ({SIZE})", text)):
        free = max(0, total - sum(_bytes(size) or 0 for size in taken))
    index, op = int(gpu) if gpu and where == "vram" else None, find(r"\[Op:(\w{1,80})\]")
    shortage = replace(shortage, allowed=_bytes(find(rf"({SIZE}) allowed;")))
    return replace(shortage, where=where, gpu=index, total=total, free=free, cached=cached, op=op)


def _was_pinning(shortage: Shortage, error: BaseException) -> bool:
    """CUDA has one error for the device's memory and for pinned RAM. Only the first comes with a size."""
    if shortage.where != "vram" or shortage.size is not None:
        return False
    lines = [linecache.getline(frame.f_code.co_filename, line) for frame, line in trace_of(error)[-1:]]
    texts = [one[:MAX_MESSAGE_LENGTH] for one in _field(error, "args")[:1] if type(one) is str]
    return any(re.search(r"pin_memory(?! *= *False)|pin memory thread", text) for text in lines + texts)


def _bytes(text: str | None) -> int | None:
    """Parse a size. These libraries all count in powers of two, even where they write GB."""
    match = re.match(rf"({_NUMBER}) ?([KMGTPE]?)", text or "")
    if not match:
        return None
    return int(float(match[1].replace(",", "")) * 1024 ** " KMGTPE".index(match[2] or " "))


def trace_of(error: BaseException) -> list[tuple[FrameType, int]]:
    """Return each frame and its line, outermost first."""
    return list(traceback.walk_tb(_field(error, "__traceback__")))


def _field(error: BaseException, name: str) -> Any:
    return vars(BaseException)[name].__get__(error)


def _shortage(error: BaseException, forms: Sequence[tuple[str, ErrorForm]]) -> Shortage | None:
    classes = set(map(safe.class_name, safe.bases(type(error))))
    attributes, arguments = _field(error, "__dict__"), _field(error, "args")
    if safe.package_of(type(error)) == "numpy" and type(attributes.get("shape")) is tuple:
        # numpy only writes its message when asked.
        shape, dtype = attributes["shape"], attributes["dtype"]
        size = shape_bytes(shape, "uint8") or 0
        return Shortage("ram", "numpy", size * dtype.itemsize, shape, dtype.name)
    if classes & {"AssertionError", "KeyError", "SyntaxError", "NameError"}:
        return None  # these quote the user's own text
    for text in (attributes.get("_message"), *arguments[:4]):  # TensorFlow keeps it in _message
        if type(text) is str and (found := parse_message(text, forms)):
            return found
    if "OSError" in classes and [code for code in arguments[3:4] if type(code) is int] == [_COMMIT_LIMIT]:
        return Shortage("ram", "python", limit="commit")
    if "MemoryError" in classes:
        return Shortage("ram", "python")
    return Shortage("vram", "torch") if "OutOfMemoryError" in classes else None

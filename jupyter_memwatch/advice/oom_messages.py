"""Reads the many ways in which libraries say that memory ran out."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace
from typing import Literal

MAX_MESSAGE_LENGTH = 64_000  # of a longer message, half of this is read from each end

# "either" is for XLA and TensorFlow errors that name no device.
Where = Literal["ram", "vram", "either", "unified", "shm"]

_NUMBER = r"\d[\d,]{0,30}(?:\.\d{0,6})?"
_SIZE = rf"{_NUMBER} ?(?:[KMGTPE]i?B|bytes|B)"
_SHAPE = r"(?P<shape>[\d, ]{0,400})"
_ASKED = rf"(?P<size>{_SIZE})"
_TYPE = r" type (?P<dtype>\w{0,20})"
_C_TYPES = {"double": "float64", "float": "float32", "half": "float16"}

# The first that matches wins: TensorFlow can wrap numpy's words, and torch's advice quotes its own.
_FORMS: tuple[tuple[str, Where, str], ...] = (
    (rf"to allocate (?:{_ASKED} for an )?array with shape \({_SHAPE}\) and data{_TYPE}", "ram", "numpy"),
    (r"array is too big; `arr\.size \* arr\.dtype\.itemsize`", "ram", "numpy"),
    (r"\b(?:m|re)alloc of size (?P<size>\d{1,30}) failed", "ram", "pyarrow"),
    (rf"DefaultCPUAllocator: [^:]{{1,40}}: you tried to allocate {_ASKED}", "ram", "torch"),
    (rf"OOM when allocating tensor with shape ?\[{_SHAPE}\](?: and{_TYPE})?", "either", "tensorflow"),
    (r"Dst tensor is not initialized", "vram", "tensorflow"),
    (r"failed to allocate memory \[Op:|\bfailed to allocate memory\s{1,9}\[\[", "either", "tensorflow"),
    (rf"(?:CUDA|HIP) out of memory\. Tried to allocate {_ASKED}", "vram", "torch"),
    (r"(?:CUDA|HIP) (?:error: )?out of memory", "vram", "torch"),
    (r"DataLoader worker .{0,200}out of shared memory", "shm", "torch"),
    (rf"MPS backend out of memory.{{0,200}}?Tried to allocate {_ASKED}", "unified", "torch"),
    (rf"[Oo]ut of memory (?:to allocate|allocating) {_ASKED} \((?:total|allocated so far)", "vram", "cupy"),
    (rf"Out of memory (?:while trying to allocate|allocating) {_ASKED}", "either", "xla"),
    (rf"Failed to allocate request for {_SIZE} \({_ASKED}\) on device", "vram", "xla"),
)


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
    op: str | None = None
    whole_input: bool = False  # a whole array was on its way to the GPU
    too_big: bool = False  # more than an address can count


def parse(message: str) -> Shortage | None:
    """What `message` says of a failed allocation, or None if it is about something else."""
    if len(message) > MAX_MESSAGE_LENGTH:
        message = f"{message[: MAX_MESSAGE_LENGTH // 2]}\n{message[-MAX_MESSAGE_LENGTH // 2 :]}"
    for pattern, where, library in _FORMS:
        if match := re.search(pattern, message):
            found = _with_details(_request(match, where, library), message[match.start() :][:2000])
            if found.where == "either":  # an eager op names its device first
                found = _with_details(found, message[max(0, match.start() - 300) :][:2000])
            return found
    return None


def array_bytes(shape: tuple[int, ...], dtype: str | None) -> int | None:
    bits = re.fullmatch(r"(?:b?float|u?int|complex)(\d{1,3})", dtype or "", re.ASCII)
    width = 1 if dtype == "bool" else int(bits[1]) // 8 if bits else None
    return None if width is None else min(math.prod(shape) * width, 2**80)


def _request(match: re.Match[str], where: Where, library: str) -> Shortage:
    fields = match.groupdict()
    dtype = _C_TYPES.get(fields.get("dtype") or "", fields.get("dtype") or None)
    shape = None if fields.get("shape") is None else tuple(map(int, re.findall(r"\d+", fields["shape"])))
    exact = None if shape is None else array_bytes(shape, dtype)
    return Shortage(
        where,
        library,
        size=_bytes(fields.get("size")) if exact is None else exact,
        shape=shape,
        dtype=dtype,
        whole_input=match[0].startswith("Dst"),
        too_big=match[0].startswith("array is too big"),
    )


def _with_details(shortage: Shortage, text: str) -> Shortage:
    def find(*patterns: str) -> str | None:
        return next((match[1] for pattern in patterns if (match := re.search(pattern, text))), None)

    where, gpu = shortage.where, find(r"\bGPU[ :_](\d{1,3})(?!\d)", r"device ordinal (\d{1,3})")
    if where == "either":
        on_cpu = find(r"(device:CPU|allocator \w{0,20}(?:cpu|host))")
        where = "ram" if on_cpu else "vram" if gpu else where
    cached = _bytes(find(rf"({_SIZE}) is reserved by PyTorch but unallocated", rf"({_SIZE}) cached"))
    reserved = _bytes(find(rf"({_SIZE}) reserved in total"))
    if reserved is not None:
        cached = max(0, reserved - (_bytes(find(rf"({_SIZE}) already allocated")) or 0))
    return replace(
        shortage,
        where=where,
        gpu=int(gpu) if gpu and where == "vram" else None,
        total=_bytes(
            find(
                rf"total capaci?ty of ({_SIZE})",
                rf"({_SIZE}) total capacity",
                rf"(?:max allowed|limit set to): ({_SIZE})",
            )
        ),
        free=_bytes(find(rf"({_SIZE}) (?:is )?free")),
        cached=cached,
        op=find(r"\[Op:(\w{1,80})\]"),
    )


def _bytes(text: str | None) -> int | None:
    """These libraries all count in powers of two, even where they write GB."""
    match = re.match(rf"({_NUMBER}) ?([KMGTPE]?)", text or "")
    if not match:
        return None
    return int(float(match[1].replace(",", "")) * 1024 ** " KMGTPE".index(match[2] or " "))

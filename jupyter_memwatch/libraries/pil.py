"""Pillow's images. Their pixels are in C, and follow from the mode and the size."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.adapter import Adapter, Buffer
from jupyter_memwatch.libraries.base import Library

_ROW_POINTER = 8


def _pixels(image: Any) -> Any:
    """None for an image that was opened and not yet read, or was closed."""
    candidates = (safe.attribute(image, name) for name in ("_im", "im"))  # renamed in Pillow 11
    return next((core for core in candidates if safe.class_name(type(core)) == "ImagingCore"), None)


def _bytes_per_pixel(mode: str) -> int:
    if mode in ("1", "L", "P"):
        return 1
    return 2 if mode.startswith("I;16") else 4  # RGB is padded to four


class Image(Adapter):
    is_dataset = True

    def references(self, obj: Any) -> list[Any]:
        return []  # only metadata, which would slow the walk of thousands of images

    def buffers(self, obj: Any) -> Iterable[Buffer]:
        if (pixels := _pixels(obj)) is None:
            return
        width, height = pixels.size
        size = height * (width * _bytes_per_pixel(pixels.mode) + _ROW_POINTER)
        is_borrowed = any(safe.attribute(obj, name) == 1 for name in ("_readonly", "readonly"))
        if not is_borrowed:
            yield Buffer(size, key=id(pixels))
        elif safe.attribute(obj, "map") is None:  # a mapped file takes no RAM of its own
            # `fromarray` can look at the array's memory, which may have other holders.
            yield Buffer(size, key=id(pixels), sharers=1, estimated=True)

    def describe(self, obj: Any) -> str:
        pixels = _pixels(obj)
        return "not loaded" if pixels is None else f"{pixels.mode} {pixels.size}"


class Pillow(Library):
    name = "PIL"
    adapters = {"PIL.Image": Image()}

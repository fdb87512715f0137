"""Moves arrays to .npy files, and maps them back."""

from __future__ import annotations

import functools
import itertools
import os
import re
import sys
from pathlib import Path
from typing import Any

from jupyter_memwatch.fixes.change import Change
from jupyter_memwatch.fixes.recast import keep_traits, same_view
from jupyter_memwatch.heap.nodes import Root
from jupyter_memwatch.plans.spill import Spill

_CHUNK = 32 * 2**20


def spill(plans: dict[str, Spill], folder: Path) -> tuple[dict[str, Path], list[Root]]:
    """Returns each name's file, and the hidden references that it dropped. A failure leaves no file."""
    change, files = Change(), dict[str, Path]()
    try:
        for name, plan in plans.items():
            saved = _contiguous(plan.saved.adapter.values(plan.saved.obj))
            files[name] = _create(folder, name)
            _write(files[name], saved)
            mapped = sys.modules["numpy"].load(files[name], mmap_mode="c")
            change.add(plan.rebinding, functools.partial(_mapped_view, saved, mapped))
        change.commit()
    except BaseException:
        for path in () if change.is_committed else files.values():
            path.unlink(missing_ok=True)
        raise
    return files, list(change.dropped)


def _contiguous(array: Any) -> Any:
    """A .npy file is in C or Fortran order, so any other dense array is saved with its axes sorted."""
    if array.flags.forc:
        return array
    return array.transpose(sorted(range(array.ndim), key=lambda axis: -array.strides[axis]))


def _mapped_view(saved: Any, mapped: Any, array: Any) -> Any:
    return keep_traits(array, same_view(array, saved, mapped))


def _create(folder: Path, name: str) -> Path:
    """A new file: never one that is there already."""
    stem = re.sub(r"\W+", "_", name).strip("_")[:48] or "array"
    for number in itertools.count(1):
        path = folder / (f"{stem}.npy" if number == 1 else f"{stem}-{number}.npy")
        try:
            path.touch(exist_ok=False)
        except FileExistsError:
            continue
        return path
    raise AssertionError


def _write(path: Path, array: Any) -> None:
    """Written pages count against a container's limit until they are on disk, so each chunk is flushed."""
    # The map is only for the header: writing through it to a full disk would kill the kernel with SIGBUS.
    open_memmap = sys.modules["numpy"].lib.format.open_memmap
    offset = open_memmap(path, "w+", array.dtype, array.shape, not array.flags.c_contiguous).offset
    data = array.ravel("K").view("uint8")
    with path.open("r+b") as file:
        file.seek(offset)
        for start in range(0, len(data), _CHUNK):
            file.write(data[start : start + _CHUNK])
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "linux":
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

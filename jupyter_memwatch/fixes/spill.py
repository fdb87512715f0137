"""%memwatch spill: moves arrays to disk, and maps them back.

Each is written twice: as a .npy file for the user, and as a file with no name, which is the one mapped.
Saving over a mapped file would change the array, or cut it short and kill the kernel.
"""

from __future__ import annotations

import itertools
import mmap
import re
import shutil
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path, PurePath
from typing import IO, Any, NamedTuple

import psutil

from jupyter_memwatch import privacy
from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.fixes.arguments import Arguments
from jupyter_memwatch.fixes.base import Blocked, Fix, Result, Workspace
from jupyter_memwatch.fixes.change import Change
from jupyter_memwatch.fixes.rebinding import HeldOutside, Rebinding, plan_rebinding
from jupyter_memwatch.fixes.views import check_plain_views, find_parent, same_view
from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.buffers import SharedBuffer
from jupyter_memwatch.heap.nodes import Node, Root
from jupyter_memwatch.heap.prices import Budget, Price
from jupyter_memwatch.heap.scan import HeapScan
from jupyter_memwatch.text import format_size, listing
from jupyter_memwatch.unpatched import os

_IN_RAM = ("tmpfs", "ramfs", "devtmpfs", "hugetlbfs")
_SPARE_DISK = 64 * 2**20  # so that the notebook can still be saved
_HIDDEN_FOLDER = ".memwatch"
_LISTS_FILES = re.compile(
    r"glob\b|\b(?:listdir|scandir|iterdir|walk|list_files|ls|find)\b|\*\.np|_from_directory"
)
_ELSEWHERE = "Choose a folder on a disk with --dir DIR."
_CHUNK = 32 * 2**20
_MAPPED = (
    "np.load reads the file. It is yours to keep, overwrite or delete: the array reads from a second copy, "
    "which goes when it does. Writes to the array stay in RAM. Pages that are read show in RAM again, "
    "but the system can take those back."
)
_CODE = """\
with tempfile.TemporaryFile(dir={folder!r}) as _file:
    {name}.tofile(_file)
    _file.flush()
    {name} = np.ndarray({name}.shape, {name}.dtype, mmap.mmap(_file.fileno(), 0, access=mmap.ACCESS_COPY))"""


class _Plan(NamedTuple):
    buffer: SharedBuffer
    rebinding: Rebinding
    saved: Node  # the array in the file: the one that was named, or else the parent that it is a view of
    is_named: bool  # `saved` is the array that was named


class Spill(Fix):
    name = "spill"
    usage = "NAME ... [--dir DIR]"
    summary = "move arrays to disk, as memory maps"
    options = ("--dir",)

    def price(self, scan: HeapScan, node: Node, buffers: Sequence[SharedBuffer], budget: Budget) -> Price:
        try:
            buffer = _plan(scan, node).buffer
            _check_folder(os.getcwd(), buffer.allocated)
        except HeldOutside:
            return Price()
        except (Blocked, OSError) as error:
            return Price(obstacle=str(error))
        return Price(gain=None if buffer.pool else int(buffer.resident))

    def apply(self, workspace: Workspace, arguments: Arguments) -> Result:
        plans: dict[str, _Plan] = {}
        with workspace.scan(arguments.names, every_array=True) as scan:
            for name in arguments.names:
                try:
                    if (node := workspace.node(scan, name)) is None:
                        raise Blocked(f"it is a {workspace.type_name(name)}, and not a numpy array")
                    plan = _plan(scan, node)
                except Blocked as blocked:
                    cause = f"{name} can't be moved to disk, because {blocked}"
                    raise Refusal(f"{cause}. Nothing was changed.") from None
                if all(plan.buffer is not other.buffer for other in plans.values()):
                    plans[str(name)] = plan
            workspace.keep_promise(sum(plan.buffer.resident for plan in plans.values()))
            try:
                folder = Path(arguments.folder or ".").expanduser().absolute()
                _check_folder(str(folder), sum(plan.buffer.allocated for plan in plans.values()))
            except (Blocked, OSError, RuntimeError) as error:
                raise Refusal(f"Nothing was moved, because {error}. {_ELSEWHERE}") from None
            try:
                files, dropped = _move(workspace, scan, plans, folder)
            except OSError as error:
                raise Refusal.because(f"writing to {folder} failed ({error})", _ELSEWHERE) from None
        named = [name for name, plan in plans.items() if plan.is_named]
        views = (name for name in files if name not in named)
        notes = [f"{files[name].name} holds all of the array that {name} is a view of." for name in views]
        code = [_CODE.format(name=name, folder=str(folder) if arguments.folder else ".") for name in named]
        origin = workspace.lineage.origin(named[0]) if len(named) == 1 else None
        return Result(
            f"Moved {listing(list(map(str, arguments.names)))} to {listing(list(map(str, files.values())))}",
            notes=[*notes, _MAPPED],
            code=["import mmap\nimport tempfile\n\nimport numpy as np\n", *code] if code else [],
            dropped=dropped,
            after_cell=origin.cell_id if origin else None,
        )


def _plan(scan: HeapScan, node: Node) -> _Plan:
    """Plan one array's move, or raise Blocked."""
    if not node.adapter.is_numpy:
        raise Blocked(f"it is a {safe.type_name(node.obj)}, and only numpy arrays can be mapped from a file")
    values = node.adapter.values(node.obj)
    if values.dtype.hasobject or values.dtype.kind == "T":
        raise Blocked("its items are objects, which a memory map can't hold")
    buffers = scan.buffers_under(node)
    if not buffers or buffers[0].resident < buffers[0].allocated / 10:
        raise Blocked("it takes next to no RAM: it is empty, a memory map already, or was never written")
    buffer = buffers[0]
    rebinding = plan_rebinding(scan, buffer, keep_hidden=all(u.adapter is node.adapter for u in buffer.users))
    if rebinding.frames:
        raise Blocked(f"the frame {scan.paths.describe(next(iter(rebinding.frames)))} shares its memory")
    parent = find_parent(buffer)
    check_plain_views(scan, rebinding.arrays, parent)
    is_whole = values.nbytes == parent.adapter.visible_bytes(parent.obj) and values.flags.forc
    return _Plan(buffer, rebinding, node if is_whole else parent, is_whole or node is parent)


def _check_folder(folder: str, size: float) -> None:
    """Raise Blocked unless the folder is on a disk, can be written to, and has room."""
    if not os.access(f"{folder}/.", os.F_OK):
        raise Blocked(f"{folder} is not a folder")
    if (kind := _file_system(os.path.realpath(folder))) in _IN_RAM:
        raise Blocked(f"{folder} is itself in RAM ({kind})")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise Blocked(f"{folder} can't be written to")
    needed = 2 * size + _SPARE_DISK
    if (free := shutil.disk_usage(folder).free) < needed:
        raise Blocked(f"{folder} has {format_size(free)} free, and needs {format_size(needed)}")


@lru_cache(maxsize=8)
def _file_system(folder: str) -> str:
    path = PurePath(folder)
    mounts = [mount for mount in psutil.disk_partitions(all=True) if path.is_relative_to(mount.mountpoint)]
    # Of two mounts on one point, the later is on top.
    return max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype if mounts else ""


def _move(
    workspace: Workspace, scan: HeapScan, plans: dict[str, _Plan], folder: Path
) -> tuple[dict[str, Path], list[Root]]:
    """Return each name's file, and the hidden references that it dropped. A failure leaves no file."""
    change = Change(workspace.namespace, scan, [plan.buffer for plan in plans.values()])
    np, files, hides = sys.modules["numpy"], dict[str, Path](), _may_be_listed(workspace, folder)
    try:
        for name, plan in plans.items():
            saved = _contiguous(plan.saved.adapter.values(plan.saved.obj))
            is_fortran = not saved.flags.c_contiguous
            files[name] = _create(folder, name, hides=hides)
            # This map is only for the header: writing through it to a full disk would kill the kernel.
            offset = np.lib.format.open_memmap(files[name], "w+", saved.dtype, saved.shape, is_fortran).offset
            with files[name].open("r+b") as file:
                file.seek(offset)
                _write(file, saved)
            with tempfile.TemporaryFile(dir=folder) as nameless:
                _write(nameless, saved)
                pages = mmap.mmap(nameless.fileno(), 0, access=mmap.ACCESS_COPY)
            mapped = np.ndarray(saved.shape, saved.dtype, pages, order="F" if is_fortran else "C")
            # A memmap made as a view has no file name, so joblib sends workers its values, edits included.
            change.add(plan.rebinding, partial(same_view, saved, mapped.view(np.memmap)))
        change.commit()
    except BaseException:
        for path in () if change.is_committed else files.values():
            path.unlink(missing_ok=True)
        raise
    return files, list(change.dropped)


def _contiguous(array: Any) -> Any:
    """Sort the axes of a dense array that is in neither C nor Fortran order, as a .npy file needs."""
    if array.flags.forc:
        return array
    return array.transpose(sorted(range(array.ndim), key=lambda axis: -array.strides[axis]))


def _may_be_listed(workspace: Workspace, folder: Path) -> bool:
    """Tell whether a new .npy file could join a data set: the folder has some, or a cell lists files."""
    stems = (path.stem.partition("-")[0] for path in folder.glob("*.npy"))
    has_others = any(stem not in workspace.namespace.variables for stem in stems)  # than earlier spills
    return has_others or any(map(_LISTS_FILES.search, workspace.cells_about("")))


def _create(folder: Path, name: str, *, hides: bool) -> Path:
    """Create an empty file, numbered if need be so that none is overwritten."""
    stem = re.sub(r"\W+", "_", privacy.hide(name)).strip("_")[:48] or "array"
    suffix = ".npy"
    if hides:  # pathlib's globs look inside hidden folders, so the suffix differs too
        folder, suffix = folder / _HIDDEN_FOLDER, ".spilled"
        folder.mkdir(0o700, exist_ok=True)
    path, numbers = folder / f"{stem}{suffix}", itertools.count(2)
    while True:
        with suppress(FileExistsError):
            path.touch(0o600, exist_ok=False)  # the data was as private as the kernel's memory
            return path
        path = folder / f"{stem}-{next(numbers)}{suffix}"


def _write(file: IO[bytes], array: Any) -> None:
    """Flush each chunk, since written pages count against a container's limit until they are on disk."""
    data = array.ravel("K").view("uint8")
    for start in range(0, len(data), _CHUNK):
        file.write(data[start : start + _CHUNK])
        file.flush()
        os.fsync(file.fileno())
        if sys.platform == "linux":
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

"""The shared memory in which a kernel and its workers post their sizes. native/overflow.h has the fields."""

from __future__ import annotations

import ctypes
from typing import ClassVar

MAX_FOLDER_BYTES = 4000


def _figures(names: str) -> list[tuple[str, type[ctypes.c_int64]]]:
    return [(name, ctypes.c_int64) for name in names.split()]


class Member(ctypes.Structure):
    _fields_ = _figures("pid seen_at ram overflow other_files ram_peak overflow_peak need_peak")

    @property
    def maps_overflow(self) -> bool:
        return bool(self.other_files >= 0)


class Family(ctypes.Structure):
    _fields_ = (
        *_figures("signature budget is_rescue refuse_above refused is_disk_full is_stuck member_count"),
        *_figures("kept_free folder_serial"),
        ("folder", ctypes.c_char * 4096),
        ("members", Member * 256),
    )
    current: ClassVar[Family | None] = None  # in a kernel, and in its sampler, once the library has started
    current_id: ClassVar[int | None] = None

    @classmethod
    def attach(cls, family_id: int) -> Family | None:
        shmat = ctypes.CDLL(None).shmat
        shmat.restype = ctypes.c_ssize_t
        if cls.current_id != family_id and (address := shmat(family_id, None, 0)) != -1:
            cls.current, cls.current_id = cls.from_address(address), family_id
        return cls.current

    def living(self) -> list[Member]:
        return [member for member in self.members[: self.member_count] if member.seen_at]


def member_of(pid: int) -> Member | None:
    family = Family.current
    return None if family is None else next((one for one in family.living() if one.pid == pid), None)


def total_overflow() -> int:
    """Return the bytes in overflow files, resident or not, with those of the workers."""
    return 0 if Family.current is None else sum(member.overflow for member in Family.current.living())

"""Reads a function's variables without leaving a trace in its frame.

Before Python 3.13, `frame.f_locals` copies the variables into a dictionary that the frame keeps, so a
later `del` frees nothing. Clearing that dictionary is no cure: `locals()` returns the same one, and a
debugger writes it back into the frame, which would unbind every variable.
"""

from __future__ import annotations

import ctypes
import inspect
import sys
from contextlib import suppress
from types import CellType, CodeType, FrameType
from typing import Any


def read_locals(frame: FrameType, limit: int = 200) -> dict[str, Any]:
    """A new dictionary of the variables that are bound, from the first `limit`. Arguments come first."""
    code = frame.f_code
    found: dict[str, Any] = {}
    if code.co_flags & inspect.CO_OPTIMIZED:  # a cell, a module or a class body has a dictionary instead
        for index, name in enumerate(_slot_names(code)[:limit]):
            with suppress(ValueError, NameError):  # unbound
                found[name] = _read(frame, index, name)
    return found


def _slot_names(code: CodeType) -> tuple[str, ...]:
    cells = code.co_cellvars
    if sys.version_info >= (3, 11):  # an argument that is a cell has one slot, not two
        cells = tuple(name for name in cells if name not in code.co_varnames)
    return code.co_varnames + cells + code.co_freevars


if sys.version_info >= (3, 12):
    _get_variable = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_void_p)(
        ("PyFrame_GetVar", ctypes.pythonapi)
    )

    def _read(frame: FrameType, _index: int, name: str) -> Any:
        return _get_variable(id(frame), id(name))

else:
    # These two releases have no such call, but their frames' layout is final.
    _WORD = ctypes.sizeof(ctypes.c_void_p)
    _SLOTS = ctypes.py_object * 2**16

    class _InterpreterFrame(ctypes.Structure):
        _fields_ = (
            ("pointers", ctypes.c_void_p * 8),
            ("stacktop", ctypes.c_int),
            ("is_entry", ctypes.c_bool),
            ("owner", ctypes.c_char),
            ("slots", _SLOTS),
        )

    _FramePointer = ctypes.POINTER(_InterpreterFrame)

    def _read(frame: FrameType, index: int, name: str) -> Any:
        if sys.version_info >= (3, 11):
            pointer = _FramePointer.from_address(id(frame) + object.__basicsize__ + _WORD)
            # The slots move when the function returns. This line has no call, so no thread runs during it.
            value = pointer[0].slots[index]
        else:
            value = _SLOTS.from_address(id(frame) + FrameType.__basicsize__ - _WORD)[index]
        code = frame.f_code
        if type(value) is CellType and (name in code.co_cellvars or name in code.co_freevars):
            return value.cell_contents
        return value

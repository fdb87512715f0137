"""What a frame's bytecode says about the place where it stands.

Calls into C and operators have no frame of their own. The source would tell as much, but it is missing
under %%time, has no columns on Python 3.10, and can warn when it is parsed.
"""

from __future__ import annotations

import bisect
import dis
import functools
from collections.abc import Iterator
from itertools import pairwise
from types import CodeType
from typing import NamedTuple

CALLS = ("CALL", "CALL_KW", "CALL_FUNCTION", "CALL_FUNCTION_KW", "CALL_FUNCTION_EX", "CALL_METHOD")
NEWEST = "[]"  # in a path of attributes, the item that was added last
_NAME_LOADS = ("LOAD_NAME", "LOAD_GLOBAL", "LOAD_FAST", "LOAD_DEREF", "STORE_FAST_LOAD_FAST")
_NAME_STORES = ("STORE_NAME", "STORE_GLOBAL", "STORE_FAST", "STORE_DEREF")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_FILLING_METHODS = ("append", "appendleft", "extend", "insert", "add", "update", "setdefault")
_NEARBY = 200  # instructions; about twenty lines
_OLD_OPERATORS = {  # Python 3.10 has an instruction for each
    "ADD": "+", "SUBTRACT": "-", "MULTIPLY": "*", "TRUE_DIVIDE": "/", "FLOOR_DIVIDE": "//", "POWER": "**",
    "MATRIX_MULTIPLY": "@", "MODULO": "%", "AND": "&", "OR": "|", "XOR": "^", "SUBSCR": "[]", "SLICE": "[]",
}  # fmt: skip


class Instruction(NamedTuple):
    name: str
    offset: int
    line: int
    effect: int  # on the depth of the stack
    names: tuple[str, ...]  # the variables or the attribute that it mentions
    operator: str | None
    target: int | None  # of a jump


class Filling(NamedTuple):
    """A statement like `parts.append(part)` or `table[key] = row`."""

    container: str
    line: int
    offset: int
    uses: frozenset[str]  # the variables on that line


class KeptResult(NamedTuple):
    maker: Instruction
    path: tuple[str, ...]  # a variable, and any attributes
    inputs: tuple[str, ...]  # the variables that the call may have handed back as they were


@functools.lru_cache(maxsize=32)
def _instructions(code: CodeType, _line_table: object) -> list[Instruction]:
    found = []
    starts = {offset: line for offset, line in dis.findlinestarts(code) if line}
    line = code.co_firstlineno
    for one in dis.get_instructions(code):
        line = starts.get(one.offset, line)
        if one.opname in ("EXTENDED_ARG", "NOP", "NOT_TAKEN"):
            continue
        names = one.argval if type(one.argval) is tuple else (one.argval,)
        is_named = one.opcode in dis.hasname or one.opcode in dis.haslocal or one.opcode in dis.hasfree
        is_jump = one.opcode in dis.hasjrel or one.opcode in dis.hasjabs
        effect, target = dis.stack_effect(one.opcode, one.arg, jump=False), one.argval if is_jump else None
        names = names if is_named else ()
        found.append(Instruction(one.opname, one.offset, line, effect, names, _operator(one), target))
    return found


def instructions(code: CodeType) -> list[Instruction]:
    # Code objects compare equal even if their lines differ.
    return _instructions(code, code.co_linetable)


def _operator(one: dis.Instruction) -> str | None:
    if one.opname in ("BINARY_OP", "COMPARE_OP"):
        return one.argrepr.removeprefix("bool(").removesuffix(")")
    kind, _, operation = one.opname.partition("_")
    if kind in ("BINARY", "INPLACE") and operation in _OLD_OPERATORS:
        return _OLD_OPERATORS[operation] + ("=" if kind == "INPLACE" else "")
    return None


def _up_to(code: CodeType, offset: int) -> list[Instruction]:
    """Ends with the instruction at `offset`."""
    listed = instructions(code)
    end = max(1, bisect.bisect_right(listed, offset, key=lambda one: one.offset))
    if listed[end - 1].name == "PRECALL":  # Python 3.11 makes some calls from here
        end += 1
    return listed[:end]


def instruction_at(code: CodeType, offset: int) -> Instruction:
    return _up_to(code, offset)[-1]


def entry_offset(code: CodeType) -> int:
    """Where a frame stands when it has been called, and has run nothing yet."""
    opcodes = code.co_code[:64:2]
    return 2 * max(0, opcodes.find(dis.opmap["RESUME"])) if "RESUME" in dis.opmap else 0


def callee(code: CodeType, offset: int) -> tuple[str, ...]:
    """("np", "ones") in the call `np.ones(n)`. Empty unless a dotted name is being called."""
    before = _up_to(code, offset)
    if before[-1].name not in CALLS:
        return ()
    expression = _last_expression(before)
    while expression and expression[0].name == "PUSH_NULL":
        del expression[0]
    if not expression or not expression[0].name.startswith(_NAME_LOADS):
        return ()
    path = [expression.pop(0).names[-1]]
    while expression[0].name in _ATTRIBUTE_LOADS:
        path += expression.pop(0).names
    depth = 0
    for one in expression[: -2 if len(expression) > 1 and expression[-2].name == "PRECALL" else -1]:
        depth += one.effect
        if depth < 1:  # it uses the name up, as in `f(x).g()`, so it is no argument
            return ()
    return tuple(path)


def _last_expression(before: list[Instruction]) -> list[Instruction]:
    """The instructions that make the last one's result. None if there is a branch among them."""
    depth = 0
    for index in reversed(range(len(before))):
        one = before[index]
        if one.target is not None:
            break
        depth += 1 if one.name == "STORE_FAST_LOAD_FAST" else one.effect
        if depth >= 1:
            return before[index:]
    return []


def operators_just_run(code: CodeType, offset: int) -> Iterator[tuple[Instruction, str | None]]:
    """Those since the last call, latest first, each with the variable that got its result.

    Threads take turns only after a call and at the end of a loop's body. So an operator that holds the
    GIL is never seen running: the first sight of the frame is some instructions later.
    """
    for following, one in pairwise(reversed(_up_to(code, offset))):
        if one.name in CALLS or one.name == "FOR_ITER":
            return
        if one.operator in ("*", "+", "*=", "+="):
            yield one, following.names[0] if following.name.startswith(_NAME_STORES) else None


def run_between(code: CodeType, start: int, end: int) -> list[Instruction]:
    """List what surely ran from one offset to another, latest first, back to any branch."""
    ran = _up_to(code, end)[len(_up_to(code, start)) - 1 :]
    targets = {one.target for one in instructions(code)}
    joins = [index for index, one in enumerate(ran) if one.offset in targets]
    return ran[max(joins, default=0) :][::-1]


def kept_results(code: CodeType, offset: int) -> list[KeptResult]:
    """List the calls and operators that surely ran before `offset` and kept a result, latest first."""
    return _kept_results(code, code.co_linetable, offset)


@functools.lru_cache(maxsize=64)
def _kept_results(code: CodeType, _line_table: object, offset: int) -> list[KeptResult]:
    ran, found = run_between(code, 0, offset)[1:_NEARBY], []
    for index, maker in enumerate(ran):
        is_maker = maker.name in CALLS or maker.operator not in (None, "[]")
        if is_maker and (path := _destination(code, ran[:index][::-1])):
            is_new = maker.operator and not maker.operator.endswith("=")
            loads = (
                one for one in ran[index:] if one.line == maker.line and one.name.startswith(_NAME_LOADS)
            )
            inputs = () if is_new else tuple(name for one in loads for name in one.names)
            found.append(KeptResult(maker, path, inputs))
    return found


def _destination(code: CodeType, following: list[Instruction]) -> tuple[str, ...]:
    """Return the path at which these instructions put the value that was made just before them."""
    path: tuple[str, ...] = ()
    for one in following:
        if not path and (stored := _stored_names(one)):
            return stored[:1]
        if not path and one.name in (*CALLS, "PRECALL"):
            *owner, method = callee(code, one.offset) or ("",)
            return (*owner, NEWEST) if owner and method == "append" else ()
        if path and one.name in ("STORE_ATTR", "STORE_SUBSCR"):
            return (*path, *(one.names or [NEWEST]))
        if not one.name.startswith("LOAD_"):
            break
        if one.name == "LOAD_ATTR" or not path:
            path += one.names[:1]
    return ()


def assignment_line(code: CodeType, offset: int, name: str) -> int | None:
    """The last assignment to `name` before `offset`, or else the last in the loop around it."""
    stores = [one for one in instructions(code) if name in one.names and name in _stored_names(one)]
    earlier = [one for one in stores if one.offset < offset]
    found = earlier or [one for one in stores if one.offset in loop_around(code, offset)]
    return found[-1].line if found else None


def _stored_names(one: Instruction) -> tuple[str, ...]:
    if not one.name.startswith(_NAME_STORES):
        return ()
    return one.names[:1] if one.name == "STORE_FAST_LOAD_FAST" else one.names


def loop_around(code: CodeType, offset: int) -> range:
    """The offsets of the outermost loop around `offset`; empty if there is none."""
    jumps = ((one.target, one.offset) for one in instructions(code) if one.target is not None)
    loops = [range(start, end + 1) for start, end in jumps if start <= offset <= end]
    return max(loops, key=len, default=range(0))


def fillings(code: CodeType, offsets: range) -> Iterator[Filling]:
    """The statements among these offsets that put something into a variable."""
    listed = [one for one in instructions(code) if one.offset in offsets]
    for one in listed:
        if one.name == "STORE_SUBSCR" or (one.name in _ATTRIBUTE_LOADS and one.names[0] in _FILLING_METHODS):
            loads = [each for each in listed if each.line == one.line and each.name.startswith(_NAME_LOADS)]
            uses = frozenset(name for each in loads for name in each.names)
            for name in {name for each in loads if each.offset < one.offset for name in each.names}:
                yield Filling(name, one.line, one.offset, uses)

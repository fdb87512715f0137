"""Follows the axes of recorded data through an expression, as numpy would.

Each axis of a result knows which operands to slice to get a part of it. That is all that working in blocks,
or making only the rows that are used, needs to know.
"""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

from jupyter_memwatch.model import Value
from jupyter_memwatch.peaks.steps import ARRAY
from jupyter_memwatch.source.names import all_nodes, argument, called_name, keyword, receiver, words

MANY_ROWS = 100  # fewer are not worth cutting, and can agree with another length by chance

_EACH_VALUE = words("""
    abs absolute add angle arccos arcsin arctan arctan2 array asarray astype ceil clip conj copy cos cosh
    deg2rad degrees divide exp expit expm1 float floor hypot imag isclose isfinite isnan log log10 log1p log2
    logical_and logical_not logical_or maximum minimum mod multiply nan_to_num numpy pow power rad2deg radians
    real rint round sigmoid sign sin sinh sqrt square subtract tan tanh to_numpy toarray todense values where
""")
_REDUCES = re.compile(
    r"(nan)?(sum|mean|min|max|arg(min|max)|std|var|median|prod)|a(ll|ny|min|max)|norm|count_nonzero|logsumexp"
)
_ALONG_AN_AXIS = {
    "sort": -1,
    "argsort": -1,
    "partition": -1,
    "argpartition": -1,
    "cumsum": None,
    "softmax": None,
}
_PRODUCTS = ("dot", "matmul")
# A block of these could equal the whole on today's data, and be silently wrong on other data.
_ACROSS_ROWS = re.compile(
    r"fit|scal|normali|standard|rank|sort|uniq|dup|dumm|factor|cum|diff|roll|shift|fill|interp|merge|join|group"
    r"|pivot|dropna|_db|cut$|encod|shuffle|sampl",
    re.IGNORECASE,
)
_TAKES_NO_ROWS = re.compile(
    r"print|display|len|range|dict|set|zip|enumerate|(zeros|ones|empty|full)(_like)?|.*rand.*"
)
_ROW_BY_ROW = re.compile(r"predict(_\w+)?|transform|score_samples|decision_function")


class Cut(NamedTuple):
    data: ast.expr  # a name or attribute, or the number of rows that a random draw is asked for
    axis: int
    slot: ast.expr | None = None  # the `:` that the data has on that axis already
    is_paired: bool = False  # its call pairs the data with itself, and then needs the whole too
    is_count: bool = False

    @property
    def name(self) -> str:
        return ast.unparse(self.data)


class Axis(NamedTuple):
    length: int  # 0 if unknown
    cuts: tuple[Cut, ...] = ()  # none if it can only be made whole
    is_sure: bool = True  # that the code runs on a part


Axes = tuple[Axis, ...]


def size_of(axes: Axes) -> int:
    """Count the values, taking an unknown length for one."""
    return math.prod(axis.length or 1 for axis in axes)


def reduced(node: ast.AST, modules: Iterable[str]) -> tuple[ast.expr, int | None] | None:
    """Return what a reduction reduces, and along which axis; None for an axis means all of them."""
    if not isinstance(node, ast.Call) or not _REDUCES.fullmatch(name := called_name(node)):
        return None
    data, rest = _subject(node, modules)
    axis = keyword(node, "axis", "dim") or next(iter(rest[name == "norm" :]), None)
    if (
        data is None
        or any(one.arg not in ("axis", "dim", "dtype", "ord") for one in node.keywords)
        or (axis and _integer(axis) is None)
    ):
        return None
    return data, _integer(axis)


def needs_all_rows(code: ast.AST, modules: Iterable[str]) -> bool:
    """Tell whether code is seen to look across rows, as a maximum, a sort or dropping duplicates does."""
    for node in all_nodes(code):
        reduction, given = reduced(node, modules), getattr(node, "value", None)
        is_passed = isinstance(node, ast.keyword) and _REDUCES.fullmatch(getattr(given, "attr", ""))
        if is_passed or (reduction and not reduction[1]) or _ACROSS_ROWS.search(called_name(node)):
            return True
    return False


def index_parts(index: ast.expr) -> list[ast.expr]:
    return list(index.elts) if isinstance(index, ast.Tuple) and index.elts else [index]


class Tracer:
    def __init__(self, data: Mapping[str, Value], modules: Iterable[str]) -> None:
        """`modules` are the imported names, so that `np.sum(x)` is told from `x.sum()`."""
        self.data, self.modules = dict(data), set(modules)
        self.made: dict[str, Axes] = {}  # by earlier lines; these go before `data`
        self.results: dict[ast.expr, tuple[int, ...]] = {}  # the shapes that calls were seen to return
        self.may_be_row_wise: set[ast.AST | None] = set()  # other calls that are worth a try
        self.whole_only: set[str] = set()  # the notebook's functions that look across rows
        self.pairing: set[str] = set()  # functions whose second argument defaults to the first

    def axes(self, node: ast.expr) -> Axes | None:
        """Return None where the shape is unknown. A name that the record lacks is taken for a number."""
        match node:
            case ast.Name(id=name):
                return self._named(node, name)
            case ast.Constant():
                return ()
            case ast.BinOp(left=left, op=ast.MatMult(), right=right):
                return self._product(left, right)
            case ast.BinOp(left=left, right=right) | ast.Compare(left=left, comparators=[right]):
                return self.broadcast([left, right])
            case ast.UnaryOp(operand=inner):
                return self.axes(inner)
            case ast.Attribute(value=ast.Name()) if ast.unparse(node) in self.data:
                return self._named(node, ast.unparse(node))
            case ast.Attribute(value=inner, attr=name):
                axes = self.axes(inner)
                if name in ("T", "str", "dt") or name in _EACH_VALUE:
                    return axes and (axes[::-1] if name == "T" else axes)
                return () if axes == () or name in ("shape", "size", "ndim") else self._column(inner, axes)
            case ast.Subscript(value=inner, slice=index):
                return self._indexed(inner, index)
            case ast.ListComp(generators=[ast.comprehension(iter=items, ifs=[])]):
                return (_unsure(axes[0]), Axis(0)) if (axes := self.axes(items)) else None
            case ast.Call():
                return self._called(node)
        return None

    def _named(self, node: ast.expr, name: str) -> Axes:
        if (made := self.made.get(name)) is not None:
            return tuple(axis._replace(cuts=(Cut(node, at),)) for at, axis in enumerate(made))
        if (value := self.data.get(name)) is None or name in self.modules:
            return ()
        shape = value.shape or ((value.length,) if value.length and value.type in ("list", "tuple") else ())
        is_array = value.type == ARRAY
        has_columns = is_array or value.type == "torch.Tensor"
        return tuple(
            Axis(length, (Cut(node, at),) if at == 0 or has_columns else (), is_array)
            for at, length in enumerate(shape)
        )

    def _column(self, frame: ast.expr, axes: Axes | None) -> Axes | None:
        is_frame = (
            isinstance(frame, ast.Name) and frame.id in self.data and "Frame" in self.data[frame.id].type
        )
        return axes[:1] if axes and is_frame else None

    def broadcast(self, operands: Sequence[ast.expr]) -> Axes | None:
        known = [axes[::-1] for one in operands if (axes := self.axes(one)) is not None]
        if len(known) < len(operands):
            return None
        result = []
        for column in zip_longest(*known, fillvalue=Axis(1)):
            full = [axis for axis in column if axis.length != 1] or [Axis(1)]
            if len({axis.length for axis in full} - {0}) > 1:
                return None
            cuts = sum((axis.cuts for axis in full), ()) if all(axis.cuts for axis in full) else ()
            result.append(Axis(max(axis.length for axis in full), cuts, all(axis.is_sure for axis in full)))
        return tuple(result[::-1])

    def _product(self, left: ast.expr, right: ast.expr) -> Axes | None:
        rows, columns = self.axes(left), self.axes(right)
        return (*rows[:-1], *columns[1:]) if rows and columns and len(columns) <= 2 else None

    def _indexed(self, inner: ast.expr, index: ast.expr) -> Axes | None:
        if not (axes := self.axes(inner)):
            return axes
        parts = index_parts(index)
        if isinstance(index, ast.Constant) and isinstance(index.value, str):
            return (_unsure(axes[0]),) if self._column(inner, axes) else (_unsure(axes[0]), Axis(0))
        if isinstance(index, ast.List) and self._column(inner, axes):
            return _unsure(axes[0]), Axis(len(index.elts))
        result, left = list[Axis](), list(axes)
        for at, part in enumerate(parts):
            if _adds_an_axis(part):
                result.append(Axis(1))
            elif isinstance(part, ast.Constant) and part.value is Ellipsis:
                skipped = len(left) - sum(not _adds_an_axis(one) for one in parts[at + 1 :])
                result, left = result + left[:skipped], left[skipped:]
            elif not left or (picked := self._picked(left.pop(0), part, inner)) is None:
                return None
            else:
                result += picked
        is_fancy = sum(bool(self.axes(one)) for one in parts if not isinstance(one, ast.Slice)) > 1
        return None if is_fancy else (*result, *left)

    def _picked(self, axis: Axis, index: ast.expr, inner: ast.expr) -> Axes | None:
        if isinstance(index, ast.Slice):
            if index.lower or index.upper or index.step:
                is_head = index.lower is None and index.step is None
                return (Axis(max(0, _integer(index.upper) or 0) if is_head else 0),)
            is_direct = isinstance(inner, ast.Name)
            return (
                axis._replace(cuts=tuple(one._replace(slot=index) for one in axis.cuts))
                if is_direct
                else axis,
            )
        positions = self.data.get(index.id) if isinstance(index, ast.Name) else None
        axes = self.axes(index)
        return axes if not axes or (positions and "int" in positions.dtype) else (Axis(0),)

    def _called(self, call: ast.Call) -> Axes | None:
        name, (data, rest) = called_name(call), _subject(call, self.modules)
        if name in ("len", "int", "float") and isinstance(call.func, ast.Name):
            return ()
        if name in ("zeros", "ones", "empty") and call.args:
            lengths = list(map(_integer, getattr(call.args[0], "elts", call.args[:1])))
            return tuple(Axis(one) for one in lengths if one) if all(lengths) else None
        if data and name == "reshape" and (axes := self.axes(data)) and len(axes) == 1:
            shape = ", ".join(map(ast.unparse, rest)).strip("()")
            return {"-1, 1": (axes[0], Axis(1)), "1, -1": (Axis(1), axes[0])}.get(shape)
        if reduction := reduced(call, self.modules):
            if reduction[1] is None:
                return ()
            axes = self.axes(reduction[0])
            if not axes or not -len(axes) <= reduction[1] < len(axes):
                return None
            return tuple(axis for at, axis in enumerate(axes) if at != reduction[1] % len(axes))
        if _REDUCES.fullmatch(name):
            several, axes = keyword(call, "axis", "dim"), self.axes(data) if data else None
            gone = list(map(_integer, several.elts)) if isinstance(several, ast.Tuple) else [None]
            if not axes or None in gone or len(call.keywords) > 1:
                return None
            return tuple(axis for at, axis in enumerate(axes) if not {at, at - len(axes)} & {*gone})
        if data and name in _EACH_VALUE and not keyword(call, "out", "method"):
            return self.broadcast(
                [data, *([] if name in ("astype", "array", "asarray", "to_numpy") else rest)]
            )
        if data and rest and name in _PRODUCTS:
            return self._product(data, rest[0])
        if data and rest and name == "outer":
            sides = (self.axes(data) or (), self.axes(rest[0]) or ())
            return (*sides[0], *sides[1]) if all(len(one) == 1 for one in sides) else None
        if data and name in _ALONG_AN_AXIS and (axes := self.axes(data)):
            given = keyword(call, "axis", "dim") or next(iter(rest["partition" in name :]), None)
            if (along := _integer(given) if given else _ALONG_AN_AXIS[name]) is None:
                return None
            return tuple(Axis(one.length) if at == along % len(axes) else one for at, one in enumerate(axes))
        return self._guessed(call)

    def _guessed(self, call: ast.Call) -> Axes | None:
        """Take an unknown call to give a row for each row of its data. Only equal values can prove that."""
        name, shape = called_name(call), self.results.get(call)
        if shape and (count := _rows_drawn(call)):  # a generator gives the same numbers in several draws
            return Axis(shape[0], (Cut(count, 0, is_count=True),)), *map(Axis, shape[1:])
        is_known = bool(_ROW_BY_ROW.fullmatch(name))
        is_whole = name in self.whole_only or _ACROSS_ROWS.search(name) or _TAKES_NO_ROWS.fullmatch(name)
        is_told_to = any(needs_all_rows(one, self.modules) for one in call.keywords)  # as by ref=np.max
        if is_whole or is_told_to or not (shape or is_known or call in self.may_be_row_wise):
            return tuple(map(Axis, shape)) if shape else None
        given = [*filter(None, [receiver(call)]), *call.args, *(one.value for one in call.keywords)]
        data = [axes for one in given if (axes := self.axes(one)) and axes[0].length >= MANY_ROWS]
        rows = [axes[0] for axes in data]
        if shape is None:
            # Two tables of one width are compared pair by pair. Others, such as X and y, go row by row.
            beside = [
                one[0] for one in data[1:] if one[0].length == rows[0].length and len(one) != len(data[0])
            ]
            cuts = sum((axis.cuts for axis in (*rows[:1], *beside)), ())
            return (Axis(rows[0].length, cuts, is_known), Axis(0)) if rows else None
        result, is_each_value = (
            [],
            len(data) > 1 and all(tuple(axis.length for axis in one) == shape for one in data),
        )
        for at, length in enumerate(shape):
            same = [
                axis for axis in rows if axis.length == length and axis.cuts and not (at and is_each_value)
            ]
            if (
                shape[:2] == (length, length) and at < 2 and not is_each_value
            ):  # each row of one argument against each of another
                cuts = self._paired(call, same)[at]
            else:
                cuts = sum((axis.cuts for axis in same), ())
            result.append(Axis(length, cuts))
        return tuple(result)

    def _paired(self, call: ast.Call, rows: list[Axis]) -> tuple[tuple[Cut, ...], tuple[Cut, ...]]:
        if len(rows) > 1:
            return rows[0].cuts, rows[1].cuts
        is_alone = rows and len(call.args) == 1 and isinstance(argument(call, 0), ast.Name)
        if is_alone and called_name(call) in self.pairing:
            return tuple(one._replace(is_paired=True) for one in rows[0].cuts), ()
        return (), ()


def _subject(call: ast.Call, modules: Iterable[str]) -> tuple[ast.expr | None, list[ast.expr]]:
    """Return the data that a method or a function works on, and its other positional arguments."""
    owner = root = receiver(call)
    while isinstance(root, ast.Attribute):
        root = root.value
    if owner and not (isinstance(root, ast.Name) and root.id in modules):
        return owner, call.args
    is_builtin = owner is None and called_name(call) in ("sum", "min", "max", "any", "all")
    return None if is_builtin else next(iter(call.args), None), call.args[1:]


def _rows_drawn(call: ast.Call) -> ast.expr | None:
    is_sized_first = called_name(call) in ("random", "rand", "randn", "standard_normal")
    size = keyword(call, "size") or (argument(call, 0) if is_sized_first else None)
    count = size.elts[0] if isinstance(size, ast.Tuple) and size.elts else size
    return count if isinstance(count, ast.Name | ast.Constant) and size is not count else None


def _unsure(axis: Axis) -> Axis:
    return axis._replace(is_sure=False)


def _adds_an_axis(index: ast.expr) -> bool:
    return ast.unparse(index).rpartition(".")[2] in ("None", "newaxis")


def _integer(node: ast.expr | None) -> int | None:
    text = ast.unparse(node) if node else ""
    return int(text) if re.fullmatch(r"-?\d+", text) else None


def length_of(axis: Axis, tracer: Tracer, wholes: Mapping[tuple[str, int], str] | None = None) -> str:
    """Write an axis's length in terms of the data, or nothing. `wholes` has those of names that are parts."""
    for cut in axis.cuts:
        name = cut.name
        if cut.is_count:
            return name
        if name in tracer.made:
            return (wholes or {}).get((name, cut.axis), "")
        is_sparse = tracer.data[name].type.startswith("scipy.")
        return f"{name}.shape[{cut.axis}]" if cut.axis or is_sparse else f"len({name})"
    return "1" if axis.length == 1 else ""

"""What the source alone says about the array that an expression makes, whatever the data."""

from __future__ import annotations

import ast
import re

from jupyter_memwatch.mistakes.checks.makers import given_dtype, is_number
from jupyter_memwatch.mistakes.evidence import Evidence
from jupyter_memwatch.source.names import called_name
from jupyter_memwatch.source.script import Statement

OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
REDUCTIONS = {"mean", "std", "var", "min", "max", "sum"}
# With how many operands follow the array.
UFUNCS = dict.fromkeys(("log", "log1p", "log2", "log10", "exp", "sqrt", "abs", "square", "tanh"), 0)
UFUNCS |= {"maximum": 1, "minimum": 1, "clip": 2}

# With how many arguments make the result an array.
_RANDOM_FLOATS = {"random": 1, "rand": 1, "randn": 1, "standard_normal": 1, "normal": 3, "uniform": 3}
_MAKE_FLOATS = {"numpy.zeros", "numpy.ones", "numpy.empty"}
_MAKERS = ("array", "full", "arange", "linspace", "load", "loadtxt", "fromfile")
_MAKE_ARRAYS = _MAKE_FLOATS | {f"numpy.{name}" for name in _MAKERS}
_COMPUTE = {f"numpy.{one}" for one in (*UFUNCS, "divide", "stack", "vstack", "hstack", "concatenate", "sort")}
_GIVE_FLOATS = {f"numpy.{name}" for name in ("log", "log1p", "exp", "sqrt", "tanh", "linspace", "loadtxt")}
# These copy some data, and give a view of other data.
_MAY_BE_VIEWS = {
    *("values", "to_numpy", "numpy", "asarray", "asanyarray", "ascontiguousarray", "asfortranarray"),
    *("reshape", "ravel", "require", "atleast_1d", "atleast_2d", "real", "check_array"),
}
_MAY_HAVE_NO_AXES = re.compile(r"\b(shape|size)\b(?![\[=])")  # a number's shape, or size=None
_FLOAT_TYPE = re.compile(r"(np\.|numpy\.|')?float(16|32|64)?'?")


def is_new(evidence: Evidence, node: ast.expr, at: Statement) -> bool:
    """Tell whether an expression's result is sure to share no memory with anything else."""
    if isinstance(node, ast.BinOp):
        return type(node.op) in OPERATORS
    if not isinstance(node, ast.Call) or _may_reuse(node):
        return False
    is_computed = evidence.imports.meaning(node.func, at) in _MAKE_ARRAYS | _COMPUTE
    return is_computed or called_name(node) in ("astype", "copy") or _is_random(node)


def may_be_view(node: ast.expr) -> bool:
    """Tell whether it depends on the data if an expression gives a copy or a view."""
    if isinstance(node, ast.IfExp | ast.BoolOp):
        return True
    if isinstance(node, ast.Call):
        return called_name(node) in _MAY_BE_VIEWS or _may_reuse(node)
    return isinstance(node, ast.Attribute) and node.attr in _MAY_BE_VIEWS


def is_real_array(evidence: Evidence, node: ast.expr, at: Statement) -> bool:
    """Tell whether an expression is sure to give a plain array of real floats, and never a scalar."""
    match node:
        case ast.BinOp() if type(node.op) in OPERATORS:
            arrays = [one for one in (node.left, node.right) if not is_number(one)]
            return bool(arrays) and all(is_real_array(evidence, one, at) for one in arrays)
        case ast.Call() if not _MAY_HAVE_NO_AXES.search(ast.unparse(node)):
            dtype = given_dtype(node)
            is_blank = evidence.imports.meaning(node.func, at) in _MAKE_FLOATS and len(node.args) == 1
            is_float = dtype is None or _FLOAT_TYPE.fullmatch(ast.unparse(dtype))
            return bool(is_float) and (is_blank or _is_random(node))
    return False


def is_numpys(evidence: Evidence, node: ast.expr, at: Statement) -> bool:
    """Tell whether an expression is sure to give numpy's own array or scalar, and no frame or tensor."""
    match node:
        case ast.BinOp(left=left, right=right):
            arrays = [one for one in (left, right) if not is_number(one)]
            return bool(arrays) and all(is_numpys(evidence, one, at) for one in arrays)
        case ast.Call(func=ast.Attribute(value=owner, attr="astype" | "copy")):
            return is_numpys(evidence, owner, at)
        case ast.Call():
            return evidence.imports.meaning(node.func, at) in _MAKE_ARRAYS or _is_random(node)
    return False


def is_inexact(evidence: Evidence, node: ast.expr, at: Statement) -> bool:
    """Tell whether an expression is sure to give floats, real or complex, in whatever kind of object."""
    if isinstance(node, ast.BinOp) and type(node.op) in OPERATORS:
        sides = (is_inexact(evidence, one, at) for one in (node.left, node.right))
        return isinstance(node.op, ast.Div) or any(sides)
    if isinstance(node, ast.Call) and (dtype := given_dtype(node)):
        return bool(_FLOAT_TYPE.fullmatch(ast.unparse(dtype)))
    if isinstance(node, ast.Call) and evidence.imports.meaning(node.func, at) in _GIVE_FLOATS:
        return not _may_reuse(node) and len(node.args) <= (3 if called_name(node) == "linspace" else 1)
    is_fraction = isinstance(node, ast.Constant) and type(node.value) is float
    return is_fraction or is_real_array(evidence, node, at)


def _is_random(call: ast.Call) -> bool:
    least = _RANDOM_FLOATS.get(called_name(call))
    is_method = isinstance(call.func, ast.Attribute) and "torch" not in ast.unparse(call.func)
    has_size = any(one.arg == "size" for one in call.keywords)
    return least is not None and is_method and (has_size or len(call.args) >= least)


def _may_reuse(call: ast.Call) -> bool:
    return any(one.arg in ("out", "copy", "deep", "mmap_mode", None) for one in call.keywords)


def keeps_form(node: ast.expr, array: str, statement: Statement | None = None) -> bool:
    """Tell whether it is a number or a reduction of the array, which can't change the array's type or shape.

    Given the statement, a name also counts if the line just above made it so.
    """
    match node:
        case ast.Constant(value=number):
            return type(number) in (int, float)
        case ast.UnaryOp(operand=inner):
            return keeps_form(inner, array, statement)
        case ast.BinOp(left=left, op=ast.Add() | ast.Sub() | ast.Mult() | ast.Div(), right=right):
            return keeps_form(left, array, statement) and keeps_form(right, array, statement)
        case ast.Call(func=ast.Attribute(value=ast.Name(id=owner))):
            return owner == array and called_name(node) in REDUCTIONS and _broadcasts_back(node)
        case ast.Name(id=name) if statement:
            return name in _reductions_above(array, statement)
    return False


def _broadcasts_back(reduction: ast.Call) -> bool:
    """Tell whether a reduction lines up with its array. X.mean(1) does so only for some shapes."""
    code = dict(zip(["axis"], map(ast.unparse, reduction.args), strict=False))
    code |= {one.arg or "": ast.unparse(one.value) for one in reduction.keywords}
    if len(reduction.args) > 1 or code.keys() - {"axis", "keepdims"}:
        return False
    return code.get("keepdims") == "True" or code.get("axis", "0") in ("0", "None", "(0, 1)", "(0, 1, 2)")


def _reductions_above(array: str, statement: Statement) -> set[str]:
    """Return mean and std, after `mean, std = X.mean(0), X.std(0)`."""
    names: set[str] = set()
    for node in reversed(statement.block[: statement.block.index(statement.node)]):
        if not isinstance(node, ast.Assign) or len(node.targets) > 1:
            break
        targets, values = (getattr(one, "elts", [one]) for one in (node.targets[0], node.value))
        made = {getattr(one, "id", array) for one in targets}
        if array in made or len(targets) != len(values) or not all(keeps_form(one, array) for one in values):
            break
        names |= made
    return names

"""Finds the statement that made some data float64, and writes the one that wouldn't have."""

from __future__ import annotations

import ast
import sys
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

from jupyter_memwatch.heap import safe
from jupyter_memwatch.model import Origin, Remedy
from jupyter_memwatch.source.parse import parse

_TAKES_DTYPE = frozenset({
    "array", "asarray", "empty", "eye", "fromiter", "full", "genfromtxt", "identity", "linspace", "loadtxt",
    "ones", "random", "stack", "standard_exponential", "standard_normal", "vstack", "zeros",
})  # fmt: skip
_MAKES_FLOAT64 = _TAKES_DTYPE - {"array", "asarray", "fromiter", "stack", "vstack"}  # whatever it is given
_FLOAT64 = frozenset({"float", "'float'", "'float64'", "'f8'", "'double'", "np.float64", "numpy.float64"})
_AVOIDS_IT = "Write that line like this, and the float64 is never made:"


_Variables = Mapping[str, Any]


def trace_float64(
    lineage: Sequence[Origin], type_name: str, variables: _Variables
) -> tuple[Origin, Remedy] | None:
    """The nearest statement that is known to make float64. Code is offered only where it is sure to run."""
    for index, origin in enumerate(lineage):
        match parse(origin.source):
            case ast.Module(body=[ast.Assign() as statement]):
                target = ast.unparse(statement.targets[0])
                made = safe.type_name(variables[target]) if index and target in variables else type_name
                if remedy := _better(statement, made, variables, is_nearest=index == 0):
                    return origin, remedy
        if any(narrow in origin.source for narrow in ("float32", "float16", "int8")):
            break  # whatever came before was narrowed here
    return None


def _better(statement: ast.Assign, made: str, variables: _Variables, *, is_nearest: bool) -> Remedy | None:
    """Edits the statement."""
    calls = [node for node in ast.walk(statement.value) if isinstance(node, ast.Call)]
    if any(_name(call) == "to_categorical" for call in calls):
        return Remedy(
            "to_categorical makes float64. Keep the integer labels and use the loss "
            '"sparse_categorical_crossentropy", or cast the result:',
            _text(_cast_results(statement, "to_categorical")),
        )
    if sum(_ask_for_float32(call, variables) for call in calls):
        return Remedy(_AVOIDS_IT, _text(statement))
    if lines := _divide_as_float32(statement, made, variables, is_nearest=is_nearest):
        return Remedy(_AVOIDS_IT, lines)
    if (
        is_nearest
        and isinstance(call := statement.value, ast.Call)
        and _can_add_dtype(call, _TAKES_DTYPE, variables)
    ):
        call.keywords.append(ast.keyword("dtype", ast.Constant("float32")))
        return Remedy(_AVOIDS_IT, _text(statement))
    return None


def _name(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def _owner(call: ast.Call, variables: _Variables) -> str:
    """The module or the class whose function this is, as in "numpy" or "numpy.Generator"."""
    match call.func:
        case ast.Attribute(value=ast.Name(id=name)) if type(variables.get(name)) is ModuleType:
            return str(vars(variables[name]).get("__name__"))
        case ast.Attribute(value=ast.Name(id=name)) if name in variables:
            return safe.type_name(variables[name])
        case ast.Attribute(value=ast.Call() as maker) if _name(maker) == "default_rng":
            return "numpy.Generator"
    return ""


def _ask_for_float32(call: ast.Call, variables: _Variables) -> bool:
    if _name(call) == "astype" and call.args and ast.unparse(call.args[0]) in _FLOAT64:
        call.args[0] = ast.Constant("float32")
        return True
    takes_a_name = _name(call) == "to_numpy" or _owner(call, variables).startswith(("numpy", "pandas"))
    for keyword in call.keywords:
        if takes_a_name and keyword.arg == "dtype" and ast.unparse(keyword.value) in _FLOAT64:
            keyword.value = ast.Constant("float32")
            return True
    if _can_add_dtype(call, _MAKES_FLOAT64, variables):
        call.keywords.append(ast.keyword("dtype", ast.Constant("float32")))
        return True
    return False


def _can_add_dtype(call: ast.Call, names: frozenset[str], variables: _Variables) -> bool:
    if _name(call) == "full" and not any(
        type(getattr(fill, "value", None)) is float for fill in call.args[1:]
    ):
        return False
    is_random = _name(call) in (
        "random",
        "standard_normal",
        "standard_exponential",
    )  # only a Generator's take one
    most_arguments = {"full": 2, "linspace": 3}.get(_name(call), 1)
    return (
        _name(call) in names
        and _owner(call, variables) == ("numpy.Generator" if is_random else "numpy")
        and len(call.args) <= most_arguments
        and all(k.arg not in ("dtype", None) for k in call.keywords)
    )


def _divide_as_float32(
    statement: ast.Assign, made: str, variables: _Variables, *, is_nearest: bool
) -> str | None:
    """Dividing integers makes float64, and so does dividing float32 by a numpy float64."""
    if len(statement.targets) > 1 or made not in (
        "numpy.ndarray",
        "pandas.DataFrame",
        "pandas.Series",
    ):
        return None
    target, value = statement.targets[0], statement.value
    is_pairwise = isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple)
    pairs = list(zip(target.elts, value.elts, strict=False)) if is_pairwise else [(target, value)]  # type: ignore[attr-defined]
    lines = []
    for name, quotient in pairs:
        if not (isinstance(quotient, ast.BinOp) and isinstance(quotient.op, ast.Div)):
            return None
        if isinstance(quotient.left, ast.Constant) or isinstance(name, ast.Tuple):
            return None
        # Further back, only the scaling of pixels is telling; any other quotient may be a mere number.
        if not is_nearest and ast.unparse(quotient.right).removesuffix(".0") not in ("255", "256", "127.5"):
            return None
        if isinstance(quotient.right, ast.Constant):
            lines += [
                f"{_text(name)} = {_text(_cast(quotient.left))}",
                f"{_text(name)} /= {_text(quotient.right)}",
            ]
        elif len(pairs) == 1 and made == "numpy.ndarray" and variables.get("np") is sys.modules["numpy"]:
            # Either side may be a number, or be broadcast, so neither can take the result.
            lines.append(
                f'{_text(name)} = np.divide({_text(quotient.left)}, {_text(quotient.right)}, dtype="float32")'
            )
        else:
            return None
    return "\n".join(lines)


def _cast(value: ast.expr) -> ast.expr:
    return ast.Call(ast.Attribute(value, "astype"), [ast.Constant("float32")], [])


def _cast_results(statement: ast.Assign, function: str) -> ast.AST:
    class Caster(ast.NodeTransformer):
        def visit_Call(self, node: ast.Call) -> ast.AST:
            return _cast(node) if _name(node) == function else self.generic_visit(node)

    return Caster().visit(statement)  # type: ignore[no-any-return]


def _text(tree: ast.AST) -> str:
    return ast.unparse(tree).replace("'float32'", '"float32"')

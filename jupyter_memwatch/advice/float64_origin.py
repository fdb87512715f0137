"""Finds the statement that made some data float64, and writes the one that wouldn't have."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Sequence

from jupyter_memwatch.model import Origin, Remedy

_TAKES_DTYPE = frozenset({
    "array", "asarray", "empty", "eye", "fromiter", "full", "genfromtxt", "identity", "linspace", "loadtxt",
    "ones", "random", "stack", "standard_exponential", "standard_normal", "vstack", "zeros",
})  # fmt: skip
_MAKES_FLOAT64 = _TAKES_DTYPE - {"array", "asarray", "fromiter", "stack", "vstack"}  # whatever it is given
_FLOAT64 = frozenset({"float", "'float'", "'float64'", "'f8'", "'double'", "np.float64", "numpy.float64"})
_AVOIDS_IT = "Write that line like this, and the float64 is never made:"


def trace(lineage: Sequence[Origin]) -> tuple[Origin, Remedy] | None:
    """The nearest statement that is known to make float64."""
    for index, origin in enumerate(lineage):
        statement = _parse(origin.source)
        if statement is None:
            continue
        if remedy := _better(statement, is_nearest=index == 0):
            return origin, remedy
        if any(narrow in origin.source for narrow in ("float32", "float16", "int8")):
            break  # whatever came before was narrowed here
    return None


def _parse(source: str) -> ast.Assign | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            statements = ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError):  # a magic, or an excerpt that was cut short
        return None
    return statements[0] if len(statements) == 1 and isinstance(statements[0], ast.Assign) else None


def _better(statement: ast.Assign, *, is_nearest: bool) -> Remedy | None:
    """Edits the statement."""
    calls = [node for node in ast.walk(statement.value) if isinstance(node, ast.Call)]
    if any(_name(call) == "to_categorical" for call in calls):
        return Remedy(
            "to_categorical makes float64. Keep the integer labels and use the loss "
            '"sparse_categorical_crossentropy", or cast the result:',
            _text(_cast_results(statement, "to_categorical")),
        )
    if sum(map(_ask_for_float32, calls)):
        return Remedy(_AVOIDS_IT, _text(statement))
    if lines := _divide_in_place(statement, is_nearest):
        return Remedy(_AVOIDS_IT, lines)
    if is_nearest and isinstance(call := statement.value, ast.Call) and _can_add_dtype(call, _TAKES_DTYPE):
        call.keywords.append(ast.keyword("dtype", ast.Constant("float32")))
        return Remedy(_AVOIDS_IT, _text(statement))
    return None


def _name(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def _ask_for_float32(call: ast.Call) -> bool:
    if _name(call) == "astype" and call.args and ast.unparse(call.args[0]) in _FLOAT64:
        call.args[0] = ast.Constant("float32")
        return True
    for keyword in call.keywords:
        if keyword.arg == "dtype" and ast.unparse(keyword.value) in _FLOAT64:
            keyword.value = ast.Constant("float32")
            return True
    if _can_add_dtype(call, _MAKES_FLOAT64):
        call.keywords.append(ast.keyword("dtype", ast.Constant("float32")))
        return True
    return False


def _can_add_dtype(call: ast.Call, names: frozenset[str]) -> bool:
    if _name(call) not in names or not isinstance(call.func, ast.Attribute):
        return False
    owner, most_arguments = ast.unparse(call.func.value), {"full": 2, "linspace": 3}.get(_name(call), 1)
    if _name(call) in ("random", "standard_normal", "standard_exponential"):
        is_numpy = "rng" in owner  # a Generator; the functions of np.random take no dtype
    else:
        is_numpy = owner in ("np", "numpy")
    return (
        is_numpy
        and len(call.args) <= most_arguments
        and all(k.arg not in ("dtype", None) for k in call.keywords)
    )


def _divide_in_place(statement: ast.Assign, is_nearest: bool) -> str | None:
    """Dividing integers makes float64, and so does dividing float32 by a numpy float64."""
    target, value = statement.targets[0], statement.value
    is_pairwise = isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple)
    pairs = list(zip(target.elts, value.elts, strict=False)) if is_pairwise else [(target, value)]  # type: ignore[attr-defined]
    lines = []
    for name, quotient in pairs:
        if not (isinstance(quotient, ast.BinOp) and isinstance(quotient.op, ast.Div)):
            return None
        if (
            isinstance(quotient.left, ast.Constant)
            or isinstance(name, ast.Tuple)
            or len(statement.targets) > 1
        ):
            return None
        # Further back, only the scaling of pixels is telling; any other quotient may be a mere number.
        if not is_nearest and ast.unparse(quotient.right).removesuffix(".0") not in ("255", "256", "127.5"):
            return None
        if ast.unparse(name) in ast.unparse(quotient.right):  # it would be overwritten before it is read
            return None
        lines += [
            f"{_text(name)} = {_text(_cast(quotient.left))}",
            f"{_text(name)} /= {_text(quotient.right)}",
        ]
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

"""Finds the columns of text that the notebook treats just as it would treat categories.

Much of pandas treats the two differently, and often only on some data: value_counts, groupby and get_dummies
list a category that a filter has emptied. So every use must be one that is known to be the same.
"""

from __future__ import annotations

import ast
from collections.abc import Collection

from jupyter_memwatch.mistakes.evidence import Evidence
from jupyter_memwatch.source.names import called_name, words
from jupyter_memwatch.source.script import Statement

_GIVE_A_FRAME = {"head", "tail", "copy", "loc", "iloc", "drop", "dropna", "sample", "reset_index"}
_SAME_FOR_A_FRAME = {"shape", "columns", "index", "to_csv", "isna", "notna", "nunique"}
_SAME_FOR_A_COLUMN = {"isin", "isna", "notna", "nunique", "count"}


def fit_for_categories(
    evidence: Evidence, made: Statement, name: str, columns: Collection[str], text: Collection[str]
) -> set[str]:
    """Return those of `text` that may be categories, given all the `columns` of the frame `name`."""
    later = [one.node for one in evidence.script.top[made.position + 1 :]]
    parents = {child: node for top in later for node in ast.walk(top) for child in ast.iter_child_nodes(node)}
    fit, frames = set(text), [name]
    for frame in frames:
        if evidence.liveness.is_pinned(frame, made):
            return set()
        for mention in (node for node in parents if isinstance(node, ast.Name) and node.id == frame):
            if isinstance(mention.ctx, ast.Load):
                whole = _whole_frame(mention, parents, columns)
                match use := parents[whole]:
                    case ast.Attribute(attr=column) | ast.Subscript(slice=ast.Constant(column)) if (
                        isinstance(column, str) and column in columns
                    ):
                        fit -= set() if _is_same_for_a_column(parents[use]) else {column}
                    case ast.Subscript(slice=ast.Constant(str())):  # a column that was added
                        pass
                    case ast.Assign(targets=[ast.Name(id=derived)]):
                        frames += [] if derived in frames else [derived]
                    case _ if not _is_same_for_a_frame(use):
                        return set()
    magics = (one.cell.text for one in evidence.script.top[made.position + 1 :] if one.has_magic)
    return set() if any(words(cell).intersection(frames) for cell in magics) else fit


def _whole_frame(node: ast.AST, parents: dict[ast.AST, ast.AST], columns: Collection[str]) -> ast.AST:
    """Climb from `df` to the top of `df[mask].head()`."""
    while True:
        match parent := parents[node]:
            case ast.Attribute(attr=method) if method in _GIVE_A_FRAME and method not in columns:
                node = parent
            case ast.Call(func=callee) if callee is node:
                node = parent
            case ast.Subscript(slice=ast.Constant(str())):
                return node
            case ast.Subscript(value=owner, ctx=ast.Load()) if owner is node:
                node = parent
            case _:
                return node


def _is_same_for_a_frame(use: ast.AST) -> bool:
    if isinstance(use, ast.Attribute):
        return use.attr in _SAME_FOR_A_FRAME
    return isinstance(use, ast.Expr) or called_name(use) in ("len", "print", "display")


def _is_same_for_a_column(use: ast.AST) -> bool:
    match use:
        case ast.Compare(ops=[ast.Eq() | ast.NotEq()], comparators=[ast.Constant()]):
            return True
    return isinstance(use, ast.Attribute) and use.attr in _SAME_FOR_A_COLUMN

"""Edits to a training loop that the user wrote. Each returns the whole top-level statement, to paste over."""

from __future__ import annotations

import ast
import textwrap
from collections.abc import Collection, Sequence

from jupyter_memwatch import privacy
from jupyter_memwatch.source.names import calls_in, uses
from jupyter_memwatch.source.replace import Replacement, applied, lines_before, replacing, with_keywords
from jupyter_memwatch.source.script import CodeCell, Script, Statement, blocks_of

_UPDATES = ("step", "update", "unscale_", "clip_grad_norm_", "clip_grad_value_")


def forward_line(source: str, line: int, models: Collection[str]) -> int | None:
    found = _forward(_backward_near(source, line), models)
    return found[0].first_line if found else None


def looped_over(source: str, line: int) -> set[str]:
    """Name what the loop around the backward pass reads for its items."""
    loop = (found := _backward_near(source, line)) and found[0].parent
    return set(uses(loop.node.iter).now) if loop and isinstance(loop.node, ast.For) else set()


def under_autocast(source: str, line: int, models: Collection[str], device: str) -> str | None:
    if not (lines := _forward(_backward_near(source, line), models)) or not _can_move(lines):
        return None
    backward, code = lines[-1], lines[-1].cell.code
    inside = [_text(one) for one in lines[:-1] if not calls_in(one.node, "zero_grad")]
    after = [_text(one) for one in lines[:-1] if calls_in(one.node, "zero_grad")]
    loss = _loss_of(backward)
    if uses(loss).now.isdisjoint(models):
        after.append(_text(backward))
    else:
        inside.append(f"step_loss = {code(loss)}")
        after.append(backward.cell.code_with(backward.node, loss, "step_loss"))
    header = f'with torch.autocast("{device}", torch.bfloat16):'
    return _with_import(_whole(backward, [_in_place_of(lines, [_under(header, inside, backward), *after])]))


def accumulating(source: str, line: int, times: int, size: int | None) -> str | None:
    """With `size`, the loop must make its own DataLoader, which then gets that batch size."""
    found = _backward_near(source, line)
    loop = found and found[0].parent
    if not (found and loop and isinstance(loop.node, ast.For) and found[0].block is loop.node.body):
        return None
    backward, body, header = found[0], found[1], loop.node
    updates = [one for one in body[body.index(backward) + 1 :] if calls_in(one.node, *_UPDATES)]
    clears = [one for one in body if calls_in(one.node, "zero_grad")]
    is_plain = not any(blocks_of(one.node) for one in updates + clears) and not set(updates) & set(clears)
    if not (updates and clears and is_plain and _can_move([loop, *body])):
        return None
    items = loop.cell.code(header.iter)
    if size is not None and (items := _resized(loop, header.iter, size)) == "":
        return None
    loss = _loss_of(backward)
    divided = backward.cell.code_with(backward.node, loss, f"({_as_factor(backward, loss)} / {times})")
    kept = [divided if one is backward else _text(one) for one in body if one not in updates + clears]
    last = body.index(updates[-1])
    at = sum(one not in updates + clears for one in body[:last])
    kept.insert(at, _under(f"if batch_number % {times} == 0:", [*map(_text, updates + clears)], backward))
    target = loop.cell.code(header.target)
    target = target if isinstance(header.target, ast.Name) or target.startswith("(") else f"({target})"
    changes = [
        lines_before(loop, *(loop.cell.code(one.node) for one in clears)),
        Replacement(
            0, loop.cell.start(header.target), loop.cell.end(header.target), f"batch_number, {target}"
        ),
        replacing(loop, header.iter, f"enumerate({items}, 1)"),
        _in_place_of(body, kept),
    ]
    return _whole(backward, changes)


def fused(source: str, line: int, name: str) -> str | None:
    if not (found := _call_on(source, line, name)):
        return None
    statement, call = found
    also = {"foreach": "None"} if any(one.arg == "foreach" for one in call.keywords) else {}
    return _whole(statement, with_keywords(statement, call, fused="True", **also))


def adafactor(source: str, line: int, name: str) -> str | None:
    if not (found := _call_on(source, line, name)) or not found[1].args:
        return None
    statement, call = found
    made = f"torch.optim.Adafactor({statement.cell.code(call.args[0])})"
    return _with_import(_whole(statement, [replacing(statement, call, made)]))


def _script(source: str) -> Script:
    privacy.learn(source)
    return Script([CodeCell(source)])


def _call_on(source: str, line: int, name: str) -> tuple[Statement, ast.Call] | None:
    script = _script(source)
    found = [
        (one, call) for one in script.on_line(script.cells[0], line) for call in calls_in(one.node, name)
    ]
    return found[0] if len(found) == 1 and found[0][0].is_editable else None


def _backward_near(source: str, line: int) -> tuple[Statement, list[Statement]] | None:
    """Return the one call of backward() in this line's block or an outer one, with that block."""
    script = _script(source)
    for start in script.on_line(script.cells[0], line)[:1]:
        for around in (start, *start.ancestors):
            block = [script.statements[node] for node in around.block]
            found = [one for one in block if not blocks_of(one.node) and calls_in(one.node, "backward")]
            if found:
                is_plain = len(found) == 1 and _is_plain_call(found[0].node)
                return (found[0], block) if is_plain else None
    return None


def _is_plain_call(node: ast.stmt) -> bool:
    match node:
        case ast.Expr(ast.Call(ast.Attribute(_, "backward"), [])):
            return True
    return False


def _loss_of(backward: Statement) -> ast.expr:
    call = calls_in(backward.node, "backward")[0].func
    assert isinstance(call, ast.Attribute)
    return call.value


def _as_factor(statement: Statement, node: ast.expr) -> str:
    code = statement.cell.code(node)
    return code if isinstance(node, ast.Name | ast.Attribute | ast.Call | ast.Subscript) else f"({code})"


def _forward(found: tuple[Statement, list[Statement]] | None, models: Collection[str]) -> list[Statement]:
    """Return the statements from the first that calls or passes on a model, to the backward pass."""
    lines = found[1][: found[1].index(found[0]) + 1] if found else []
    for at, one in enumerate(lines):
        sets_up = calls_in(one.node, "zero_grad", "train", "to", "cuda", "parameters") and not calls_in(
            one.node, *models
        )
        if not sets_up and not uses(one.node).now.isdisjoint(models):
            return lines[at:]
    return []


def _resized(loop: Statement, items: ast.expr, size: int) -> str:
    """Return the loop's items with this batch size, or nothing if no DataLoader is made there."""
    for call in calls_in(items, "DataLoader"):
        given = [*call.args[1:2], *(one.value for one in call.keywords if one.arg == "batch_size")]
        if given:
            return loop.cell.code_with(items, given[0], str(size))
    return ""


def _can_move(lines: Sequence[Statement]) -> bool:
    """Indenting would change a text that spans lines."""
    texts = (
        part for one in lines for part in ast.walk(one.node) if isinstance(part, ast.Constant | ast.JoinedStr)
    )
    are_whole = all(one.is_editable and one.starts_line and one.ends_line for one in lines)
    return are_whole and all(part.lineno == part.end_lineno for part in texts)


def _first_line(statement: Statement) -> int:
    """Take in the comments just above it."""
    first = statement.first_line
    while first > 1 and statement.cell.lines[first - 2].lstrip().startswith("#"):
        first -= 1
    return first


def _text(statement: Statement) -> str:
    """Return its lines without its own indent."""
    lines = statement.cell.lines[_first_line(statement) - 1 : statement.last_line]
    return "\n".join(line.rstrip("\r").removeprefix(statement.indent or "") for line in lines)


def _under(header: str, parts: Sequence[str], like: Statement) -> str:
    step = "\t" if "\n\t" in like.cell.text else "    "
    return f"{header}\n" + textwrap.indent("\n".join(parts), step)


def _in_place_of(lines: Sequence[Statement], parts: Sequence[str]) -> Replacement:
    cell = lines[0].cell
    text = textwrap.indent("\n".join(parts), lines[0].indent or "")
    return Replacement(0, cell.line_start(_first_line(lines[0])), cell.line_end(lines[-1].last_line), text)


def _whole(statement: Statement, changes: Sequence[Replacement]) -> str:
    cell, top = statement.cell, [statement, *statement.ancestors][-1]
    start = min(cell.line_start(top.first_line), *(one.start for one in changes))
    edited = applied([cell.text], changes)[0]
    return edited[start : cell.line_end(top.last_line) + len(edited) - len(cell.text)].replace("\r\n", "\n")


def _with_import(code: str) -> str:
    return f"import torch\n\n{code}"

"""Advice for a script, which has lines where a notebook has cells, and can take no magic."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from jupyter_memwatch.messages import Advice, Plan, PlannedEdit
from jupyter_memwatch.mistakes.base import Safety
from jupyter_memwatch.model import Command, Finding, Remedy

_CELL = re.compile(r"\b[Cc]ell (\d+)(?:, (near )?line (\d+))?")
_EDITED_CELL = re.compile(r"\(cell \d+; ")  # its first line may be far above the edit
_WORDS = re.compile(r"\b([Tt]h(?:e|is|at)|[Aa]|[Ll]ater|earlier|[Ee]ach) (cells?|notebook|kernel)\b(?! of)")
_IN_A_SCRIPT = {"cell": "statement", "cells": "statements", "notebook": "script", "kernel": "process"}


def by_line(text: str, name: str) -> str:
    """Reword a text. A script's cell has the number of the line that it starts on."""
    text = _CELL.sub(lambda found: f"{name}, {found[2] or ''}line {found[3] or found[1]}", text)
    return _WORDS.sub(lambda found: f"{found[1]} {_IN_A_SCRIPT[found[2]]}", text)


def without_magics(text: str) -> str:
    return " ".join(one for one in re.split(r"(?<=\.) ", text) if "%memwatch" not in one)


def finding_for_script(finding: Finding, name: str, rerun: str) -> Finding:
    """`rerun` is the command that runs the script with overflow."""
    deletes = (fix.action.arguments for fix in finding.fixes if fix.action.deletes_variables)
    remedies = [Remedy("Once it is no longer needed:", f"del {', '.join(names)}") for names in deletes]
    return replace(
        finding,
        message=by_line(without_magics(finding.message), name),
        cause=by_line(finding.cause, name),
        in_hindsight=by_line(finding.in_hindsight, name),
        fixes=(),
        remedies=(*remedies, *_remedies(finding.remedies, name, rerun)),
    )


def plan_for_script(plan: Plan, name: str, rerun: str) -> Plan:
    return replace(
        plan,
        edits=tuple(_edit(edit, name) for edit in plan.edits),
        cells=tuple(replace(cell, label=cell.label.replace("cell", "line")) for cell in plan.cells),
        advice=tuple(
            Advice(by_line(one.text, name), tuple(_remedies(one.remedies, name, rerun)))
            for one in plan.advice
        ),
        notes=tuple(by_line(note, name) for note in plan.notes),
    )


def _edit(edit: PlannedEdit, name: str) -> PlannedEdit:
    if edit.safety == Safety.RUN_ALL.words:  # a script runs in no other way
        edit = replace(edit, safety=Safety.EXACT.words, caution="")
    changes = tuple(
        replace(change, label=change.label.replace("cell", f"{name}, the statement at line"))
        for change in edit.changes
    )
    return replace(edit, summary=by_line(edit.summary, name), changes=changes)


def _remedies(remedies: tuple[Remedy, ...], name: str, rerun: str) -> Iterator[Remedy]:
    for remedy in remedies:
        if remedy.action == Command("overflow"):
            yield Remedy(f"To run it as it is, with what doesn't fit in RAM on disk: {rerun}")
        elif remedy.action == Command("kernels"):
            yield Remedy(f"{remedy.text} `jupyter memwatch kernels` lists them.")
        elif not remedy.action and "%memwatch" not in (remedy.code or "") and " slim" not in remedy.text:
            text = _EDITED_CELL.sub("(", remedy.text).replace(Safety.RUN_ALL.words, Safety.EXACT.words)
            yield replace(remedy, text=by_line(text, name), code=remedy.code and remedy.code.lstrip("\n"))

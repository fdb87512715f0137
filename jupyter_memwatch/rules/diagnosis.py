"""Why a line took so much memory: by the library that knows the call, or by the variables alive then."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator

from jupyter_memwatch import libraries, privacy
from jupyter_memwatch.libraries.float64_origin import trace_float64
from jupyter_memwatch.libraries.sites import Diagnosis, Site, calls_in
from jupyter_memwatch.model import Cell, Origin, PeakAt, Remedy, Value
from jupyter_memwatch.peaks.words import describe_local
from jupyter_memwatch.rules.facts import Facts
from jupyter_memwatch.text import format_size, listing

_NOTABLE = 10  # a local is named if it holds this fraction of the rise
_IN_PLACE = {ast.Add: "+=", ast.Sub: "-=", ast.Mult: "*=", ast.Div: "/="}


def diagnose_peak(facts: Facts, peak: PeakAt, asked: int | None = None) -> Diagnosis:
    """`asked` is the size of an allocation that failed."""
    privacy.learn(text := facts.peaks.text_of(peak))  # a remedy may quote any line of it
    site = Site(peak, text, facts.namespace, max(peak.rise, asked or 0))
    return libraries.diagnose(site) or _by_locals(facts, site)


def origin_of(peak: PeakAt, cell: Cell) -> Origin:
    """A line in a file is reached through the statement of the cell that led there."""
    in_cells = [line for line in peak.callers if line.file is None]
    if peak.file is None:
        return Origin(peak.execution_count, peak.cell_id, peak.line, peak.source)
    if not in_cells:
        return Origin(cell.execution_count, cell.cell_id, peak.top_level_line, "")
    return Origin(in_cells[-1].execution_count, in_cells[-1].cell_id, in_cells[-1].line, in_cells[-1].source)


def _by_locals(facts: Facts, site: Site) -> Diagnosis:
    peak = site.peak
    alive = [local for local in peak.locals if local.bytes >= max(facts.min_bytes, site.size / _NOTABLE)][:3]
    own = (
        f"the {format_size(site.size)} that {peak.call or 'the line'} "
        f"{'asked for' if peak.failed else 'added'}"
    )
    if alive:
        cause = f"{listing([*map(describe_local, alive), own])} were alive together."
    else:
        cause = "" if peak.failed else f"No large variable was seen beside {own}."
    remedies = [*_narrower(facts, site, alive), *_in_place(site, alive), *_dead(site, alive)]
    return Diagnosis(cause=cause, remedies=remedies, is_mistake=False)


def _narrower(facts: Facts, site: Site, alive: list[Value]) -> Iterator[Remedy]:
    """The line that made a float64 local, or the peak's own line, so that it makes float32."""
    made = [
        (local.made_at, local.type)
        for local in alive
        if local.dtype == "float64" and local.made_at and local.function
    ]
    lines = [(line.line, line.source, kind) for line, kind in made]
    if site.peak.operator == "/" or (site.peak.call or "").startswith("numpy."):
        lines.append((site.peak.line, site.peak.source, "numpy.ndarray"))
    for line, source, kind in lines:
        traced = trace_float64([Origin(None, None, line, source)], kind, facts.namespace)
        if traced and "numpy" in sys.modules and (line != site.peak.line or _is_numpy_line(site)):
            yield Remedy(
                f"If float32 is precise enough, write line {line} like this, which halves it:", traced[1].code
            )
            return


def _is_numpy_line(site: Site) -> bool:
    """An operator could be any library's, so look at what it was given."""
    has_array = any(local.type == "numpy.ndarray" for local in site.peak.locals)
    return site.peak.call is not None or has_array or bool(calls_in(site.statement, "array"))


def _in_place(site: Site, alive: list[Value]) -> Iterator[Remedy]:
    match site.statement:
        case ast.Assign(
            targets=[ast.Name(id=name)], value=ast.BinOp(left=ast.Name(id=left), op=op, right=right)
        ):
            is_float_array = any(
                one.name == name and one.type == "numpy.ndarray" and "float" in one.dtype for one in alive
            )
            if name == left and is_float_array and type(op) in _IN_PLACE:
                code = f"{name} {_IN_PLACE[type(op)]} {site.code(right)}"
                yield Remedy(
                    f"If nothing else needs the old {name}, change it in place, which makes no copy:", code
                )


def _dead(site: Site, alive: list[Value]) -> Iterator[Remedy]:
    """Locals of the function that it never reads again."""
    functions = site.enclosing(ast.FunctionDef)
    if not functions or site.enclosing((ast.For, ast.While)):
        return
    first = getattr(site.statement, "lineno", 0)
    needed = {
        node.id for node in ast.walk(functions[-1]) if isinstance(node, ast.Name) and node.lineno >= first
    }
    closures = (node for node in ast.walk(functions[-1]) if isinstance(node, ast.FunctionDef | ast.Lambda))
    needed |= {node.id for one in list(closures)[1:] for node in ast.walk(one) if isinstance(node, ast.Name)}
    if names := [
        one.name
        for one in alive
        if one.made_at and one.function == site.peak.function and one.name not in needed
    ]:
        yield Remedy(
            f"{listing(names)} is not used from here on, so put this above the line:",
            f"del {', '.join(names)}",
        )

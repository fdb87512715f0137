"""Made-up histories, for what a real kernel here can't produce or would take too long to."""

from dataclasses import replace

from jupyter_memwatch.messages import (
    CellChange,
    CellPeak,
    Forecast,
    Plan,
    PlannedEdit,
    Sample,
    Splice,
    Update,
)
from jupyter_memwatch.model import Cell, PeakAt, Ram, Snapshot, Span, Value

MB, GB = 10**6, 10**9
START = 1_700_000_000.0
RAM = Ram(rss=500 * MB, children=None, limit=16 * GB, limit_source="host", available=12 * GB)


def state(**changes):
    return replace(Snapshot(taken_at=START, ram=RAM), **changes)


def cell(serial, at, seconds=1.0, *, peak=500 * MB, title="pass", **changes):
    ram = Span(500 * MB, 500 * MB, peak)
    return replace(
        Cell(
            execution_count=serial,
            cell_id=f"id-{serial}",
            started_at=START + at,
            seconds=seconds,
            status="ok",
            ram=ram,
            peak_sampled=False,
            peak_line=1,
            serial=serial,
            title=title,
            peak_source=title,
        ),
        **changes,
    )


def local(name, **changes):
    return replace(Value(name=name, type="ndarray", bytes=472 * MB), **changes)


def peak_at(**changes):
    """In a method that cell 1 defined."""
    usual = PeakAt(
        function="Pipeline.train",
        execution_count=1,
        cell_id="id-1",
        file=None,
        line=10,
        source="data = data - data.mean()",
        call=None,
        top_level_line=1,
    )
    return replace(usual, **changes)


def edit(cell_id, old, new, **changes):
    change = CellChange(
        cell_id=cell_id, label="cell 1", old_source=old, new_source=new, diff=f"-{old}\n+{new}"
    )
    usual = PlannedEdit(
        kind="del",
        summary="Delete raw",
        exact=True,
        safety="exact",
        caution="",
        changes=(change,),
        splices=(Splice(cell_id=cell_id, start=0, end=len(old), text=new),),
        expected_peak=600 * MB,
    )
    return replace(usual, **changes)


def plan(*edits, **changes):
    """It has a forecast for each prefix of the edits, and for no other subset."""
    forecasts = tuple(
        Forecast(tuple(range(count)), (250 * MB, one.expected_peak)) for count, one in enumerate(edits, 1)
    )
    last = forecasts[-1].cell_peaks if edits else (250 * MB, GB)
    cells = tuple(
        CellPeak(cell_id=f"id-{number}", label=f"cell {number}", recorded=recorded, expected=expected)
        for number, recorded, expected in zip((1, 2), (250 * MB, GB), last, strict=True)
    )
    return Plan(
        recorded_peak=GB, expected_peak=max(last), edits=edits, forecasts=forecasts, cells=cells, **changes
    )


def sample(at, rss=500 * MB, **more):
    return Sample(START + at, rss, **more)


def update(**changes):
    usual = {"state": state(), "cells": (cell(1, 0),), "samples": (sample(0.2), sample(0.8))}
    return Update(**{"status": "watching", "journal": "one", "reset": True} | usual | changes)

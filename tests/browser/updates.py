"""Made-up histories, for what a real kernel here can't produce or would take too long to."""

from dataclasses import replace

from jupyter_memwatch.feed import Sample, Update
from jupyter_memwatch.model import FORMAT, Cell, CellView, Ram, Snapshot, Span

MB, GB = 10**6, 10**9
START = 1_700_000_000.0
RAM = Ram(rss=500 * MB, children=None, limit=16 * GB, limit_source="host", available=12 * GB)


def state(**changes):
    return replace(Snapshot(FORMAT, START, RAM, gpus=(), cells=(), variables=(), findings=()), **changes)


def cell(serial, at, seconds=1.0, *, peak=500 * MB, title="pass", **changes):
    view = CellView(serial=serial, title=title, peak_source=title)
    ram = Span(500 * MB, 500 * MB, peak)
    return replace(
        Cell(serial, f"id-{serial}", START + at, seconds, "ok", ram, False, 1, {}, 0, (), view), **changes
    )


def sample(at, rss=500 * MB, **more):
    return Sample(START + at, rss, **more)


def update(**changes):
    usual = {"state": state(), "cells": (cell(1, 0),), "samples": (sample(0.2), sample(0.8))}
    return Update(**{"status": "watching", "journal": "one", "reset": True} | usual | changes)

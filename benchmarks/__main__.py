"""Prints each part as a Markdown table, and exits with 1 if a target is missed."""

from __future__ import annotations

import argparse
import sys

from benchmarks import (
    armed,
    cell_cost,
    clusters,
    endurance,
    footprint,
    guard,
    kernels,
    overflow,
    peak_lines,
    peaks,
    pieces,
    plan,
    plan_size,
    proof,
    returned,
    scan,
    slim,
    slowdown,
    trainers,
    twins,
)

PARTS = {
    module.__name__.rpartition(".")[2]: module.measure
    for module in (
        cell_cost,
        scan,
        slowdown,
        trainers,
        footprint,
        guard,
        overflow,
        armed,
        clusters,
        kernels,
        endurance,
        peaks,
        peak_lines,
        returned,
        pieces,
        slim,
        twins,
        plan,
        plan_size,
        proof,
    )
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; default all")
    names = parser.parse_args().parts or list(PARTS)
    if unknown := set(names) - set(PARTS):
        parser.error(f"no part named {', '.join(sorted(unknown))}")
    missed = False
    for name in names:
        table = PARTS[name]()
        print(f"## {name}\n\n{table.markdown()}\n", flush=True)
        missed |= table.missed
    return int(missed)


sys.exit(main())

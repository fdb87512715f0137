"""Advice on narrower integers. No edit makes them, since other data would wrap around without a word."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from jupyter_memwatch.messages import Advice
from jupyter_memwatch.mistakes.evidence import PlacedStep
from jupyter_memwatch.mistakes.libraries.pandas_columns import names_as_code
from jupyter_memwatch.model import Column, Remedy
from jupyter_memwatch.plan.choice import worthwhile
from jupyter_memwatch.text import format_size, listing

_BITS = (8, 16, 32)


def narrower_integers(peak: PlacedStep) -> Iterator[Advice]:
    """Advise on the frame, of those alive at the peak, whose integers could shrink the most."""
    found = []
    for name, frame in {**peak.before.values, **peak.after.values}.items():
        by_bits = defaultdict[int, list[Column]](list)
        for column in frame.columns:
            if bits := _least_bits(column):
                by_bits[bits].append(column)
        saving = sum(
            (frame.shape or (0,))[0] * len(some) * (64 - bits) // 8 for bits, some in by_bits.items()
        )
        if saving >= worthwhile(peak.step.peak):
            found.append((saving, name, sorted(by_bits.items())))
    if found:
        saving, name, groups = max(found, key=lambda one: one[0])
        yield Advice(
            f"Narrower integers would make {name} {format_size(saving)} smaller. Use them only if all your "
            "data, and every sum or product of it, stays in range: a larger value wraps around silently.",
            tuple(_remedy(name, bits, columns) for bits, columns in groups),
        )


def _least_bits(column: Column) -> int | None:
    fitting = (
        bits for bits in _BITS if all(_limits(bits)[0] <= one <= _limits(bits)[1] for one in column.bounds)
    )
    return next(fitting, None) if column.bounds else None


def _limits(bits: int) -> tuple[int, int]:
    return -(2 ** (bits - 1)), 2 ** (bits - 1) - 1


def _remedy(frame: str, bits: int, columns: Sequence[Column]) -> Remedy:
    names, (low, high) = [one.name for one in columns], _limits(bits)
    seen = [bound for one in columns for bound in one.bounds]
    return Remedy(
        f"The values of {listing(names)} run from {min(seen):,} to {max(seen):,}. "
        f"int{bits} holds {low:,} to {high:,}.",
        f"for column in [{', '.join(names_as_code(names))}]:\n"
        f'    assert {frame}[column].between({low}, {high}).all(), f"{{column}} does not fit int{bits}"\n'
        f'    {frame}[column] = {frame}[column].astype("int{bits}")',
    )

"""The files through which the command and the script's process talk, since the streams are the script's."""

from __future__ import annotations

from dataclasses import dataclass

ORDERS, ANSWER, STEPS = "orders.json", "answer.json", "steps.jsonl"


@dataclass(frozen=True)
class Orders:
    overflow_folder: str | None = None  # None for no overflow
    overflow_budget: int | None = None


@dataclass(frozen=True)
class Answer:
    journal: str | None = None  # its folder; None if the script did not compile
    refusal: str | None = None
    is_whole: bool = True  # the record

"""A function's memory by line, on memory-profiler's tracer."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from types import CodeType, FrameType
from typing import Any

from memory_profiler import LineProfiler

from jupyter_memwatch import privacy
from jupyter_memwatch.recorder.spans import OpenSpan
from jupyter_memwatch.report.tables import LineCost

Measure = Callable[[], AbstractContextManager[OpenSpan]]


class _Costs(dict[CodeType, dict[int, LineCost]]):
    """Stands in for memory-profiler's CodeMap, which needs a file on disk and sees no peaks."""

    def __init__(self, measure: Measure) -> None:
        self._measure = measure
        self._open: list[tuple[ExitStack, OpenSpan]] = []  # one span for each traced call in progress

    def add(self, code: CodeType) -> None:
        try:
            texts, first = inspect.getsourcelines(code)
        except OSError:  # made by exec, or shipped without source
            texts, first = [], code.co_firstlineno
        privacy.learn("".join(texts))
        self[code] = {line: LineCost(line, text.rstrip()) for line, text in enumerate(texts, first)}

    def begin(self) -> None:
        closing = ExitStack()
        self._open.append((closing, closing.enter_context(self._measure())))

    def end(self) -> OpenSpan:
        closing, span = self._open.pop()
        closing.close()
        return span

    def trace(self, code: CodeType, line: int | None, _previous_line: int | None) -> None:
        """The tracer calls this when `line` has run."""
        span = self.end()
        if line is not None:
            self[code].setdefault(line, LineCost(line, "")).add(span)
        self.begin()


class LineTrace(LineProfiler):  # type: ignore[misc]
    def __init__(self, measure: Measure) -> None:
        super().__init__()
        self.code_map = _Costs(measure)

    def follow(self, code: CodeType) -> None:
        if code not in self.code_map:
            self.code_map.add(code)

    def results(self) -> Iterator[tuple[str, list[LineCost]]]:
        for code, costs in self.code_map.items():
            if any(cost.hits for cost in costs.values()):
                yield f"Inside {code.co_name}", [costs[line] for line in sorted(costs)]

    def trace_memory_usage(self, frame: FrameType, event: str, arg: object) -> Any:
        if frame.f_code not in self.code_map:
            return None  # or every line of every library would be traced
        if event == "call":
            self.code_map.begin()
        tracer = super().trace_memory_usage(frame, event, arg)
        if event == "call":
            self.prevlines[-1] = None  # nothing has run yet; a generator would count its yield twice
        elif event == "return":
            self.code_map.end()
        return tracer

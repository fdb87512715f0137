"""Where a walk starts: the user's variables, and the references that IPython keeps out of sight."""

from __future__ import annotations

import asyncio
import re
import sys
import threading
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from IPython.core.interactiveshell import ExecutionResult, InteractiveShell

from jupyter_memwatch import clock
from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.nodes import TRACEBACK, Root
from jupyter_memwatch.heap.sampling import size_hint
from jupyter_memwatch.heap.walk import Roots

_OUTPUT_NAME = re.compile(r"_{1,3}|_\d+")
_INPUT_NAME = re.compile(r"_i+|_i\d+|_[iod]h|__\w+__")
_RECENT = ("_", "__", "___")
_MAX_FIRST = 200
_TRIES, _PAUSE = 20, 0.025


class ShellNamespace:
    def __init__(self, shell: InteractiveShell) -> None:
        self._shell = shell

    @property
    def variables(self) -> dict[str, Any]:
        namespace: dict[str, Any] = self._shell.user_ns
        return namespace

    def is_variable(self, name: object) -> bool:
        if type(name) is not str or name not in self._shell.user_ns or _INPUT_NAME.fullmatch(name):
            return False
        return not (_OUTPUT_NAME.fullmatch(name) and _is_ipythons(self._shell, name))

    def inputs(self) -> list[str]:
        """Return each cell as it was typed, by its execution count."""
        return history.input_hist_raw if (history := self._shell.history_manager) else []

    def outputs(self) -> list[Root]:
        """Return every reference to an output. `%reset out` misses some, and so frees nothing."""
        return list(_outputs(self._shell, None))

    def traceback(self) -> list[Root]:
        return list(_traceback(self._shell))

    def runs_another_cell(self) -> bool:
        """Tell whether a cell is running, or awaiting, in another thread's shell."""
        own = threading.current_thread()
        kernel = getattr(self._shell, "kernel", None)
        # Each of ipykernel 7's shells holds a lock for as long as it works on a message.
        locks = {thread: safe.attribute(thread, "asyncio_lock") for thread in threading.enumerate()}
        locks[threading.main_thread()] = getattr(kernel, "_main_asyncio_lock", None)
        for _ in range(_TRIES):  # most messages, such as a completion, take a moment
            if not any(
                type(lock) is asyncio.Lock and lock.locked() for one, lock in locks.items() if one is not own
            ):
                # With no lock to ask, a fix on another thread can't know what the main one is doing.
                return own is not threading.main_thread() and locks[threading.main_thread()] is None
            clock.sleep(_PAUSE)
        return True

    def roots(self, first: Iterable[str] = (), *, newest: int | None = None) -> Roots:
        shell = self._shell
        leading = dict.fromkeys(islice(filter(shell.user_ns.__contains__, first), _MAX_FIRST))
        unseen = chain(_traceback(shell), _outputs(shell, newest), _scripts(shell), _figures())
        return Roots(chain(self._named(leading), unseen), self._others(leading, newest), fences(shell))

    def _named(self, names: Iterable[str]) -> Iterator[Root]:
        return (Root(name, "variable", self.variables, name) for name in filter(self.is_variable, names))

    def _others(self, done: dict[str, None], newest: int | None) -> Iterator[Root]:
        names = largest_first(self._shell, islice(reversed(self.variables), newest))
        yield from self._named(name for name in names if name not in done)


def largest_first(shell: InteractiveShell, names: Iterable[str]) -> list[str]:
    """Sort variables by a guess at their size, and leave out those that are plainly tiny."""
    listed = list(names)
    hints = list(map(size_hint, map(shell.user_ns.get, listed)))
    order = sorted(filter(hints.__getitem__, range(len(listed))), key=hints.__getitem__, reverse=True)
    return list(map(listed.__getitem__, order))


def _is_ipythons(shell: InteractiveShell, name: str) -> bool:
    """Tell IPython's own `_` from one that the user has bound."""
    value, hidden = shell.user_ns[name], shell.user_ns_hidden
    return name in hidden and hidden[name] is value


def _outputs(shell: InteractiveShell, newest: int | None) -> Iterator[Root]:
    namespace, hidden, outputs = shell.user_ns, shell.user_ns_hidden, _output_history(shell)
    for name in _RECENT:
        yield Root(name, "output", vars(shell.displayhook), name, blank="")
    if shell.last_execution_result is not None:
        yield Root("_", "output", vars(shell.last_execution_result), "result", blank=None)
    for name in _RECENT:
        # Blanked and not removed: IPython stops updating _ if its copies differ.
        if name in namespace and _is_ipythons(shell, name):
            yield Root(name, "output", namespace, name, blank="")
        if name in hidden:
            yield Root(name, "output", hidden, name, blank="")
    numbers = [number for number in list(outputs) if type(number) is int]
    if newest is None:  # IPython forgets the oldest outputs everywhere but here
        numbers += [int(name[1:]) for name in list(hidden) if name[1:].isdecimal() and name[0] == "_"]
    for number in sorted(set(numbers), key=lambda number: (-size_hint(outputs.get(number)), -number)):
        label, name = f"Out[{number}]", f"_{number}"
        yield Root(label, "output", outputs, number)
        if name in namespace and _is_ipythons(shell, name):
            yield Root(label, "output", namespace, name)
        yield Root(label, "output", hidden, name)
    # Colab keeps a shallow copy of the last frame shown, and that of a head() holds the whole frame.
    colab = sys.modules.get("google.colab._interactive_table_hint_button")
    if colab and type(shown := safe.attributes(colab).get("_last_noninteractive_df")) is dict:
        for key in list(shown):
            yield Root("Colab's last table", "output", shown, key)


def _output_history(shell: InteractiveShell) -> dict[Any, Any]:
    return shell.history_manager.output_hist if shell.history_manager else {}


def _traceback(shell: InteractiveShell) -> Iterator[Root]:
    for name in ("last_value", "last_exc", "last_traceback", "last_type"):
        yield Root(TRACEBACK, "traceback", vars(sys), name)
    yield Root(TRACEBACK, "traceback", vars(shell.InteractiveTB), "tb", blank=None)
    if shell.last_execution_result is not None:
        for name in ("error_in_exec", "error_before_exec"):
            yield Root(TRACEBACK, "traceback", vars(shell.last_execution_result), name, blank=None)


def _scripts(shell: InteractiveShell) -> Iterator[Root]:
    for module in list(shell._main_mod_cache.values()):
        names = safe.attributes(module)
        for name in list(names):
            if type(name) is str and not _INPUT_NAME.fullmatch(name):
                yield Root(f"%run's own {name}", "script", names, name)


def _figures() -> Iterator[Root]:
    registry = getattr(sys.modules.get("matplotlib._pylab_helpers"), "Gcf", None)
    for number in list(registry.figs) if registry else ():
        yield Root(f"pyplot's figure {number}", "figure", registry.figs, number)  # type: ignore[union-attr]


def fences(shell: InteractiveShell) -> set[int]:
    """Return the ids of the machinery around the notebook. What it holds of the user's is a root."""
    machinery = (
        *(shell, shell.user_ns, shell.user_global_ns, shell.user_ns_hidden, shell.user_module),
        *(ExecutionResult, shell.displayhook, getattr(shell, "kernel", None)),
        *(_output_history(shell), shell.user_ns.get("_ih"), sys.modules, sys.stdout, sys.stderr),
        *shell._main_mod_cache.values(),
    )
    return set(map(id, machinery))

"""Trials: runs that start from the same files and seeds, and change nothing of the user's."""

from __future__ import annotations

import copy
import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from nbformat import NotebookNode

from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.model import Cell
from jupyter_memwatch.overflow import library
from jupyter_memwatch.overflow.folder import choose_folder
from jupyter_memwatch.report.markup import printable
from jupyter_memwatch.runner import inside
from jupyter_memwatch.runner.clocks import Clocks
from jupyter_memwatch.runner.confine.launch import Copied, Supervised, can_supervise
from jupyter_memwatch.runner.confine.rules import SHADOWS, Effects, Rules, is_within
from jupyter_memwatch.runner.execution import Execution, Launch, NoOverflow, Overflow, execute
from jupyter_memwatch.runner.inside.lines import Lines
from jupyter_memwatch.runner.inside.seeds import SEED
from jupyter_memwatch.runner.outputs import Outputs
from jupyter_memwatch.runner.scratch import MARK, end_processes, remove
from jupyter_memwatch.runner.trial import Trial, Written, measured
from jupyter_memwatch.runner.values import Store
from jupyter_memwatch.source.cell import ONLY_OUR_MAGICS
from jupyter_memwatch.text import format_size

# The magic would run its whole cell as one statement, and its own output is never compared.
_TIMED = re.compile(r"\A(\s*)(%%time[ \t\r]*\n)(?!\s*%%)")
_NO_RESULT = re.compile(r"/__pycache__/|/profile_default/")  # Python's and IPython's own files
_INSIDE = f"__import__('importlib').import_module({inside.__name__!r})"


def code_cells(notebook: NotebookNode) -> list[NotebookNode]:
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


class Trials:
    def __init__(
        self, path: Path, scratch: Path, *, unconfined: bool, for_edits: bool, kernel: str | None = None
    ) -> None:
        """Run all the trials as the notebook at `path`. `for_edits` also records what a plan needs."""
        self._path = Path(os.path.abspath(path))  # noqa: PTH100  (keeps symlinks)
        self._scratch, self._count = scratch, 0
        self._for_edits, self._kernel = for_edits, kernel
        self._rules = Rules.here(str(self._path.parent), str(scratch), unconfined=unconfined)
        self.is_supervised = can_supervise(scratch)
        self._launcher = Supervised(self._rules) if self.is_supervised else Copied(self._rules)

    @cached_property
    def _overflow(self) -> Overflow | None:
        """Return None where there can be none. Its files go where a confined run may write."""
        try:
            library.check_system()
            return Overflow(choose_folder(str(self._scratch)))
        except library.Unavailable as error:
            print(printable(f"There is no overflow to finish it with, because {error}."), file=sys.stderr)
            return None

    def rerun_with_overflow(
        self, notebook: NotebookNode, died: Trial, purpose: str, like: Trial | None = None
    ) -> Trial:
        """Return a trial that finishes what ran out of memory, or else the one that did."""
        if not (died.ran_out and self._overflow):
            return died
        try:
            trial = self.run(notebook, purpose, sources=died.sources, like=like, with_overflow=True)
        except NoOverflow as refusal:
            print(f"  {printable(str(refusal))}", file=sys.stderr)
            return died
        return died if trial.ran_out else trial

    def run(
        self,
        notebook: NotebookNode,
        purpose: str,
        *,
        sources: Sequence[str] | None = None,
        like: Trial | None = None,
        watched_lines: Sequence[Lines] = (),
        with_overflow: bool = False,
    ) -> Trial:
        """Run a trial, with `sources` in the code cells. Data that equals `like`'s is not stored again."""
        print(f"{printable(purpose)}:", file=sys.stderr, flush=True)
        notebook = copy.deepcopy(notebook)
        notebook.cells = code_cells(notebook)
        sources = sources or [cell.source for cell in notebook.cells]
        for index, (cell, source) in enumerate(zip(notebook.cells, sources, strict=True)):
            cell.update(id=str(index), source=_TIMED.sub(r"\1#\2", source), outputs=[], execution_count=None)
        self._count += 1
        store = Store(self._scratch / f"run-{self._count}", like.store.folders if like and like.store else ())
        started_at = time.time()
        execution, effects = self._launch(
            notebook, store, watched_lines, self._overflow if with_overflow else None
        )
        if not execution.watched_throughout:
            raise Refusal("The notebook turns watching off, so its peak is unknown. Remove `%memwatch off`.")
        trial = measured(notebook.cells, sources, store.folders[0] / inside.STEPS, execution)
        clocks, records = Clocks.of(sources, started_at, time.time()), execution.history.cells
        # Our own magics print memory figures, which are meant to change.
        shown = (cell.outputs * (not ONLY_OUR_MAGICS.fullmatch(cell.source)) for cell in notebook.cells)
        ending = store.folders[0] / inside.ENDING
        variables, unseen_lines = ({}, ()) if trial.failure else store.get_description(ending.read_bytes())
        print(f"  {printable(trial.failure or f'Peak {format_size(trial.peak)}.')}", file=sys.stderr)
        return replace(
            trial,
            clocks=clocks,
            outputs=Outputs.of(shown, clocks),
            files=dict(self._keep_files(effects, store.folders[0], records)),
            variables=variables,
            store=store,
            contacts={address: _cell_at(moment, records) for address, moment in effects.contacts.items()},
            unseen_lines=unseen_lines,
            had_overflow=with_overflow,
        )

    def _launch(
        self, notebook: NotebookNode, store: Store, lines: Sequence[Lines], overflow: Overflow | None
    ) -> tuple[Execution, Effects]:
        folder, *earlier = map(str, store.folders)
        temporary, log_path = self._scratch / "tmp", self._scratch / "kernel.log"
        remove(temporary)
        temporary.mkdir()
        store.folders[0].mkdir()
        (store.folders[0] / inside.STEPS).touch()
        prefix, start = self._launcher.prepare()
        with log_path.open("wb") as log:
            launch = Launch(
                kernel=self._kernel,
                prefix=prefix,
                folder=start,
                environment=self._environment(temporary),
                log=log,
                overflow=overflow,
                first=f"{_INSIDE}.begin({folder!r}, {list(lines)!r}, is_confined={self.is_supervised}, "
                f"for_edits={self._for_edits})",
                wants_advice=self._for_edits,
                last=f"{_INSIDE}.end({folder!r}, {earlier!r})",
            )
            try:
                execution = execute(notebook, self._path, launch)
            except NoOverflow:
                raise
            except Refusal as refusal:
                self._check(self._launcher.effects() or Effects())
                raise Refusal(f"{refusal}\n{_last_lines(log_path)}".rstrip()) from None
            finally:
                end_processes(self._scratch)
        if (effects := self._launcher.effects()) is None:
            raise Refusal(f"The process that confines the run ended early.\n{_last_lines(log_path)}")
        self._check(effects)
        return execution, effects

    def _environment(self, temporary: Path) -> dict[str, str]:
        repeatable = {"PYTHONHASHSEED": str(SEED), "CUPY_SEED": str(SEED), "SOURCE_DATE_EPOCH": "1700000000"}
        return {
            **{name: os.environ.get(name, value) for name, value in repeatable.items()},
            **dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(temporary)),
            "JUPYTER_RUNTIME_DIR": str(temporary / "runtime"),  # so that no trial is on record as a crash
            MARK: str(self._scratch),
        }

    def _check(self, effects: Effects) -> None:
        if not effects.refusal:
            return
        cause = printable(f"The notebook {effects.refusal}.")
        if self._rules.unconfined:
            raise Refusal(f"{cause} It was stopped.")
        raise Refusal(
            f"{cause} It was stopped, and nothing was changed. "
            "--unconfined lets every run reach the network and write outside the notebook's folder."
        )

    def _keep_files(
        self, effects: Effects, kept: Path, records: Sequence[Cell]
    ) -> Iterator[tuple[str, Written]]:
        """Move the files out of the way. Each trial gets the same paths, since it may print them."""
        shadows, folder = self._scratch / SHADOWS, self._rules.folder
        shadows.rename(kept / SHADOWS)
        for path, place in effects.files.items():
            if _NO_RESULT.search(Path(path).as_posix()):
                continue
            content, cell = Path(place) if place else None, None
            if content and content.is_relative_to(shadows):
                content = kept / content.relative_to(self._scratch)
                cell = _cell_at(content.lstat().st_mtime, records)
            is_here = is_within(path, folder)
            cache = self._rules.cache(path) if is_here else self._rules.region(path)
            is_cache = bool(cache and (not is_here or is_within(cache, folder)) and cache != folder)
            written = Written(content, Path(path) if is_here or is_cache else None, cell, is_cache)
            yield os.path.relpath(path, folder) if is_here else path, written


def _last_lines(log: Path) -> str:
    return printable("\n".join(log.read_text(errors="replace").splitlines()[-10:]))


def _cell_at(moment: float, records: Sequence[Cell]) -> int:
    """Find the cell that was running. A file's time comes from a coarse clock, up to 10 ms late."""
    started = (int(one.cell_id) for one in records if one.cell_id and one.started_at <= moment + 0.01)
    return max(started, default=0)

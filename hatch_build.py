"""Builds the C library into the wheel. If that fails, the wheel says why, and all else works."""

from __future__ import annotations

import runpy
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_PACKAGE = "jupyter_memwatch/overflow"
native = SimpleNamespace(**runpy.run_path(str(Path(__file__).parent / _PACKAGE / "build.py")))


class NativeLibrary(BuildHookInterface):  # type: ignore[misc]
    def dependencies(self) -> list[str]:
        """Ask for ziglang only where cc won't do, since it is a large download."""
        if not native.is_supported():
            return []
        with TemporaryDirectory() as folder:
            failure = native.compile_library(native.system_compiler(), Path(folder, native.LIBRARY))
        return ["ziglang"] if failure else []

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if not native.is_supported():
            return
        self._folder = TemporaryDirectory()
        is_editable = version == "editable"
        made = native.build(native.HERE if is_editable else Path(self._folder.name))
        if made.name == native.LIBRARY:
            build_data.update(pure_python=False, tag=f"py3-none-linux_{native.platform.machine()}")
        else:
            print(f"Overflow won't be available: {made.read_text(encoding='utf-8')}", file=sys.stderr)
        if not is_editable:
            build_data["force_include"][str(made)] = f"{_PACKAGE}/{made.name}"

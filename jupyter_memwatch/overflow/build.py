"""Compile the C library. It imports nothing of ours, since the build hook loads it by its path."""

from __future__ import annotations

import importlib.util
import os
import platform
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

HERE = Path(__file__).parent
LIBRARY, EXCUSE = "libmemwatch.so", "unbuilt.txt"  # a build leaves one or the other
STRICT = ("-Wall", "-Wextra", "-Werror")

# With `now`, the library's own calls are bound to glibc before it changes glibc's table of symbols.
_FLAGS = ("-std=gnu11", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread", "-Wl,-z,now")
_PLAIN_CALLS = tuple(f"-fno-builtin-{name}" for name in ("malloc", "calloc", "realloc", "free"))


def is_supported() -> bool:
    is_glibc = sys.platform == "linux" and "CS_GNU_LIBC_VERSION" in os.confstr_names
    return is_glibc and sys.maxsize > 2**32 and platform.machine() in ("x86_64", "aarch64")


def system_compiler() -> list[str]:
    return shlex.split(os.environ.get("CC") or "cc")


def zig_compiler(machine: str = platform.machine()) -> list[str]:
    return [sys.executable, "-m", "ziglang", "cc", "-target", f"{machine}-linux-gnu.2.28"]


def compile_library(compiler: Sequence[str], target: Path, flags: Sequence[str] = ()) -> str | None:
    """Return None, or why it failed."""
    sources = sorted(map(str, (HERE / "native").glob("*.c")))
    command = [*compiler, *_FLAGS, *_PLAIN_CALLS, *flags, "-o", str(target), *sources, "-ldl"]
    try:
        done = subprocess.run(command, capture_output=True, errors="replace")
    except OSError as error:
        return f"{compiler[0]}: {error.strerror}"
    return (
        (done.stderr.strip() or f"{compiler[0]} exited with {done.returncode}") if done.returncode else None
    )


def build(folder: Path) -> Path:
    """Try cc, and then ziglang. Return the library, or else the file that says why there is none."""
    for name in (LIBRARY, EXCUSE):
        (folder / name).unlink(missing_ok=True)  # a running kernel keeps the old one
    failure = compile_library(system_compiler(), folder / LIBRARY)
    if failure and importlib.util.find_spec("ziglang"):
        failure = compile_library(zig_compiler(), folder / LIBRARY)
    if failure is None:
        return folder / LIBRARY
    errors = [line for line in failure.splitlines() if "error" in line] or failure.splitlines()
    (folder / EXCUSE).write_text(errors[0].replace(f"{HERE}/", "")[:300], encoding="utf-8")
    return folder / EXCUSE


if __name__ == "__main__":
    (HERE / LIBRARY).unlink(missing_ok=True)
    sys.exit(compile_library(system_compiler(), HERE / LIBRARY, STRICT) if is_supported() else 0)

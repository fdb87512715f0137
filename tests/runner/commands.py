"""`jupyter memwatch slim` and `compare`, as a user runs them."""

import subprocess
import sys
from pathlib import Path

from tests.edits.outside import save

PROGRAM = Path(sys.executable).parent / "jupyter-memwatch"
WASTEFUL = [
    "import numpy as np",
    "raw = np.random.default_rng(0).integers(0, 256, (12_000, 1000), dtype='uint8')\nX = raw / 255",
    "X = X - X.mean(0)  # centre it",
    "print(f'{X[:99].std():.4f}')",
]
LIMIT = """import resource, psutil, numpy as np, pandas as pd
resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + {}_000_000, -1))"""


def slim_command(*options, notebook="my é.ipynb", output="out.ipynb"):
    return [PROGRAM, "slim", notebook, "--output", output, *options]


def slim(cells, *options, **names):
    if cells:
        save("my é.ipynb", cells)
    return run(slim_command(*options, **names))


def compare(before, after, *options, prefix=(), **more):
    save("before.ipynb", before)
    save("after.ipynb", after)
    return run([*prefix, PROGRAM, "compare", "before.ipynb", "after.ipynb", *options], **more)


def run(command, input="", **more):
    done = subprocess.run(command, input=input, capture_output=True, text=True, **more)
    assert "Traceback" not in done.stderr, done.stderr
    return done

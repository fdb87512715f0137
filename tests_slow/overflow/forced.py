"""A pytest plugin that forces overflow on, and keeps moving whatever is written to disk."""

import os
import tempfile

from jupyter_memwatch.overflow import library

family = library.start()
family.folder, family.budget = os.fsencode(tempfile.gettempdir()), 1
library.watch()


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"in overflow: {family.members[0].overflow_peak}")

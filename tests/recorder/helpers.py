import mmap
import os
from contextlib import contextmanager

from jupyter_memwatch.recorder.reader import read_update
from tests.support.kernel import samplers_of, wait_until


def run_cell(recorder, *statements, source="pass"):
    """Each statement is a function, and stands on the next line."""
    recorder.begin_cell(execution_count=None, cell_id=None, source=source)
    for line, statement in enumerate(statements, 1):
        recorder.begin_statement(line)
        statement()
        recorder.end_statement()
    return recorder.end_cell("ok")


@contextmanager
def holding(size):
    """Straight from the system, since malloc may have that much to spare in a process this old."""
    with mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE):
        yield


def spike(size):
    with holding(size):
        pass


def sampler_of(pid=None):
    """None if that process has none."""
    return next(iter(samplers_of(pid or os.getpid())), None)


def wait_for_samples(kernel_id, condition=bool):
    return wait_until(lambda: [sample for sample in read_update(kernel_id).samples if condition(sample)])


def guard_with_room(kernel, room):
    memory = kernel.process.memory_info()
    kernel.run(f"%memwatch guard {memory.rss - memory.shared + room}")

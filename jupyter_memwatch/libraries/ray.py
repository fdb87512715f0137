"""Ray. Only its out-of-memory error is read; its clusters are not watched."""

from __future__ import annotations

import re

from jupyter_memwatch.clusters.pins import ClusterFacts
from jupyter_memwatch.heap import safe
from jupyter_memwatch.libraries.base import Failure, Library
from jupyter_memwatch.libraries.errors import MAX_MESSAGE_LENGTH, Shortage
from jupyter_memwatch.model import Remedy
from jupyter_memwatch.text import format_size

_GIB = r"(\d{1,9}(?:\.\d{1,9})?)GB"  # Ray counts in powers of two
_REMEDIES = (
    Remedy("Run fewer tasks at once on a node, by asking for more for each: f.options(num_cpus=2).remote()."),
    Remedy("Or give each task less data. In a terminal, ray memory lists the objects that are being kept."),
)


class Ray(Library):
    name = "ray"

    def failure(self, error: BaseException, shortage: Shortage | None, facts: ClusterFacts) -> Failure | None:
        """Only figures are quoted: the text also has other processes' command lines."""
        # An error in a nested task arrives inside a RayTaskError.
        cause = safe.attribute(error, "cause") if safe.package_of(type(error)) == "ray" else None
        found = next(filter(_is_out_of_memory, (cause, error)), None)
        if found is None:
            return None
        text = safe.attribute(found, "message")
        text = text[:MAX_MESSAGE_LENGTH] if type(text) is str else ""
        message = "Out of RAM on a Ray node, so Ray killed a task."
        if node := re.search(rf"was {_GIB} / {_GIB}", text):
            message += f" The node had {_size(node[1])} of {_size(node[2])} in use."
        if task := re.search(rf"memory used={_GIB}", text):
            message += f" The task held {_size(task[1])}."
        return Failure(message, _REMEDIES)


def _is_out_of_memory(error: object) -> bool:
    names = ((safe.package_of(base), safe.class_name(base)) for base in safe.bases(type(error)))
    return ("ray", "OutOfMemoryError") in names


def _size(gibibytes: str) -> str:
    return format_size(float(gibibytes) * 2**30)

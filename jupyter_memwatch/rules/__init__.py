"""One module a kind of finding: it detects, words, and says when the finding is stale."""

from __future__ import annotations

from pkgutil import resolve_name

from jupyter_memwatch.rules.base import Rule

# In order of precedence, which is also the order in which they use a scan's time.
_NAMES = """
    oom:OutOfMemory fit_copy:FitCopy rerun:Rerun cluster_failures:LargeGather peak:Peak
    training_step:StepParts leftover:Leftover hidden:Hidden pinned:PinnedParent pinned:PinnedLazily
    sparse:MostlyZeros float64:Float64 strings:Strings wide_int:WideInt
    models:PinnedModel deleted:StillHeld models:PiledModels graphs:KeptGraphs python_list:PythonList
    stopped:Stopped paging:Paging growth:Growth workers:Workers opaque:Opaque allocator:Allocator
    gpu:GreedyFramework gpu:LateDevices
    neighbours:Neighbours cluster_failures:WorkerFailures cluster:OnWorkers"""
RULES: list[type[Rule]] = [resolve_name(f"{__name__}.{name}") for name in _NAMES.split()]

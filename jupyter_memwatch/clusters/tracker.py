"""What is remembered of one cluster from poll to poll. Only the polling thread changes it."""

from __future__ import annotations

from collections.abc import Mapping

from jupyter_memwatch import clock
from jupyter_memwatch.clusters.source import Kill, Source, Worker, summarise
from jupyter_memwatch.model import Cluster, ClusterUse, Span

MAX_WORKERS_ASKED = 64  # to run a function, the scheduler opens a connection to each

_NOISE = 8 * 2**20
_MAX_KILLS = 100
_REPORT_AGE_SECONDS = 2


class Tracker:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.cluster: Cluster | None = None
        self.workers: Mapping[str, Worker] = {}
        self.kills: tuple[Kill, ...] = ()
        self.limits: frozenset[int] = frozenset()  # kept while a killed worker restarts
        self.trimmable = 0
        self.is_active = False  # since the period began, a task has run or memory has moved
        self._found_at = clock.now()
        self._start: dict[str, int] | None = None  # each worker's size when the period began
        self._was_reset = False
        self._exact_until = 0.0
        self._top = self._worker_top = 0  # by the samples of this period
        self._trim_priced_at = 0  # the unmanaged memory then

    def poll(self, *, exact: bool, may_run_code: bool) -> None:
        """`exact` asks the workers themselves, whose last reports can be a second old."""
        before, workers = self.workers, dict(self.source.workers())
        if exact:  # an older report must not follow it, or the curve would jump back
            self._exact_until = clock.monotonic() + _REPORT_AGE_SECONDS
        is_exact = may_run_code and clock.monotonic() < self._exact_until
        if is_exact and 0 < len(workers) <= MAX_WORKERS_ASKED:
            peaks = self.source.peaks(reset=False)
            workers |= {name: workers[name]._replace(used=peaks[name].now) for name in peaks.keys() & workers}
        if self.cluster and workers.keys() != before.keys():
            kills = tuple(kill for kill in self.source.kills() if kill.t >= self._found_at)[-_MAX_KILLS:]
            self._worker_top = max([self._worker_top, *(one.used for one in kills if one not in self.kills)])
            self.kills = kills
        earlier = self.cluster.now.used if self.cluster else None
        self.workers, self.cluster = workers, summarise(self.source, workers)
        self.limits = frozenset(one.limit for one in workers.values() if one.limit) or self.limits
        used = self.cluster.now.used
        self.is_active |= earlier is None or abs(used - earlier) > _NOISE or self._is_busy()
        if self._start is None:
            self._start = {name: one.used for name, one in workers.items()}
        self._top = max(self._top, used)
        self._worker_top = max([self._worker_top, *(one.used for one in workers.values())])

    def end_period(self, *, may_run_code: bool) -> ClusterUse:
        """Return what happened since the last call."""
        peaks = self.source.peaks(reset=True) if self._may_ask(may_run_code) else {}
        start, end = self._start or {}, {name: one.used for name, one in self.workers.items()}
        end |= {name: peak.now for name, peak in peaks.items()}
        # Until our first reset, a worker's counter has the peak of its whole life.
        highs = [peak.highest for peak in peaks.values()] if self._was_reset else []
        is_exact = bool(highs) and peaks.keys() == start.keys() == end.keys()
        # A sample can be seconds old, and so belong to the period before.
        top, worker_top = (0, 0) if is_exact else (self._top, self._worker_top)
        first, last = sum(start.values()), sum(end.values())
        use = ClusterUse(
            workers=Span(first, last, max(first, last, top, sum(highs))),
            worker_peak=max([worker_top, *highs, *end.values()]),
            sampled=not is_exact,
        )
        self._start, self._was_reset = end, bool(peaks)
        self._top, self._worker_top, self.is_active = 0, 0, False
        return use

    def unchanged(self) -> ClusterUse:
        """Describe a cell that gave the workers nothing to do. The period stays open."""
        sizes = (self._start or {}).values()
        total = sum(sizes)
        return ClusterUse(workers=Span(total, total, total), worker_peak=max(sizes, default=0))

    def price_trim(self, *, may_run_code: bool) -> None:
        unmanaged = self.cluster.now.unmanaged if self.cluster else 0
        if not self._may_ask(may_run_code):
            self.trimmable = self._trim_priced_at = 0
        elif abs(unmanaged - self._trim_priced_at) > 2 * _NOISE and not self._is_busy():
            self.trimmable, self._trim_priced_at = self.source.trimmable(), unmanaged

    def _may_ask(self, may_run_code: bool) -> bool:
        return may_run_code and 0 < len(self.workers) <= MAX_WORKERS_ASKED

    def _is_busy(self) -> bool:
        return any(one.is_busy for one in self.workers.values())

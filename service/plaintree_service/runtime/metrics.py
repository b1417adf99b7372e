"""Prometheus metrics, and the log line of each request.

With several workers, prometheus_client runs in its multiprocess mode: each worker writes its values to files in
`PROMETHEUS_MULTIPROC_DIR`, and a scrape sums them. A dead worker's files stay, so no counter ever falls.

A request is recorded by its route, since its path, query and body may hold users' values.
"""

import asyncio
import os
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from http import HTTPMethod

from prometheus_client import CollectorRegistry, Counter, Histogram, disable_created_metrics, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector

from plaintree_service.http.errors import logger

_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 60)
_FLUSH_SECONDS = 1
_TOO_MANY_TO_LOG = ("/predict", "/infer", "/health", "/live", "/ready", "/metrics")
_METHODS = frozenset(HTTPMethod)


class ServiceMetrics:
    """Request times are buffered as plain numbers, because `Histogram.observe` takes two locks for each one."""

    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = registry = CollectorRegistry()
        self._request_seconds = Histogram(
            "plaintree_request_seconds",
            "The time to answer a request.",
            ["method", "route", "status"],
            registry=registry,
            buckets=_BUCKETS,
        )
        self.predicted_rows = Counter(
            "plaintree_predicted_rows",
            "Rows that a version scored, for a caller or as the shadow.",
            ["model", "version", "role"],
            registry=registry,
        )
        self._unrecorded_requests = Counter(
            "plaintree_unrecorded_requests",
            "Answered requests that the log and the shadow missed.",
            ["model"],
            registry=registry,
        )
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            self._registry = CollectorRegistry()
            MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]
        self._durations: defaultdict[tuple[str, ...], list[float]] = defaultdict(lambda: [0] * (len(_BUCKETS) + 2))
        """Since the last flush, by labels: the count in each bucket and above the last, then the sum."""
        self.unrecorded: defaultdict[str, int] = defaultdict(int)
        """Since the last flush, by model: the requests that the prediction log and the shadow missed."""

    def record_request(self, method: str, route: str, status: int, seconds: float) -> None:
        labels, is_logged = _classify(method if method in _METHODS else "other", route, status)
        durations = self._durations[labels]
        durations[bisect_left(_BUCKETS, seconds)] += 1
        durations[-1] += seconds
        if is_logged:
            fields = {"method": method, "route": route, "status": status, "seconds": round(seconds, 6)}
            logger.info("%s %s %d", method, route, status, extra={"fields": fields})

    def flush(self) -> None:
        while self._durations:
            labels, (*counts, seconds) = self._durations.popitem()
            histogram = self._request_seconds.labels(*labels)
            # The library has no public call for many observations at once. This is what `observe` does for one.
            histogram._sum.inc(seconds)
            for bucket, count in zip(histogram._buckets, counts, strict=True):
                bucket.inc(count)
        while self.unrecorded:
            model, count = self.unrecorded.popitem()
            self._unrecorded_requests.labels(model).inc(count)

    async def flush_soon(self) -> None:
        await asyncio.sleep(_FLUSH_SECONDS)
        self.flush()

    def exposition(self, versions: Mapping[str, int] | None) -> bytes:
        """The text for a scrape. `versions` counts them by status, and is None if the database did not answer."""
        self.flush()
        return generate_latest(self._registry) + generate_latest(_DatabaseGauges(versions))


@dataclass(frozen=True)
class _DatabaseGauges:
    """These describe the whole database, so they are not summed over workers."""

    versions: Mapping[str, int] | None

    def collect(self) -> Iterable[Metric]:
        versions = GaugeMetricFamily("plaintree_versions", "Model versions in the whole database.", labels=["status"])
        for status, count in (self.versions or {}).items():
            versions.add_metric([status], count)
        up = GaugeMetricFamily("plaintree_database_up", "1 if the database answers.", int(self.versions is not None))
        return [versions, up]


@cache
def _classify(method: str, route: str, status: int) -> tuple[tuple[str, ...], bool]:
    """A request's labels, and whether it gets a line in the log."""
    is_routine = status == 200 and route.endswith(_TOO_MANY_TO_LOG)
    return (method, route, str(status)), not is_routine

"""The metrics in Prometheus's text format."""

from collections.abc import Iterable, Mapping
from itertools import accumulate

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from plaintree_service.runtime.metrics import BUCKETS, Measure, Series

_COUNTERS: dict[str, tuple[str, list[str]]] = {
    Measure.PREDICTIONS: ("Rows that a version scored, for a caller or as the shadow.", ["model", "version", "role"]),
    Measure.UNRECORDED: ("Answered requests that the log and the shadow missed.", ["model"]),
}


class Snapshot(Collector):
    def __init__(self, totals: Mapping[Series, list[float]], versions: Mapping[str, int] | None) -> None:
        """`versions` counts them by status; it is None if the database did not answer."""
        self._totals, self._versions = totals, versions

    def text(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterable[Metric]:
        requests = HistogramMetricFamily(
            Measure.REQUESTS.value, "The time to answer a request.", labels=["method", "route", "status"]
        )
        counters = {name: CounterMetricFamily(str(name), text, labels=of) for name, (text, of) in _COUNTERS.items()}
        for (name, *labels), (*buckets, total) in self._totals.items():
            if name in counters:
                counters[name].add_metric(labels, total)
            else:
                bounds = [*(str(float(bound)) for bound in BUCKETS), "+Inf"]
                requests.add_metric(labels, list(zip(bounds, accumulate(buckets), strict=True)), total)
        versions = GaugeMetricFamily("plaintree_versions", "Model versions in the whole database.", labels=["status"])
        for status, count in (self._versions or {}).items():
            versions.add_metric([status], count)
        up = GaugeMetricFamily("plaintree_database_up", "1 if the database answers.", int(self._versions is not None))
        return [requests, *counters.values(), versions, up]

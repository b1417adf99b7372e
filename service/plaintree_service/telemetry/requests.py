"""Recording a request by its route. Its path, query and body may hold users' values, and stay out."""

from functools import cache
from http import HTTPMethod

from plaintree_service.http.errors import logger
from plaintree_service.runtime.metrics import Measure, MetricsBuffer, Series

_TOO_MANY_TO_LOG = ("/predict", "/infer", "/health", "/live", "/ready", "/metrics")
_METHODS = frozenset(HTTPMethod)


def note_request(meter: MetricsBuffer, method: str, route: str, status: int, seconds: float) -> None:
    series, is_logged = _treatment(method if method in _METHODS else "other", route, status)
    meter.observe(series, seconds)
    if is_logged:
        fields = {"method": method, "route": route, "status": status, "seconds": round(seconds, 6)}
        logger.info("%s %s %d", method, route, status, extra={"fields": fields})


@cache
def _treatment(method: str, route: str, status: int) -> tuple[Series, bool]:
    is_routine = status == 200 and route.endswith(_TOO_MANY_TO_LOG)
    return (Measure.REQUESTS.value, method, route, str(status)), not is_routine

"""Readiness, liveness and metrics."""

import asyncio
from contextlib import suppress
from typing import Annotated, Literal

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest
from pydantic import BaseModel, Field
from sqlalchemy import Connection, func, select

from plaintree_service.database.engine import CONNECTION_ERRORS
from plaintree_service.database.tables import versions
from plaintree_service.http.openapi import error_responses
from plaintree_service.models.cache import ModelLoaderDep
from plaintree_service.monitoring.gauges import DriftGaugesDep
from plaintree_service.monitoring.monitor import MonitorDep
from plaintree_service.runtime.metrics import ServiceMetrics
from plaintree_service.runtime.queue import Status
from plaintree_service.runtime.state import StateDep, instance_of

router = APIRouter(tags=["service"], responses=error_responses(403))
_SCRAPE_SECONDS = 2
MetricsDep = Annotated[ServiceMetrics, instance_of(ServiceMetrics)]


class Liveness(BaseModel):
    status: Literal["ok"]


class Health(Liveness):
    database: Literal["up", "down"] = Field(description="While it is down, only models that are loaded answer.")


@router.get("/health", responses=error_responses(503))
async def health(state: StateDep, models: ModelLoaderDep) -> Health:
    """Readiness: 200 once the live models are loaded, and until the service stops. It needs no key."""
    state.shutdown.require_running()
    models.require_ready()
    return Health(status="ok", database="up" if state.poller.database_is_up else "down")


@router.get("/health/live")
async def liveness() -> Liveness:
    """Liveness: 200 while the process answers at all. It needs no key."""
    return Liveness(status="ok")


@router.get("/metrics", response_class=PlainTextResponse, responses=error_responses(401))
async def get_metrics(
    state: StateDep, metrics: MetricsDep, monitor: MonitorDep, drift: DriftGaugesDep
) -> PlainTextResponse:
    """Prometheus metrics, summed over this service's workers."""
    by_status = None
    if state.poller.database_is_up:
        with suppress(TimeoutError, *CONNECTION_ERRORS):
            by_status = await asyncio.wait_for(state.database.read(_count_versions), _SCRAPE_SECONDS)
            await drift.refresh()
    monitor.flush_traffic()
    return PlainTextResponse(
        metrics.exposition(by_status) + generate_latest(drift), media_type="text/plain; version=0.0.4"
    )


def _count_versions(connection: Connection) -> dict[str, int]:
    counts = connection.execute(select(versions.c.status, func.count()).group_by(versions.c.status)).all()
    return {status.value: 0 for status in Status} | {row[0]: row[1] for row in counts}

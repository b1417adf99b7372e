"""Readiness, liveness and metrics."""

import asyncio
from contextlib import suppress
from typing import Literal

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel, Field
from sqlalchemy import Connection, func, select

from plaintree_service.database.engine import UNAVAILABLE
from plaintree_service.database.tables import versions
from plaintree_service.http.errors import Refusal
from plaintree_service.http.openapi import problems
from plaintree_service.models.schemas import Status
from plaintree_service.runtime.state import Service

router = APIRouter(tags=["service"], responses=problems(403))
_SCRAPE_SECONDS = 2


class Liveness(BaseModel):
    status: Literal["ok"]


class Health(Liveness):
    database: Literal["up", "down"] = Field(description="While it is down, only models that are loaded answer.")


@router.get("/health", responses=problems(503))
async def health(service: Service) -> Health:
    """Readiness: 200 while predictions can be served at full speed, 503 once the service stops. It needs no key."""
    if service.shutdown.begun:
        raise Refusal(503, "This process is shutting down. Send requests to another.")
    return Health(status="ok", database="up" if service.follower.in_touch else "down")


@router.get("/health/live")
async def liveness() -> Liveness:
    """Liveness: 200 while the process answers at all. It needs no key."""
    return Liveness(status="ok")


@router.get("/metrics", response_class=PlainTextResponse, responses=problems(401))
async def get_metrics(service: Service) -> PlainTextResponse:
    """Prometheus metrics, summed over this service's workers."""
    from plaintree_service.telemetry.exposition import Snapshot  # here, to keep its library out of the start

    by_status = None
    if service.follower.in_touch:
        with suppress(TimeoutError, *UNAVAILABLE):
            by_status = await asyncio.wait_for(service.database.read(_count_versions), _SCRAPE_SECONDS)
    service.monitor.collect()
    text = Snapshot(service.meter.totals(), by_status).text()
    return PlainTextResponse(text, media_type="text/plain; version=0.0.4")


def _count_versions(connection: Connection) -> dict[str, int]:
    counts = connection.execute(select(versions.c.status, func.count()).group_by(versions.c.status)).all()
    return {status.value: 0 for status in Status} | {row[0]: row[1] for row in counts}

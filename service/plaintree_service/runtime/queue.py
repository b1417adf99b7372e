"""The queue of fits and analyses, as rows of the table `jobs`.

A process claims a job with a lease, which it must keep renewing. Each claim raises the job's attempt number, and every
later write requires that number (a fencing token), so a process that stalled and lost its lease changes nothing.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, Protocol

from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, Connection, delete, func, insert, select, update

from plaintree.errors import Fault
from plaintree_service.database.engine import seconds_now
from plaintree_service.database.tables import jobs, now, versions
from plaintree_service.http.errors import ApiError
from plaintree_service.http.refs import Ref
from plaintree_service.runtime.child import Parent
from plaintree_service.settings import Settings

JobTask = Callable[[Parent], Any]


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    READY = "ready"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def pending(self) -> bool:
        return self in (Status.QUEUED, Status.RUNNING)


class Progress(BaseModel):
    fraction: float = Field(description="From 0 to 1.")
    stage: str


class Failure(BaseModel):
    status: int = Field(default=422, description="422 for bad input, 503 if its process died, and 500 for a bug.")
    detail: str = Field(description="A sentence that names the cause and the remedy.")
    errors: list[Fault]


class JobHandler(Protocol):
    """What the queue leaves to a feature, for its kind of job."""

    def load(self, connection: Connection, claim: "Claim", settings: Settings, folder: Path) -> JobTask:
        """Read the job's inputs, copying files into `folder`, and return the task for a child process."""

    def set_status(self, connection: Connection, claim: "Claim", status: Status, **columns: Any) -> None: ...

    def save(self, connection: Connection, claim: "Claim", result: Any) -> None:
        """Store what the task returned, and mark it ready."""


@dataclass(frozen=True)
class Claim:
    handler: JobHandler
    job_id: int
    attempt: int
    crashes: int
    """Earlier attempts whose process died or lost its lease."""
    version_id: str
    ref: Ref
    dataset: str
    fit_spec: dict[str, Any]
    analysis_id: str | None
    """Set if the job is to analyse the version and not to fit it."""

    @property
    def subject(self) -> str:
        return f"The {'analysis' if self.analysis_id else 'fit'} of {self.ref}"

    @property
    def still_held(self) -> ColumnElement[bool]:
        return (jobs.c.id == self.job_id) & (jobs.c.attempt == self.attempt)


def require_capacity(connection: Connection, max_queued: int) -> None:
    waiting = select(func.count()).select_from(jobs).where(jobs.c.leased_until < seconds_now(connection))
    if connection.execute(waiting).scalar_one() >= max_queued:
        remedy = "Try again later, cancel some, or raise PLAINTREE_MAX_QUEUED_FITS."
        raise ApiError(429, f"The queue has reached its limit of {max_queued} waiting fits. {remedy}", retry_after=10)


def enqueue(connection: Connection, revision: int, version_id: str, analysis_id: str | None = None) -> None:
    """Add the fit of a version or, with `analysis_id`, an analysis of it."""
    connection.execute(insert(jobs), {"id": revision, "version_id": version_id, "analysis_id": analysis_id})


def dequeue(connection: Connection, *conditions: ColumnElement[bool]) -> bool:
    """Remove jobs, and return whether there were any. A runner that holds one stops it at its next heartbeat."""
    return connection.execute(delete(jobs).where(*conditions)).rowcount > 0


def claim(connection: Connection, handlers: Mapping[str, JobHandler], lease_seconds: float) -> Claim | None:
    """Take the oldest job without a valid lease. `handlers` has the keys `fit` and `analysis`."""
    clock = seconds_now(connection)
    free = select(jobs.c.id).where(jobs.c.leased_until < clock).order_by(jobs.c.id).limit(1)
    take = update(jobs).where(jobs.c.id == free.with_for_update(skip_locked=True).correlate(None).scalar_subquery())
    take = take.values(attempt=jobs.c.attempt + 1, leased_until=clock + lease_seconds, fraction=0, stage="starting")
    if not (job := connection.execute(take.returning(jobs)).first()):
        return None
    version = connection.execute(select(versions).where(versions.c.id == job.version_id)).one()
    handler = handlers["analysis" if job.analysis_id else "fit"]
    ref, crashes = Ref(version.name, version.version), job.attempt - job.handed_back - 1
    held = Claim(handler, job.id, job.attempt, crashes, version.id, ref, version.dataset, version.spec, job.analysis_id)
    handler.set_status(connection, held, Status.RUNNING)
    return held


def renew(connection: Connection, claim: Claim, lease_seconds: float, progress: Progress) -> bool:
    """Extend the lease. False means that the job was cancelled, deleted or given to someone else."""
    changes = {"leased_until": seconds_now(connection) + lease_seconds, **progress.model_dump()}
    return connection.execute(update(jobs).where(claim.still_held).values(changes)).rowcount > 0


def release(connection: Connection, claim: Claim, *, crashed: bool) -> None:
    """Put the job back in its place in the queue."""
    handed_back = jobs.c.handed_back + int(not crashed)
    changes = {"leased_until": 0, "handed_back": handed_back, "fraction": 0, "stage": "queued"}
    if connection.execute(update(jobs).where(claim.still_held).values(changes)).rowcount:
        claim.handler.set_status(connection, claim, Status.QUEUED)


def finish(connection: Connection, claim: Claim, outcome: object) -> bool:
    """Store the task's result, or the `Failure` that ended it. False if the claim no longer holds."""
    if not dequeue(connection, claim.still_held):
        return False
    if isinstance(outcome, Failure):
        claim.handler.set_status(connection, claim, Status.FAILED, error=outcome.model_dump(), finished_at=now())
    else:
        claim.handler.save(connection, claim, outcome)
    return True

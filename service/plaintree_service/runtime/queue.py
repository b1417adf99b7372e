"""The queue of fits and analyses: rows claimed with a lease. What a claimant writes requires its attempt number."""

from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from sqlalchemy import ColumnElement, Connection, delete, func, insert, select, update

from plaintree.analysis import Findings
from plaintree.errors import InputError
from plaintree_service.analyses import store as analyses
from plaintree_service.analyses.schemas import Analysis
from plaintree_service.database.engine import next_revision, seconds_now
from plaintree_service.database.tables import jobs, now, versions
from plaintree_service.datasets import store as datasets
from plaintree_service.fits.retries import KeyedFit, first_version
from plaintree_service.fits.tasks import Submission
from plaintree_service.http.errors import ApiError
from plaintree_service.http.refs import Ref
from plaintree_service.models import lookup
from plaintree_service.models import store as models
from plaintree_service.models.packing import PackedModel
from plaintree_service.models.schemas import Failure, ModelVersion, Progress, Status

Outcome = PackedModel | Findings | InputError


@dataclass(frozen=True)
class Claim:
    job_id: int
    attempt: int
    crashes: int
    """Earlier attempts that ended without a word."""
    version_id: str
    ref: Ref
    dataset: str
    spec: dict[str, Any]
    analysis_id: str | None
    """Set, with `analysis_spec`, if the job is to analyse the version and not to fit it."""
    analysis_spec: dict[str, Any]

    @property
    def subject(self) -> str:
        return f"The {'analysis' if self.analysis_id else 'fit'} of {self.ref}"

    @property
    def holds(self) -> ColumnElement[bool]:
        return (jobs.c.id == self.job_id) & (jobs.c.attempt == self.attempt)


def require_room(connection: Connection, max_queued: int) -> None:
    waiting = select(func.count()).select_from(jobs).where(jobs.c.leased_until < seconds_now(connection))
    if connection.execute(waiting).scalar_one() >= max_queued:
        remedy = "Try again later, cancel some, or raise PLAINTREE_MAX_QUEUED_FITS."
        raise ApiError(429, f"The queue has reached its limit of {max_queued} waiting fits. {remedy}", retry_after=10)


def submit(connection: Connection, fit: Submission, max_queued: int, keyed: KeyedFit | None = None) -> ModelVersion:
    dataset = fit.table if isinstance(fit.table, str) else datasets.add(connection, fit.table, inline=True).id
    revision, version_id = next_revision(connection), uuid4().hex
    if keyed and (first := first_version(connection, keyed)):  # A twin got the clock's lock first.
        datasets.release(connection, dataset)
        return first
    require_room(connection, max_queued)
    datasets.require(connection, dataset)
    columns = {"promote": fit.promote, "dataset": dataset, "spec": fit.spec, "description": fit.description}
    ref = models.add(connection, version_id, fit.name, revision, **columns, **(keyed.columns() if keyed else {}))
    connection.execute(insert(jobs), {"id": revision, "version_id": version_id})
    return lookup.get(connection, ref)


def submit_analysis(connection: Connection, ref: Ref, spec: dict[str, Any], max_queued: int) -> Analysis:
    revision = next_revision(connection)
    require_room(connection, max_queued)
    version_id = analyses.find_refittable(connection, ref)["id"]
    analysis_id = analyses.add(connection, version_id, revision, spec)
    connection.execute(insert(jobs), {"id": revision, "version_id": version_id, "analysis_id": analysis_id})
    return analyses.get(connection, analysis_id)


def claim(connection: Connection, lease_seconds: float) -> Claim | None:
    """Take the oldest job that nobody holds."""
    clock = seconds_now(connection)
    free = select(jobs.c.id).where(jobs.c.leased_until < clock).order_by(jobs.c.id).limit(1)
    take = update(jobs).where(jobs.c.id == free.with_for_update(skip_locked=True).correlate(None).scalar_subquery())
    take = take.values(attempt=jobs.c.attempt + 1, leased_until=clock + lease_seconds, fraction=0, stage="starting")
    if not (job := connection.execute(take.returning(jobs)).first()):
        return None
    row = connection.execute(select(versions).where(versions.c.id == job.version_id)).mappings().one()
    crashes = job.attempt - job.handed_back - 1
    analysis = job.analysis_id, analyses.spec_of(connection, job.analysis_id) if job.analysis_id else {}
    taken = Claim(
        job.id, job.attempt, crashes, job.version_id, lookup.ref_of(row), row["dataset"], row["spec"], *analysis
    )
    _set_status(connection, taken, Status.RUNNING)
    return taken


def renew(connection: Connection, claim: Claim, lease_seconds: float, progress: Progress) -> bool:
    """Extend the lease. False means that the job was cancelled, deleted or given to someone else."""
    changes = {"leased_until": seconds_now(connection) + lease_seconds, **progress.model_dump()}
    return connection.execute(update(jobs).where(claim.holds).values(changes)).rowcount > 0


def release(connection: Connection, claim: Claim, *, crashed: bool) -> None:
    """Put the job back in its place in the queue."""
    changes = {
        "leased_until": 0,
        "handed_back": jobs.c.handed_back + int(not crashed),
        "fraction": 0,
        "stage": "queued",
    }
    if connection.execute(update(jobs).where(claim.holds).values(changes)).rowcount:
        _set_status(connection, claim, Status.QUEUED)


def finish(connection: Connection, claim: Claim, outcome: Outcome) -> bool:
    """Store the model or the findings with the status, or why there are none. False if the claim no longer holds."""
    if not connection.execute(delete(jobs).where(claim.holds)).rowcount:
        return False
    if isinstance(outcome, InputError):
        error = Failure(detail=outcome.detail, errors=outcome.faults).model_dump()
        _set_status(connection, claim, Status.FAILED, error=error, finished_at=now())
    elif isinstance(outcome, Findings):
        _set_status(connection, claim, Status.READY, findings=outcome.model_dump(mode="json"), finished_at=now())
    else:
        models.store_parts(connection, claim.version_id, outcome)
        models.make_ready(connection, claim.ref, outcome, next_revision(connection))
    return True


def _set_status(connection: Connection, claim: Claim, status: Status, **columns: Any) -> None:
    if claim.analysis_id:
        analyses.set_status(connection, claim.analysis_id, status, **columns)
    else:
        models.set_status(connection, claim.version_id, status, **columns)

"""Analyses in the database, and their job handler. Each belongs to a version, and is deleted with it."""

from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

from sqlalchemy import Connection, RowMapping, delete, insert, select, update

from plaintree.analysis import Findings
from plaintree_service.analyses import tasks
from plaintree_service.analyses.schemas import Analysis, AnalysisPage
from plaintree_service.database.engine import next_revision
from plaintree_service.database.tables import analyses, jobs, now, versions
from plaintree_service.datasets import store as datasets
from plaintree_service.http.errors import ApiError
from plaintree_service.http.paging import Pagination
from plaintree_service.http.refs import Ref
from plaintree_service.models import lookup
from plaintree_service.models.packing import Part
from plaintree_service.runtime import queue
from plaintree_service.runtime.queue import Claim, Status
from plaintree_service.settings import Settings

_WITH_PROGRESS = (
    select(analyses, versions.c.name, versions.c.version, jobs.c.fraction, jobs.c.stage)
    .join(versions, versions.c.id == analyses.c.version_id)
    .outerjoin(jobs, jobs.c.analysis_id == analyses.c.id)
)


def find_refittable(connection: Connection, ref: Ref) -> RowMapping:
    row = lookup.find_ready(connection, ref)
    if row["description"].get("edits"):
        raise ApiError(409, f"An analysis refits a model, which would undo the edits of {ref}. Evaluate it instead.")
    if row["dataset"] is None:
        cause = "was imported without one" if row["spec"] is None else "has lost its own, which was deleted"
        remedy = f"Fit a new version, or set it against another with POST /models/{ref}/compare."
        raise ApiError(409, f"An analysis refits a model on its table, and {ref} {cause}. {remedy}")
    return row


def submit(connection: Connection, ref: Ref, spec: dict[str, Any], max_queued: int) -> Analysis:
    revision = next_revision(connection)
    queue.require_capacity(connection, max_queued)
    version_id, analysis_id = find_refittable(connection, ref)["id"], uuid4().hex
    row = {"id": analysis_id, "version_id": version_id, "revision": revision, "spec": spec}
    connection.execute(insert(analyses), row | {"status": Status.QUEUED.value, "created_at": now()})
    queue.enqueue(connection, revision, version_id, analysis_id)
    return get(connection, analysis_id)


def get(connection: Connection, analysis_id: str) -> Analysis:
    return _to_response(_find(connection, analysis_id))


def page(connection: Connection, ref: Ref, paging: Pagination) -> AnalysisPage:
    query = _WITH_PROGRESS.where(analyses.c.version_id == lookup.find(connection, ref)["id"])
    rows, total = paging.read(connection, query.order_by(analyses.c.revision.desc()))
    return AnalysisPage(total=total, analyses=[_to_response(row) for row in rows])


def cancel(connection: Connection, analysis_id: str) -> Analysis:
    if _drop_job(connection, analysis_id):
        _set_status(connection, analysis_id, Status.CANCELLED, finished_at=now())
    analysis = get(connection, analysis_id)
    if analysis.status is not Status.CANCELLED:
        raise ApiError(409, f"The analysis has already ended as `{analysis.status}`. It can be deleted.")
    return analysis


def remove(connection: Connection, analysis_id: str) -> None:
    _drop_job(connection, analysis_id)
    connection.execute(delete(analyses).where(analyses.c.id == analysis_id))


class AnalysisHandler:
    def load(self, connection: Connection, claim: Claim, settings: Settings, folder: Path) -> queue.JobTask:
        spec = _find(connection, str(claim.analysis_id))["spec"]
        fit_spec, limits = claim.fit_spec, settings.limits
        table = datasets.copy_table(connection, folder, claim.dataset)
        _, document = lookup.read_part(connection, claim.ref, Part.DOCUMENT)
        return partial(tasks.analyse, document=document, table=table, fit_spec=fit_spec, spec=spec, limits=limits)

    def set_status(self, connection: Connection, claim: Claim, status: Status, **columns: Any) -> None:
        _set_status(connection, claim.analysis_id, status, **columns)

    def save(self, connection: Connection, claim: Claim, result: Findings) -> None:
        self.set_status(connection, claim, Status.READY, findings=result.model_dump(mode="json"), finished_at=now())


def _find(connection: Connection, analysis_id: str) -> RowMapping:
    query = _WITH_PROGRESS.where(analyses.c.id == analysis_id)
    # PostgreSQL raises on a NUL, where it should find nothing.
    if not (analysis_id.isalnum() and (row := connection.execute(query).mappings().first())):
        raise ApiError(404, f"There is no analysis {analysis_id[:100]!r}. GET /models/{{ref}}/analyses lists them.")
    return row


def _set_status(connection: Connection, analysis_id: str | None, status: Status, **columns: Any) -> None:
    connection.execute(update(analyses).where(analyses.c.id == analysis_id).values(status=status.value, **columns))


def _drop_job(connection: Connection, analysis_id: str) -> bool:
    return queue.dequeue(connection, jobs.c.analysis_id == _find(connection, analysis_id)["id"])


def _to_response(row: RowMapping) -> Analysis:
    derived = {"model": str(lookup.ref_of(row)), "kind": row["spec"]["kind"], "progress": lookup.progress_of(row)}
    return Analysis.model_validate({**row, **derived, **(row["findings"] or {})})

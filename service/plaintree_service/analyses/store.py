"""Analyses in the database. Each belongs to a version, and goes when that is deleted."""

from typing import Any
from uuid import uuid4

from sqlalchemy import Connection, RowMapping, delete, insert, select, update

from plaintree_service.analyses.schemas import Analysis, AnalysisPage
from plaintree_service.database.tables import analyses, jobs, now, versions
from plaintree_service.http.errors import ApiError
from plaintree_service.http.paging import Pagination
from plaintree_service.http.refs import Ref
from plaintree_service.models import lookup
from plaintree_service.models.schemas import Status

_WITH_PROGRESS = (
    select(analyses, versions.c.name, versions.c.version, jobs.c.fraction, jobs.c.stage)
    .join(versions, versions.c.id == analyses.c.version_id)
    .outerjoin(jobs, jobs.c.analysis_id == analyses.c.id)
)


def find_refittable(connection: Connection, ref: Ref) -> RowMapping:
    row = lookup.find_ready(connection, ref)
    if row["dataset"] is None:
        cause = "was imported without one" if row["spec"] is None else "has lost its own, which was deleted"
        raise ApiError(409, f"An analysis refits a model on its table, and {ref} {cause}. Fit a new version.")
    return row


def add(connection: Connection, version_id: str, revision: int, spec: dict[str, Any]) -> str:
    row = {"id": (analysis_id := uuid4().hex), "version_id": version_id, "revision": revision, "spec": spec}
    connection.execute(insert(analyses), row | {"status": Status.QUEUED.value, "created_at": now()})
    return analysis_id


def spec_of(connection: Connection, analysis_id: str) -> dict[str, Any]:
    return dict(connection.execute(select(analyses.c.spec).where(analyses.c.id == analysis_id)).scalar_one())


def set_status(connection: Connection, analysis_id: str, status: Status, **columns: Any) -> None:
    connection.execute(update(analyses).where(analyses.c.id == analysis_id).values(status=status.value, **columns))


def get(connection: Connection, analysis_id: str) -> Analysis:
    query = _WITH_PROGRESS.where(analyses.c.id == analysis_id)
    # PostgreSQL raises on a NUL, where it should find nothing.
    if not (analysis_id.isalnum() and (row := connection.execute(query).mappings().first())):
        raise ApiError(404, f"There is no analysis {analysis_id[:100]!r}. GET /models/{{ref}}/analyses lists them.")
    return _present(row)


def page(connection: Connection, ref: Ref, pagination: Pagination) -> AnalysisPage:
    query = _WITH_PROGRESS.where(analyses.c.version_id == lookup.find(connection, ref)["id"])
    rows, total = pagination.read(connection, query.order_by(analyses.c.revision.desc()))
    return AnalysisPage(total=total, analyses=[_present(row) for row in rows])


def cancel(connection: Connection, analysis_id: str) -> Analysis:
    if _drop_job(connection, analysis_id):
        set_status(connection, analysis_id, Status.CANCELLED, finished_at=now())
    analysis = get(connection, analysis_id)
    if analysis.status is not Status.CANCELLED:
        raise ApiError(409, f"The analysis has already ended as `{analysis.status}`. It can be deleted.")
    return analysis


def remove(connection: Connection, analysis_id: str) -> None:
    _drop_job(connection, analysis_id)
    connection.execute(delete(analyses).where(analyses.c.id == analysis_id))


def _drop_job(connection: Connection, analysis_id: str) -> bool:
    found = get(connection, analysis_id)
    return connection.execute(delete(jobs).where(jobs.c.analysis_id == found.id)).rowcount > 0


def _present(row: RowMapping) -> Analysis:
    facts = {"model": str(lookup.ref_of(row)), "kind": row["spec"]["kind"], "progress": lookup.progress_of(row)}
    return Analysis.model_validate({**row, **facts, **(row["findings"] or {})})

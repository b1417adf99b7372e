"""Reading model versions from the database."""

from collections import defaultdict
from collections.abc import Sequence
from io import BytesIO
from typing import IO

from sqlalchemy import ColumnElement, Connection, RowMapping, exists, false, select

from plaintree.errors import InputError
from plaintree_service.database import chunks
from plaintree_service.database.tables import aliases, jobs, versions
from plaintree_service.http.errors import ApiError
from plaintree_service.http.paging import Pagination
from plaintree_service.http.refs import LIVE, MAX_VERSION, Ref
from plaintree_service.models.packing import Part
from plaintree_service.models.schemas import ModelPage, ModelVersion
from plaintree_service.runtime.queue import Progress, Status

_WITH_PROGRESS = select(versions, jobs.c.fraction, jobs.c.stage).outerjoin(
    jobs, (jobs.c.version_id == versions.c.id) & jobs.c.analysis_id.is_(None)
)


def find(connection: Connection, ref: Ref) -> RowMapping:
    if row := connection.execute(_WITH_PROGRESS.where(versions.c.name == ref.name, _matches(ref))).mappings().first():
        return row
    require_name(connection, ref.name)
    if isinstance(ref.label, int):
        raise ApiError(404, f"{ref.name} has no version {ref.label}. GET /models?name={ref.name} lists its versions.")
    remedy = f"Name a version, as listed by GET /models?name={ref.name}, or point the alias at one that is ready."
    raise ApiError(404, f"{ref.name} has no alias `{ref.label}`. {remedy}")


def find_ready(connection: Connection, ref: Ref) -> RowMapping:
    row = find(connection, ref)
    if row["status"] != Status.READY:
        remedy = "Wait for its fit to end." if row["finished_at"] is None else "Use a version that is ready."
        raise ApiError(409, f"{ref} has no model: its status is `{row['status']}`. {remedy}")
    return row


def require_name(connection: Connection, name: str) -> None:
    if not connection.scalar(select(exists().where(versions.c.name == name))):
        raise ApiError(404, f"There is no model called {name}. GET /models lists the models.")


def get(connection: Connection, ref: Ref) -> ModelVersion:
    return _to_response(connection, [find(connection, ref)])[0]


def page(connection: Connection, paging: Pagination, name: str | None, status: Status | None) -> ModelPage:
    filters = {versions.c.name: name, versions.c.status: status}
    query = _WITH_PROGRESS.where(*(column == value for column, value in filters.items() if value))
    rows, total = paging.read(connection, query.order_by(versions.c.revision.desc()))
    return ModelPage(total=total, models=_to_response(connection, rows))


def read_part(connection: Connection, ref: Ref, part: Part) -> tuple[Ref, bytes]:
    """The version that `ref` resolves to, and one of its stored values, still gzipped."""
    return copy_part(connection, ref, part, packed := BytesIO()), packed.getvalue()


def copy_part(connection: Connection, ref: Ref, part: Part, target: IO[bytes]) -> Ref:
    row = find_ready(connection, ref)
    if not chunks.load(connection, row["id"], part, target):
        raise InputError(row["description"]["unlisted"][part])
    return ref_of(row)


def ref_of(row: RowMapping) -> Ref:
    return Ref(row["name"], row["version"])


def progress_of(row: RowMapping) -> Progress:
    """From a row with a status, and the columns of its job if it still has one."""
    return Progress(
        fraction=row["fraction"] or float(row["status"] == Status.READY), stage=row["stage"] or row["status"]
    )


def _matches(ref: Ref) -> ColumnElement[bool]:
    if isinstance(ref.label, int):
        return versions.c.version == ref.label if ref.label <= MAX_VERSION else false()
    aliased = select(aliases.c.version).where(aliases.c.name == ref.name, aliases.c.alias == ref.label)
    return versions.c.version == aliased.scalar_subquery()


def _to_response(connection: Connection, rows: Sequence[RowMapping]) -> list[ModelVersion]:
    labels = defaultdict(list)
    named = select(aliases).where(aliases.c.name.in_({row["name"] for row in rows})).order_by(aliases.c.alias)
    for alias in connection.execute(named).mappings():
        labels[ref_of(alias)].append(alias["alias"])
    responses = []
    for row in rows:
        ref, progress = ref_of(row), progress_of(row)
        fields = {**row, **row["description"], "ref": str(ref), "aliases": labels[ref], "progress": progress}
        if LIVE in labels[ref]:  # It has been made live since.
            fields["warnings"] = [warning for warning in fields["warnings"] if warning["code"] != "not_promoted"]
        responses.append(ModelVersion.model_validate(fields))
    return responses

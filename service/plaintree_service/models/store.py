"""Changes to model versions. To avoid deadlock, a transaction locks a job before the revision."""

from contextlib import suppress
from typing import Any, cast
from uuid import uuid4

from sqlalchemy import ColumnElement, Connection, Table, delete, exists, insert, select, tuple_, update

from plaintree_service.audit.trail import Action, record_event
from plaintree_service.database import chunks, tables
from plaintree_service.database.engine import allow_long_statements, next_revision
from plaintree_service.database.tables import jobs, models, now, outcomes, versions
from plaintree_service.datasets import store as datasets
from plaintree_service.http.errors import ApiError
from plaintree_service.http.refs import Ref
from plaintree_service.models import aliases, lookup
from plaintree_service.models.packing import PackedModel
from plaintree_service.models.schemas import Cause, ModelVersion
from plaintree_service.runtime import queue
from plaintree_service.runtime.queue import Status

_LOG_TABLES = (tables.log_blocks, tables.log_keys)  # in this order: deleting a block waits for whoever adds its keys
_ERASED_AT_ONCE = {tables.log_blocks: 200, tables.log_keys: 20_000, outcomes: 5000}
_FINAL_ACTIONS = {
    Status.READY: Action.MODEL_READY,
    Status.FAILED: Action.FIT_FAILED,
    Status.CANCELLED: Action.FIT_CANCELLED,
}


def add(connection: Connection, version_id: str, name: str, revision: int, **columns: Any) -> Ref:
    """Give the next number of `name` to a new, queued version."""
    advance = update(models).where(models.c.name == name).values(last_version=models.c.last_version + 1)
    number = connection.scalar(advance.returning(models.c.last_version))
    if number is None:
        connection.execute(insert(models).values(name=name, last_version=(number := 1), revision=revision))
    row = {"id": version_id, "name": name, "version": number, "revision": revision, "created_at": now()}
    connection.execute(insert(versions), row | {"status": Status.QUEUED.value} | columns)
    origin = Action.FIT_SUBMITTED if columns.get("dataset") else Action.MODEL_IMPORTED
    facts = {"algorithm": columns["description"]["algorithm"], "dataset": columns.get("dataset")}
    if columns["description"].get("edit"):
        origin, facts["parent"] = Action.EDIT_SUBMITTED, columns["description"]["parent"]
    elif is_recalibration(columns["description"]):
        origin, facts = Action.MODEL_RECALIBRATED, {"parent": columns["description"]["parent"]}
    record_event(connection, origin, name, version=number, promote=columns["promote"], **facts)
    return Ref(name, number)


def is_recalibration(description: dict[str, Any]) -> bool:
    return bool((description.get("changes") or {}).get("recalibration"))


def training_table(connection: Connection, ref: Ref) -> str | None:
    """The id of the table that a version was fitted on. One that was edited on another table has only its parent's."""
    with suppress(ApiError):  # The parent may have been deleted.
        row = lookup.find(connection, ref)
        while row["dataset"] is None and (row["description"].get("edit") or is_recalibration(row["description"])):
            row = lookup.find(connection, Ref.parse(row["description"]["parent"]))
        return cast("str | None", row["dataset"])
    return None


def add_imported(connection: Connection, name: str, model: PackedModel, *, promote: bool) -> ModelVersion:
    store_parts(connection, version_id := uuid4().hex, model)
    revision = next_revision(connection)
    ref = add(connection, version_id, name, revision, promote=promote, description=model.description)
    make_ready(connection, ref, model, revision)
    return lookup.get(connection, ref)


def store_parts(connection: Connection, version_id: str, model: PackedModel) -> None:
    for part, path in model.files.items():
        with path.open("rb") as source:
            chunks.store(connection, version_id, part.value, source)


def make_ready(connection: Connection, ref: Ref, model: PackedModel, revision: int) -> None:
    row = lookup.find(connection, ref)
    description = model.description | {name: row["description"].get(name) for name in ("parent", "edit")}
    held_back = aliases.promote_if_due(connection, row, description, revision)
    description["warnings"] = [*description["warnings"], *(notice.model_dump() for notice in held_back)]
    set_status(connection, row["id"], Status.READY, description=description, finished_at=now())


def set_status(connection: Connection, version_id: str, status: Status, **columns: Any) -> None:
    change = update(versions).where(versions.c.id == version_id).values(status=status.value, **columns)
    for name, number in connection.execute(change.returning(versions.c.name, versions.c.version)).all():
        if status in _FINAL_ACTIONS:
            record_event(connection, _FINAL_ACTIONS[status], name, version=number)


def cancel(connection: Connection, ref: Ref) -> ModelVersion:
    version_id = lookup.find(connection, ref)["id"]
    if queue.dequeue(connection, jobs.c.version_id == version_id, jobs.c.analysis_id.is_(None)):
        set_status(connection, version_id, Status.CANCELLED, finished_at=now())
    version = lookup.get(connection, ref)
    if version.status is not Status.CANCELLED:
        raise ApiError(409, f"The fit of {version.ref} has already ended as `{version.status}`. It can be deleted.")
    return version


def remove(connection: Connection, ref: Ref) -> None:
    row = lookup.find(connection, ref)
    queue.dequeue(connection, jobs.c.version_id == row["id"])
    revision = next_revision(connection)
    version, has_others = _removable(connection, lookup.ref_of(row))
    for alias in version.aliases:
        aliases.move(connection, ref.name, alias, None, Cause.VERSION_DELETED, revision)
    queue.dequeue(connection, jobs.c.version_id == row["id"])  # an analysis may have come before the lock
    allow_long_statements(connection)
    connection.execute(delete(versions).where(versions.c.id == row["id"]))
    connection.execute(delete(tables.log_keys).filter_by(version_id=row["id"]))
    chunks.remove(connection, row["id"])
    if not has_others:
        erase_log(connection, ref.name)
    if version.dataset:
        datasets.release(connection, version.dataset)
    aliases.invalidate_caches(connection, ref.name, revision)
    record_event(connection, Action.MODEL_DELETED, ref.name, version=version.version)


def remove_all(connection: Connection, name: str) -> None:
    queue.dequeue(connection, jobs.c.version_id.in_(select(versions.c.id).filter_by(name=name)))
    revision = next_revision(connection)
    for entry in aliases.listing(connection, name).aliases:
        aliases.move(connection, name, entry.alias, None, Cause.VERSION_DELETED, revision)
    for number in connection.scalars(select(versions.c.version).filter_by(name=name)).all():
        remove(connection, Ref(name, number))


def _removable(connection: Connection, ref: Ref) -> tuple[ModelVersion, bool]:
    """The version, and whether its name has others. Raises a 409 if an alias needs it."""
    version = lookup.get(connection, ref)
    others = exists().where(versions.c.name == ref.name, versions.c.version != version.version)
    if (has_others := bool(connection.scalar(select(others)))) and version.aliases:
        remedy = "Point the alias at another version, or remove it, first."
        raise ApiError(409, f"{version.ref} is served as `{'`, `'.join(version.aliases)}`. {remedy}")
    return version, has_others


def erase_some_rows(connection: Connection, ref: Ref) -> bool:
    """A step before `remove`, whose one transaction would otherwise hold up every log. True if much may be left."""
    _removable(connection, ref)
    version_id = lookup.find(connection, ref)["id"]
    return any(_erase_some(connection, table, table.c.version_id == version_id) for table in _LOG_TABLES)


def erase_some_of_log(connection: Connection, name: str) -> bool:
    """The same before `erase_log`."""
    version_ids = select(versions.c.id).filter_by(name=name)
    parts = {table: table.c.version_id.in_(version_ids) for table in _LOG_TABLES}
    return any(_erase_some(connection, *part) for part in (parts | {outcomes: outcomes.c.name == name}).items())


def _erase_some(connection: Connection, table: Table, which: ColumnElement[bool]) -> bool:
    some = select(*table.primary_key).where(which).limit(_ERASED_AT_ONCE[table]).with_for_update(skip_locked=True)
    return (
        connection.execute(delete(table).where(tuple_(*table.primary_key).in_(some))).rowcount == _ERASED_AT_ONCE[table]
    )


def erase_log(connection: Connection, name: str) -> None:
    """Turn a model's prediction log off, and remove its rows and outcomes."""
    if connection.execute(delete(tables.logs).filter_by(name=name)).rowcount:
        allow_long_statements(connection)
        version_ids = select(versions.c.id).filter_by(name=name)
        for table in _LOG_TABLES:
            connection.execute(delete(table).where(table.c.version_id.in_(version_ids)))
        connection.execute(delete(outcomes).filter_by(name=name))
        record_event(connection, Action.LOG_DELETED, name)

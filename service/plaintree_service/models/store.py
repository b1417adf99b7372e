"""Changes to model versions and their aliases. To avoid deadlock, a transaction locks a job before the revision."""

from typing import Any
from uuid import uuid4

from sqlalchemy import ColumnElement, Connection, RowMapping, Table, delete, exists, insert, select, tuple_, update

from plaintree.errors import Notice
from plaintree_service.audit.trail import Action, record_event
from plaintree_service.database import chunks, tables
from plaintree_service.database.engine import allow_long_statements, next_revision
from plaintree_service.database.tables import alias_changes, aliases, jobs, models, now, outcomes, versions
from plaintree_service.datasets import store as datasets
from plaintree_service.http.errors import ApiError
from plaintree_service.http.paging import Pagination
from plaintree_service.http.refs import LIVE, Ref
from plaintree_service.models import lookup
from plaintree_service.models.packing import PackedModel
from plaintree_service.models.schemas import Alias, AliasChange, AliasHistory, AliasListing, Cause, ModelVersion
from plaintree_service.runtime import queue
from plaintree_service.runtime.queue import Status

_NOT_PROMOTED = Notice(
    code="not_promoted",
    message="This version did not go live, because `live` was set after it was submitted. Move the alias to serve it.",
)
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
    record_event(connection, origin, name, version=number, promote=columns["promote"], **facts)
    return Ref(name, number)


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
    row, description = lookup.find(connection, ref), model.description
    if _promote_if_due(connection, row, revision):
        description = description | {"warnings": [*description["warnings"], _NOT_PROMOTED.model_dump()]}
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
        _move_alias(connection, ref.name, alias, None, Cause.VERSION_DELETED, revision)
    queue.dequeue(connection, jobs.c.version_id == row["id"])  # an analysis may have come before the lock
    allow_long_statements(connection)
    connection.execute(delete(versions).where(versions.c.id == row["id"]))
    connection.execute(delete(tables.log_keys).filter_by(version_id=row["id"]))
    chunks.remove(connection, row["id"])
    if not has_others:
        erase_log(connection, ref.name)
    if version.dataset:
        datasets.release(connection, version.dataset)
    _invalidate_caches(connection, ref.name, revision)
    record_event(connection, Action.MODEL_DELETED, ref.name, version=version.version)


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


def list_aliases(connection: Connection, name: str) -> AliasListing:
    lookup.require_name(connection, name)
    rows = connection.execute(select(aliases).where(aliases.c.name == name).order_by(aliases.c.alias)).mappings()
    return AliasListing(aliases=[Alias(**row, ref=str(lookup.ref_of(row))) for row in rows])


def get_alias(connection: Connection, name: str, alias: str) -> Alias:
    lookup.find(connection, Ref(name, alias))
    return next(entry for entry in list_aliases(connection, name).aliases if entry.alias == alias)


def alias_history(connection: Connection, name: str, alias: str, paging: Pagination) -> AliasHistory:
    query = select(alias_changes).where(alias_changes.c.name == name, alias_changes.c.alias == alias)
    rows, total = paging.read(connection, query.order_by(alias_changes.c.revision.desc()))
    if not total:
        lookup.find(connection, Ref(name, alias))
    return AliasHistory(total=total, history=[AliasChange.model_validate(row) for row in rows])


def set_alias(connection: Connection, name: str, alias: str, version: int) -> Alias:
    revision = next_revision(connection)
    lookup.find_ready(connection, Ref(name, version))
    _move_alias(connection, name, alias, version, Cause.REQUEST, revision, requested=revision)
    return get_alias(connection, name, alias)


def remove_alias(connection: Connection, name: str, alias: str) -> None:
    revision = next_revision(connection)
    lookup.find(connection, Ref(name, alias))
    _move_alias(connection, name, alias, None, Cause.REQUEST, revision, requested=revision)


def _promote_if_due(connection: Connection, version: RowMapping, revision: int) -> bool:
    """Move `live` to a version that has just become ready, if it should. Return whether its `promote` was overruled.

    A promotion dates from the fit's submission. So any later request to move `live` overrules it, and of two
    promoting fits the later one wins, whichever ends first.
    """
    name, number, submitted = version["name"], version["version"], version["revision"]
    changes = alias_changes.c
    requested_since = exists().where(changes.name == name, changes.alias == LIVE, changes.asked_revision > submitted)
    others_ready = exists().where(
        versions.c.name == name, versions.c.version != number, versions.c.status == Status.READY
    )
    if version["promote"] and not connection.scalar(select(requested_since)):
        _move_alias(connection, name, LIVE, number, Cause.PROMOTE, revision, requested=submitted)
    elif not connection.scalar(select(others_ready)):
        _move_alias(connection, name, LIVE, number, Cause.FIRST_READY, revision)
    else:
        return bool(version["promote"])
    return False


def _move_alias(
    connection: Connection, name: str, alias: str, version: int | None, cause: Cause, revision: int, requested: int = 0
) -> None:
    key = {"name": name, "alias": alias}
    previous = connection.scalar(delete(aliases).filter_by(**key).returning(aliases.c.version))
    if version is not None:
        connection.execute(insert(aliases).values(**key, version=version, updated_at=now()))
    change = {"version": version, "previous": previous, "cause": cause.value}
    timing = {"changed_at": now(), "revision": revision, "asked_revision": requested}
    connection.execute(insert(alias_changes).values(**key, **change, **timing))
    record_event(connection, Action.ALIAS_MOVED if version else Action.ALIAS_REMOVED, name, alias=alias, **change)
    _invalidate_caches(connection, name, revision)


def _invalidate_caches(connection: Connection, name: str, revision: int) -> None:
    """Tell every process's cache that a ref of this name now resolves to another version."""
    connection.execute(update(models).where(models.c.name == name).values(revision=revision))

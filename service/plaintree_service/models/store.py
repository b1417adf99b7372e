"""Making, ending and deleting model versions. A transaction locks a job first, and the revision clock after it."""

from typing import Any
from uuid import uuid4

from sqlalchemy import Connection, delete, exists, insert, select, update

from plaintree.errors import Notice
from plaintree_service.audit import trail
from plaintree_service.audit.schemas import Action
from plaintree_service.database import chunks
from plaintree_service.database.engine import next_revision
from plaintree_service.database.tables import jobs, logged_rows, logs, models, now, outcomes, versions
from plaintree_service.datasets import store as datasets
from plaintree_service.http.errors import ApiError
from plaintree_service.http.refs import Ref
from plaintree_service.models import aliases, lookup
from plaintree_service.models.packing import PackedModel
from plaintree_service.models.schemas import Cause, ModelVersion
from plaintree_service.runtime import queue
from plaintree_service.runtime.queue import Status

_OVERRULED = Notice(
    code="not_promoted",
    message="This version did not go live, because `live` was set after it was submitted. Move the alias to serve it.",
)
_ENDINGS = {Status.READY: Action.MODEL_READY, Status.FAILED: Action.FIT_FAILED, Status.CANCELLED: Action.FIT_CANCELLED}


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
    trail.record(connection, origin, name, version=number, promote=columns["promote"], **facts)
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
    if aliases.go_live_if_due(connection, row, revision):
        description = description | {"warnings": [*description["warnings"], _OVERRULED.model_dump()]}
    set_status(connection, row["id"], Status.READY, description=description, finished_at=now())


def set_status(connection: Connection, version_id: str, status: Status, **columns: Any) -> None:
    change = update(versions).where(versions.c.id == version_id).values(status=status.value, **columns)
    for name, number in connection.execute(change.returning(versions.c.name, versions.c.version)).all():
        if status in _ENDINGS:
            trail.record(connection, _ENDINGS[status], name, version=number)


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
    version = lookup.get(connection, lookup.ref_of(row))
    others = exists().where(versions.c.name == ref.name, versions.c.id != row["id"])
    if version.aliases and connection.scalar(select(others)):
        remedy = "Point the alias at another version, or remove it, first."
        raise ApiError(409, f"{version.ref} is served as `{'`, `'.join(version.aliases)}`. {remedy}")
    for alias in version.aliases:
        aliases.move(connection, ref.name, alias, None, Cause.VERSION_DELETED, revision)
    queue.dequeue(connection, jobs.c.version_id == row["id"])  # an analysis may have come before the lock
    connection.execute(delete(versions).where(versions.c.id == row["id"]))
    chunks.remove(connection, row["id"])
    if not connection.scalar(select(others)):
        erase_log(connection, ref.name)
    if version.dataset:
        datasets.release(connection, version.dataset)
    aliases.announce(connection, ref.name, revision)
    trail.record(connection, Action.MODEL_DELETED, ref.name, version=version.version)


def erase_log(connection: Connection, name: str) -> None:
    """Turn a model's prediction log off, and remove its rows and outcomes."""
    if connection.execute(delete(logs).filter_by(name=name)).rowcount:
        version_ids = select(versions.c.id).filter_by(name=name)
        connection.execute(delete(logged_rows).where(logged_rows.c.version_id.in_(version_ids)))
        connection.execute(delete(outcomes).filter_by(name=name))
        trail.record(connection, Action.LOG_DELETED, name)

"""Aliases in the database: moving them by request, by a promotion or back, and their history."""

from typing import Any

from sqlalchemy import Connection, RowMapping, delete, exists, insert, select, update

from plaintree.errors import Notice
from plaintree_service.audit.trail import Action, record_event
from plaintree_service.database.engine import next_revision
from plaintree_service.database.tables import alias_changes, aliases, models, now, versions
from plaintree_service.http.errors import ApiError
from plaintree_service.http.paging import Pagination
from plaintree_service.http.refs import LIVE, Ref
from plaintree_service.models import lookup
from plaintree_service.models.promotion import doubts, objections
from plaintree_service.models.schemas import (
    Alias,
    AliasChange,
    AliasHistory,
    AliasListing,
    Cause,
    MovedAlias,
    MovePreview,
)
from plaintree_service.runtime.queue import Status


def listing(connection: Connection, name: str) -> AliasListing:
    lookup.require_name(connection, name)
    rows = connection.execute(select(aliases).where(aliases.c.name == name).order_by(aliases.c.alias)).mappings()
    return AliasListing(aliases=[Alias(**row, ref=str(lookup.ref_of(row))) for row in rows])


def get(connection: Connection, name: str, alias: str) -> Alias:
    lookup.find(connection, Ref(name, alias))
    return next(entry for entry in listing(connection, name).aliases if entry.alias == alias)


def holder(connection: Connection, name: str, alias: str) -> RowMapping | None:
    number = connection.scalar(select(aliases.c.version).filter_by(name=name, alias=alias))
    return None if number is None else lookup.find(connection, Ref(name, number))


def history(connection: Connection, name: str, alias: str, paging: Pagination) -> AliasHistory:
    query = select(alias_changes).where(alias_changes.c.name == name, alias_changes.c.alias == alias)
    rows, total = paging.read(connection, query.order_by(alias_changes.c.revision.desc()))
    if not total:
        lookup.find(connection, Ref(name, alias))
    changes = [AliasChange.model_validate(row) for row in rows]
    return AliasHistory(total=total, history=changes, rollback_to=_rollback_target(connection, name, alias))


def point_at(connection: Connection, name: str, alias: str, version: int, expected: int | None) -> MovedAlias:
    return _move_by_request(connection, name, alias, version, expected, Cause.REQUEST, next_revision(connection))


def preview(connection: Connection, name: str, alias: str, version: int) -> MovePreview:
    description = lookup.find_ready(connection, Ref(name, version))["description"]
    current = holder(connection, name, alias)
    warnings = _warnings(connection, description, version, current)
    return MovePreview(previous=current and current["version"], warnings=warnings)


def roll_back(connection: Connection, name: str, alias: str, expected: int | None) -> MovedAlias:
    revision = next_revision(connection)
    lookup.require_name(connection, name)
    _require_holder(connection, name, alias, expected)
    if (version := _rollback_target(connection, name, alias)) is None:
        raise ApiError(409, f"{name}@{alias} has no earlier version to go back to. Point it at a version instead.")
    return _move_by_request(connection, name, alias, version, expected, Cause.ROLLBACK, revision)


def remove(connection: Connection, name: str, alias: str) -> None:
    revision = next_revision(connection)
    lookup.find(connection, Ref(name, alias))
    move(connection, name, alias, None, Cause.REQUEST, revision, requested=revision)


def promote_if_due(
    connection: Connection, version: RowMapping, description: dict[str, Any], revision: int
) -> list[Notice]:
    """Move `live` to a version that has just become ready, if it should. Say why not, if its `promote` is overruled.

    A promotion dates from the fit's submission. So any later request to move `live` overrules it, and of two
    promoting fits the later one wins, whichever ends first.
    """
    name, number, submitted = version["name"], version["version"], version["revision"]
    changes, reasons = alias_changes.c, []
    requested_since = exists().where(changes.name == name, changes.alias == LIVE, changes.asked_revision > submitted)
    if version["promote"]:
        if connection.scalar(select(requested_since)):
            reasons = ["`live` was set after it was submitted."]
        elif live := holder(connection, name, LIVE):
            reasons = [notice.message for notice in objections(connection, description, live)]
        if not reasons:
            move(connection, name, LIVE, number, Cause.PROMOTE, revision, requested=submitted)
            return []
    others_ready = exists().where(
        versions.c.name == name, versions.c.version != number, versions.c.status == Status.READY
    )
    if not connection.scalar(select(others_ready)):
        move(connection, name, LIVE, number, Cause.FIRST_READY, revision)
    elif reasons:
        message = " ".join(["This version did not go live.", *reasons, "To serve it anyway, make it live by hand."])
        return [Notice(code="not_promoted", message=message)]
    return []


def move(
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
    invalidate_caches(connection, name, revision)


def invalidate_caches(connection: Connection, name: str, revision: int) -> None:
    """Tell every process's cache that a ref of this name now resolves to another version."""
    connection.execute(update(models).where(models.c.name == name).values(revision=revision))


def _move_by_request(
    connection: Connection, name: str, alias: str, version: int, expected: int | None, cause: Cause, revision: int
) -> MovedAlias:
    description = lookup.find_ready(connection, Ref(name, version))["description"]
    current = _require_holder(connection, name, alias, expected)
    warnings = _warnings(connection, description, version, current)
    move(connection, name, alias, version, cause, revision, requested=revision)
    return MovedAlias(**dict(get(connection, name, alias)), previous=current and current["version"], warnings=warnings)


def _warnings(
    connection: Connection, description: dict[str, Any], version: int, current: RowMapping | None
) -> list[Notice]:
    if not current or current["version"] == version:
        return []
    found = objections(connection, description, current)
    return found if any(notice.code == "worse" for notice in found) else found + doubts(description, current)


def _require_holder(connection: Connection, name: str, alias: str, expected: int | None) -> RowMapping | None:
    current = holder(connection, name, alias)
    if expected is not None and expected != (current["version"] if current else 0):
        state = f"points at version {current['version']}" if current else "is not set"
        raise ApiError(409, f"{name}@{alias} {state}, which is not what `expected` says. Nothing was changed.")
    return current


def _rollback_target(connection: Connection, name: str, alias: str) -> int | None:
    """Moves pile up, and each rollback takes one off. Versions that have been deleted are passed over."""
    query = select(*alias_changes.c["version", "cause"]).filter_by(name=name, alias=alias)
    pile: list[int | None] = []
    for version, cause in connection.execute(query.order_by(alias_changes.c.revision)):
        if cause != Cause.ROLLBACK:
            pile.append(version)
        while pile[-1] != version:
            pile.pop()
    ready = set(connection.scalars(select(versions.c.version).filter_by(name=name, status=Status.READY)))
    return next((version for version in reversed(pile) if version != pile[-1] and version in ready), None)

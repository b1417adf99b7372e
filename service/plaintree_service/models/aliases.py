"""Aliases and their history in the database."""

from sqlalchemy import Connection, RowMapping, delete, exists, insert, select, update

from plaintree_service.audit import trail
from plaintree_service.audit.schemas import Action
from plaintree_service.database.engine import next_revision
from plaintree_service.database.tables import alias_changes, aliases, models, now, versions
from plaintree_service.http.paging import Pagination
from plaintree_service.http.refs import LIVE, Ref
from plaintree_service.models import lookup
from plaintree_service.models.schemas import Alias, AliasChange, AliasHistory, AliasListing, Cause
from plaintree_service.runtime.queue import Status


def listing(connection: Connection, name: str) -> AliasListing:
    lookup.require_name(connection, name)
    rows = connection.execute(select(aliases).where(aliases.c.name == name).order_by(aliases.c.alias)).mappings()
    return AliasListing(aliases=[Alias(**row, ref=str(lookup.ref_of(row))) for row in rows])


def get(connection: Connection, name: str, alias: str) -> Alias:
    lookup.find(connection, Ref(name, alias))
    return next(found for found in listing(connection, name).aliases if found.alias == alias)


def history(connection: Connection, name: str, alias: str, paging: Pagination) -> AliasHistory:
    query = select(alias_changes).where(alias_changes.c.name == name, alias_changes.c.alias == alias)
    rows, total = paging.read(connection, query.order_by(alias_changes.c.revision.desc()))
    if not total:
        lookup.find(connection, Ref(name, alias))
    return AliasHistory(total=total, history=[AliasChange.model_validate(row) for row in rows])


def point(connection: Connection, name: str, alias: str, version: int) -> Alias:
    revision = next_revision(connection)
    lookup.find_ready(connection, Ref(name, version))
    move(connection, name, alias, version, Cause.REQUEST, revision, asked=revision)
    return get(connection, name, alias)


def remove(connection: Connection, name: str, alias: str) -> None:
    revision = next_revision(connection)
    lookup.find(connection, Ref(name, alias))
    move(connection, name, alias, None, Cause.REQUEST, revision, asked=revision)


def go_live_if_due(connection: Connection, version: RowMapping, revision: int) -> bool:
    """Move `live` to a version that has just become ready, if it should. Return whether its `promote` was overruled.

    A promotion dates from the fit's submission. So it gives way to whatever was asked for since, and of two
    promoting fits the later one wins, whichever ends first.
    """
    name, number, submitted = version["name"], version["version"], version["revision"]
    changes = alias_changes.c
    asked_since = exists().where(changes.name == name, changes.alias == LIVE, changes.asked_revision > submitted)
    others_ready = exists().where(
        versions.c.name == name, versions.c.version != number, versions.c.status == Status.READY
    )
    if version["promote"] and not connection.scalar(select(asked_since)):
        move(connection, name, LIVE, number, Cause.PROMOTE, revision, asked=submitted)
    elif not connection.scalar(select(others_ready)):
        move(connection, name, LIVE, number, Cause.FIRST_READY, revision)
    else:
        return bool(version["promote"])
    return False


def move(
    connection: Connection, name: str, alias: str, version: int | None, cause: Cause, revision: int, asked: int = 0
) -> None:
    key = {"name": name, "alias": alias}
    previous = connection.scalar(delete(aliases).filter_by(**key).returning(aliases.c.version))
    if version is not None:
        connection.execute(insert(aliases).values(**key, version=version, updated_at=now()))
    change = {"version": version, "previous": previous, "cause": cause.value}
    moment = {"changed_at": now(), "revision": revision, "asked_revision": asked}
    connection.execute(insert(alias_changes).values(**key, **change, **moment))
    trail.record(connection, Action.ALIAS_MOVED if version else Action.ALIAS_REMOVED, name, alias=alias, **change)
    announce(connection, name, revision)


def announce(connection: Connection, name: str, revision: int) -> None:
    """Tell every process's cache that a ref of this name has changed its meaning."""
    connection.execute(update(models).where(models.c.name == name).values(revision=revision))

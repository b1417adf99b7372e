"""The prediction log and its outcomes in the database. A transaction locks a version first, and a log after it."""

from datetime import timedelta
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, delete, func, select, tuple_

from plaintree_service.audit.trail import Action, record_event
from plaintree_service.database.engine import next_revision, upsert
from plaintree_service.database.tables import aliases, logged_rows, logs, now, outcomes, versions
from plaintree_service.http.errors import ApiError
from plaintree_service.http.paging import Pagination
from plaintree_service.http.refs import LIVE, SHADOW, Ref
from plaintree_service.models import lookup
from plaintree_service.models.store import erase_log
from plaintree_service.monitoring.counts import lock_version
from plaintree_service.monitoring.schemas import Log, LoggedPage, LoggedRow, LogSettings, OutcomesReceipt

PRUNED_AT_ONCE = 5000


class Recording(NamedTuple):
    """What is done with the rows that a version has answered."""

    log: Log | None
    shadow: Ref | None


def recordings(connection: Connection) -> tuple[dict[str, Recording], dict[str, Recording]]:
    """By name for the models whose log runs, and by ref for the live versions that have a shadow."""
    running = connection.execute(select(logs).where(~logs.c.paused)).mappings()
    by_name = {row["name"]: _as_log(row) for row in running}
    live = aliases.alias()
    pairs = select(aliases.c.name, live.c.version, aliases.c.version).join(live, live.c.name == aliases.c.name)
    pairs = pairs.where(aliases.c.alias == SHADOW, live.c.alias == LIVE, live.c.version != aliases.c.version)
    return {name: Recording(log, None) for name, log in by_name.items()}, {
        str(Ref(name, number)): Recording(by_name.get(name), Ref(name, shadow))
        for name, number, shadow in connection.execute(pairs)
    }


def get(connection: Connection, name: str, status_if_off: int = 404) -> Log:
    lookup.require_name(connection, name)
    if not (row := connection.execute(select(logs).filter_by(name=name)).mappings().first()):
        raise ApiError(status_if_off, f"The prediction log of {name} is off. PUT /models/{name}/log turns it on.")
    return _as_log(row)


def start(connection: Connection, name: str, settings: LogSettings) -> Log:
    next_revision(connection)
    lookup.require_name(connection, name)
    started_at = connection.scalar(select(logs.c.started_at).filter_by(name=name)) or now()
    upsert(connection, logs, [{"name": name, "started_at": started_at, **settings.model_dump()}])
    record_event(connection, Action.LOG_SET, name, **settings.model_dump())
    return get(connection, name)


def stop(connection: Connection, name: str) -> None:
    next_revision(connection)
    get(connection, name)
    erase_log(connection, name)


def add_rows(connection: Connection, version: Ref, log: Log, rows: list[dict[str, Any]]) -> None:
    """Rows that come twice are stored once. Those of a version or a log that was deleted meanwhile are not stored."""
    if (version_id := lock_version(connection, version)) and _lock_log(connection, version.name, log):
        upsert(connection, logged_rows, [row | {"version_id": version_id} for row in rows])


def put_outcomes(connection: Connection, name: str, posted: dict[str, dict[str, Any] | None]) -> OutcomesReceipt:
    _lock_log(connection, name, get(connection, name, 409), alone=True)  # two posts could lock rows crosswise
    known = {row_id: outcome for row_id, outcome in posted.items() if outcome is not None}
    withdrawal = delete(outcomes).where(outcomes.c.name == name, outcomes.c.row_id.in_(posted.keys() - known.keys()))
    withdrawn, shared = connection.execute(withdrawal).rowcount, {"name": name, "posted_at": now()}
    get(connection, name, 409)  # it may have been deleted during the wait for its lock
    upsert(connection, outcomes, [shared | {"row_id": row_id, "outcome": outcome} for row_id, outcome in known.items()])
    matches = select(func.count(logged_rows.c.row_id.distinct())).where(
        _of_model(name), logged_rows.c.row_id.in_(known)
    )
    matched = connection.execute(matches).scalar_one()
    return OutcomesReceipt(stored=len(known), withdrawn=withdrawn, unmatched=len(known) - matched)


def with_outcomes(name: str, version_id: str) -> Select[*tuple[Any, ...]]:
    """A version's logged rows, newest first, each with its outcome or null."""
    same_row = (outcomes.c.name == name) & (outcomes.c.row_id == logged_rows.c.row_id)
    query = select(logged_rows, outcomes.c.outcome).outerjoin(outcomes, same_row)
    newest_first = (logged_rows.c[column].desc() for column in ("at", "prediction_id", "position"))
    return query.where(logged_rows.c.version_id == version_id).order_by(*newest_first)


def page(
    connection: Connection, ref: Ref, paging: Pagination, row_id: str | None, prediction_id: str | None
) -> LoggedPage:
    version = lookup.find_ready(connection, ref)
    get(connection, ref.name, 409)
    filters = {logged_rows.c.row_id: row_id, logged_rows.c.prediction_id: prediction_id}
    query = with_outcomes(ref.name, version["id"]).where(*(column == text for column, text in filters.items() if text))
    rows, total = paging.read(connection, query)
    listed = [LoggedRow.model_validate({**row, "outcome": _as_posted(row["outcome"])}) for row in rows]
    return LoggedPage(total=total, model=str(lookup.ref_of(version)), rows=listed)


def prune(connection: Connection) -> bool:
    """Remove some of what is past its age, and say whether there was any."""
    removed = 0
    for name, days in connection.execute(select(logs.c.name, logs.c.keep_days)).all():
        oldest = now() - timedelta(days=days)
        for table, is_old in (
            (logged_rows, _of_model(name) & (logged_rows.c.at < oldest)),
            (outcomes, (outcomes.c.name == name) & (outcomes.c.posted_at < oldest)),
        ):
            some = select(*table.primary_key).where(is_old).limit(PRUNED_AT_ONCE).with_for_update(skip_locked=True)
            removed += connection.execute(delete(table).where(tuple_(*table.primary_key).in_(some))).rowcount
    return removed > 0


def _lock_log(connection: Connection, name: str, log: Log, *, alone: bool = False) -> bool:
    query = select(logs.c.name).filter_by(name=name, started_at=log.started_at)
    return connection.scalar(query.with_for_update(read=not alone, key_share=True)) is not None


def _of_model(name: str) -> ColumnElement[bool]:
    return logged_rows.c.version_id.in_(select(versions.c.id).filter_by(name=name))


def _as_log(row: Any) -> Log:
    return Log.model_validate({field: row[field] for field in Log.model_fields})


def _as_posted(outcome: dict[str, Any] | None) -> Any:
    return next(iter(outcome.values())) if outcome and len(outcome) == 1 else outcome

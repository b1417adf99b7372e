"""Hourly traffic counts, the prediction log's settings and its outcomes in the database.

To avoid deadlock, a transaction locks a version before a log.
"""

from collections import Counter
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import Connection, delete, select

from plaintree.assess.drift import Counts
from plaintree_service.audit.trail import Action, record_event
from plaintree_service.database.engine import next_revision, upsert
from plaintree_service.database.tables import aliases, logs, now, outcomes, traffic, versions
from plaintree_service.http.errors import ApiError
from plaintree_service.http.refs import LIVE, SHADOW, Ref
from plaintree_service.models import lookup
from plaintree_service.models.store import erase_log
from plaintree_service.monitoring.schemas import Log, LogSettings, ShadowReport

KEPT_HOURS = 90 * 24


class Save(NamedTuple):
    """An addition to one hour's counts. Each process numbers its saves, and finishes one before it sends the next."""

    process: str
    number: int
    version: Ref
    hour: datetime
    counts: Counts


def start_of_hour(hours_ago: int = 0) -> datetime:
    return now().replace(minute=0, second=0, microsecond=0) - timedelta(hours=hours_ago)


def add_counts(connection: Connection, save: Save) -> None:
    """A repeated save counts once, since after a broken connection its sender cannot know whether it committed."""
    if version_id := lock_version(connection, save.version, exclusive=True):
        key = {"version_id": version_id, "hour": save.hour}
        stored = connection.execute(select(traffic.c.counts, traffic.c.last_saves).filter_by(**key)).first()
        earlier, last_saves = stored or ({}, {})
        if save.number > last_saves.get(save.process, 0):
            row = {"counts": Counter(earlier) + save.counts, "last_saves": last_saves | {save.process: save.number}}
            upsert(connection, traffic, [key | row])


def total_counts(connection: Connection, version_id: str, since: datetime) -> Counts:
    counts: Counts = Counter()
    query = select(traffic.c.counts).where(traffic.c.version_id == version_id, traffic.c.hour >= since)
    for hour in connection.scalars(query):
        counts.update(hour)
    return counts


def shadow_key(live: Ref, total: str) -> str:
    """The key under which a shadow counts its `rows`, `failed`, `labels`, `agreed` and `difference`."""
    return f"against:{live.label}:{total}"


def shadow_report(connection: Connection, name: str, since: datetime) -> ShadowReport:
    shadow, live = lookup.find(connection, Ref(name, SHADOW)), lookup.ref_of(lookup.find(connection, Ref(name, LIVE)))
    counts = total_counts(connection, shadow["id"], since)
    rows, failed, labels, agreed, difference = (
        counts[shadow_key(live, total)] for total in ("rows", "failed", "labels", "agreed", "difference")
    )
    return ShadowReport(
        live=str(live),
        shadow=str(lookup.ref_of(shadow)),
        since=since,
        rows=rows,
        failed_rows=failed,
        agreement=agreed / labels if labels else None,
        mean_difference=difference / rows if rows else None,
    )


def prune_counts(connection: Connection) -> None:
    connection.execute(delete(traffic).where(traffic.c.hour < start_of_hour(KEPT_HOURS)))


def recordings(connection: Connection) -> dict[str, tuple[Log | None, Ref | None]]:
    """Logs and shadows: by name for each model whose log runs, and as `churn@3` for each live version with a shadow."""
    running = {row["name"]: _as_log(row) for row in connection.execute(select(logs).where(~logs.c.paused)).mappings()}
    live = aliases.alias()
    pairs = select(aliases.c.name, live.c.version, aliases.c.version).join(live, live.c.name == aliases.c.name)
    pairs = pairs.where(aliases.c.alias == SHADOW, live.c.alias == LIVE, live.c.version != aliases.c.version)
    return {name: (log, None) for name, log in running.items()} | {
        str(Ref(name, number)): (running.get(name), Ref(name, shadow))
        for name, number, shadow in connection.execute(pairs)
    }


def get_log(connection: Connection, name: str, status_if_off: int = 404) -> Log:
    lookup.require_name(connection, name)
    if not (row := connection.execute(select(logs).filter_by(name=name)).mappings().first()):
        raise ApiError(status_if_off, f"The prediction log of {name} is off. PUT /models/{name}/log turns it on.")
    return _as_log(row)


def start_log(connection: Connection, name: str, settings: LogSettings) -> Log:
    next_revision(connection)
    lookup.require_name(connection, name)
    started_at = connection.scalar(select(logs.c.started_at).filter_by(name=name)) or now()
    upsert(connection, logs, [{"name": name, "started_at": started_at, **settings.model_dump()}])
    record_event(connection, Action.LOG_SET, name, **settings.model_dump())
    return get_log(connection, name)


def stop_log(connection: Connection, name: str) -> None:
    next_revision(connection)
    get_log(connection, name)
    erase_log(connection, name)


def put_outcomes(connection: Connection, name: str, posted: dict[str, dict[str, Any] | None]) -> int:
    """Return how many were withdrawn."""
    lock_log(connection, name, get_log(connection, name, 409).started_at, exclusive=True)  # or two posts could deadlock
    known = {row_id: outcome for row_id, outcome in posted.items() if outcome is not None}
    withdrawal = delete(outcomes).where(outcomes.c.name == name, outcomes.c.row_id.in_(posted.keys() - known.keys()))
    withdrawn, shared = connection.execute(withdrawal).rowcount, {"name": name, "posted_at": now()}
    get_log(connection, name, 409)  # it may have been deleted during the wait for its lock
    upsert(connection, outcomes, [shared | {"row_id": row_id, "outcome": outcome} for row_id, outcome in known.items()])
    return withdrawn


def lock_version(connection: Connection, version: Ref, *, exclusive: bool = False) -> str | None:
    """The id of a version, which then cannot be deleted before the transaction ends; or None if it is gone."""
    query = select(versions.c.id).filter_by(name=version.name, version=version.label)
    version_id: str | None = connection.scalar(query.with_for_update(read=not exclusive, key_share=True))
    return version_id


def lock_log(connection: Connection, name: str, started_at: datetime, *, exclusive: bool = False) -> bool:
    query = select(logs.c.name).filter_by(name=name, started_at=started_at)
    return connection.scalar(query.with_for_update(read=not exclusive, key_share=True)) is not None


def _as_log(row: Any) -> Log:
    return Log.model_validate({field: row[field] for field in Log.model_fields})

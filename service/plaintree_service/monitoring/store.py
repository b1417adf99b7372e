"""Hourly traffic counts, the prediction log's settings and its outcomes in the database.

To avoid deadlock, a transaction locks a version before a log.
"""

import zlib
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection, case, delete, exists, func, insert, literal, select

from plaintree.assess.traffic import MIN_ROWS, Cohort, Counts, latest_of, merge, n_latest
from plaintree_service.audit.trail import Action, record_event
from plaintree_service.database.engine import next_revision, upsert
from plaintree_service.database.tables import (
    Instant,
    aliases,
    drift_references,
    latest_traffic,
    logs,
    now,
    outcomes,
    traffic,
    versions,
)
from plaintree_service.http.errors import ApiError
from plaintree_service.http.refs import LIVE, SHADOW, Ref
from plaintree_service.models import lookup
from plaintree_service.models.store import erase_log
from plaintree_service.monitoring.schemas import Log, LogSettings

KEPT_HOURS = 90 * 24
_LISTED_HOURS = 48
_HOUR = traffic.c.hour, traffic.c.counts, traffic.c.histogram
_LATEST = latest_traffic.c.at, latest_traffic.c.counts, latest_traffic.c.histogram


class Save(NamedTuple):
    """An addition to one hour's counts. Each process numbers its saves, and finishes one before it sends the next."""

    process: str
    number: int
    version: Ref
    hour: datetime
    cohorts: list[Cohort]


def start_of_hour(hours_ago: int = 0) -> datetime:
    return now().replace(minute=0, second=0, microsecond=0) - timedelta(hours=hours_ago)


def add_counts(connection: Connection, save: Save) -> None:
    """A repeated save counts once, since after a broken connection its sender cannot know whether it committed."""
    if version_id := lock_version(connection, save.version, exclusive=True):
        key = {"version_id": version_id, "hour": save.hour}
        stored = connection.execute(select(*_HOUR, traffic.c.last_saves).filter_by(**key)).first()
        last_saves = stored.last_saves if stored else {}
        if save.number > last_saves.get(save.process, 0):
            total = merge([*([_unpacked(*stored[:3])] if stored else []), *save.cohorts])
            upsert(
                connection, traffic, [key | _packed(total) | {"last_saves": last_saves | {save.process: save.number}}]
            )
            _add_latest(connection, version_id, [cohort for cohort in save.cohorts if cohort.rows])


def _add_latest(connection: Connection, version_id: str, cohorts: list[Cohort]) -> None:
    """They are ordered by when they came, since processes save in any order."""
    own, columns = latest_traffic.c.version_id == version_id, latest_traffic.c
    is_short = own & (columns.n_rows < MIN_ROWS)
    short = [_unpacked(*row) for row in connection.execute(delete(latest_traffic).where(is_short).returning(*_LATEST))]
    for cohort in latest_of([*short, *cohorts]):
        place = {"version_id": version_id, "at": datetime.fromtimestamp(cohort.at, UTC), "n_rows": cohort.rows}
        connection.execute(insert(latest_traffic), place | _packed(cohort))
    newest = connection.execute(select(columns.id, columns.n_rows).where(own).order_by(columns.at.desc())).all()
    if older := [row.id for row in newest[n_latest([row.n_rows for row in newest]) :]]:
        connection.execute(delete(latest_traffic).where(columns.id.in_(older)))


def _packed(cohort: Cohort) -> dict[str, Any]:
    """The histogram is the steps between its keys, then its sizes, as little-endian 64-bit integers under zlib."""
    order = cohort.keys.argsort()
    numbers = np.concatenate([np.diff(cohort.keys[order], prepend=0), cohort.sizes[order]]).astype("<i8")
    return {"counts": cohort.counts, "histogram": zlib.compress(numbers.tobytes(), 1)}


def _unpacked(at: datetime, counts: dict[str, int], histogram: bytes | None) -> Cohort:
    steps, sizes = np.frombuffer(zlib.decompress(histogram) if histogram else b"", "<i8").reshape(2, -1)
    return Cohort(at.timestamp(), Counter(counts), steps.cumsum(dtype=np.int32), sizes)


def periods(connection: Connection, version_id: str, since: datetime) -> list[Cohort]:
    """Each hour with traffic or, if there are many, each day."""
    chosen = traffic.c.version_id == version_id, traffic.c.hour >= since
    by_day = (connection.scalar(select(func.count()).where(*chosen)) or 0) > _LISTED_HOURS
    hours = connection.execute(select(*_HOUR).where(*chosen).order_by(traffic.c.hour))
    groups = groupby(hours, lambda row: row.hour.date() if by_day else row.hour)
    return [period for _, rows in groups if (period := merge([_unpacked(*row) for row in rows])).rows]


def latest(connection: Connection, version_id: str, since: datetime) -> list[Cohort]:
    query = select(*_LATEST).where(latest_traffic.c.version_id == version_id, latest_traffic.c.at >= since)
    return [_unpacked(*row) for row in connection.execute(query.order_by(latest_traffic.c.at))]


def watched_versions(connection: Connection) -> dict[Ref, object]:
    """Those with traffic in this hour or the last, or with an alias and traffic this week.

    Each has a value that changes whenever its latest rows or its reference do, or the outcomes of a number.
    """
    has_alias = exists().where(aliases.c.name == versions.c.name, aliases.c.version == versions.c.version)
    since = case((has_alias, literal(start_of_hour(7 * 24), Instant)), else_=literal(start_of_hour(1), Instant))
    is_active = exists().where(traffic.c.version_id == versions.c.id, traffic.c.hour >= since)
    own = latest_traffic.c.version_id == versions.c.id
    stamps: list[Any] = [
        select(of).where(own).scalar_subquery() for of in (func.max(_LATEST[0]), func.sum(latest_traffic.c.n_rows))
    ]
    query = select(*versions.c["name", "version", "description"], drift_references.c.given, *stamps)
    rows = connection.execute(query.select_from(versions.outerjoin(drift_references)).where(is_active)).all()
    posted = {
        name: connection.scalar(select(func.max(outcomes.c.posted_at)).filter_by(name=name))
        for name in {row.name for row in rows if row.description["task"] == "regression"}
    }
    return {Ref(name, number): [*stamp, posted.get(name)] for name, number, _, *stamp in rows}


def total_counts(connection: Connection, version_id: str, since: datetime) -> Counts:
    counts: Counts = Counter()
    query = select(traffic.c.counts).where(traffic.c.version_id == version_id, traffic.c.hour >= since)
    for hour in connection.scalars(query):
        counts.update(hour)
    return counts


def prune_counts(connection: Connection) -> None:
    connection.execute(delete(traffic).where(traffic.c.hour < start_of_hour(KEPT_HOURS)))
    connection.execute(delete(latest_traffic).where(latest_traffic.c.at < start_of_hour(KEPT_HOURS)))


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


def find_log(connection: Connection, name: str) -> Log | None:
    row = connection.execute(select(logs).filter_by(name=name)).mappings().first()
    return _as_log(row) if row else None


def get_log(connection: Connection, name: str, status_if_off: int = 404) -> Log:
    lookup.require_name(connection, name)
    if not (log := find_log(connection, name)):
        raise ApiError(status_if_off, f"The prediction log of {name} is off. PUT /models/{name}/log turns it on.")
    return log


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


def has_outcomes(connection: Connection, name: str) -> bool:
    return bool(connection.scalar(select(exists().where(outcomes.c.name == name))))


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

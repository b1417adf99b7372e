"""Each version's traffic in the database, as counts for every hour."""

from collections import Counter
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import Connection, delete, select

from plaintree.assess.drift import Counts
from plaintree_service.database.engine import upsert
from plaintree_service.database.tables import now, traffic, versions
from plaintree_service.http.refs import LIVE, SHADOW, Ref
from plaintree_service.models import lookup
from plaintree_service.monitoring.schemas import ShadowReport

KEPT_HOURS = 90 * 24


class Save(NamedTuple):
    """What a process adds to an hour's counts. It numbers its saves, and finishes each before the next."""

    process: str
    number: int
    version: Ref
    hour: datetime
    counts: Counts


def hour_ago(hours: int) -> datetime:
    return now().replace(minute=0, second=0, microsecond=0) - timedelta(hours=hours)


def lock_version(connection: Connection, version: Ref, *, alone: bool = False) -> str | None:
    """The id of a version, which then cannot be deleted before the transaction ends; or None if it is gone."""
    query = select(versions.c.id).filter_by(name=version.name, version=version.label)
    version_id: str | None = connection.scalar(query.with_for_update(read=not alone, key_share=True))
    return version_id


def add_counts(connection: Connection, save: Save) -> None:
    """A save that comes twice counts once: when a connection breaks, nobody knows whether its commit took effect."""
    if version_id := lock_version(connection, save.version, alone=True):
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


def shadow_key(live: Ref, what: str) -> str:
    """The key under which a shadow counts its `rows`, `failed`, `labels`, `agreed` and `difference`."""
    return f"against:{live.label}:{what}"


def shadow_report(connection: Connection, name: str, since: datetime) -> ShadowReport:
    shadow, live = lookup.find(connection, Ref(name, SHADOW)), lookup.ref_of(lookup.find(connection, Ref(name, LIVE)))
    counts = total_counts(connection, shadow["id"], since)
    rows, failed, labels, agreed, difference = (
        counts[shadow_key(live, what)] for what in ("rows", "failed", "labels", "agreed", "difference")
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
    connection.execute(delete(traffic).where(traffic.c.hour < hour_ago(KEPT_HOURS)))

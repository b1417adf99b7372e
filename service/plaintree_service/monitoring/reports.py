"""Drift, outcomes and live metrics, in child processes. These read the database themselves, since the log is large."""

from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from sqlalchemy import Connection, func, select

from plaintree.assess import live
from plaintree.errors import MAX_FAULTS, Fault, InputError, Notice
from plaintree.explain.drift import measure_drift
from plaintree.model.assessment import Measurements
from plaintree.model.model import Model
from plaintree.table.cells import counted, listed
from plaintree_service.database.engine import child_database
from plaintree_service.database.tables import aliases, logged_rows, outcomes
from plaintree_service.http.bodies import parse
from plaintree_service.http.errors import ApiError
from plaintree_service.http.refs import LIVE, SHADOW, Ref
from plaintree_service.models import lookup
from plaintree_service.monitoring import counts, log
from plaintree_service.monitoring.schemas import (
    DriftReport,
    LiveComparison,
    LiveMetrics,
    OutcomesReceipt,
    OutcomesRequest,
)
from plaintree_service.predictions.tasks import load_in_child
from plaintree_service.runtime.child import Parent

MAX_ROWS = 200_000


def drift(_: Parent, url: str, ref: Ref, since: datetime) -> DriftReport:
    version_id, version, model = _find(url, ref)
    traffic = child_database(url).read_now(counts.total_counts, version_id, since)
    return DriftReport(model=str(version), since=since, **dict(measure_drift(model, traffic)))


def post_outcomes(_: Parent, url: str, name: str, body: Path) -> OutcomesReceipt:
    posted, database = parse(OutcomesRequest, body.read_bytes()).outcomes, child_database(url)
    if not database.read_now(log.get, name, 409).id_field:
        raise ApiError(409, f"The log of {name} keeps no row ids. Give it an `id_field` with PUT /models/{name}/log.")
    schema = _find(url, Ref(name, LIVE))[2].schema
    given = [(row, _by_target(row, entry.outcome, schema.target.names)) for row, entry in enumerate(posted)]
    known = [(row, outcome) for row, outcome in given if outcome is not None]
    y, faults = live.read_outcomes(schema, [outcome for _, outcome in known])
    causes = {fault.row: fault.message for fault in faults}
    if bad := np.flatnonzero(np.isnan(y).any(axis=1)).tolist():
        unread = "It reads as a missing value. Send null to withdraw an outcome."
        faults = [Fault(row=known[i][0], field="outcome", message=causes.get(i, unread)) for i in bad[:MAX_FAULTS]]
        raise InputError(f"Outcome {faults[0].row}: {faults[0].message} Nothing was stored.", faults)
    return database.write_now(log.put_outcomes, name, {str(posted[row].id): outcome for row, outcome in given})


def live_metrics(_: Parent, url: str, ref: Ref, rival: Ref | None, since: datetime) -> LiveMetrics:
    database, (version_id, version, model) = child_database(url), _find(url, ref)
    database.read_now(log.get, ref.name, 409)
    rival = rival or database.read_now(_shadow_of, version)
    ids, served, waiting, warnings = database.read_now(_served_rows, model, ref.name, version_id, since)
    measurements, more_warnings = live.measure_served(served)
    comparison = None
    if rival:
        other_id, other_version, other = _find(url, rival)
        other_ids, other_served, *_rest = database.read_now(_served_rows, other, rival.name, other_id, since)
        pairs = np.array([(ids[row_id], other_ids[row_id]) for row_id in ids if row_id in other_ids], np.int64)
        first, second = pairs.reshape(-1, 2).T
        sides = live.compare_served(served.subset(first), other_served.subset(second))
        comparison = LiveComparison(model=str(other_version), rows=len(pairs), **sides)
    facts = {name: getattr(measurements, name) for name in Measurements.model_fields}
    return LiveMetrics(
        model=str(version), rows_without_outcome=waiting, against=comparison, warnings=warnings + more_warnings, **facts
    )


def _find(url: str, ref: Ref) -> tuple[str, Ref, Model]:
    database = child_database(url)
    row = database.read_now(lookup.find_ready, ref)
    return row["id"], lookup.ref_of(row), load_in_child(database, lookup.ref_of(row)).predictor.model


def _shadow_of(connection: Connection, version: Ref) -> Ref | None:
    number = connection.scalar(select(aliases.c.version).filter_by(name=version.name, alias=SHADOW))
    return None if number in (None, version.label) else Ref(version.name, number)


def _by_target(row: int, outcome: Any, names: tuple[str, ...]) -> dict[str, Any] | None:
    if outcome is None:
        return None
    keyed = outcome if isinstance(outcome, dict) else {names[0]: outcome}
    if keyed.keys() != set(names) or any(isinstance(value, list | dict) for value in keyed.values()):
        message = f"Expected a label or a number for each of {listed(names)}; for several, an object keyed by target."
        raise InputError(f"Outcome {row}: {message}", [Fault(row=row, field="outcome", message=message)])
    return keyed


def _served_rows(
    connection: Connection, model: Model, name: str, version_id: str, since: datetime
) -> tuple[dict[str, int], live.Served, int, list[Notice]]:
    """Each row id's position, its latest outputs with its outcome, how many rows have no outcome, and warnings."""
    query = log.with_outcomes(name, version_id).where(logged_rows.c.at >= since)
    unknown = query.where(outcomes.c.row_id.is_(None)).order_by(None)
    waiting = connection.execute(unknown.with_only_columns(func.count(), maintain_column_froms=True)).scalar_one()
    known = query.where(outcomes.c.row_id.is_not(None)).limit(MAX_ROWS)
    columns = (logged_rows.c.row_id, logged_rows.c.outputs, outcomes.c.outcome)
    newest = connection.execute(known.with_only_columns(*columns)).all()
    latest = {row.row_id: row for row in reversed(newest)}
    y, _ = live.read_outcomes(model.schema, [row.outcome for row in latest.values()])
    outputs = np.array([row.outputs for row in latest.values()]).reshape(-1, model.schema.target.n_outputs)
    row_ids, readable = list(latest), np.flatnonzero(~np.isnan(y).any(axis=1))
    ids = {row_ids[index]: position for position, index in enumerate(readable)}
    warnings = []
    if len(newest) == MAX_ROWS:
        warnings.append(Notice(code="newest_rows", message=f"Only the newest {MAX_ROWS:,} outcomes' rows count."))
    if unreadable := len(latest) - len(ids):
        message = f"Left out {counted(unreadable, 'outcome')} that this version's target cannot have."
        warnings.append(Notice(code="unreadable_outcomes", message=message))
    return ids, live.Served(model, outputs, y).subset(readable), waiting, warnings

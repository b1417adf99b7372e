"""Outcomes and live metrics, in child processes, which read the database themselves."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection, select

from plaintree.arrays import Floats, Ints
from plaintree.assess import live
from plaintree.errors import MAX_FAULTS, Fault, InputError, Notice
from plaintree.explain.segments import BreakdownListing
from plaintree.model.assessment import Measurements
from plaintree.model.model import Model
from plaintree.table.cells import counted, listed, quoted, series_of
from plaintree.table.dates import DATE_LIKE, parse_date
from plaintree.table.reading import read_series, reader_of
from plaintree.table.schema import Schema
from plaintree_service.database.engine import Database, child_database
from plaintree_service.database.tables import aliases
from plaintree_service.http.bodies import parse
from plaintree_service.http.errors import ApiError
from plaintree_service.http.refs import LIVE, SHADOW, Ref
from plaintree_service.models import lookup
from plaintree_service.monitoring import forecasts, log_store, store
from plaintree_service.monitoring.schemas import (
    LiveComparison,
    LiveMetrics,
    OutcomesReceipt,
    OutcomesRequest,
)
from plaintree_service.monitoring.segments import Segmenter, SegmentRequest
from plaintree_service.policies import store as policies
from plaintree_service.predictions.tasks import load_in_child
from plaintree_service.runtime.child import Parent

_MAX_ROWS = 200_000


class _Version(NamedTuple):
    id: str
    ref: Ref
    model: Model


def post_outcomes(parent: Parent, url: str, name: str, body: Path) -> OutcomesReceipt:
    posted, database = parse(OutcomesRequest, body.read_bytes()).outcomes, child_database(url)
    if not database.read_now(store.get_log, name, 409).id_field:
        raise ApiError(409, f"The log of {name} keeps no row ids. Give it an `id_field` with PUT /models/{name}/log.")
    schema = _load(parent, database, Ref(name, LIVE)).model.schema
    given = [(row, _by_target(row, entry.outcome, schema)) for row, entry in enumerate(posted)]
    known = [(row, outcome) for row, outcome in given if outcome is not None]
    read = live.read_outcomes(schema, [outcome for _, outcome in known])
    causes = {fault.row: fault.message for fault in read.faults}
    if bad := np.flatnonzero(read.is_unread).tolist():
        unread = "It reads as a missing value. Send null to withdraw an outcome."
        faults = [Fault(row=known[i][0], field="outcome", message=causes.get(i, unread)) for i in bad[:MAX_FAULTS]]
        raise InputError(f"Outcome {faults[0].row}: {faults[0].message} Nothing was stored.", faults)
    by_id = {str(posted[row].id): outcome for row, outcome in given}
    withdrawn = database.write_now(store.put_outcomes, name, by_id)
    stored = [row_id for row_id, outcome in by_id.items() if outcome is not None]
    matched = database.read_now(log_store.count_logged, name, stored)
    warnings = _check_offsets(schema, [outcome for _, outcome in known])
    return OutcomesReceipt(stored=len(stored), withdrawn=withdrawn, unmatched=len(stored) - matched, warnings=warnings)


def _check_offsets(schema: Schema, outcomes: list[dict[str, Any]]) -> list[Notice]:
    if not (duration := schema.target_duration) or duration.end.zoned is not False:
        return []
    cells = series_of([outcome.get(duration.end.name) for outcome in outcomes])
    if not (count := len(read_series(cells, reader_of(duration.end)).bad_rows)):
        return []
    message = (
        f"Training's times had no offset, unlike {counted(count, 'outcome')} here. A time without one is taken as UTC, "
        f"so write {quoted(duration.start.name)} and the outcomes alike."
    )
    return [Notice(code="assumed_utc", message=message)]


def live_metrics(
    parent: Parent,
    url: str,
    ref: Ref,
    against: Ref | None,
    since: datetime,
    answers: live.CountedAnswers,
    segments: SegmentRequest | None,
) -> LiveMetrics:
    database = child_database(url)
    version, comparison = _load(parent, database, ref), None
    log, segmenter = database.read_now(store.get_log, ref.name, 409), None
    breakdowns: list[BreakdownListing] = []
    if segments:
        # A retired policy's decisions can still be measured.
        policy = database.read_now(policies.get, policies.parse_ref(segments.policy)) if segments.policy else None
        segmenter = Segmenter(segments, version.model.schema, log.id_field, policy)
    known, served, waiting, warnings = database.read_now(_served_rows, version, since, segmenter)
    counted_rows = served.subset(chosen := live.counted_answers(served.cases, answers))
    measurements, diagnostics = live.measure_served(counted_rows)
    if segmenter:
        breakdowns, notices = segmenter.break_down([known[row] for row in chosen], counted_rows)
        warnings += notices
    if against := against or database.read_now(_shadow_of, version.ref):
        other = _load(parent, database, against)
        other_known, other_served = database.read_now(_served_rows, other, since)[:2]
        rows, other_rows = live.pair_answers(*([(row.row_id, row.key) for row in own] for own in (known, other_known)))
        pairs = live.counted_answers(served.cases[rows], answers)
        sides = live.compare_served(
            _unrevised(served, known).subset(rows[pairs]),
            _unrevised(other_served, other_known).subset(other_rows[pairs]),
        )
        comparison = LiveComparison(model=str(other.ref), rows=len(pairs), **sides)
    fields = {name: getattr(measurements, name) for name in Measurements.model_fields} | {"served": None}
    if version.model.uncertainty:
        logged = database.read_now(forecasts.read, version.model, ref.name, [version.id], since)
        coverage, notices = forecasts.measure(version.model, logged, answers)
        fields |= {"coverage": coverage.intervals, "served": coverage}
        warnings += notices
    fields |= {"ids": len(np.unique(served.cases)), "warnings": warnings + diagnostics, "breakdowns": breakdowns}
    return LiveMetrics(model=str(version.ref), rows_without_outcome=waiting, against=comparison, **fields)


def _unrevised(served: live.LiveRows, known: list[log_store.KnownRow]) -> live.LiveRows:
    """A shadow is not told `now`, so two versions are compared without it."""
    return served._replace(outputs=np.array([row.outputs for row in known]).reshape(served.outputs.shape))


def _load(parent: Parent, database: Database, ref: Ref) -> _Version:
    row = database.read_now(lookup.find_ready, ref)
    return _Version(row["id"], lookup.ref_of(row), load_in_child(parent, lookup.ref_of(row)).predictor.model)


def _shadow_of(connection: Connection, version: Ref) -> Ref | None:
    number = connection.scalar(select(aliases.c.version).filter_by(name=version.name, alias=SHADOW))
    return None if number in (None, version.label) else Ref(version.name, number)


def _by_target(row: int, outcome: Any, schema: Schema) -> dict[str, Any] | None:
    """A time is keyed by the duration's end instead."""
    if outcome is None:
        return None
    names, end = schema.target.names, schema.target_duration.end.name if schema.target_duration else None
    is_time = isinstance(outcome, str) and (parse_date(outcome) or DATE_LIKE.match(outcome))
    keyed = outcome if isinstance(outcome, dict) else {end if end and is_time else names[0]: outcome}
    if keyed.keys() not in (set(names), {end}) or any(isinstance(value, list | dict) for value in keyed.values()):
        message = f"Expected a label or a number for each of {listed(names)}; for several, an object keyed by target."
        raise InputError(f"Outcome {row}: {message}", [Fault(row=row, field="outcome", message=message)])
    return keyed


def _served_rows(
    connection: Connection, version: _Version, since: datetime, segmenter: Segmenter | None = None
) -> tuple[list[log_store.KnownRow], live.LiveRows, int, list[Notice]]:
    """The logged rows that have an outcome, oldest first and in both forms; the number of the others; and warnings."""
    model, keep = version.model, segmenter.keep if segmenter else None
    is_duration = model.schema.target_duration is not None
    newest, waiting = log_store.known_rows(
        connection, version.ref.name, version.id, since, _MAX_ROWS, keep, is_duration
    )
    outcomes = {row.row_id: row.outcome for row in newest}
    codes = {row_id: code for code, row_id in enumerate(outcomes)}
    read, cases = (
        live.read_outcomes(model.schema, list(outcomes.values())),
        np.array([codes[row.row_id] for row in newest], np.int64),
    )
    as_served = [row.outputs if row.note.revised is None else [row.note.revised] for row in newest]
    outputs, starts = (
        np.array(as_served).reshape(-1, model.schema.target.n_outputs),
        np.array([row.note.start for row in newest], np.float64),
    )
    y, is_forecast = read.of_rows(cases, starts), np.array([row.note.outcome is None for row in newest], np.bool_)
    readable, warnings = np.flatnonzero(~np.isnan(y).any(axis=1) & is_forecast), [*_check_starts(read, cases, starts)]
    if len(newest) == _MAX_ROWS:
        warnings.append(Notice(code="newest_rows", message=f"Only the newest {_MAX_ROWS:,} outcomes' rows count."))
    if unreadable := int(read.is_unread.sum()):
        message = f"Left out {counted(unreadable, 'outcome')} that this version's target cannot have."
        warnings.append(Notice(code="unreadable_outcomes", message=message))
    served = live.LiveRows(model, outputs, y, cases).subset(readable)
    return [newest[row] for row in readable], served, waiting, warnings


def _check_starts(read: live.Outcomes, cases: Ints, starts: Floats) -> Iterator[Notice]:
    if not read.duration:
        return
    name, is_time = quoted(read.duration.start.name), ~np.isnan(read.ends[cases])
    if lacking := int((is_time & np.isnan(starts)).sum()):
        message = f"Left out {counted(lacking, 'row')} whose outcome is a time, but which came without {name}."
        yield Notice(code="no_start", message=message)
    ids = np.unique(np.column_stack([cases, starts])[~is_time & ~np.isnan(starts)], axis=0)[:, 0]
    if revised := int((np.unique(ids, return_counts=True)[1] > 1).sum()):
        message = (
            f"For {counted(revised, 'id')}, {name} was revised, so one number cannot suit all the answers. "
            "Post the actual time instead."
        )
        yield Notice(code="revised_start", message=message)

"""The forecasts in a version's log, with their outcomes: for coverage, for drift and for recalibration."""

import time
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from plaintree.arrays import Floats, Ints
from plaintree.assess import live
from plaintree.assess.arrivals import Arrivals, due_outcomes
from plaintree.assess.served_intervals import find_slip, measure_intervals, measure_quantiles, plain_level
from plaintree.errors import Notice
from plaintree.explain.coverage import slip_notice, waiting_notices
from plaintree.model.model import Model
from plaintree_service.monitoring import log_store
from plaintree_service.monitoring.log_store import ForecastRow
from plaintree_service.monitoring.schemas import ServedCoverage

MAX_ROWS = 200_000
_MAX_LEVELS = 30


class Logged(NamedTuple):
    """In the order of time."""

    rows: list[ForecastRow]
    arrivals: Arrivals
    predictions: Floats
    is_sample: bool

    def subset(self, rows: Ints) -> "Logged":
        chosen = [self.rows[row] for row in rows.tolist()]
        return Logged(chosen, self.arrivals.subset(rows), self.predictions[rows], self.is_sample)


def read(
    connection: Connection, model: Model, name: str, version_ids: Sequence[str], since: datetime, limit: int = MAX_ROWS
) -> Logged:
    rows, posted, is_sample = log_store.forecast_rows(connection, name, version_ids, since, limit)
    codes: dict[str, int] = {}
    cases = np.array([codes.setdefault(row.row_id, len(codes)) for row in rows], np.int64)
    starts = np.array([row.note.start for row in rows], np.float64)
    y = live.read_outcomes(model.schema, [posted.get(row_id, {}) for row_id in codes]).of_rows(cases, starts)[:, 0]
    moments = starts if model.schema.target_duration else np.array([row.at / 1e6 for row in rows])
    after = np.nan_to_num(np.array([row.note.after for row in rows], np.float64), nan=-np.inf)
    arrivals = Arrivals(y, cases, moments, after, np.ones(len(rows)))
    return Logged(rows, arrivals, np.array([row.output for row in rows]), is_sample)


def without_late_repeats(logged: Logged) -> Logged:
    """A ship that is asked about until it comes must not count more for being late.

    So the same forecast counts once, unless it was made before the start or took account of `now`.
    """
    firsts: dict[object, int] = {}
    for position, (at, row_id, output, note) in enumerate(logged.rows):
        is_fair = note.after is not None or (note.start is not None and at / 1e6 < note.start)
        is_first = firsts.setdefault((row_id, note.start, note.region, output), position) == position
        if is_fair and not is_first:
            firsts[position] = position
    return logged.subset(np.array([*firsts.values()], np.int64))


def measure(model: Model, logged: Logged, answers: live.CountedAnswers = "all") -> tuple[ServedCoverage, list[Notice]]:
    logged = logged.subset(np.flatnonzero([bool(row.note.levels) for row in logged.rows]))
    logged = logged.subset(live.counted_answers(logged.arrivals.cases, answers))
    due = due_outcomes(model, logged.arrivals, logged.predictions, time.time(), is_complete=True)
    quantiles = _by_level([logged.rows[row] for row in due.judged.rows.tolist()])
    slip = find_slip(due.judged, quantiles)
    notices = [*([slip_notice(slip)] if slip else ()), *(waiting_notices(due) if model.schema.target_duration else ())]
    if logged.is_sample:
        notices.append(Notice(code="sampled_forecasts", message="The coverage is that of a sample of the log."))
    coverage = ServedCoverage(
        intervals=measure_intervals(due.judged, quantiles),
        quantiles=measure_quantiles(due.judged, quantiles),
        too_recent=due.too_recent,
        overdue=due.overdue,
        slipped=slip is not None,
    )
    return coverage, notices


def _by_level(rows: Sequence[ForecastRow]) -> dict[float, Floats]:
    """Of the levels that were served most often."""
    asked: dict[tuple[float, ...], list[int]] = {}
    for position, row in enumerate(rows):
        asked.setdefault(row.note.levels, []).append(position)
    counts = Counter[float]()
    for levels, positions in asked.items():
        counts.update(dict.fromkeys(map(plain_level, levels), len(positions)))
    # Of equally common ones, those with the fewest digits; the two ends of an interval rank together.
    ranked = sorted(counts, key=lambda level: (-counts[level], len(str(level)), plain_level(abs(level - 0.5))))
    quantiles = {level: np.full(len(rows), np.nan) for level in ranked[:_MAX_LEVELS]}
    for levels, positions in asked.items():
        values = np.array([rows[position].note.quantiles for position in positions], np.float64)
        for level, column in zip(map(plain_level, levels), values.T, strict=True):
            if level in quantiles:
                quantiles[level][positions] = column
    return quantiles

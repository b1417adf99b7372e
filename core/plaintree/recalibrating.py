"""From a model and recent outcomes, in a table or as they were served, to a model with recalibrated quantiles."""

import time
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from plaintree.arrays import Flags, Floats, Ints
from plaintree.assess.arrivals import Arrivals, due_outcomes
from plaintree.assess.evaluation import LabelledSpec, labelled_dataset
from plaintree.assess.matchup import Rival, training_rows
from plaintree.assess.overlap import mirrors_training
from plaintree.assess.recalibration import Recalibration, recalibrated
from plaintree.errors import InputError, Notice
from plaintree.explain.coverage import check_recalibration, describe_recalibration, waiting_notices
from plaintree.model.assessment import Coverage
from plaintree.model.model import Model
from plaintree.model.uncertainty import Distributions
from plaintree.predict.forecasts import require_uncertainty
from plaintree.table.cells import Headers, counted
from plaintree.table.dataset import Dataset
from plaintree.table.durations import read_moments
from plaintree.table.encode import Rows
from plaintree.table.table import Table

RECALIBRATED = Notice(
    code="recalibrated",
    message="The quantiles were recalibrated. The report's coverage is that of the recent outcomes, and its other "
    "figures are the fit's.",
)
_REPLACED = (RECALIBRATED.code, "still_miscalibrated", "many_overdue", "seen_rows")
"""The codes of the warnings that an earlier recalibration left."""


class RecalibrationSpec(BaseModel):
    """All but `days` describe a table."""

    model_config = ConfigDict(extra="forbid")

    weight: str | None = Field(default=None, description="A column of case weights. By default the fit's.")
    group: str | None = Field(default=None, description="A column whose rows are one case. By default the fit's.")
    absent_as_missing: bool = Field(default=False, description="Take a column that the table lacks as missing values.")
    own_history: bool = Field(default=True, description="Whether the table's rows are each other's history.")
    days: float | None = Field(
        default=None, gt=0, le=100_000, description="Use only so many of the latest days that can be judged."
    )


class Forecasts(NamedTuple):
    """Rows with what the model made of them. A row without an outcome needs no region or prediction."""

    arrivals: Arrivals
    regions: Ints
    predictions: Floats


class Recalibrated(NamedTuple):
    model: Model
    found: Recalibration
    summary: list[str]


def require_recalibratable(model: Model) -> None:
    require_uncertainty(model)
    if model.from_format_1:
        raise InputError("This model is stored in format 1, whose quantiles cannot be changed. Retrain it instead.")


def recalibrate(
    model: Model, forecasts: Forecasts, days: float | None, is_complete: bool, notices: Iterable[Notice] = ()
) -> Recalibrated:
    """`is_complete` says that the forecasts without an outcome are all there."""
    assert model.uncertainty
    arrivals, regions, predictions = forecasts
    due = due_outcomes(model, arrivals, predictions, time.time(), is_complete)
    notices = [*notices, *(waiting_notices(due._replace(too_recent=0)) if model.schema.target_duration else ())]
    if days is not None:
        if len(due.judged.y) and not due.judged.is_dated:
            raise InputError.about("days", "Only a duration's rows are dated. Give a table of the recent rows alone.")
        due = due._replace(judged=due.judged.latest(days))
    rows = due.judged.rows
    shifts = predictions[rows] if model.uncertainty.relative else np.zeros(len(rows))
    uncertainty, found = recalibrated(
        Distributions(model.uncertainty, regions[rows], shifts, arrivals.after[rows]), due
    )
    summary = describe_recalibration(found, model.schema.target_unit)
    coverage = [Coverage(level=own.level, covered=own.covered, mean_width=own.mean_width) for own in found.after]
    warnings = [notice for notice in model.warnings if notice.code not in _REPLACED]
    warnings += [RECALIBRATED, *check_recalibration(found), *notices]
    model = replace(
        model,
        uncertainty=uncertainty,
        assessment=model.assessment.model_copy(update={"coverage": coverage, "forecast": None}),
        details={**model.details, "recalibration": found.model_dump(mode="json")},
        warnings=warnings,
    )
    return Recalibrated(model, found, summary)


def inherited_columns(table: Table, weight: str | None, group: str | None) -> dict[str, str]:
    """A fit's weights and groups hold for a table that has their columns."""
    named = {"weight": weight, "group": group}
    return {field: name for field, name in named.items() if name and Headers(table.names).find(name)}


def recalibrate_on_table(
    model: Model, table: Table, spec: RecalibrationSpec, earlier: Rows | None, training: Table | Dataset | None
) -> Recalibrated:
    """`training` has the rows that it was fitted on, or a sample of them, if they are at hand."""
    require_recalibratable(model)
    assert model.uncertainty
    reading = LabelledSpec(**spec.model_dump(exclude={"days"}))
    dataset = labelled_dataset(model, table, reading, model.interval_features, earlier)
    rows, n_rows = dataset.rows, table.n_rows
    assert rows is not None
    is_seen = _seen_rows(model, table, reading, dataset, training)
    y, moments, predictions = np.full((3, n_rows), np.nan)
    weights, cases, regions = np.ones(n_rows), np.arange(n_rows), np.zeros(n_rows, np.int64)
    y[rows], weights[rows], predictions[rows] = dataset.y[:, 0], dataset.weights, model.outputs(dataset.x)[:, 0]
    regions[rows] = model.uncertainty.distributions(dataset.x, predictions[rows]).regions
    groups = dataset.groups
    if (duration := model.schema.target_duration) and Headers(table.names).find(duration.start.name):
        moments = read_moments(duration.start, table).values
        if groups is None and not np.isnan(ends := moments[rows] + y[rows] * duration.seconds).any():
            groups = np.unique(ends.round(), return_inverse=True)[1]  # The revisions of one call end together.
    if groups is not None:
        cases[rows] = n_rows + groups
    kept, notices = np.delete(np.arange(n_rows), rows[is_seen]), []
    if is_seen.any():
        message = f"Recalibrating left out {counted(int(is_seen.sum()), 'row')} that the model was fitted on."
        notices.append(Notice(code="seen_rows", message=message))
    arrivals = Arrivals(y, cases, moments, np.full(n_rows, -np.inf), weights).subset(kept)
    return recalibrate(model, Forecasts(arrivals, regions[kept], predictions[kept]), spec.days, False, notices)


def _seen_rows(
    model: Model, table: Table, spec: LabelledSpec, dataset: Dataset, training: Table | Dataset | None
) -> Flags:
    duration, state = model.schema.target_duration, "left_out"
    if (
        duration
        and isinstance(training, Table)
        and all(Headers(table.names).find(end.name) for end in (duration.start, duration.end))
    ):
        # Its two times tell a row, where its features and a delay of 0 may well be another's too.
        own, trained = (
            read_moments(duration.start, side).values + 1j * read_moments(duration.end, side).values
            for side in (table, training)
        )
        is_seen = np.isin(own[dataset.rows], trained)
    else:
        is_seen, state = training_rows(Rival("", model, training), table, spec, dataset.n_rows)
    if is_seen.all() or state == "suspected" or (state == "unknown" and mirrors_training(model, dataset.x)):
        raise InputError(
            "This table seems to hold the rows that the model was fitted on, which would make its intervals too "
            "narrow. Give only later rows."
        )
    return is_seen

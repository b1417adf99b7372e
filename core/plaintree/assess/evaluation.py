"""A stored model on a new labelled table."""

from typing import Any

import numpy as np
from pydantic import Field

from plaintree.assess import doubts
from plaintree.assess.focus import FocusSpec
from plaintree.assess.intervals import coverage
from plaintree.assess.leaves import leaf_outcomes
from plaintree.assess.performance import measure
from plaintree.assess.validation import beside_the_average
from plaintree.errors import Fault, InputError, Notice
from plaintree.model.assessment import Assessment
from plaintree.model.integrity import LARGEST
from plaintree.model.model import Model
from plaintree.resampling.folds import Fold
from plaintree.table.cells import counted, listed
from plaintree.table.dataset import Dataset
from plaintree.table.encode import Encoder
from plaintree.table.identifiers import group_codes
from plaintree.table.infer import Source
from plaintree.table.names import Headers, no_such_column
from plaintree.table.table import Table
from plaintree.table.targets import encode_target, read_amounts


class EvaluationSpec(FocusSpec):
    weight: str | None = Field(default=None, description="A column of case weights.")
    group: str | None = Field(default=None, description="A column whose rows count as one observation in intervals.")
    absent_as_missing: bool = Field(default=False, description="Take a column that the table lacks as missing values.")


def assess_table(model: Model, table: Table, spec: EvaluationSpec) -> tuple[Assessment, list[Notice]]:
    """The baseline is the new table's own average."""
    dataset = _read(model, table, spec)
    focus = spec.focus(dataset, model.assessment.positive)
    rows = np.arange(dataset.n_rows)
    held, baseline = beside_the_average(model, dataset, [Fold(rows, rows)], model.outputs(dataset.x), focus)
    found: dict[str, Any] = {"leaves": leaf_outcomes(model, dataset, focus.positive, in_sample=False)}
    if model.uncertainty:
        found["coverage"] = coverage(model.uncertainty, dataset, held.outputs[:, 0])
    warnings = [*dataset.notices, *doubts.about_skill(held, baseline), *doubts.about_classes(dataset)]
    return measure(held, baseline, "a new table").model_copy(update=found), warnings


def _read(model: Model, table: Table, spec: EvaluationSpec) -> Dataset:
    y, faults = encode_target(model.schema, table)
    encoded = Encoder(model.schema, model.interval_features).table(table, spec.absent_as_missing)
    weights = np.ones(len(y)) if spec.weight is None else read_amounts(_source(table, "weight", spec.weight)).values
    for field, bad, message in (
        (spec.weight, ~(weights >= 0), "Expected a weight of 0 or more."),
        (model.schema.target.names[0], (np.abs(y) > LARGEST**0.5).any(axis=1), "The number is too large."),
    ):
        faults += [Fault(row=row, field=field, message=message) for row in np.flatnonzero(bad)[:20].tolist()]
    if faults := sorted(faults + encoded.faults, key=lambda fault: fault.row or 0):
        raise InputError.in_rows(faults)
    rows, names = np.flatnonzero(~np.isnan(y).any(axis=1) & (weights > 0)), listed(model.schema.target.names)
    if not len(rows):
        raise InputError(f"No row has a value in {names} and a weight above 0, so there is nothing to measure.")
    notices = list(table.notices)
    if left_out := len(y) - len(rows):
        message = f"Left out {counted(left_out, 'row')} without a value in {names}, or of weight 0."
        notices.append(Notice(code="missing_target", message=message))
    if encoded.unseen:
        message = f"Labels that training never saw count as missing, in {counted(len(encoded.unseen), 'row')}."
        notices.append(Notice(code="unseen_label", message=message))
    groups = None if spec.group is None else group_codes(_source(table, "group", spec.group))
    return Dataset(model.schema, encoded.x, y, weights, model.costs, groups, notices=tuple(notices)).subset(rows)


def _source(table: Table, setting: str, name: str) -> Source:
    if (header := Headers(table.names).find(name)) is None:
        raise InputError.about(setting, f"`{setting}` cannot be used. {no_such_column(name, table.names)}")
    return Source(table, header, None, None)

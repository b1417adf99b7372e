"""Measure a newly fitted model against an earlier one that it may replace, on rows that neither has seen."""

import math
from typing import NamedTuple

import numpy as np
from pydantic import Field

from plaintree.assess.evaluation import EvaluationSpec, labelled_dataset
from plaintree.assess.metrics import all_scores
from plaintree.assess.overlap import seen_rows
from plaintree.assess.validation import HeldOut, ScoringOptions, with_baseline
from plaintree.errors import InputError
from plaintree.model.assessment import WITH_EDITS, Estimate, Record
from plaintree.model.model import Model
from plaintree.resampling.folds import Fold
from plaintree.table.cells import Headers
from plaintree.table.dataset import Dataset
from plaintree.table.table import Table

MIN_NEW_ROWS = 30
MATERIAL_LOSS = 0.1
"""Of the earlier model's error, or of its skill if that is less. A fold's model has fewer rows, and so loses a bit."""
SAME_TABLE = 0.8
"""If two tables have this share of their rows in common, the two models' own validations are comparable."""


class Predecessor(NamedTuple):
    model: Model
    table: Table | None
    """The one that it was fitted on, if that is known."""


class HeadToHead(Record):
    """Two models on the rows of the new table that the earlier one was not fitted on."""

    rows: int
    held_out: bool = Field(description="False if the new model was not validated, so that these rows flatter it.")
    certainly_new: bool = Field(description="False if the earlier model's table is unknown, so they may flatter that.")
    before: dict[str, Estimate]
    after: dict[str, Estimate]
    difference: dict[str, Estimate] = Field(description="After minus before, with a paired 95% interval.")


class Shortfall(NamedTuple):
    """The skills of the earlier model and of a new one that is clearly worse."""

    before: float
    after: float
    is_paired: bool
    """Whether they are those of the head-to-head, and not of each model's own validation."""


class Succession(NamedTuple):
    head_to_head: HeadToHead | None
    shortfall: Shortfall | None
    changed_share: float | None
    """Of the new table's rows, those that get another label."""
    mean_difference: float | None
    """The mean of each row's largest difference: in probability, or in the number."""


def compare_with_predecessor(
    model: Model, table: Table, dataset: Dataset, held: HeldOut | None, earlier: Predecessor
) -> Succession | None:
    """None if the earlier model has another target or cannot read the table. `model` was fitted on `dataset`."""
    if model.schema.target != earlier.model.schema.target or not (read := _read(earlier.model, table)):
        return None
    assert read.rows is not None
    assert dataset.rows is not None
    outputs, own = np.full((table.n_rows, model.schema.target.n_outputs), np.nan), model.outputs(dataset.x)
    outputs[read.rows] = earlier.model.outputs(read.x)
    is_new = ~np.isnan(outputs[:, 0])
    if trained := earlier.table and _read(earlier.model, earlier.table):
        is_new[read.rows] = ~seen_rows(read, trained)
    truth, answers = (held.truth, held.outputs) if held else (dataset, own)
    assert truth.rows is not None
    head_to_head, shortfall = None, None
    if len(rows := np.flatnonzero(is_new[truth.rows])) >= MIN_NEW_ROWS:
        fresh, folds = truth.subset(rows, features=False), [Fold(*[np.arange(len(rows))] * 2)]
        scoring = held.scoring if held else ScoringOptions(model.positive if fresh.y.shape[1] == 1 else None)
        before, after = (
            all_scores(*with_baseline(model, fresh, folds, side, scoring))
            for side in (outputs[truth.rows[rows]], answers[rows])
        )
        sides = {"before": before, "after": after, "difference": {k: after[k] - before[k] for k in before}}
        head_to_head = HeadToHead(
            rows=len(rows),
            held_out=bool(held),
            certainly_new=bool(trained),
            **{side: {k: score.estimate(fresh.groups) for k, score in own.items()} for side, own in sides.items()},
        )
        gain = head_to_head.difference.get("skill")
        if gain and (gain.high or 0) < 0 and _is_material(before["skill"].value, after["skill"].value):
            shortfall = Shortfall(before["skill"].value, after["skill"].value, is_paired=True)
    if not shortfall and trained and np.sum(~is_new[read.rows]) >= SAME_TABLE * max(read.n_rows, trained.n_rows):
        shortfall = _validated_shortfall(earlier.model, model)
    known = np.flatnonzero(~np.isnan(outputs[dataset.rows, 0]))
    first, second, weights = outputs[dataset.rows[known]], own[known], dataset.weights[known]
    changed = (earlier.model.decide(first) != model.decide(second)).any(axis=1)
    changed_share = float(np.average(changed, weights=weights)) if model.schema.target.classes else None
    difference = float(np.average(np.abs(first - second).max(axis=1), weights=weights))
    return Succession(head_to_head, shortfall, changed_share, difference)


def _read(model: Model, table: Table) -> Dataset | None:
    if not all(map(Headers(table.names).find, set(model.used_columns) - model.schema.histories().keys())):
        return None
    try:
        return labelled_dataset(model, table, EvaluationSpec(absent_as_missing=True), range(len(model.schema.features)))
    except InputError:
        return None


def _validated_shortfall(earlier: Model, model: Model) -> Shortfall | None:
    """The two errors are taken as independent, which overstates that of their difference."""
    before, after = (side.assessment.metrics.get("skill") for side in (earlier, model))
    schemes = {(side.assessment.scheme or "").removesuffix(WITH_EDITS) for side in (earlier, model)}
    if not (before and after) or len(schemes) > 1:
        return None
    if before.low is None or after.high is None:
        return None
    is_clear = before.value - after.value > math.hypot(before.value - before.low, after.high - after.value)
    is_worse = is_clear and _is_material(before.value, after.value)
    return Shortfall(before.value, after.value, is_paired=False) if is_worse else None


def _is_material(before: float, after: float) -> bool:
    return before - after > MATERIAL_LOSS * min(1 - before, before)

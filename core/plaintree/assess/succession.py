"""Measure a newly fitted model against an earlier one that it may replace, on rows that neither has seen."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from pydantic import Field

from plaintree.arrays import Floats, Ints
from plaintree.assess.estimates import TWO_SIDED_95, Statistic
from plaintree.assess.evaluation import EvaluationSpec, labelled_dataset
from plaintree.assess.metrics import all_scores
from plaintree.assess.overlap import seen_rows
from plaintree.assess.validation import HeldOut, ScoringOptions, with_own_baseline
from plaintree.errors import InputError
from plaintree.model.assessment import WITH_EDITS, Estimate, Record
from plaintree.model.model import Model
from plaintree.resampling.losses import count_groups
from plaintree.table.cells import Headers
from plaintree.table.dataset import Dataset
from plaintree.table.table import Table

MIN_NEW_ROWS = 50
MATERIAL_LOSS = 0.1
"""Of the earlier model's error, or of its skill if that is less. A fold's model has fewer rows, and so loses a bit."""
SAME_TABLE = 0.8
"""If the new table has this share of the earlier one's rows, the earlier model's validation speaks for those."""
HARSHER_SCHEME_LOSS = 0.5
"""Holding out groups or later rows lowers any model's skill, so against a milder validation it must lose this much."""
OTHER_UNIT = 8
"""Outcomes so many times larger or smaller are more likely in another unit than changed."""
_CLEAR_ERRORS = 4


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
    """Whether they are those of the head-to-head, and not on the earlier model's own table."""


class Succession(NamedTuple):
    head_to_head: HeadToHead | None
    shortfall: Shortfall | None
    changed_share: float | None
    """Of the new table's rows, those that get another label."""
    mean_difference: float | None
    """The mean of each row's largest difference: in probability, or in the number."""
    odd_slope: float | None = None
    """That of the outcomes on the earlier model's answers, if it shows that they mean something else now."""


def compare_with_predecessor(
    model: Model, table: Table, dataset: Dataset, held: HeldOut | None, earlier: Predecessor
) -> Succession | None:
    """None if the earlier model has another target or cannot read the table. `model` was fitted on `dataset`.

    Both are judged by the loss of `model`.
    """
    if not model.schema.target.has_values_of(earlier.model.schema.target) or not (read := _read(earlier.model, table)):
        return None
    assert read.rows is not None
    assert dataset.rows is not None
    outputs, own = np.full((table.n_rows, model.schema.target.n_outputs), np.nan), model.outputs(dataset.x)
    outputs[read.rows] = earlier.model.outputs(read.x)
    is_seen = np.zeros(table.n_rows, np.bool_)
    if trained := earlier.table and _read(earlier.model, earlier.table):
        is_seen[read.rows] = seen_rows(read, trained)
    is_new = ~(is_seen | np.isnan(outputs[:, 0]))
    truth, answers = (held.truth, held.outputs) if held else (dataset, own)
    assert truth.rows is not None
    folds = held.folds if held else np.zeros(truth.n_rows, np.int64)
    scoring = held.scoring if held else ScoringOptions(model.positive if truth.y.shape[1] == 1 else None)

    def scores(side: Floats, rows: Ints) -> dict[str, Statistic]:
        return all_scores(*with_own_baseline(model, truth.subset(rows, features=False), side[rows], scoring))

    def margin(skill: Statistic, rows: Ints) -> float:
        return _margin(skill, None if truth.groups is None else truth.groups[rows], folds[rows])

    head_to_head, shortfall, has_gained = None, None, False
    if len(rows := np.flatnonzero(is_new[truth.rows])) >= MIN_NEW_ROWS:
        before, after = scores(outputs[truth.rows], rows), scores(answers, rows)
        sides = {"before": before, "after": after, "difference": {k: after[k] - before[k] for k in before}}
        groups = None if truth.groups is None else truth.groups[rows]
        estimates = {side: {k: score.estimate(groups) for k, score in own.items()} for side, own in sides.items()}
        head_to_head = HeadToHead(rows=len(rows), held_out=bool(held), certainly_new=bool(trained), **estimates)
        if gain := sides["difference"].get("skill"):
            has_gained = gain.value > 0
            if -gain.value > max(margin(gain, rows), _material_loss(before["skill"].value)):
                shortfall = Shortfall(before["skill"].value, after["skill"].value, is_paired=True)
    validated, rows = earlier.model.assessment.metrics.get("skill"), np.flatnonzero(is_seen[truth.rows])
    has_its_table = trained and is_seen.sum() >= SAME_TABLE * trained.n_rows and len(rows) >= MIN_NEW_ROWS
    is_open = has_its_table and model.schema.target == earlier.model.schema.target and not (shortfall or has_gained)
    if is_open and validated and validated.low is not None and (skill := scores(answers, rows).get("skill")):
        # The two errors are taken as independent, which overstates that of their difference.
        least = max(math.hypot(validated.value - validated.low, margin(skill, rows)), _material_loss(validated.value))
        schemes = {(side.assessment.scheme or "").removesuffix(WITH_EDITS) for side in (earlier.model, model)}
        if held and len(schemes) > 1 and (dataset.time_column or dataset.group_column):
            least = max(least, HARSHER_SCHEME_LOSS * validated.value)
        if validated.value - skill.value > least:
            shortfall = Shortfall(validated.value, skill.value, is_paired=False)
    known = np.flatnonzero(~np.isnan(outputs[dataset.rows, 0]))
    first, second, weights = outputs[dataset.rows[known]], own[known], dataset.weights[known]
    changed = (earlier.model.decide(first) != model.decide(second)).any(axis=1)
    changed_share = float(np.average(changed, weights=weights)) if model.schema.target.classes else None
    difference = float(np.average(np.abs(first - second).max(axis=1), weights=weights))
    rows = np.flatnonzero(is_new[read.rows] if is_new.sum() >= MIN_NEW_ROWS else read.weights)
    slope = _odd_slope(outputs[read.rows[rows]], read.outputs()[rows], validated)
    return Succession(head_to_head, shortfall, changed_share, difference, slope)


def _odd_slope(answers: Floats, outcomes: Floats, skill: Estimate | None) -> float | None:
    """Outcomes that were swapped, or are in another unit, follow a skilful model as closely as ever, but not at 1:1."""
    if skill is None or (skill.low or 0) <= 0:
        return None
    for given, seen in zip((answers - answers.mean(axis=0)).T, (outcomes - outcomes.mean(axis=0)).T, strict=True):
        if product := float(given @ seen):
            slope = product / float(given @ given)
            is_close = slope * product / float(seen @ seen) > max(skill.value / 4, _CLEAR_ERRORS**2 / len(seen))
            if is_close and not 1 / OTHER_UNIT < slope < OTHER_UNIT:
                return slope
    return None


def _read(model: Model, table: Table) -> Dataset | None:
    if not all(map(Headers(table.names).find, set(model.used_columns) - model.schema.histories().keys())):
        return None
    for features in (range(len(model.schema.features)), model.used_features):  # All tell rows apart best.
        with suppress(InputError):
            return labelled_dataset(model, table, EvaluationSpec(absent_as_missing=True), features)
    return None


def _margin(skill: Statistic, groups: Ints | None, folds: Ints) -> float:
    """Half a 95% interval for the served model, which differs from the folds' models as they do from each other."""
    variance, n_folds = skill.standard_error(groups) ** 2, count_groups(folds)
    between_fits = (n_folds + 1) * max(0, skill.standard_error(folds) ** 2 - variance) if n_folds > 1 else 0
    return TWO_SIDED_95 * math.sqrt(variance + between_fits)


def _material_loss(skill: float) -> float:
    return MATERIAL_LOSS * min(1 - skill, skill)

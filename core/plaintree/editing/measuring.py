"""Edit a model and measure the result anew. `docs/editing.md` gives the method."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from plaintree.assess import evaluation
from plaintree.assess.evaluation import EvaluationSpec
from plaintree.assess.matchup import Rival, training_rows
from plaintree.assess.metrics import headline_metrics
from plaintree.assess.overlap import mirrors_training
from plaintree.assess.protected import check_stand_ins, stand_ins
from plaintree.assess.reference import with_reference
from plaintree.assess.regions import residual_regions
from plaintree.assess.segments import read_segments
from plaintree.assess.validation import HeldOut, with_own_baseline
from plaintree.editing.draft import apply_edits, can_refit
from plaintree.editing.spec import EditSpec
from plaintree.errors import InputError, Notice
from plaintree.explain import wording
from plaintree.fitting import FitSpec, fit_with_held_out, make_plan
from plaintree.model.assessment import Assessment
from plaintree.model.model import Model
from plaintree.predict.amounts import describe_amounts
from plaintree.progress import Progress, silent
from plaintree.table.cells import Headers, counted, listed, quoted
from plaintree.table.dataset import Dataset
from plaintree.table.directions import with_directions
from plaintree.table.table import Table

NOTABLE_SHIFT = 0.05
"""Of the average answer: as a share of a chance itself, or of the standard deviation of a numeric target."""
_MEASURED = Notice(
    code="edited",
    message="This model was edited by hand, and then measured anew. If the edits were chosen by looking at the rows "
    "that measured it, only new rows can confirm a gain.",
)


class Edited(NamedTuple):
    model: Model
    dataset: Dataset
    held: HeldOut | None
    """The rows of that dataset on which it was measured."""


def draft_from_fit(model: Model, edits: EditSpec, dataset: Dataset, spec: FitSpec) -> Model:
    """The edited model, not yet measured. `dataset` and `spec` are those of the fit that `model` comes from."""
    dataset = dataset.judged_as(model.schema.target)
    if (dataset.schema.features, dataset.schema.target) != (model.schema.features, model.schema.target):
        raise InputError(
            "The training table is not read now as it was for this model. Retrain it first, or give new rows to "
            "measure the edit on."
        )
    plan = make_plan(dataset, spec)
    return _draft(model, edits, plan.dataset.subset(plan.folds[0].train) if spec.validation.holdout else plan.dataset)


def edit_fit(model: Model, edits: EditSpec, dataset: Dataset, spec: FitSpec, progress: Progress = silent) -> Edited:
    """Measured on the rows that its fit held out."""
    edited, held = fit_with_held_out(dataset, spec, progress, draft_from_fit(model, edits, dataset, spec))
    return Edited(replace(edited, warnings=[*edited.warnings, _MEASURED]) if held else edited, dataset, held)


def draft_on_table(
    model: Model, edits: EditSpec, table: Table, fit: FitSpec | None, training: Table | Dataset | None
) -> tuple[Model, Dataset, EvaluationSpec]:
    """The edited model, not yet measured, and the table's rows with the weights and groups of its `fit`, if known.

    `training` has the rows that it was fitted on, or a sample of them, if they are at hand.
    """
    spec = EvaluationSpec(weight=fit.weight, group=fit.validation.group) if fit else EvaluationSpec()
    dataset = evaluation.labelled_dataset(model, table, spec, model.interval_features, pending=True)
    seen, state = training_rows(Rival("", model, training), table, spec, dataset.n_rows)
    if state in ("left_out", "suspected") or mirrors_training(model, dataset.x):
        found = f"holds {counted(int(seen.sum()), 'row')}" if seen.any() else "seems to hold rows"
        raise InputError(
            f"This table {found} of the one that the model was fitted on, which would flatter it. Give only rows "
            "that it has not seen, or edit it where it was fitted and give no table."
        )
    directed = with_directions(dataset, model.monotone, model.positive) if model.monotone else dataset
    kept = {name: getattr(model, name) for name in ("algorithm", "params", "monotone", "training")}
    # Quantiles of the target itself do not depend on the prediction, so `edit_on_table` leaves them as they are.
    keeps_quantiles = bool(model.uncertainty and not model.uncertainty.relative)
    return replace(_draft(model, edits, directed, keeps_quantiles), **kept), dataset, spec


def edit_on_table(
    model: Model, edits: EditSpec, table: Table, fit: FitSpec | None, training: Table | Dataset | None = None
) -> Edited:
    """Measured on a labelled table that the model has not seen, from which its intervals and policies come too."""
    edited, dataset, spec = draft_on_table(model, edits, table, fit, training)
    assessment, warnings = evaluation.assess_table(edited, table, spec)
    assert dataset.rows is not None
    rows, scoring = np.arange(dataset.n_rows), spec.scoring_options(dataset, assessment.positive)
    held, _ = with_own_baseline(edited, dataset, edited.outputs(dataset.x), scoring)
    breakdowns = []
    for own in assessment.breakdowns:
        found = stand_ins(edited, dataset, read_segments(model.schema, table, own.column, dataset.rows))
        breakdowns.append(own.model_copy(update={"stand_ins": found}))
    fields: dict[str, object] = {"leaves": evaluation.without_single_rows(assessment.leaves), "breakdowns": breakdowns}
    if model.assessment.scores and scoring.positive is not None and (ranking := held.ranking(0, scoring.positive)):
        fields["scores"] = ranking.table(False, describe_amounts(edited, dataset, scoring.positive))
    if (uncertainty := model.uncertainty) and uncertainty.relative:
        uncertainty = residual_regions(dataset, rows, held.outputs[:, 0])
    edited = replace(
        edited,
        metrics=headline_metrics(assessment, 1),
        assessment=assessment.model_copy(update=fields),
        uncertainty=uncertainty,
        warnings=[*warnings, *check_stand_ins(breakdowns), *edited.warnings, _MEASURED],
    )
    return Edited(with_reference(edited, dataset, None), dataset, held)


def check_lost_edits(former: Model | None) -> list[Notice]:
    """For a model that was retrained from `former`."""
    if not (former and former.edits):
        return []
    message = (
        f"Retraining does not repeat the parent's edits, so review this page anew. They were: {' '.join(former.edits)}"
    )
    return [Notice(code="edits_not_repeated", message=message)]


def _draft(model: Model, edits: EditSpec, dataset: Dataset, keeps_quantiles: bool = False) -> Model:
    edited = apply_edits(model, edits, dataset)
    notices = _check_average(model, edited, dataset, may_refit=not edits.refit and can_refit(model, edits))
    if "recalibration" in model.details and keeps_quantiles:
        edited = replace(edited, details={**edited.details, "recalibration": model.details["recalibration"]})
    elif "recalibration" in model.details:
        message = "An edit learns the quantiles anew, so the parent's recalibration is lost. Recalibrate this one too."
        notices.append(Notice(code="recalibration_lost", message=message))
    dropped = [edit.line or "" for edit in edits.edits if edit.action == "drop"]
    # A line may be named after a part of a date, or after a column that the model computes.
    used = {*edited.used_columns, *(edited.schema.features[index].name for index in edited.used_features)}
    if remaining := [name for name in map(Headers(used).find, dropped) if name]:
        message = f"The page still uses {listed(remaining)}, in its rules or in another line."
        notices.append(Notice(code="still_used", message=message))
    return replace(edited, assessment=Assessment(positive=model.assessment.positive), warnings=notices)


def _check_average(model: Model, edited: Model, dataset: Dataset, may_refit: bool) -> list[Notice]:
    before, after = (np.average(own.outputs(dataset.x), axis=0, weights=dataset.weights) for own in (model, edited))
    target, is_number = model.schema.target, model.schema.target.kind == "numbers"
    shifts = np.abs(after - before) / ((dataset.y.std(axis=0) if is_number else before) + 1e-300)
    if not shifts.max() > NOTABLE_SHIFT:
        return []
    k = int(shifts.argmax()) if target.kind != "classes" or model.positive is None else model.positive
    old, new = (wording.computed(own[k]) if is_number else wording.percent(own[k]) for own in (before, after))
    subject = "prediction" if is_number else "chance"
    if len(target.names) > 1:
        subject += f" of {quoted(target.names[k])}"
    elif target.n_outputs > 2:
        subject += f" of {quoted(target.classes[0][k])}"
    message = f"The edits move the average {subject} from {old} to {new}."
    return [Notice(code="edit_moves_average", message=message + " `refit` makes up for that." * may_refit)]

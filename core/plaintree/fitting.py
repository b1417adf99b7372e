"""From a table and a request to a validated model."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from plaintree.arrays import Floats
from plaintree.assess import diagnostics
from plaintree.assess.calendar_trends import later_dates, unstated_trends
from plaintree.assess.calibration import orient_scores
from plaintree.assess.evaluation import leaf_outcomes, without_single_rows
from plaintree.assess.intervals import Forecasts, check_forecasts, forecast, judge, learn_uncertainty
from plaintree.assess.metrics import headline_metrics, measure
from plaintree.assess.pending import with_pending_settled
from plaintree.assess.pipeline import Pipeline, RecipeSpec
from plaintree.assess.protected import check_stand_ins, protected_breakdowns
from plaintree.assess.ranking import rank
from plaintree.assess.reference import with_reference
from plaintree.assess.refits import line_recurrence, refit_each, skill_by_size, tested
from plaintree.assess.served import edited_outputs, served_outputs
from plaintree.assess.validation import HeldOut, ScoringOptions, ScoringSpec, tested_rows, with_baseline
from plaintree.errors import InputError, Notice
from plaintree.learners.common.base import Run, ShorterModel
from plaintree.model.assessment import WITH_EDITS, ScoreTable
from plaintree.model.integrity import LARGEST
from plaintree.model.model import HeldOutOutputs, Model
from plaintree.predict.amounts import describe_amounts
from plaintree.predict.novelty import describe_training
from plaintree.predict.typical import typical_values
from plaintree.progress import Progress, portion, silent
from plaintree.resampling.folds import Fold, describe_scheme, make_folds, make_holdout
from plaintree.table.dataset import Dataset
from plaintree.table.directions import Direction, with_directions
from plaintree.table.limits import Limits
from plaintree.table.loss import LossSpec
from plaintree.table.prepare import prepare
from plaintree.table.schema import Label
from plaintree.table.spec import DataSpec
from plaintree.table.table import Table

RESIDUAL_FOLDS = 5


class FitSpec(LossSpec, ScoringSpec, RecipeSpec, DataSpec):
    monotone: dict[str, Direction] = Field(
        default_factory=dict,
        description="By column, the only way in which the number, or the positive class's chance, may move as the "
        "column rises. It holds for every row.",
    )
    seed: int = Field(default=0, ge=0, lt=2**32, description="The same table, settings and seed give the same model.")

    @property
    def ordered_columns(self) -> Iterable[str]:
        return self.monotone

    @property
    def expects_amounts(self) -> bool:
        return self.chosen_loss != "squared"

    @property
    def stated_positive(self) -> Label | None:
        return self.positive


class Plan(NamedTuple):
    """A fit that has passed every check."""

    dataset: Dataset
    pipeline: Pipeline
    folds: list[Fold]
    scoring: ScoringOptions


def check(table: Table, spec: FitSpec, limits: Limits = Limits()) -> Dataset:
    """Raise InputError for all that can be known to be wrong without fitting."""
    try:
        return make_plan(prepare(table, spec, limits), spec).dataset
    except InputError as error:
        error.faults = table.origin.with_lines(error.faults)
        raise


def read_dataset(table: Table, spec: DataSpec, limits: Limits = Limits()) -> Dataset:
    """The rows that a fit learns from."""
    return with_pending_settled(prepare(table, spec, limits))


def fit_table(table: Table, spec: FitSpec, limits: Limits = Limits(), progress: Progress = silent) -> Model:
    progress(0, "reading the table")
    dataset = read_dataset(table, spec, limits)
    del table  # It is as large as the dataset, and this is often its last reference.
    return fit_dataset(dataset, spec, progress)


def fit_dataset(dataset: Dataset, spec: FitSpec, progress: Progress = silent) -> Model:
    return fit_with_held_out(dataset, spec, progress)[0]


def fit_with_held_out(
    dataset: Dataset, spec: FitSpec, progress: Progress = silent, edited: Model | None = None
) -> tuple[Model, HeldOut | None]:
    """Given a model that was `edited` after this very fit, the result is that one, with evidence of its own."""
    dataset, pipeline, folds, scoring = plan = make_plan(dataset, spec)
    holdout, target = spec.validation.holdout, dataset.schema.target
    training = dataset.subset(folds[0].train) if holdout else dataset
    # A hold-out must stay unseen, so the residuals behind a number's intervals come from folds of the other rows.
    refit_folds = folds
    if holdout:
        refit_folds = make_folds(training, RESIDUAL_FOLDS, spec.seed) if _is_number(dataset) else []
    share = 1 / (1 + len(refit_folds))
    shorter: list[ShorterModel] = []
    run = Run(spec.seed, portion(progress, 0, share), shorter=shorter if holdout else None)
    trained = pipeline.train(training, run)
    model = replace(edited, warnings=[*trained.warnings, *edited.warnings]) if edited else trained
    model = replace(
        orient_scores(model, scoring.positive),
        algorithm=pipeline.learner.name,
        params=pipeline.settings.model_dump(mode="json", exclude_none=True),
        monotone=spec.monotone,
        training=describe_training(training),
        warnings=[
            *dataset.notices,
            *model.warnings,
            *diagnostics.check_size(model, pipeline.settings),
            *diagnostics.check_leakage(model, training),
            *later_dates(model, training),
        ],
    )
    refits = refit_each(training, pipeline, refit_folds, portion(progress, share, 1))
    outputs = np.concatenate([refit.outputs for refit in refits]) if refits else None
    model = replace(model, details={**model.details, **line_recurrence(model, refits)})
    if outputs is not None and edited:
        outputs = edited_outputs(edited, trained, training, refit_folds, outputs)
    if outputs is not None and not holdout and (model.used_features or not edited):
        outputs, notices = served_outputs(model, training, refit_folds, outputs, scoring)
        model = replace(model, warnings=[*model.warnings, *notices])
    forecasts = None
    if outputs is not None and _is_number(dataset):
        uncertainty, forecasts = learn_uncertainty(model, training, refit_folds, outputs[:, 0])
        model = replace(model, uncertainty=uncertainty)
    scored, held_out = dataset, None
    if holdout:
        scored, refits = dataset.subset(folds[0].test), [tested(model, shorter, dataset, folds[0])]
        outputs = refits[0].outputs
        forecasts = forecast(model.uncertainty, dataset, folds[0], outputs[:, 0]) if model.uncertainty else None
    if outputs is not None:
        model, held_out = _validated(model, plan, outputs, forecasts, holdout)
        if pipeline.learner.has_sizes and not pipeline.treatment and not edited:
            progress(1, "boosting, to compare with")
            model = replace(model, details={**model.details, **skill_by_size(model, dataset, folds, refits, spec.seed)})
    elif spec.validation.folds:
        notice = Notice(code="not_validated", message="There are too few rows to hold any out, so no metrics.")
        model = replace(model, warnings=[*model.warnings, notice])
    leaves = leaf_outcomes(model, scored, scoring.positive, in_sample=not holdout)
    fields: dict[str, Any] = {"leaves": without_single_rows(leaves) if holdout else leaves}
    if dataset.protected:
        fields["breakdowns"] = protected_breakdowns(model, dataset, scoring)
        model = replace(model, warnings=[*model.warnings, *check_stand_ins(fields["breakdowns"])])
    if scoring.positive is not None:
        # A tree's few distinct scores differ from those of the folds' trees. An ensemble overfits its training rows.
        unseen = held_out if holdout or len(model.trees) > 1 else None
        fields["positive"] = target.classes[0][scoring.positive]
        if not spec.positive_is_ambiguous(dataset):  # A policy might then flag the wrong class.
            fields["scores"] = _score_table(model, training, scoring.positive, unseen)
            typical = typical_values(model, dataset)
            model = replace(model, training=model.training.model_copy(update={"typical": typical}))
    model = replace(model, assessment=model.assessment.model_copy(update=fields))
    return with_reference(model, training, (held_out.outputs, held_out.truth.weights) if held_out else None), held_out


def make_plan(dataset: Dataset, spec: FitSpec) -> Plan:
    if np.abs(dataset.y).max() * np.sqrt(max(dataset.weights.sum(), 1)) > LARGEST**0.5:
        raise InputError.about("target", "The target's values are too large to compute with. Use a larger unit.")
    dataset = replace(spec.with_loss(dataset), unproven=unstated_trends(dataset.schema, spec))
    scoring = spec.scoring_options(dataset)
    if spec.monotone:
        dataset = with_directions(dataset, spec.monotone, scoring.positive)
        if scoring.positive is not None and spec.positive_is_ambiguous(dataset):
            raise InputError.about("positive", "`monotone` is about the chance of one class. Name it in `positive`.")
    pipeline = spec.pipeline(dataset, spec.seed)
    validation, folds = spec.validation, []
    if validation.holdout:
        folds = make_holdout(dataset, validation.holdout, spec.seed)
    elif validation.folds:
        folds = make_folds(dataset, validation.folds, spec.seed)
    elif spec.top_k:
        raise InputError.about("top_k", "`top_k` is measured on held-out rows, so it needs validation.")
    if not folds and (validation.holdout or (validation.folds and (dataset.time_column or validation.group))):
        raise InputError.about(
            "validation",
            "No rows can be held out as `validation` asks: it needs enough rows, two groups, and rows before the gap "
            'whose group does not come again later. Change it, or send {"folds": 0}.'
            + " With `history`, it tests later rows, and the gap is the outcome's `known_after`."
            * bool(spec.history),
        )
    return Plan(dataset, pipeline, folds, scoring)


def _is_number(dataset: Dataset) -> bool:
    return dataset.schema.target.kind == "numbers" and dataset.y.shape[1] == 1


def _validated(
    model: Model, plan: Plan, outputs: Floats, forecasts: Forecasts | None, holdout: float | None
) -> tuple[Model, HeldOut]:
    dataset, _, folds, scoring = plan
    held_out, baseline = with_baseline(model, dataset, folds, outputs, scoring)
    scheme = describe_scheme(dataset, folds, holdout) + WITH_EDITS * bool(model.edits and not holdout)
    assessment = measure(held_out, baseline, scheme)
    if forecasts:
        assessment = assessment.model_copy(update=judge(forecasts, dataset))
    warnings = [*model.warnings, *diagnostics.check_rare_classes(held_out.truth)]
    warnings += diagnostics.check_skill(held_out, baseline, assessment.forecast) if model.used_features else []
    warnings += check_forecasts(assessment.forecast, dataset.schema)
    metrics = headline_metrics(assessment, len(folds))
    kept = HeldOutOutputs(tested_rows(folds), outputs, dataset.checksum)
    return replace(model, metrics=metrics, assessment=assessment, warnings=warnings, held_out=kept), held_out


def _score_table(model: Model, training: Dataset, positive: int, unseen: HeldOut | None) -> ScoreTable | None:
    held_out = unseen.ranking(0, positive) if unseen else None
    ranking = held_out or rank(training.y[:, 0] == positive, model.outputs(training.x)[:, positive], training.weights)
    return ranking.table(not held_out, describe_amounts(model, training, positive)) if ranking else None

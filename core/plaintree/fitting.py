"""From a table and a request to a validated model."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from plaintree.assess import doubts
from plaintree.assess.focus import FocusSpec
from plaintree.assess.leaves import leaf_outcomes
from plaintree.assess.performance import headline, measure
from plaintree.assess.scores import Focus
from plaintree.assess.validation import beside_the_average, out_of_fold
from plaintree.errors import InputError, Notice
from plaintree.learners.base import Learner, Run, Settings
from plaintree.learners.registry import DEFAULT_ALGORITHM, LEARNERS, Params, configure
from plaintree.model.assessment import Assessment
from plaintree.model.integrity import LARGEST
from plaintree.model.model import Model
from plaintree.model.training import Training
from plaintree.progress import Progress, portion, silent
from plaintree.resampling.folds import Fold, describe_scheme, make_folds, make_holdout
from plaintree.table.dataset import Dataset
from plaintree.table.limits import Limits
from plaintree.table.prepare import prepare
from plaintree.table.records import from_records
from plaintree.table.spec import DataSpec
from plaintree.table.table import Table


class FitSpec(FocusSpec, DataSpec):
    algorithm: str = Field(
        default=DEFAULT_ALGORITHM, description="The learner.", json_schema_extra={"enum": list(LEARNERS)}
    )
    params: Params = Field(default_factory=Params)
    seed: int = Field(default=0, ge=0, lt=2**32, description="The same table, settings and seed give the same model.")

    @property
    def chosen_params(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self.params).items() if value is not None}


class Plan(NamedTuple):
    """A fit that has passed every check."""

    dataset: Dataset
    learner: Learner
    settings: Settings
    folds: list[Fold]
    focus: Focus


def check(table: Table, spec: FitSpec, limits: Limits = Limits()) -> Dataset:
    """Raise InputError for all that can be known to be wrong without fitting."""
    return make_plan(prepare(table, spec, limits), spec).dataset


def fit(table: Table, spec: FitSpec, limits: Limits = Limits(), progress: Progress = silent) -> Model:
    progress(0, "reading the table")
    return fit_dataset(prepare(table, spec, limits), spec, progress)


def fit_dataset(dataset: Dataset, spec: FitSpec, progress: Progress = silent) -> Model:
    _, learner, settings, folds, focus = make_plan(dataset, spec)
    holdout = spec.validation.holdout
    training, share = (dataset.subset(folds[0].train), 1.0) if holdout else (dataset, 1 / (1 + len(folds)))
    model = learner.train(training, settings, Run(spec.seed, portion(progress, 0, share)))
    warnings = [*dataset.notices, *model.warnings, *doubts.about_size(model), *doubts.about_giveaways(model, training)]
    shown = dataset.subset(folds[0].test) if holdout else dataset
    assessment, metrics = Assessment(), None
    if folds:
        refit = partial(_refit, learner, settings, spec.seed)
        outputs = model.outputs(shown.x) if holdout else out_of_fold(dataset, refit, folds, portion(progress, share, 1))
        held, baseline = beside_the_average(model, dataset, folds, outputs, focus)
        assessment = measure(held, baseline, describe_scheme(dataset, len(folds), holdout))
        metrics = headline(assessment, len(folds))
        warnings += doubts.about_classes(held.truth)
        warnings += doubts.about_skill(held, baseline) if model.used_features else []
    elif spec.validation.folds:
        warnings.append(Notice(code="not_validated", message="There are too few rows to hold any out, so no metrics."))
    found = {
        "positive": None if focus.positive is None else dataset.schema.target.classes[0][focus.positive],
        "leaves": leaf_outcomes(model, shown, focus.positive, in_sample=not holdout),
    }
    return replace(
        model,
        algorithm=learner.name,
        params=settings.model_dump(mode="json", exclude_none=True),
        metrics=metrics,
        training=Training.of(training),
        assessment=assessment.model_copy(update=found),
        warnings=warnings,
    )


def warm_up() -> None:
    """Load, or compile, the kernels that a default fit needs."""
    rows = [{"x": i % 7 + 0.5, "label": "abc"[i % 3], "y": "ab"[i % 7 + i % 3 > 4]} for i in range(63)]
    for request in ({}, {"algorithm": "cart", "params": {"cp": 0.01}}):
        fit(from_records(rows), FitSpec.model_validate({"target": "y", "validation": {"folds": 2}} | request))


def make_plan(dataset: Dataset, spec: FitSpec) -> Plan:
    if np.abs(dataset.y).max() * np.sqrt(max(dataset.weights.sum(), 1)) > LARGEST**0.5:
        raise InputError.about("target", "The target's values are too large to compute with. Use a larger unit.")
    learner, settings = configure(spec.algorithm, spec.chosen_params, dataset)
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
            'whose group does not come again later. Change it, or send {"folds": 0}.',
        )
    return Plan(dataset, learner, settings, folds, spec.focus(dataset))


def _refit(learner: Learner, settings: Settings, seed: int, dataset: Dataset) -> Model:
    return learner.train(dataset, settings, Run(seed, reporting=False))

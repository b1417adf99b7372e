"""From a table and a request to a validated model."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from plaintree.errors import InputError, Notice
from plaintree.learners.base import Learner, Run, Settings
from plaintree.learners.registry import DEFAULT_ALGORITHM, LEARNERS, Params, configure
from plaintree.model.integrity import LARGEST
from plaintree.model.model import Model
from plaintree.progress import Progress, portion, silent
from plaintree.resampling.folds import Fold, make_folds
from plaintree.table.dataset import Dataset
from plaintree.table.limits import Limits
from plaintree.table.prepare import prepare
from plaintree.table.records import from_records
from plaintree.table.spec import DataSpec
from plaintree.table.table import Table

READABLE_LEAVES = 100


class FitSpec(DataSpec):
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


def check(table: Table, spec: FitSpec, limits: Limits = Limits()) -> Dataset:
    """Raise InputError for all that can be known to be wrong without fitting."""
    return make_plan(prepare(table, spec, limits), spec).dataset


def fit(table: Table, spec: FitSpec, limits: Limits = Limits(), progress: Progress = silent) -> Model:
    progress(0, "reading the table")
    return fit_dataset(prepare(table, spec, limits), spec, progress)


def fit_dataset(dataset: Dataset, spec: FitSpec, progress: Progress = silent) -> Model:
    _, learner, settings, folds = make_plan(dataset, spec)
    share = 1 / (1 + len(folds))
    model = learner.train(dataset, settings, Run(spec.seed, portion(progress, 0, share)))
    warnings = [*dataset.notices, *model.warnings, *_size_warnings(model)]
    metrics = None
    if folds:
        from plaintree.assess.validation import cross_validate  # Here, so that serving never imports scikit-learn.

        refit = partial(_refit, learner, settings, spec.seed)
        metrics, doubts = cross_validate(model, dataset, refit, folds, portion(progress, share, 1))
        warnings += [doubt for doubt in doubts if all(doubt.code != warning.code for warning in warnings)]
    elif spec.validation.folds:
        warnings.append(Notice(code="not_validated", message="There are too few rows to hold any out, so no metrics."))
    params = settings.model_dump(mode="json", exclude_none=True)
    return replace(model, algorithm=learner.name, params=params, metrics=metrics, warnings=warnings)


def warm_up() -> None:
    """Load, or compile, the kernels that a default fit needs."""
    rows = [{"x": i % 7 + 0.5, "label": "abc"[i % 3], "y": "ab"[i % 7 + i % 3 > 4]} for i in range(63)]
    for request in ({}, {"algorithm": "cart", "params": {"cp": 0.01}}):
        fit(from_records(rows), FitSpec.model_validate({"target": "y", "validation": {"folds": 2}} | request))


def make_plan(dataset: Dataset, spec: FitSpec) -> Plan:
    if np.abs(dataset.y).max() * np.sqrt(max(dataset.weights.sum(), 1)) > LARGEST**0.5:
        raise InputError.about("target", "The target's values are too large to compute with. Use a larger unit.")
    learner, settings = configure(spec.algorithm, spec.chosen_params, dataset)
    folds = make_folds(dataset, spec.validation.folds, spec.seed) if spec.validation.folds else []
    if spec.validation.folds and not folds and (dataset.time_column or spec.validation.group):
        raise InputError.about(
            "validation",
            "No rows can be held out as `validation` asks: it needs at least two groups, and rows before the gap whose "
            'group does not come again later. Change it, or send {"folds": 0}.',
        )
    return Plan(dataset, learner, settings, folds)


def _refit(learner: Learner, settings: Settings, seed: int, dataset: Dataset) -> Model:
    return learner.train(dataset, settings, Run(seed, reporting=False))


def _size_warnings(model: Model) -> list[Notice]:
    if not model.used_features:
        message = (
            "The model gives every row the same answer: no split helped enough, or there were too few rows for one."
        )
        return [Notice(code="no_skill", message=message)]
    if len(model.trees) == 1 and (leaves := model.trees[0].n_leaves) > READABLE_LEAVES:
        message = f"The tree has {leaves:,} rules, more than a person will read. Limit its size for a shorter one."
        return [Notice(code="large_tree", message=message)]
    return []

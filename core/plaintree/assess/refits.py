"""Refit a pipeline in each fold, and read off what a short model costs and how often its lines come back."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from statistics import median_low
from typing import Any, NamedTuple

import numpy as np

from plaintree.arrays import Floats
from plaintree.assess.calendar_trends import without_unsupported_trends
from plaintree.assess.pipeline import Pipeline
from plaintree.learners.auto.training_rows import affordable_rows
from plaintree.learners.common.base import Run, ShorterModel
from plaintree.learners.ensemble import boosting
from plaintree.model.model import Model
from plaintree.model.page import Subject, line_name, term_subjects, used_subjects
from plaintree.parallel import limit_threads, parallel_map
from plaintree.progress import Progress, tracked
from plaintree.resampling.folds import Fold
from plaintree.resampling.losses import best_constant, row_losses, target_scales
from plaintree.table.dataset import Dataset

CELLS_WORTH_THREADS = 100_000
"""On a smaller table a stepwise search spends its time in Python, where threads only hold each other up."""
MAX_TESTED_ROWS = 10_000
YARDSTICK = boosting.BoostingSettings(n_trees=300, learning_rate=0.12)
"""Twice the default's rate, which reaches nearly its skill in half the trees."""


class SizedLoss(NamedTuple):
    terms: int
    leaves: int
    loss: float


class Refit(NamedTuple):
    """What a model that was trained on a fold does with the fold's test rows."""

    outputs: Floats
    subjects: set[Subject]
    """Of its lines and its splits. A column that moves from a line into the rules has not gone away."""
    losses: list[SizedLoss]
    """Its own, those of its ever shorter forms, and that of the best constant."""


def refit_each(dataset: Dataset, pipeline: Pipeline, folds: Sequence[Fold], progress: Progress) -> list[Refit]:
    with _threads_for(dataset) if pipeline.learner.has_sizes else nullcontext():
        refits = parallel_map(partial(_refit, dataset, pipeline), folds, dataset.x.size)
        return list(tracked(refits, len(folds), progress, "validating"))


def _threads_for(dataset: Dataset) -> AbstractContextManager[None]:
    return limit_threads(1) if dataset.x.size < CELLS_WORTH_THREADS else nullcontext()


def _refit(dataset: Dataset, pipeline: Pipeline, fold: Fold) -> Refit:
    shorter: list[ShorterModel] = []
    model = pipeline.train(dataset.subset(fold.train), Run(pipeline.seed, reporting=False, shorter=shorter))
    return tested(model, shorter, dataset, fold)


def tested(model: Model, shorter: Sequence[ShorterModel], dataset: Dataset, fold: Fold) -> Refit:
    test, scales = dataset.subset(fold.test), target_scales(dataset) ** 2
    outputs, average = model.outputs(test.x), best_constant(dataset.subset(fold.train, features=False))

    def loss(predicted: Floats) -> float:
        return float(row_losses(test, predicted) @ scales @ (test.weights / dataset.weights.max()))

    losses = [SizedLoss(model.size.terms, model.size.leaves, loss(outputs))]
    losses += [SizedLoss(terms, leaves, loss(predict(test.x))) for terms, leaves, predict in shorter]
    return Refit(
        outputs,
        set(map(_either_way, used_subjects(model) if len(model.trees) == 1 else ())),
        [*losses, SizedLoss(0, 1, loss(average))],
    )


def _lines(model: Model) -> list[Subject]:
    return sorted(set(term_subjects(model.schema, model.only_tree.arrays.terms))) if model.is_page else []


def _either_way(line: Subject) -> Subject:
    """`a / b` says the same as `b / a`."""
    return min(line, Subject(line.second, line.operator, line.feature)) if line.operator else line


def line_recurrence(model: Model, refits: Sequence[Refit]) -> dict[str, Any]:
    if not refits or not (lines := _lines(model)):
        return {}
    shares = {
        line_name(model.schema, line): sum(_either_way(line) in refit.subjects for refit in refits) / len(refits)
        for line in lines
    }
    return {"line_recurrence": {"refits": len(refits), "lines": shares}}


def skill_by_size(
    model: Model, dataset: Dataset, folds: Sequence[Fold], refits: Sequence[Refit], seed: int
) -> dict[str, Any]:
    """On the report's own held-out rows, so the model's point is the report's skill."""
    assert model.metrics
    skill, baseline = model.metrics.skill, sum(refit.losses[-1].loss for refit in refits)
    if skill is None or not baseline:
        return {}
    size, points = model.size, {0: (1, 0.0)}
    for step in range(1, max(len(refit.losses) for refit in refits)):
        terms, leaves, losses = zip(*(refit.losses[min(step, len(refit.losses) - 1)] for refit in refits), strict=True)
        if median_low(terms) < size.terms:
            points.setdefault(median_low(terms), (median_low(leaves), 1 - sum(losses) / baseline))
    points[size.terms] = size.leaves, skill
    with _threads_for(dataset):
        lead = _lead_of_boosting(dataset, folds, refits, seed)
    curve = {
        "points": [{"terms": key, "leaves": own[0], "skill": round(own[1], 4)} for key, own in sorted(points.items())],
        "chosen_terms": size.terms,
        "boosting": None if lead is None else round(min(skill + lead, 1), 4),
    }
    return {"skill_by_size": curve}


def _lead_of_boosting(dataset: Dataset, folds: Sequence[Fold], refits: Sequence[Refit], seed: int) -> float | None:
    """Its skill less the refits', on as many of the last folds as it takes to tell."""
    if boosting.BOOSTING.unsupported_target(dataset):
        return None
    count = int(np.searchsorted(np.cumsum([len(fold.test) for fold in folds[::-1]]), boosting.deciding_rows(dataset)))
    folds, refits = folds[-count - 1 :], refits[-count - 1 :]
    rng, most = np.random.default_rng(seed), affordable_rows(dataset)
    most_tested = min(max(boosting.deciding_rows(dataset), MAX_TESTED_ROWS), most)
    tests = [np.sort(rng.permutation(len(fold.test))[:most_tested]) for fold in folds]
    folds = [
        Fold(np.sort(rng.permutation(fold.train)[:most]), fold.test[at]) for fold, at in zip(folds, tests, strict=True)
    ]
    own = sum(
        row_losses(test := dataset.subset(fold.test, features=False), refit.outputs[at]).sum(axis=1) @ test.weights
        for fold, refit, at in zip(folds, refits, tests, strict=True)
    )
    rows = np.unique(np.concatenate([side for fold in folds for side in fold]))
    sample = replace(without_unsupported_trends(dataset.subset(rows), keep_rows=True)[0], costs=None)
    folds = [Fold(rows.searchsorted(fold.train), rows.searchsorted(fold.test)) for fold in folds]
    losses = boosting.held_out_losses(sample, folds, YARDSTICK, Run(seed)) * sample.weights.mean()
    return float((own - losses.min()) / losses[0]) if losses[0] else None

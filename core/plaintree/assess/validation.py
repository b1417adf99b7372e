"""Cross-validation of a whole fitting procedure, its choice of size included."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from plaintree.arrays import Floats
from plaintree.assess.scores import HeldOut, measure
from plaintree.errors import Notice
from plaintree.model.metrics import Metrics
from plaintree.model.model import Model
from plaintree.parallel import spread
from plaintree.progress import Progress, tracked
from plaintree.resampling.folds import Fold, describe_scheme
from plaintree.resampling.losses import average_outputs, squared_errors, target_scales
from plaintree.table.dataset import Dataset

ONE_SIDED_95 = 1.645
CELLS_IN_PARALLEL = 20_000_000
"""Beyond this, folds run one after another, each on all threads, so that one copy of the table is held at a time."""


def cross_validate(
    model: Model, dataset: Dataset, fit: Callable[[Dataset], Model], folds: Sequence[Fold], progress: Progress
) -> tuple[Metrics, list[Notice]]:
    """Score `fit`, which gave `model` on the whole dataset."""
    work = partial(_predict_fold, dataset, fit)
    results = map(work, folds) if dataset.x.size > CELLS_IN_PARALLEL else spread(work, folds)
    own, average = map(np.concatenate, zip(*tracked(results, len(folds), progress, "validating"), strict=True))
    rows = np.concatenate([fold.test for fold in folds])
    fold_of = np.repeat(np.arange(len(folds)), [len(fold.test) for fold in folds])
    held = [HeldOut(dataset.y[rows], dataset.weights[rows], fold_of, of, model.decide(of)) for of in (own, average)]
    metrics = measure(dataset.schema.target, dataset.costs, *held).model_copy(
        update={"scheme": describe_scheme(dataset, len(folds)), "folds": len(folds), "rows": len(rows)}
    )
    if _beats_the_average(dataset.subset(rows, features=False), own, average):
        return metrics, []
    message = (
        "On held-out rows this model is not measurably better than always predicting the average. Do not rely on it."
    )
    return metrics, [Notice(code="no_skill", message=message)]


def _predict_fold(dataset: Dataset, fit: Callable[[Dataset], Model], fold: Fold) -> tuple[Floats, Floats]:
    train = dataset.subset(fold.train)
    outputs = fit(train).outputs(dataset.x[fold.test])
    return outputs, np.broadcast_to(average_outputs(train), outputs.shape)


def _beats_the_average(tested: Dataset, own: Floats, average: Floats) -> bool:
    """A paired test of the squared errors, in which a group of rows counts as one observation."""
    scales = target_scales(tested) ** 2
    baseline = squared_errors(tested, average) @ scales * tested.weights
    savings = baseline - squared_errors(tested, own) @ scales * tested.weights
    excess = (savings - tested.weights * savings.sum() / tested.weights.sum()) / (baseline.sum() or 1)
    if tested.groups is not None:
        excess = np.bincount(np.unique(tested.groups, return_inverse=True)[1], excess)
    return bool(savings.sum() / (baseline.sum() or 1) > ONE_SIDED_95 * np.sqrt((excess**2).sum()) + 1e-12)

"""Held-out predictions of a whole fitting procedure, its choice of size included."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.assess.scores import Focus, HeldOut
from plaintree.model.model import Model
from plaintree.parallel import parallel_map
from plaintree.progress import Progress, silent, tracked
from plaintree.resampling.folds import Fold
from plaintree.resampling.losses import average_outputs
from plaintree.table.dataset import Dataset

Fit: TypeAlias = Callable[[Dataset], Model]


def tested_rows(folds: Sequence[Fold]) -> Ints:
    return np.concatenate([fold.test for fold in folds])


def out_of_fold(dataset: Dataset, fit: Fit, folds: Sequence[Fold], progress: Progress = silent) -> Floats:
    """The outputs for `tested_rows`, each from a model that had not seen it."""
    results = parallel_map(partial(_predict_fold, dataset, fit), folds, dataset.x.size)
    return np.concatenate(list(tracked(results, len(folds), progress, "validating")))


def beside_the_average(
    model: Model, dataset: Dataset, folds: Sequence[Fold], outputs: Floats, focus: Focus
) -> tuple[HeldOut, HeldOut]:
    """The outputs for `tested_rows`, and those of always predicting a fold's training average."""
    truth = dataset.subset(tested_rows(folds), features=False)
    fold_of = np.repeat(np.arange(len(folds)), [len(fold.test) for fold in folds])
    averages = np.array([average_outputs(dataset.subset(fold.train, features=False)) for fold in folds])[fold_of]
    own, baseline = (HeldOut(truth, fold_of, of, model.decide(of), focus) for of in (outputs, averages))
    return own, baseline


def _predict_fold(dataset: Dataset, fit: Fit, fold: Fold) -> Floats:
    return fit(dataset.subset(fold.train)).outputs(dataset.x[fold.test])

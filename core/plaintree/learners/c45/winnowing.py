"""Finding the features that only mislead, before the real tree is grown."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from plaintree.model.model import Model
from plaintree.resampling.folds import make_folds
from plaintree.table.dataset import Dataset


def without(dataset: Dataset, features: Sequence[int]) -> Dataset:
    """A feature that is always missing is never split on, and a tree that has such a split takes all its branches."""
    x = dataset.x.copy(order="F")
    x[:, features] = np.nan
    return replace(dataset, x=x)


def useless_features(dataset: Dataset, fit: Callable[[Dataset], Model], seed: int) -> list[int]:
    """Those that a tree of half the rows does not use, or does better without on the other half.

    Each half takes a turn. If trees without these features then do worse, all are kept.
    """
    halves = [(dataset.subset(fold.train), dataset.subset(fold.test)) for fold in make_folds(dataset, 2, seed)]
    count = len(dataset.schema.features)
    loss, rises, used = 0.0, np.zeros(count), np.zeros(count, np.bool_)
    for train, test in halves:
        model = fit(train)
        own = _loss(model, test)
        loss, used[model.used_features] = loss + own, True
        for feature in model.used_features:
            rises[feature] += _loss(model, without(test, [feature])) - own
    useless: list[int] = np.flatnonzero(~used | (rises < 0)).tolist()
    if len(useless) == count or sum(_loss(fit(without(train, useless)), test) for train, test in halves) > loss:
        return []
    return useless


def _loss(model: Model, test: Dataset) -> float:
    actual, predicted = (of[:, 0].astype(np.int64) for of in (test.y, model.decide(model.outputs(test.x))))
    return float(test.weights @ (actual != predicted if test.costs is None else test.costs[actual, predicted]))

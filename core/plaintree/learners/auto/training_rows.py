"""What a search for a small model is given: a budget, and the rows and features that it can afford."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.resampling.losses import average_outputs, best_constant, pinball_slopes, squared_errors, target_scales
from plaintree.table.dataset import Dataset

MAX_FEATURES = 200
MIN_ROWS, MAX_ROWS = 4000, 50_000
MAX_CELLS, MAX_OUTPUT_CELLS = 2_000_000, 400_000


class Budget(NamedTuple):
    leaves: int
    terms: int
    depth: int
    lines: int = 0


@dataclass(frozen=True, eq=False)
class TrainingRows:
    dataset: Dataset
    """The real rows, which come first in the arrays. Synthetic ones may follow."""
    x: Floats
    """(rows, features)"""
    truth: Floats
    """(rows, outputs)"""
    weights: Floats
    features: Ints
    """Those that are searched."""

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Self:
        return cls(dataset, dataset.x, dataset.outputs(), _effective_weights(dataset), _screened_features(dataset))


def _effective_weights(dataset: Dataset) -> Floats:
    """The weights, scaled so that chance gains as much as it would if each were a count of rows."""
    weights = dataset.weights / dataset.weights.max()
    if dataset.schema.target.level:  # How far a row lies from a quantile adds nothing to its pull.
        return np.asarray(weights * weights.sum() / (weights @ weights))
    errors = squared_errors(dataset, average_outputs(dataset)) @ target_scales(dataset) ** 2
    errors = errors / errors.max() if errors.any() else np.ones(len(errors))
    return np.asarray(weights * (weights @ errors / (weights**2 @ errors + 1e-300) or 1))


def centred_ranks(x: Floats) -> Floats:
    """Each column's values as centred shares of its rows; 0 where one is missing."""
    ranks = np.zeros(x.shape, order="F")
    for values, own in zip(x.T, ranks.T, strict=True):
        known = ~np.isnan(values)
        _, codes, counts = np.unique(values[known], return_inverse=True, return_counts=True)
        own[known] = ((counts.cumsum() - counts / 2) / max(len(codes), 1) - 0.5)[codes]
    return ranks


def _screened_features(dataset: Dataset) -> Ints:
    """All the features or, of a very wide table, those that say most about the target on their own."""
    if dataset.x.shape[1] <= MAX_FEATURES:
        return np.arange(dataset.x.shape[1])
    errors = (dataset.outputs() - best_constant(dataset)) * target_scales(dataset)
    if level := dataset.schema.target.level:
        errors = pinball_slopes(errors[:, 0], dataset.weights, level)[:, None]
    errors = errors * dataset.weights[:, None]
    ranks = centred_ranks(dataset.x)
    gains = ((errors.T @ ranks) ** 2).sum(axis=0) / ((ranks**2).sum(axis=0) + 1e-9)
    for at, feature in enumerate(dataset.schema.features):
        if feature.kind == "category":
            codes = np.unique(dataset.x[:, at], return_inverse=True)[1]
            between = sum((np.bincount(codes, own) ** 2 / np.bincount(codes)).sum() for own in errors.T)
            gains[at] = between - (codes.max() - 1) * (errors**2).sum() / len(errors)
    return np.sort(np.argsort(-gains, kind="stable")[:MAX_FEATURES])


def affordable_rows(dataset: Dataset) -> int:
    cells = min(MAX_CELLS // max(dataset.x.shape[1], 1), MAX_OUTPUT_CELLS // dataset.schema.target.n_outputs)
    return min(max(cells, MIN_ROWS), MAX_ROWS)


def sampled(dataset: Dataset, count: int, seed: int) -> Dataset:
    """About `count` rows. Rare classes and heavy rows are drawn more often, and weighted down to make up for it."""
    if dataset.n_rows <= count:
        return dataset
    appeal = np.sqrt(dataset.weights / dataset.weights.max())
    if dataset.schema.target.kind == "classes":
        classes = dataset.y[:, 0].astype(np.int64)
        appeal /= np.sqrt(np.bincount(classes)[classes])
    chances = np.minimum(appeal * (count / appeal.sum()), 1)
    # A stream of its own: a simulated table may have a column that was drawn with the very same seed.
    (rng,) = np.random.default_rng(seed).spawn(1)
    rows = np.flatnonzero(rng.random(dataset.n_rows) < chances)
    return replace(dataset.subset(rows), weights=dataset.weights[rows] / chances[rows])

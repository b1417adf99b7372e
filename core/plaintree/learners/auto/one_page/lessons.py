"""The rows that a small model learns from: a table's own, and for a small table made-up ones that a teacher labels."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np

from plaintree.arrays import Flags, Floats, Ints
from plaintree.resampling.losses import average_outputs, squared_errors, target_scales
from plaintree.table.dataset import Dataset

Predict: TypeAlias = Callable[[Floats], Floats]
"""From (rows, features) to (rows, outputs)."""

MOST_FEATURES = 200
MOST_ROWS = 50_000
MOST_CELLS = 4_000_000
MOST_OUTPUT_CELLS = 400_000
FEWEST_ROWS = 4000

MADE_UP_ROWS = 1500
MADE_UP_PER_ROW = 12
MADE_UP_WEIGHT = 2.0
"""Of all the made-up rows, over that of the real ones."""
NEIGHBOURS = 8
MIXING = 0.5


@dataclass(frozen=True, eq=False)
class Lesson:
    dataset: Dataset
    """The real rows, which come first in the arrays."""
    x: Floats
    """(rows, features)"""
    truth: Floats
    """(rows, outputs)"""
    weights: Floats
    features: Ints
    """Those that may enter a sum."""

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        return cls(dataset, dataset.x, dataset.outputs(), _as_evidence(dataset), _promising_features(dataset))

    @property
    def is_category(self) -> Flags:
        return np.array([self.dataset.schema.features[at].kind == "category" for at in self.features], np.bool_)

    def taught_by(self, teacher: Predict, seed: int) -> Self:
        """Add rows that mix the cells of two neighbours, with the teacher's answer as their truth."""
        rng, count = np.random.default_rng(seed), self.dataset.n_rows
        origins = np.tile(np.arange(count), max(1, min(round(MADE_UP_ROWS / count), MADE_UP_PER_ROW)))
        neighbours = _neighbours(self.x[:, self.features], self.is_category)
        partners = neighbours[origins, rng.integers(neighbours.shape[1], size=len(origins))]
        x = np.where(rng.random((len(origins), self.x.shape[1])) < MIXING, self.x[partners], self.x[origins])
        truth = teacher(x)
        if self.dataset.schema.target.kind != "numbers":
            truth = np.clip(truth, 0, 1)
        weights = self.weights[origins] * (MADE_UP_WEIGHT * count / len(origins))
        return replace(
            self,
            x=np.asfortranarray(np.vstack([self.x, x])),
            truth=np.vstack([self.truth, truth]),
            weights=np.concatenate([self.weights, weights]),
        )


def _as_evidence(dataset: Dataset) -> Floats:
    """The weights, scaled so that chance gains as much as it would if each were a count of rows."""
    weights = dataset.weights / dataset.weights.max()
    errors = squared_errors(dataset, average_outputs(dataset)) @ target_scales(dataset) ** 2
    errors = errors / errors.max() if errors.any() else np.ones(len(errors))
    return np.asarray(weights * (weights @ errors / (weights**2 @ errors + 1e-300) or 1))


def _ranks(x: Floats) -> Floats:
    """Each column's values as centred shares of its rows; 0 where one is missing."""
    ranks = np.zeros(x.shape, order="F")
    for values, own in zip(x.T, ranks.T, strict=True):
        known = ~np.isnan(values)
        _, codes, counts = np.unique(values[known], return_inverse=True, return_counts=True)
        own[known] = ((counts.cumsum() - counts / 2) / max(len(codes), 1) - 0.5)[codes]
    return ranks


def _neighbours(x: Floats, is_category: Flags) -> Ints:
    """(rows, neighbours), by distance in ranks. Each row is among its own."""
    labels = [(values[:, None] == np.unique(values)[:30]) * 0.3 for values in x.T[is_category]]
    places = np.hstack([_ranks(x[:, ~is_category]), *labels]).astype(np.float32)
    distances = (places**2).sum(axis=1) - 2 * places @ places.T
    count = min(NEIGHBOURS, len(x) - 1)
    return np.sort(np.argpartition(distances, count, axis=1)[:, : count + 1])


def _promising_features(dataset: Dataset) -> Ints:
    """All the features or, of a very wide table, those that say most about the target on their own."""
    if dataset.x.shape[1] <= MOST_FEATURES:
        return np.arange(dataset.x.shape[1])
    errors = (dataset.outputs() - average_outputs(dataset)) * target_scales(dataset) * dataset.weights[:, None]
    ranks = _ranks(dataset.x)
    promise = ((errors.T @ ranks) ** 2).sum(axis=0) / ((ranks**2).sum(axis=0) + 1e-9)
    for at, feature in enumerate(dataset.schema.features):
        if feature.kind == "category":
            codes = np.unique(dataset.x[:, at], return_inverse=True)[1]
            between = sum((np.bincount(codes, own) ** 2 / np.bincount(codes)).sum() for own in errors.T)
            promise[at] = between - (codes.max() - 1) * (errors**2).sum() / len(errors)
    return np.sort(np.argsort(-promise, kind="stable")[:MOST_FEATURES])


def affordable_rows(dataset: Dataset) -> int:
    cells = min(MOST_CELLS // max(dataset.x.shape[1], 1), MOST_OUTPUT_CELLS // dataset.schema.target.n_outputs)
    return min(max(cells, FEWEST_ROWS), MOST_ROWS)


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

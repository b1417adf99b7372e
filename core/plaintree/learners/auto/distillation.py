"""Distillation: a small table gains synthetic rows that a larger model has labelled, to steady a small model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.learners.auto.training_rows import TrainingRows, centred_ranks
from plaintree.learners.common.base import Run
from plaintree.learners.ensemble.forest import ForestSettings, fit_forest
from plaintree.resampling.folds import make_folds
from plaintree.resampling.losses import average_outputs, target_scales
from plaintree.table.dataset import Dataset

Predict: TypeAlias = Callable[[Floats], Floats]
"""From (rows, features) to (rows, outputs)."""

DISTILLED_ROWS = range(30, 2000)
"""A larger table pins a small model down by itself."""
SYNTHETIC_ROWS, MAX_SYNTHETIC_PER_ROW = 1500, 12
SYNTHETIC_WEIGHT = 2.0
"""Of all the synthetic rows, over that of the real ones."""
NEIGHBOURS = 20
ALIKE = 0.98
"""A rank correlation."""
FOREST_FOLDS, TREES_PER_FOLD = 3, 10
MIN_SHARE, MAX_FOREST_SHARE = 0.05, 0.7
FREEDOM_BESIDE_FOREST = 12.0
"""For each amount of the model. It is high because a part of the forest is much noisier than the whole."""


def best_share(dataset: Dataset, own: Floats, other: Floats, freedom: float, least_gain: float) -> float:
    """How far to move a model's outputs towards another's, by least squares; 0 if that gains less skill than this.

    The model's errors are those of training, so their optimism is added back as in Mallows's Cp. `freedom` is how many
    more degrees of freedom it has spent on these rows than the other.
    """
    truth, scales = (
        dataset.outputs(),
        target_scales(dataset) * np.sqrt(dataset.weights / dataset.weights.max())[:, None],
    )
    errors, changes, spread = (
        (truth - own) * scales,
        (other - own) * scales,
        (truth - average_outputs(dataset)) * scales,
    )
    optimism, size = freedom / len(errors) * (errors**2).sum(), (changes**2).sum() + 1e-300
    share = float(((errors * changes).sum() + optimism) / size)
    return share if share > 0 and share**2 * size >= least_gain * (spread**2).sum() else 0.0


def blended(model: Predict, others: Sequence[Predict], share: float) -> Predict | None:
    """None if the others' share is too small to matter."""
    if share < MIN_SHARE:
        return None
    return lambda x: (1 - share) * model(x) + share * np.mean([other(x) for other in others], axis=0)


def blend_with_forest(dataset: Dataset, model: Predict, n_amounts: int, least_gain: float, seed: int) -> Predict | None:
    """The forest is grown in parts, each without some rows, on which its share is then judged."""
    folds, settings = make_folds(dataset, FOREST_FOLDS, seed), ForestSettings(n_trees=TREES_PER_FOLD)
    if not folds:
        return None
    forests = [
        fit_forest(dataset.subset(fold.train), settings, Run(seed + k, reporting=False)).outputs
        for k, fold in enumerate(folds)
    ]
    tested = dataset.subset(np.concatenate([fold.test for fold in folds]))
    held_out = np.concatenate([forest(dataset.x[fold.test]) for forest, fold in zip(forests, folds, strict=True)])
    share = best_share(tested, model(tested.x), held_out, FREEDOM_BESIDE_FOREST * n_amounts, least_gain)
    return blended(model, forests, min(share, MAX_FOREST_SHARE))


def augment(rows: TrainingRows, teacher: Predict, seed: int) -> TrainingRows:
    """Add rows that mix two neighbours' cells, with the teacher's answer as their truth. The total weight stays."""
    rng, count, ranks = np.random.default_rng(seed), rows.dataset.n_rows, centred_ranks(rows.x[:, rows.features])
    origins = np.tile(np.arange(count), max(1, min(round(SYNTHETIC_ROWS / count), MAX_SYNTHETIC_PER_ROW)))
    neighbours = _neighbours(rows, ranks)
    partners = neighbours[origins, rng.integers(neighbours.shape[1], size=len(origins))]
    from_partner = (rng.random((len(origins), rows.x.shape[1])) < 0.5)[:, _leaders(rows, ranks)]
    x = np.where(from_partner, rows.x[partners], rows.x[origins])
    weights = np.concatenate([rows.weights, rows.weights[origins] * (SYNTHETIC_WEIGHT * count / len(origins))])
    return replace(
        rows,
        x=np.asfortranarray(np.vstack([rows.x, x])),
        truth=np.vstack([rows.truth, teacher(x)]),
        weights=weights / (1 + SYNTHETIC_WEIGHT),
    )


def _neighbours(rows: TrainingRows, ranks: Floats) -> Ints:
    """(rows, neighbours), by distance in ranks. Each row is among its own."""
    x, features = rows.x[:, rows.features], rows.dataset.schema.features
    is_category = np.array([features[at].kind == "category" for at in rows.features], np.bool_)
    labels = [(values[:, None] == np.unique(values)[:30]) * 0.3 for values in x.T[is_category]]
    places = np.hstack([ranks[:, ~is_category], *labels]).astype(np.float32)
    distances = (places**2).sum(axis=1) - 2 * places @ places.T
    count = min(NEIGHBOURS, len(x) - 1)
    return np.sort(np.argpartition(distances, count, axis=1)[:, : count + 1])


def _leaders(rows: TrainingRows, ranks: Floats) -> Ints:
    """For each feature, the one with which it is copied: a special code goes with its number, and so do features that
    nearly repeat another, since no real row would part them."""
    leaders, products = np.array(rows.dataset.schema.owners), ranks.T @ ranks
    is_alike = products**2 > ALIKE**2 * np.outer(products.diagonal(), products.diagonal())
    for later, earlier in np.argwhere(np.tril(is_alike, -1)):
        leaders[leaders == leaders[rows.features[later]]] = leaders[rows.features[earlier]]
    return leaders

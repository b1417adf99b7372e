"""Distillation: a small table gains synthetic rows that a larger model has labelled, to steady a small model."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.learners.auto.training_rows import TrainingRows, centred_ranks
from plaintree.learners.common.base import Run
from plaintree.learners.ensemble.forest import ForestSettings, fit_forest
from plaintree.resampling.folds import make_folds
from plaintree.resampling.losses import target_scales
from plaintree.table.dataset import Dataset

Predict: TypeAlias = Callable[[Floats], Floats]
"""From (rows, features) to (rows, outputs)."""

DISTILLED_ROWS = range(30, 2000)
"""A larger table pins a small model down by itself."""
SYNTHETIC_ROWS, MAX_SYNTHETIC_PER_ROW = 1500, 12
SYNTHETIC_WEIGHT = 2.0
"""Of all the synthetic rows, over that of the real ones."""
NEIGHBOURS = 8
FOREST_FOLDS, TREES_PER_FOLD = 3, 10
MAX_FOREST_SHARE = 0.6
SEARCHED_FREEDOM = 3.0
"""The degrees of freedom that one fitted amount uses up, its selection included."""


def blend_with_forest(dataset: Dataset, model: Predict, n_amounts: int, seed: int) -> Predict | None:
    """A teacher: the weighted mean of a forest and a model fitted to these rows. None if the forest adds nothing.

    The weight is that of least squares, from the forest's held-out errors and the model's training errors, whose
    optimism is added back as in Mallows's Cp.
    """
    folds, settings = make_folds(dataset, FOREST_FOLDS, seed), ForestSettings(n_trees=TREES_PER_FOLD)
    if not folds:
        return None
    forests = [
        fit_forest(dataset.subset(fold.train), settings, Run(seed + k, reporting=False)) for k, fold in enumerate(folds)
    ]
    tested = dataset.subset(np.concatenate([fold.test for fold in folds]))
    own, scales = model(tested.x), target_scales(dataset) * np.sqrt(tested.weights / tested.weights.max())[:, None]
    held_out = np.concatenate(
        [forest.outputs(dataset.x[fold.test]) for forest, fold in zip(forests, folds, strict=True)]
    )
    errors, changes = (tested.outputs() - own) * scales, (held_out - own) * scales
    optimism = SEARCHED_FREEDOM * n_amounts / dataset.n_rows * (errors**2).sum()
    share = min(((errors * changes).sum() + optimism) / ((changes**2).sum() + 1e-300), MAX_FOREST_SHARE)
    if share < 0.05:
        return None
    return lambda x: (1 - share) * model(x) + share * np.mean([forest.outputs(x) for forest in forests], axis=0)


def augment(rows: TrainingRows, teacher: Predict, seed: int) -> TrainingRows:
    """Add rows that mix the cells of two neighbours, with the teacher's answer as their truth. The weights keep their sum."""
    rng, count, schema = np.random.default_rng(seed), rows.dataset.n_rows, rows.dataset.schema
    origins = np.tile(np.arange(count), max(1, min(round(SYNTHETIC_ROWS / count), MAX_SYNTHETIC_PER_ROW)))
    neighbours = _neighbours(rows)
    partners = neighbours[origins, rng.integers(neighbours.shape[1], size=len(origins))]
    # A number and its special code come from the same row.
    from_partner = (rng.random((len(origins), rows.x.shape[1])) < 0.5)[:, schema.owners]
    x = np.where(from_partner, rows.x[partners], rows.x[origins])
    weights = np.concatenate([rows.weights, rows.weights[origins] * (SYNTHETIC_WEIGHT * count / len(origins))])
    return replace(
        rows,
        x=np.asfortranarray(np.vstack([rows.x, x])),
        truth=np.vstack([rows.truth, teacher(x)]),
        weights=weights / (1 + SYNTHETIC_WEIGHT),
    )


def _neighbours(rows: TrainingRows) -> Ints:
    """(rows, neighbours), by distance in ranks. Each row is among its own."""
    x, features = rows.x[:, rows.features], rows.dataset.schema.features
    is_category = np.array([features[at].kind == "category" for at in rows.features], np.bool_)
    labels = [(values[:, None] == np.unique(values)[:30]) * 0.3 for values in x.T[is_category]]
    places = np.hstack([centred_ranks(x[:, ~is_category]), *labels]).astype(np.float32)
    distances = (places**2).sum(axis=1) - 2 * places @ places.T
    count = min(NEIGHBOURS, len(x) - 1)
    return np.sort(np.argpartition(distances, count, axis=1)[:, : count + 1])

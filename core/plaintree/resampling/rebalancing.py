"""The treatments of a rare class. Each gives a training table in which all classes are equally common."""

from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.table.dataset import Dataset

Treatment: TypeAlias = Literal["class_weights", "undersample", "oversample", "smote", "random_walk"]

NEIGHBOURS = 5


def rebalanced(dataset: Dataset, treatment: Treatment, seed: int) -> Dataset:
    classes, rng = dataset.y[:, 0].astype(np.int64), np.random.default_rng(seed)
    if treatment == "class_weights":
        totals = np.bincount(classes, dataset.weights)
        return replace(dataset, weights=dataset.weights * totals.sum() / np.count_nonzero(totals) / totals[classes])
    members = [np.flatnonzero(classes == label) for label in np.unique(classes)]
    if treatment == "undersample":
        fewest = min(map(len, members))
        return dataset.subset(np.sort(np.concatenate([rng.choice(rows, fewest, replace=False) for rows in members])))
    most = max(map(len, members))
    synthetic = [_synthesize(dataset, rows, most - len(rows), treatment, rng) for rows in members if len(rows) < most]
    # A synthetic row shares its source's group. Otherwise a learner's inner folds would reward memorising.
    grouped = dataset if dataset.groups is not None else replace(dataset, groups=np.arange(dataset.n_rows))
    enlarged = grouped.subset(np.concatenate([np.arange(dataset.n_rows), *(sources for sources, _ in synthetic)]))
    enlarged.x[dataset.n_rows :] = np.concatenate([dataset.x[:0], *(x for _, x in synthetic)])
    return enlarged


def _synthesize(
    dataset: Dataset, rows: Ints, count: int, treatment: Treatment, rng: np.random.Generator
) -> tuple[Ints, Floats]:
    """Each synthetic row's source row, and its features. Labels and missing values are copied from the source."""
    real = dataset.x[rows]
    is_number = np.array([feature.kind in ("number", "whole", "date") for feature in dataset.schema.features])
    varied = np.flatnonzero(is_number & (np.fmax.reduce(real) > np.fmin.reduce(real)))
    sources = np.resize(rng.permutation(len(rows)), count)
    if treatment == "oversample" or not len(varied):
        return rows[sources], real[sources]
    numbers = real[:, varied]
    unit = np.nanmax(np.abs(numbers), axis=0)  # Keeps the squares from overflowing.
    centre, scale = np.nanmean(numbers / unit, axis=0) * unit, np.nanstd(numbers / unit, axis=0) * unit
    standard = np.nan_to_num((numbers - centre) / scale)
    if treatment == "smote":
        sources, moved = _smote(standard, count, int(rng.integers(2**31)))
    else:
        moved = standard[sources] + rng.standard_normal((count, len(varied))) / np.sqrt(len(rows))
    moved = np.clip(moved * scale + centre, np.nanmin(numbers, axis=0), np.nanmax(numbers, axis=0))
    # A fraction in a column of counts would tell a tree which rows are synthetic.
    moved = np.where((np.nan_to_num(dataset.x[:, varied]) % 1 == 0).all(axis=0), moved.round(), moved)
    x = real[sources]
    x[:, varied] = np.where(np.isnan(numbers[sources]), np.nan, moved)
    return rows[sources], x


def _smote(points: Floats, count: int, seed: int) -> tuple[Ints, Floats]:
    """SMOTE's new points, each with the nearest of the real ones."""
    from imblearn.over_sampling import SMOTE  # Here, so that serving never imports scikit-learn.
    from sklearn.metrics import pairwise_distances_argmin

    smote = SMOTE(
        sampling_strategy={1: len(points) + count}, k_neighbors=min(NEIGHBOURS, len(points) - 1), random_state=seed
    )
    # It insists on a second class, which plays no part in the new points.
    enlarged, _ = smote.fit_resample(np.vstack([points[:1], points]), np.arange(len(points) + 1).clip(max=1))
    return pairwise_distances_argmin(enlarged[-count:], points), enlarged[-count:]

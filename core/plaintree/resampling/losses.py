"""Squared error, which is the Brier score when the outputs are class probabilities."""

import math

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.table.dataset import Dataset


def average_outputs(dataset: Dataset) -> Floats:
    """What a model that knows nothing of the features predicts."""
    target = dataset.schema.target
    if target.kind == "classes":
        totals = np.bincount(dataset.y[:, 0].astype(np.int64), dataset.weights, target.n_outputs)
        return np.asarray(totals / totals.sum())
    return np.asarray(dataset.y[0] + np.average(dataset.y - dataset.y[0], axis=0, weights=dataset.weights))


def squared_errors(dataset: Dataset, outputs: Floats) -> Floats:
    """(rows, targets). The errors of one target's classes are summed."""
    errors = (outputs - dataset.outputs()) ** 2
    return errors.sum(axis=1, keepdims=True) if dataset.schema.target.kind == "classes" else errors


def target_scales(dataset: Dataset) -> Floats:
    """Factors that give several numeric targets the same variance, so that units do not decide which one counts."""
    if dataset.schema.target.kind != "numbers" or dataset.y.shape[1] == 1:
        return np.ones(dataset.y.shape[1])
    variances = np.average((dataset.y - average_outputs(dataset)) ** 2, axis=0, weights=dataset.weights)
    return 1 / np.sqrt(np.where(variances > 0, variances, 1))


def standard_error(pulls: Floats, groups: Ints | None) -> float:
    """Of a total, from each row's centred part in it. A group is one observation; a lone one gives infinity."""
    count = len(pulls) if groups is None else np.count_nonzero(np.bincount(groups))
    if count < 2:
        return math.inf
    pulls = pulls if groups is None else np.asarray(np.bincount(groups, pulls), np.float64)
    largest = np.abs(pulls).max() or 1.0
    return float(largest * np.sqrt(((pulls / largest) ** 2).sum() * count / (count - 1)))

"""Held-out losses, their standard error by group, and choosing a model's size by the two.

The loss is the target's own. By default that is squared error, which for class probabilities is the Brier score.
"""

import math

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.table.dataset import Dataset

LEVEL_SLACK = 1e-12
"""A share of the weight that falls so little short of a level reaches it, as nine weights of 0.1 reach 0.9."""
COMMON_SHARE = 0.1
LEAST_RATE = 1e-12
"""As a share of the count. A prediction below it, such as an edited 0, would have an infinite deviance."""


def average_outputs(dataset: Dataset) -> Floats:
    """The mean of each number, or the share of each class."""
    target = dataset.schema.target
    if target.kind == "classes":
        totals = np.bincount(dataset.y[:, 0].astype(np.int64), dataset.weights, target.n_outputs)
        return np.asarray(totals / totals.sum())
    return np.asarray(dataset.y[0] + np.average(dataset.y - dataset.y[0], axis=0, weights=dataset.weights))


def best_constant(dataset: Dataset) -> Floats:
    """What a model that knows nothing of the features predicts."""
    if level := dataset.schema.target.level:
        return np.array([weighted_quantile(dataset.y[:, 0], dataset.weights, level)])
    return average_outputs(dataset)


def weighted_quantile(values: Floats, weights: Floats, level: float) -> float:
    """The least value with this share of the weight at or below it. Nothing is interpolated, so ties stay exact."""
    order = values.argsort(kind="stable")
    running = weights[order].cumsum()
    return float(values[order[running.searchsorted(min(level, 1) * running[-1] * (1 - LEVEL_SLACK))]])


def common_value(values: Floats) -> float | None:
    """The commonest value, such as a delay of exactly 0, if so many rows have it that a quantile will often be it."""
    distinct, counts = np.unique(values, return_counts=True)
    return float(distinct[counts.argmax()]) if counts.max() >= max(3, COMMON_SHARE * len(values)) else None


def rare_share(dataset: Dataset) -> float:
    """The share of rows with the rarest class or, of numbers such as counts, with any but the median. Never 0."""
    if dataset.schema.target.kind == "classes":
        counts = np.bincount(dataset.y[:, 0].astype(np.int64))
    else:
        counts = np.count_nonzero(dataset.y != np.median(dataset.y, axis=0), axis=0)
    return float(counts[counts > 0].min(initial=dataset.n_rows) / dataset.n_rows)


def squared_errors(dataset: Dataset, outputs: Floats) -> Floats:
    """(rows, targets). The errors of one target's classes are summed."""
    errors = (outputs - dataset.outputs()) ** 2
    return errors.sum(axis=1, keepdims=True) if dataset.schema.target.kind == "classes" else errors


def row_losses(dataset: Dataset, outputs: Floats) -> Floats:
    """(rows, targets), by the target's own loss."""
    target = dataset.schema.target
    if target.level:
        return pinball_losses(dataset.y - outputs, target.level)
    return poisson_deviances(dataset.y, outputs) if target.loss == "poisson" else squared_errors(dataset, outputs)


def pinball_losses(errors: Floats, level: float | Floats) -> Floats:
    """`errors` are actual minus predicted. At the level 0.5 this is half the absolute error."""
    return np.asarray(np.maximum(level * errors, (level - 1) * errors))


def pinball_slopes(errors: Floats, weights: Floats, level: float) -> Floats:
    """How fast each row's loss falls as its prediction rises. An exact hit takes what best balances the others."""
    slopes, hits = level - (errors < 0), errors == 0
    if weight := weights[hits].sum():
        slopes[hits] = min(max(level - weights @ slopes / weight, level - 1), level)
    return np.asarray(slopes)


def poisson_deviances(actual: Floats, predicted: Floats | float) -> Floats:
    actual = np.maximum(actual, 0)
    predicted = np.maximum(predicted, LEAST_RATE * actual)
    logarithms = np.log(np.divide(actual, predicted, out=np.ones(actual.shape), where=actual > 0))
    return np.asarray(2 * np.maximum(actual * logarithms - (actual - predicted), 0))


def target_variances(dataset: Dataset) -> Floats:
    """Of each numeric target."""
    return np.asarray(np.average((dataset.y - average_outputs(dataset)) ** 2, axis=0, weights=dataset.weights))


def target_scales(dataset: Dataset) -> Floats:
    """Factors that give several numeric targets the same variance, so that units do not decide which one counts."""
    if dataset.schema.target.kind != "numbers" or dataset.y.shape[1] == 1:
        return np.ones(dataset.y.shape[1])
    variances = target_variances(dataset)
    return 1 / np.sqrt(np.where(variances > 0, variances, 1))


def count_groups(groups: Ints) -> int:
    return int(np.count_nonzero(np.bincount(groups)))


def standard_error(influence: Floats, groups: Ints | None) -> float:
    """The cluster-robust standard error of a total, from each row's centred contribution to it.

    A group counts as one observation. With fewer than two observations the result is infinite.
    """
    n_units = len(influence) if groups is None else count_groups(groups)
    if n_units < 2:
        return math.inf
    totals = influence if groups is None else np.asarray(np.bincount(groups, influence), np.float64)
    largest = np.abs(totals).max() or 1.0  # Keeps the squares from overflowing.
    return float(largest * standard_error_from_squares(((totals / largest) ** 2).sum(), n_units))


def standard_error_from_squares(squares: Floats, n_units: int, corrected: bool = True) -> Floats:
    """`standard_error` from the observations' summed squared contributions, with or without Bessel's correction."""
    return np.sqrt(squares * n_units / (n_units - 1) if corrected else squares)


def select_size(losses: Floats, tolerances: Floats | float) -> int:
    """The position of the first model whose loss is within its tolerance of the lowest. Smaller models come first.

    With standard errors as tolerances this is the one-standard-error rule: the losses (9, 5.4, 5) and 0.5 select 1.
    """
    return int(np.argmax(losses <= losses.min() + tolerances))

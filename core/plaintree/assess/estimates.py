"""Confidence intervals from influence functions (the delta method), which take one pass and no bootstrap."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from plaintree.arrays import Flags, Floats, Ints
from plaintree.model.assessment import Estimate
from plaintree.resampling.losses import pinball_slopes, standard_error, weighted_quantile
from plaintree.table.dataset import Dataset

ONE_SIDED_95, TWO_SIDED_95 = 1.645, 1.959964


@dataclass(frozen=True, eq=False)
class Statistic:
    value: float
    influence: Floats
    """Each row's influence on the value. These sum to 0, and their squares to the value's variance."""
    bounds: Literal["none", "positive", "share"] = "none"
    trials: float = 0.0
    """For a share, the effective sample size, which gives the interval when the share is 0 or 1."""

    def __sub__(self, other: "Statistic") -> "Statistic":
        """The paired difference of two values that were measured on the same rows."""
        return Statistic(self.value - other.value, self.influence - other.influence)

    def standard_error(self, groups: Ints | None) -> float:
        return standard_error(self.influence, groups)

    def estimate(self, groups: Ints | None) -> Estimate:
        value, error = self.value, self.standard_error(groups)
        if self.bounds == "share":
            value = min(max(value, 0.0), 1.0)
            variance = value * (1 - value)
            return wilson_interval(value, variance / error**2 if min(variance, error) > 1e-12 else self.trials)
        if not math.isfinite(error):
            return Estimate(value=value)
        if self.bounds == "positive" and value > 0:
            factor = math.exp(TWO_SIDED_95 * min(error / value, 10))
            return Estimate(value=value, low=value / factor, high=value * factor)
        return Estimate(value=value, low=value - TWO_SIDED_95 * error, high=value + TWO_SIDED_95 * error)


def wilson_interval(share: float, trials: float) -> Estimate:
    if trials <= 0:
        return Estimate(value=share)
    z2_per_trial = TWO_SIDED_95**2 / trials
    centre, half_width = share + z2_per_trial / 2, math.sqrt(z2_per_trial * share * (1 - share) + z2_per_trial**2 / 4)
    low, high = (centre - half_width) / (1 + z2_per_trial), (centre + half_width) / (1 + z2_per_trial)
    return Estimate(value=share, low=max(0.0, min(low, share)), high=min(1.0, max(high, share)))


def effective_rows(weights: Floats) -> float:
    """Kish's effective sample size."""
    return float(1 / ((weights / weights.sum()) ** 2).sum())


def weighted_mean(values: Floats, weights: Floats, bounds: Literal["none", "positive"] = "none") -> Statistic:
    shares = weights / weights.sum()
    mean = float((values * shares).sum())
    return Statistic(mean, shares * (values - mean), bounds)


def group_means(groups: Ints, values: Floats, weights: Floats, prior_rows: float = 0) -> Floats:
    """(groups, outputs), shrunk as if each had `prior_rows` more rows of 0. An empty group has 0."""
    totals = np.bincount(groups, weights) + prior_rows * weights.mean()
    sums = np.column_stack([np.bincount(groups, weights * column) for column in values.T])
    return np.asarray(sums / np.where(totals > 0, totals, 1)[:, None])


def weighted_share(hits: Flags | Floats, weights: Floats) -> Statistic:
    mean = weighted_mean(hits.astype(np.float64), weights)
    return Statistic(mean.value, mean.influence, "share", effective_rows(weights))


def quantile_estimate(values: Floats, weights: Floats, level: float, groups: Ints | None) -> Estimate:
    """With Woodruff's interval: the quantiles at the two ends of the interval for the share of rows below it."""
    value = weighted_quantile(values, weights, level)
    error = weighted_mean(pinball_slopes(values - value, weights, level), weights).standard_error(groups)
    if not math.isfinite(error):
        return Estimate(value=value)
    error = max(error, math.sqrt(level * (1 - level) / effective_rows(weights)))  # Ties hide some of the spread.
    low, high = (weighted_quantile(values, weights, level + side * TWO_SIDED_95 * error) for side in (-1, 1))
    return Estimate(value=value, low=low, high=high)


def observed_quantile(truth: Dataset, predicted: Floats) -> tuple[float, Estimate]:
    """The middle one of these predictions of a quantile, and what it should have been.

    If the predictions are all alike, the latter is the rows' own quantile.
    """
    assert truth.schema.target.level
    middle = weighted_quantile(predicted, truth.weights, 0.5)
    moved = truth.y[:, 0] - (predicted - middle)
    return middle, quantile_estimate(moved, truth.weights, truth.schema.target.level, truth.groups)


def skill_score(loss: Statistic, reference: Statistic) -> Statistic:
    """`1 - loss / reference`: 0 for a loss as large as the reference, and 1 for none."""
    ratio = loss.value / reference.value
    return Statistic(1 - ratio, (ratio * reference.influence - loss.influence) / reference.value)


def macro_average(statistics: list[Statistic]) -> Statistic:
    value = float(np.mean([statistic.value for statistic in statistics]))
    influence = np.asarray(sum(statistic.influence for statistic in statistics)) / len(statistics)
    return Statistic(value, influence, statistics[0].bounds, min(statistic.trials for statistic in statistics))

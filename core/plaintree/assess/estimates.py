"""Values with their sampling error, by the delta method: one pass over the rows, where a bootstrap takes hundreds."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from plaintree.arrays import Flags, Floats, Ints
from plaintree.model.assessment import Estimate
from plaintree.resampling.losses import standard_error

TWO_SIDED_95 = 1.959964


@dataclass(frozen=True, eq=False)
class Measured:
    value: float
    influence: Floats
    """Each row's pull on the value. The pulls add up to 0, and their squares to the value's variance."""
    bounds: Literal["none", "positive", "share"] = "none"
    trials: float = 0.0
    """For a share, the independent rows behind it, which set its interval where it is 0 or 1."""

    def __sub__(self, other: "Measured") -> "Measured":
        """The paired difference of two values that were measured on the same rows."""
        return Measured(self.value - other.value, self.influence - other.influence)

    def standard_error(self, groups: Ints | None) -> float:
        return standard_error(self.influence, groups)

    def estimate(self, groups: Ints | None) -> Estimate:
        value, error = self.value, self.standard_error(groups)
        if self.bounds == "share":
            value = min(max(value, 0.0), 1.0)
            variance = value * (1 - value)
            return wilson(value, variance / error**2 if min(variance, error) > 1e-12 else self.trials)
        if not math.isfinite(error):
            return Estimate(value=value)
        if self.bounds == "positive" and value > 0:
            factor = math.exp(TWO_SIDED_95 * min(error / value, 10))
            return Estimate(value=value, low=value / factor, high=value * factor)
        return Estimate(value=value, low=value - TWO_SIDED_95 * error, high=value + TWO_SIDED_95 * error)


def wilson(share: float, trials: float) -> Estimate:
    if trials <= 0:
        return Estimate(value=share)
    added = TWO_SIDED_95**2 / trials
    centre, half = share + added / 2, math.sqrt(added * share * (1 - share) + added**2 / 4)
    low, high = (centre - half) / (1 + added), (centre + half) / (1 + added)
    return Estimate(value=share, low=max(0.0, min(low, share)), high=min(1.0, max(high, share)))


def effective_rows(weights: Floats) -> float:
    return float(1 / ((weights / weights.sum()) ** 2).sum())


def mean_of(values: Floats, weights: Floats, bounds: Literal["none", "positive"] = "none") -> Measured:
    shares = weights / weights.sum()
    mean = float((values * shares).sum())
    return Measured(mean, shares * (values - mean), bounds)


def share_of(hits: Flags | Floats, weights: Floats) -> Measured:
    mean = mean_of(hits.astype(np.float64), weights)
    return Measured(mean.value, mean.influence, "share", effective_rows(weights))


def saving(loss: Measured, reference: Measured) -> Measured:
    """1 minus the one over the other."""
    ratio = loss.value / reference.value
    return Measured(1 - ratio, (ratio * reference.influence - loss.influence) / reference.value)


def average(parts: list[Measured]) -> Measured:
    value, influence = np.mean([part.value for part in parts]), sum(part.influence for part in parts)
    return Measured(float(value), np.asarray(influence) / len(parts), parts[0].bounds, min(of.trials for of in parts))

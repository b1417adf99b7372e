"""Convert contributions to the scores into contributions to a number or a class's probability, which add up to it."""

import numpy as np

from plaintree.arrays import Floats
from plaintree.compiled import inner, int64
from plaintree.model.links import NORMALIZE, SOFTMAX, link_in_place

_POINTS, _POINT_WEIGHTS = np.polynomial.legendre.leggauss(32)
_MIN_MARGIN = 0.01
"""Dividing by less would magnify rounding errors."""


@inner
def through_normalizing(baseline: Floats, by_class: Floats, chosen: int, scratch: Floats, shares: Floats) -> float:
    """Fill in `shares` (features) from `by_class` (features, classes), and return the baseline probability.

    What a feature adds to the sum of all scores is taken from every class, in proportion to its baseline.
    `scratch` is (3, classes).
    """
    start, end, total = scratch[0], scratch[1], 0.0
    for k in range(len(baseline)):
        start[k], end[k] = baseline[k], baseline[k] + _sum(by_class[:, k])
        total += end[k]
    link_in_place(int64(NORMALIZE), start)
    link_in_place(int64(NORMALIZE), end)
    for feature in range(len(shares)):
        net = by_class[feature, chosen] - start[chosen] * _sum(by_class[feature])
        shares[feature] = net / total if total > 1e-300 else 0.0
    return float(end[chosen] - _sum(shares))


@inner
def through_softmax(baseline: Floats, by_class: Floats, chosen: int, scratch: Floats, shares: Floats) -> float:
    """The same for the softmax, by integrated gradients (Aumann-Shapley values), with Gauss-Legendre quadrature."""
    probabilities, change, slopes = scratch[0], scratch[1], scratch[2]
    for k in range(len(baseline)):
        change[k], slopes[k] = _sum(by_class[:, k]), 0.0
    start = _probability_at(0.0, baseline, change, chosen, probabilities)
    end = _probability_at(1.0, baseline, change, chosen, probabilities)
    margin = change[chosen] - change[1 - chosen] if len(baseline) == 2 else 0.0
    if abs(margin) > _MIN_MARGIN:  # For two classes the integral has a closed form.
        slopes[chosen], slopes[1 - chosen] = (end - start) / margin, (start - end) / margin
    else:
        for point in range(len(_POINTS)):
            weight = (
                _probability_at(_POINTS[point] / 2 + 0.5, baseline, change, chosen, probabilities)
                * _POINT_WEIGHTS[point]
            )
            for k in range(len(baseline)):
                slopes[k] += weight / 2 * ((k == chosen) - probabilities[k])
    size = 0.0
    for feature in range(len(shares)):
        shares[feature] = 0.0
        for k in range(len(baseline)):
            shares[feature] += by_class[feature, k] * slopes[k]
        size += _size(shares[feature], by_class[feature])
    # What the quadrature missed goes to the features in proportion, so that the sum is exact.
    remainder = end - start - _sum(shares)
    for feature in range(len(shares) * (size > 0)):
        shares[feature] += remainder * (_size(shares[feature], by_class[feature]) / size)
    return start


@inner
def through_range(baseline: float, by_output: Floats, k: int, is_log: bool, bounds: Floats, shares: Floats) -> float:
    """The same for a number that is held within bounds, and whose score may be its logarithm.

    Every contribution is scaled by the mean slope between the baseline and the answer.
    """
    change = _sum(by_output[:, k])
    unheld = np.exp(baseline) if is_log else baseline
    start = min(max(unheld, bounds[k, 0]), bounds[k, 1])
    end = np.exp(baseline + change) if is_log else baseline + change
    held = min(max(end, bounds[k, 0]), bounds[k, 1])
    if start != unheld or held != end:
        slope = (held - start) / change if change else 0.0
    else:
        slope = 1.0 if not is_log else start * np.expm1(change) / change if change else start
    for feature in range(len(shares)):
        shares[feature] = slope * by_output[feature, k]
    return float(start)


@inner
def _probability_at(fraction: float, baseline: Floats, change: Floats, chosen: int, probabilities: Floats) -> float:
    for k in range(len(baseline)):
        probabilities[k] = baseline[k] + fraction * change[k]
    link_in_place(int64(SOFTMAX), probabilities)
    return float(probabilities[chosen])


@inner
def _size(share: float, by_class: Floats) -> float:
    """Never 0 for a feature that moved a score, though its share may have underflowed."""
    moved = False
    for value in by_class:
        moved |= value != 0
    return abs(share) + 1e-300 * moved


@inner
def _sum(values: Floats) -> float:
    total = 0.0
    for value in values:
        total += value
    return total

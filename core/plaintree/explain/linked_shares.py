"""Turning contributions to the scores into contributions to one probability, which still add up to it."""

import numpy as np

from plaintree.arrays import Floats
from plaintree.compiled import inner, int64
from plaintree.model.links import NORMALIZE, SOFTMAX, link_in_place

_POINTS, _POINT_WEIGHTS = np.polynomial.legendre.leggauss(32)
_LEAST_LEAD = 0.01
"""Dividing by less would magnify rounding errors."""


@inner
def through_normalizing(baseline: Floats, parts: Floats, chosen: int, room: Floats, shares: Floats) -> float:
    """Fill in `shares` from `parts` (features, classes), and return the probability that they start from.

    What a feature adds to the total is taken from every class, in proportion to its baseline.
    """
    start, end, total = room[0], room[1], 0.0
    for k in range(len(baseline)):
        start[k], end[k] = baseline[k], baseline[k] + _sum(parts[:, k])
        total += end[k]
    link_in_place(int64(NORMALIZE), start)
    link_in_place(int64(NORMALIZE), end)
    for feature in range(len(shares)):
        own = parts[feature, chosen] - start[chosen] * _sum(parts[feature])
        shares[feature] = own / total if total > 1e-300 else 0.0
    return float(end[chosen] - _sum(shares))


@inner
def through_softmax(baseline: Floats, parts: Floats, chosen: int, room: Floats, shares: Floats) -> float:
    """The same, by integrating along the line from the baseline to the prediction (Aumann-Shapley)."""
    along, change, slopes = room[0], room[1], room[2]
    for k in range(len(baseline)):
        change[k], slopes[k] = _sum(parts[:, k]), 0.0
    start = _probability_at(0.0, baseline, change, chosen, along)
    end = _probability_at(1.0, baseline, change, chosen, along)
    lead = change[chosen] - change[1 - chosen] if len(baseline) == 2 else 0.0
    if abs(lead) > _LEAST_LEAD:  # For two classes the integral has a closed form.
        slopes[chosen], slopes[1 - chosen] = (end - start) / lead, (start - end) / lead
    else:
        for point in range(len(_POINTS)):
            weight = _probability_at(_POINTS[point] / 2 + 0.5, baseline, change, chosen, along) * _POINT_WEIGHTS[point]
            for k in range(len(baseline)):
                slopes[k] += weight / 2 * ((k == chosen) - along[k])
    size = 0.0
    for feature in range(len(shares)):
        shares[feature] = 0.0
        for k in range(len(baseline)):
            shares[feature] += parts[feature, k] * slopes[k]
        size += _size(shares[feature], parts[feature])
    # What the quadrature missed goes to the features in proportion, so that the sum is exact.
    missed = end - start - _sum(shares)
    for feature in range(len(shares) * (size > 0)):
        shares[feature] += missed * (_size(shares[feature], parts[feature]) / size)
    return start


@inner
def _probability_at(way: float, baseline: Floats, change: Floats, chosen: int, probabilities: Floats) -> float:
    for k in range(len(baseline)):
        probabilities[k] = baseline[k] + way * change[k]
    link_in_place(int64(SOFTMAX), probabilities)
    return float(probabilities[chosen])


@inner
def _size(share: float, part: Floats) -> float:
    """Never 0 for a feature that moved a score, though its share may have underflowed."""
    moved = False
    for value in part:
        moved |= value != 0
    return abs(share) + 1e-300 * moved


@inner
def _sum(values: Floats) -> float:
    total = 0.0
    for value in values:
        total += value
    return total

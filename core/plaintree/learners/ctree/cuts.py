"""Where to cut the feature that the tests chose. All the rows given have a value for it."""

import numpy as np

from plaintree.arrays import Flags, Floats, Ints
from plaintree.compiled import kernel

TIE = 1e-12
"""Statistics closer than this share are equal, so that rounding never decides a cut."""


def cut_in_order(values: Floats, outputs: Floats, weights: Floats, least: float) -> float | None:
    """The largest value of the lower side, unless no cut leaves `least` weight on each."""
    order = values.argsort()
    position, _ = _best_cut(values, order, _standardised(outputs, weights), weights, least)
    return None if position < 0 else float(values[order[position]])


def cut_labels(codes: Ints, n_labels: int, outputs: Floats, weights: Floats, least: float) -> Flags | None:
    """Which labels take the second branch.

    Like party, this does not try every grouping: each output orders the labels by their standardised statistic, and
    those orders are cut, never between two equal labels. A label that the node lacks stands in each at zero.
    """
    totals = np.asarray(np.bincount(codes, weights, n_labels), np.float64)
    scores = _standardised(outputs, weights)
    sums = np.column_stack([np.bincount(codes, column, n_labels) for column in scores.T]).astype(np.float64)
    spreads = np.sqrt(totals * (totals.sum() - totals))
    best, second = 0.0, None
    for column in sums.T:
        places = np.divide(column, spreads, out=np.zeros(n_labels), where=spreads > 0).round(12)
        order = places.argsort(kind="stable")
        position, statistic = _best_cut(places, order, sums, totals, least)
        if statistic > best * (1 + TIE):
            best, second = statistic, places <= places[order[position]]
    return second


@kernel
def _standardised(outputs: Floats, weights: Floats) -> Floats:
    """Each row's weight times its standard score in each output."""
    scores = np.empty(outputs.shape)
    for k in range(outputs.shape[1]):
        total, excess, squares = 0.0, 0.0, 0.0
        for i in range(len(weights)):
            total += weights[i]
            excess += weights[i] * (outputs[i, k] - outputs[0, k])
        for i in range(len(weights)):
            deviation = outputs[i, k] - outputs[0, k] - excess / total
            scores[i, k] = weights[i] * deviation
            squares += scores[i, k] * deviation
        factor = np.sqrt(total / squares) if squares else 0.0
        for i in range(len(weights)):
            scores[i, k] *= factor
    return scores


@kernel
def _best_cut(values: Floats, order: Ints, scores: Floats, weights: Floats, least: float) -> tuple[int, float]:
    """As in party, a cut is judged by its largest two-sample statistic in any one output, not by the quadratic form."""
    total, lower, sums = 0.0, 0.0, np.zeros(scores.shape[1])
    for weight in weights:
        total += weight
    position, best = -1, 0.0
    for i in range(len(order) - 1):
        row, largest = order[i], 0.0
        lower += weights[row]
        for k in range(len(sums)):
            sums[k] += scores[row, k]
            largest = max(largest, sums[k] * sums[k])
        if min(lower, total - lower) >= least and values[row] < values[order[i + 1]]:
            statistic = largest / (lower * (total - lower))
            if statistic > best * (1 + TIE) + TIE * TIE:
                position, best = i, statistic
    return position, best

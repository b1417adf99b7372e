"""Finding the best cut of the feature that the tests chose, and partitioning the node's rows by it."""

import numpy as np

from plaintree.arrays import Flags, Floats, Ints
from plaintree.compiled import kernel

TIE = 1e-12
"""Statistics closer than this share are equal, so that rounding never decides a cut."""


def best_ordered_cut(values: Floats, outputs: Floats, weights: Floats, min_weight: float) -> float | None:
    """The largest value of the lower side, unless no cut leaves `min_weight` on each."""
    order = values.argsort()
    position, _ = _scan_cuts(values, order, _standardised(outputs, weights), weights, min_weight)
    return None if position < 0 else float(values[order[position]])


def best_label_grouping(
    codes: Ints, n_labels: int, outputs: Floats, weights: Floats, min_weight: float
) -> Flags | None:
    """Which labels take the second branch.

    Like party, this does not try every grouping: each output orders the labels by their standardised statistic, and
    those orders are cut, never between two equal labels. A label that the node lacks scores zero.
    """
    totals = np.asarray(np.bincount(codes, weights, n_labels), np.float64)
    scores = _standardised(outputs, weights)
    sums = np.column_stack([np.bincount(codes, column, n_labels) for column in scores.T]).astype(np.float64)
    spreads = np.sqrt(totals * (totals.sum() - totals))
    best, second = 0.0, None
    for column in sums.T:
        label_scores = np.divide(column, spreads, out=np.zeros(n_labels), where=spreads > 0).round(12)
        order = label_scores.argsort(kind="stable")
        position, statistic = _scan_cuts(label_scores, order, sums, totals, min_weight)
        if statistic > best * (1 + TIE):
            best, second = statistic, label_scores <= label_scores[order[position]]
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
def _scan_cuts(values: Floats, order: Ints, scores: Floats, weights: Floats, min_weight: float) -> tuple[int, float]:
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
        if min(lower, total - lower) >= min_weight and values[row] < values[order[i + 1]]:
            statistic = largest / (lower * (total - lower))
            if statistic > best * (1 + TIE) + TIE * TIE:
                position, best = i, statistic
    return position, best


@kernel
def gather_known(column: Floats, rows: Ints, outputs: Floats, weights: Floats) -> tuple[Floats, Floats, Floats, float]:
    """The values, outputs and weights of the rows that have a value in the column, and their total weight."""
    values, known_weights = np.empty(len(rows)), np.empty(len(rows))
    known_outputs = np.empty((len(rows), outputs.shape[1]))
    count, total = 0, 0.0
    for row in rows:
        if not np.isnan(column[row]):
            values[count], known_weights[count] = column[row], weights[row]
            for k in range(outputs.shape[1]):
                known_outputs[count, k] = outputs[row, k]
            count, total = count + 1, total + weights[row]
    return values[:count], known_outputs[:count], known_weights[:count], total


@kernel
def partition_rows(column: Floats, rows: Ints, second: Flags, weights: Floats) -> tuple[Ints, Ints, int]:
    """Each child's rows, and the branch of missing values. `second` and `weights` cover the known rows only.

    Party has no surrogates by default: rows without the value follow the heavier child.
    """
    total, second_weight = 0.0, 0.0
    for i in range(len(weights)):
        total, second_weight = total + weights[i], second_weight + weights[i] * second[i]
    missing, complete = 2 * second_weight >= total, len(second) == len(rows)
    firsts, seconds = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64)
    n_first, n_second, n_known = 0, 0, 0
    for row in rows:
        side = missing
        if complete or not np.isnan(column[row]):
            side, n_known = second[n_known], n_known + 1
        firsts[n_first] = seconds[n_second] = row
        n_first, n_second = n_first + 1 - side, n_second + side
    return firsts[:n_first].copy(), seconds[:n_second].copy(), int(missing)


@kernel
def node_mean(rows: Ints, outputs: Floats, weights: Floats, shift: bool) -> tuple[Floats, float]:
    """The mean outputs and the total weight. Shifting by the first row makes a constant's mean exact."""
    means, total = np.empty(outputs.shape[1]), 0.0
    for k in range(len(means)):
        origin, excess, total = outputs[rows[0], k] if shift else 0.0, 0.0, 0.0
        for row in rows:
            total, excess = total + weights[row], excess + weights[row] * (outputs[row, k] - origin)
        means[k] = origin + excess / total
    return means, total

"""Gathering, parting and averaging a node's rows. In NumPy each would take several passes."""

import numpy as np

from plaintree.arrays import Flags, Floats, Ints
from plaintree.compiled import kernel


@kernel
def with_a_value(column: Floats, rows: Ints, outputs: Floats, weights: Floats) -> tuple[Floats, Floats, Floats, float]:
    """The values, outputs and weights of the rows that have a value in the column, and their total weight."""
    values, own_outputs, own_weights = np.empty(len(rows)), np.empty((len(rows), outputs.shape[1])), np.empty(len(rows))
    count, total = 0, 0.0
    for row in rows:
        if not np.isnan(column[row]):
            values[count], own_weights[count] = column[row], weights[row]
            for k in range(outputs.shape[1]):
                own_outputs[count, k] = outputs[row, k]
            count, total = count + 1, total + weights[row]
    return values[:count], own_outputs[:count], own_weights[:count], total


@kernel
def parted(column: Floats, rows: Ints, second: Flags, weights: Floats) -> tuple[Ints, Ints, int]:
    """Each child's rows, and the branch of missing values. `second` and `weights` follow the rows with a value.

    Party has no surrogates by default: rows without the value follow the heavier child.
    """
    total, of_second = 0.0, 0.0
    for i in range(len(weights)):
        total, of_second = total + weights[i], of_second + weights[i] * second[i]
    missing, complete = 2 * of_second >= total, len(second) == len(rows)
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
def average(rows: Ints, outputs: Floats, weights: Floats, from_first: bool) -> tuple[Floats, float]:
    """With the total weight. Measured from the first of them, equal numbers have exactly their mean."""
    means, total = np.empty(outputs.shape[1]), 0.0
    for k in range(len(means)):
        origin, excess, total = outputs[rows[0], k] if from_first else 0.0, 0.0, 0.0
        for row in rows:
            total, excess = total + weights[row], excess + weights[row] * (outputs[row, k] - origin)
        means[k] = origin + excess / total
    return means, total

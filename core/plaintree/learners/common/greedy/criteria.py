"""Impurity criteria, computed from the sufficient statistics of a set of rows.

Each is `impurity = constant - purity`. The constant is a sum over rows and so cancels: a split's gain is the children's
purity less the parent's. For Gini and class weights (3, 1), the purity is (3² + 1²) / 4 and the impurity 4 - 2.5.
"""

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.compiled import inlined, inner, int64, kernel
from plaintree.learners.common.columns import ROW_MASK
from plaintree.learners.common.greedy.state import ENTROPY, MISCLASSIFICATION, SQUARED_ERROR, Scratch, TrainingData

COUNT, WEIGHT, SUMS = range(3)


@inlined
def clear(stats: Floats) -> None:
    for k in range(len(stats)):
        stats[k] = 0.0


@inlined
def add_stats(stats: Floats, other: Floats, sign: float) -> None:
    for k in range(len(stats)):
        stats[k] += sign * other[k]


@inlined
def add_row(stats: Floats, data: TrainingData, centre: Floats, row: int) -> None:
    weight = data.weights[row]
    stats[COUNT] += 1
    stats[WEIGHT] += weight
    if data.criterion == SQUARED_ERROR:
        for k in range(data.n_sums):
            stats[SUMS + k] += weight * (data.y[row, k] - centre[k]) * data.scales[k]
    else:
        stats[SUMS + int64(data.y[row, 0])] += weight


@inlined
def purity_term(criterion: int, total: float) -> float:
    """One class's or target's term. `purity` takes their sum or, for misclassification, the largest class weight."""
    if criterion == ENTROPY:
        return total * np.log(total) if total > 0 else 0.0
    return total * total


@inlined
def purity(criterion: int, terms: float, weight: float) -> float:
    if criterion == MISCLASSIFICATION:
        return terms
    return terms - purity_term(criterion, weight) if criterion == ENTROPY else terms / weight


@inlined
def _add_term(criterion: int, terms: float, total: float) -> float:
    return max(terms, total) if criterion == MISCLASSIFICATION else terms + purity_term(criterion, total)


@inner
def node_purity(criterion: int, stats: Floats) -> float:
    terms = 0.0
    for k in range(SUMS, len(stats)):
        terms = _add_term(criterion, terms, stats[k])
    return purity(criterion, terms, stats[WEIGHT])


@inner
def split_purity(criterion: int, left: Floats, parent: Floats, min_leaf: int) -> float:
    """The purity of `left` plus that of the rest of `parent`; minus infinity if a side is too small."""
    rest = parent[WEIGHT] - left[WEIGHT]
    if min(left[COUNT], parent[COUNT] - left[COUNT]) < min_leaf or min(left[WEIGHT], rest) <= 1e-14 * parent[WEIGHT]:
        return -np.inf
    left_terms = right_terms = 0.0
    for k in range(SUMS, len(parent)):
        left_terms = _add_term(criterion, left_terms, left[k])
        right_terms = _add_term(criterion, right_terms, parent[k] - left[k])
    return purity(criterion, left_terms, left[WEIGHT]) + purity(criterion, right_terms, rest)


@kernel
def node_impurity(data: TrainingData, scratch: Scratch, rows: Ints) -> float:
    """The impurity of these rows, exactly 0 if they are pure. Also fills `scratch.node_stats` and `scratch.centre`."""
    stats, impurity = scratch.node_stats, 0.0
    clear(stats)
    if data.criterion == SQUARED_ERROR:
        for k in range(data.n_sums):
            origin, total, weight = data.y[rows[0] & ROW_MASK, k], 0.0, 0.0
            for entry in rows:
                total += data.weights[entry & ROW_MASK] * (data.y[entry & ROW_MASK, k] - origin)
                weight += data.weights[entry & ROW_MASK]
            scratch.centre[k] = centre = origin + total / weight
            for entry in rows:
                deviation = (data.y[entry & ROW_MASK, k] - centre) * data.scales[k]
                impurity += data.weights[entry & ROW_MASK] * deviation * deviation
            stats[COUNT], stats[WEIGHT] = len(rows), weight
        return impurity
    for entry in rows:
        add_row(stats, data, scratch.centre, entry & ROW_MASK)
    if stats[SUMS + int64(data.y[rows[0] & ROW_MASK, 0])] == stats[WEIGHT]:
        return 0.0
    constant: float = 0.0 if data.criterion == ENTROPY else stats[WEIGHT]
    return constant - node_purity(data.criterion, stats)

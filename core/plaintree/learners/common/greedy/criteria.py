"""Impurity and gain."""

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.compiled import inlined, inner, int64, kernel
from plaintree.learners.common.columns import ROW_MASK
from plaintree.learners.common.greedy.state import (
    ENTROPY,
    MISCLASSIFICATION,
    SQUARED_ERROR,
    Problem,
    Scratch,
)

COUNT, WEIGHT, SUMS = range(3)


@inlined
def clear(tally: Floats) -> None:
    for k in range(len(tally)):
        tally[k] = 0.0


@inlined
def add_tally(tally: Floats, other: Floats, sign: float) -> None:
    for k in range(len(tally)):
        tally[k] += sign * other[k]


@inlined
def add_row(tally: Floats, problem: Problem, centre: Floats, row: int) -> None:
    weight = problem.weights[row]
    tally[COUNT] += 1
    tally[WEIGHT] += weight
    if problem.criterion == SQUARED_ERROR:
        for k in range(problem.width):
            tally[SUMS + k] += weight * (problem.y[row, k] - centre[k]) * problem.scales[k]
    else:
        tally[SUMS + int64(problem.y[row, 0])] += weight


@inlined
def share_of(criterion: int, total: float) -> float:
    """One sum's part in what `purity` is given, for the criteria that add their parts."""
    if criterion == ENTROPY:
        return total * np.log(total) if total > 0 else 0.0
    return total * total


@inlined
def purity(criterion: int, parts: float, weight: float) -> float:
    if criterion == MISCLASSIFICATION:
        return parts
    return parts - share_of(criterion, weight) if criterion == ENTROPY else parts / weight


@inlined
def _join(criterion: int, parts: float, total: float) -> float:
    return max(parts, total) if criterion == MISCLASSIFICATION else parts + share_of(criterion, total)


@inner
def tally_purity(criterion: int, tally: Floats) -> float:
    parts = 0.0
    for k in range(SUMS, len(tally)):
        parts = _join(criterion, parts, tally[k])
    return purity(criterion, parts, tally[WEIGHT])


@inner
def split_purity(criterion: int, first: Floats, whole: Floats, min_leaf: int) -> float:
    """The purity of `first` plus that of the rest of `whole`; minus infinity if a side is too small."""
    rest = whole[WEIGHT] - first[WEIGHT]
    if min(first[COUNT], whole[COUNT] - first[COUNT]) < min_leaf or min(first[WEIGHT], rest) <= 1e-14 * whole[WEIGHT]:
        return -np.inf
    first_parts = second_parts = 0.0
    for k in range(SUMS, len(whole)):
        first_parts = _join(criterion, first_parts, first[k])
        second_parts = _join(criterion, second_parts, whole[k] - first[k])
    return purity(criterion, first_parts, first[WEIGHT]) + purity(criterion, second_parts, rest)


@kernel
def measure_node(problem: Problem, scratch: Scratch, rows: Ints) -> float:
    """Fill in `scratch.node` and `scratch.centre`, and return the impurity, which is exactly 0 for a pure node."""
    tally, impurity = scratch.node, 0.0
    clear(tally)
    if problem.criterion == SQUARED_ERROR:
        for k in range(problem.width):
            origin, total, weight = problem.y[rows[0] & ROW_MASK, k], 0.0, 0.0
            for entry in rows:
                total += problem.weights[entry & ROW_MASK] * (problem.y[entry & ROW_MASK, k] - origin)
                weight += problem.weights[entry & ROW_MASK]
            scratch.centre[k] = centre = origin + total / weight
            for entry in rows:
                deviation = (problem.y[entry & ROW_MASK, k] - centre) * problem.scales[k]
                impurity += problem.weights[entry & ROW_MASK] * deviation * deviation
            tally[COUNT], tally[WEIGHT] = len(rows), weight
        return impurity
    for entry in rows:
        add_row(tally, problem, scratch.centre, entry & ROW_MASK)
    if tally[SUMS + int64(problem.y[rows[0] & ROW_MASK, 0])] == tally[WEIGHT]:
        return 0.0
    constant: float = 0.0 if problem.criterion == ENTROPY else tally[WEIGHT]
    return constant - tally_purity(problem.criterion, tally)

"""Impurity and gain."""

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.compiled import inlined, inner, int64, kernel
from plaintree.learners.common.columns import ROW_MASK
from plaintree.learners.common.greedy.state import (
    ENTROPY,
    MISCLASSIFICATION,
    SQUARED_ERROR,
    Scratch,
    TrainingData,
)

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
    """One sum's part in what `purity` is given, for the criteria that add their parts."""
    if criterion == ENTROPY:
        return total * np.log(total) if total > 0 else 0.0
    return total * total


@inlined
def purity(criterion: int, parts: float, weight: float) -> float:
    if criterion == MISCLASSIFICATION:
        return parts
    return parts - purity_term(criterion, weight) if criterion == ENTROPY else parts / weight


@inlined
def _join(criterion: int, parts: float, total: float) -> float:
    return max(parts, total) if criterion == MISCLASSIFICATION else parts + purity_term(criterion, total)


@inner
def node_purity(criterion: int, stats: Floats) -> float:
    parts = 0.0
    for k in range(SUMS, len(stats)):
        parts = _join(criterion, parts, stats[k])
    return purity(criterion, parts, stats[WEIGHT])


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

"""Testing whether the target is independent of each feature, on the rows of a node.

The statistic is the quadratic form of T = Σ w g(x) h(y)', where g is a feature's value or its label indicators and h
the targets or the class indicators. Under permutation, the covariance of T is (Σ w hh') ⊗ (Σ w gg') / (n − 1), with g
and h centred. Each factor can therefore be inverted alone.
"""

from typing import NamedTuple

import numpy as np

from plaintree.arrays import Flags, Floats, Ints
from plaintree.compiled import allocating, inlined, inner, int64, kernel

COLLINEAR = 1e-10
"""A target adds nothing if the earlier ones leave less than this share of its variance."""
SAFE_SQUARES = 1e100
"""A sum of squares beyond this, or below its inverse, may have overflowed or underflowed, so it is rescaled."""


class Columns(NamedTuple):
    values: Floats
    """(features, all rows)."""
    n_labels: Ints
    has_gaps: Flags


class _Response(NamedTuple):
    total: float
    mean: Floats
    cholesky: Floats
    """For numbers, the Cholesky factor of Σ w hh', with zeros for collinear targets. Classes need none."""
    rank: int


@kernel
def chi_squares(
    columns: Columns, features: Ints, rows: Ints, bounds: Ints, y: Floats, weights: Floats, n_classes: int
) -> tuple[Floats, Floats, Floats]:
    """For (nodes, tested) features: the statistic, its degrees of freedom, and the weight of the rows with a value.

    `y` and `weights` are aligned with `rows`, which `bounds` divides among the nodes.
    """
    statistics, dofs, totals = np.zeros(features.shape), np.ones(features.shape), np.empty(features.shape)
    spans = [(bounds[node], bounds[node + 1]) for node in range(len(features))]
    responses = [_response(y[start:end], weights[start:end], n_classes) for start, end in spans]
    for index in range(features.shape[1]):  # Outermost, so that a column stays in the cache for all the nodes.
        for node, (start, end) in enumerate(spans):
            feature, response = features[node, index], responses[node]
            column, n_labels = columns.values[feature], columns.n_labels[feature]
            node_rows, known = rows[start:end], weights[start:end]
            if columns.has_gaps[feature]:  # A row that is missing the value gets weight 0.
                known = known.copy()
                for i in range(len(node_rows)):
                    known[i] = 0.0 if np.isnan(column[node_rows[i]]) else known[i]
                response = _response(y[start:end], known, n_classes)
            totals[node, index] = response.total
            if response.rank and response.total > 1:
                if n_labels:
                    form, rank = _label_form(column, node_rows, n_labels, y[start:end], known, response)
                else:
                    form, rank = _numeric_form(column, node_rows, y[start:end], known, response)
                if rank:
                    statistics[node, index], dofs[node, index] = (response.total - 1) * form, rank * response.rank
    return statistics, dofs, totals


@allocating
def _response(y: Floats, weights: Floats, n_classes: int) -> _Response:
    width = 0 if n_classes else y.shape[1]
    total, mean, cholesky, rank = 0.0, np.zeros(n_classes + width), np.zeros((width, width)), 0
    origin = 0  # Shifting by one value makes a constant's mean exact.
    while origin < len(y) - 1 and not weights[origin]:
        origin += 1
    for i in range(len(y)):
        total += weights[i]
        if n_classes:
            mean[int64(y[i, 0])] += weights[i]
        for k in range(width):
            mean[k] += weights[i] * (y[i, k] - y[origin, k])
    for k in range(len(mean)):
        rank += mean[k] > 0
        mean[k] = mean[k] / total + (y[origin, k] if width else 0.0)
    if n_classes:
        return _Response(total, mean, cholesky, max(rank - 1, 0))
    for i in range(len(y)):
        for k in range(width):
            for j in range(k + 1):
                cholesky[k, j] += weights[i] * (y[i, k] - mean[k]) * (y[i, j] - mean[j])
    return _Response(total, mean, cholesky, _cholesky(cholesky))


@inner
def _cholesky(matrix: Floats) -> int:
    """Replace the lower triangle by its Cholesky factor, and return the rank."""
    rank = 0
    for k in range(len(matrix)):
        for j in range(k + 1):
            rest = matrix[k, j]
            for earlier in range(j):
                rest -= matrix[k, earlier] * matrix[j, earlier]
            if j < k:
                matrix[k, j] = rest / matrix[j, j] if matrix[j, j] else 0.0
            else:
                matrix[k, k] = np.sqrt(rest) if rest > COLLINEAR * matrix[k, k] else 0.0
        rank += matrix[k, k] > 0
    return rank


@inlined
def _add_row(sums: Floats, y: Floats, row: int, factor: float, response: _Response) -> None:
    if len(response.cholesky):
        for k in range(len(sums)):
            sums[k] += factor * (y[row, k] - response.mean[k])
    else:
        sums[np.uint32(int64(y[row, 0]))] += factor


@inner
def _whitened_square(sums: Floats, factors: float, response: _Response) -> float:
    """s' (Σ w hh')⁻ s, for sums that `_add_row` made with a total factor of `factors`. Overwrites `sums`."""
    square = 0.0
    for k in range(len(sums)):
        if len(response.cholesky):
            for j in range(k):
                sums[k] -= response.cholesky[k, j] * sums[j]
            sums[k] = sums[k] / response.cholesky[k, k] if response.cholesky[k, k] else 0.0
            square += sums[k] * sums[k]
        elif response.mean[k]:
            excess = sums[k] - factors * response.mean[k]
            square += excess * excess / (response.mean[k] * response.total)
    return square


@allocating
def _numeric_form(column: Floats, rows: Ints, y: Floats, weights: Floats, response: _Response) -> tuple[float, int]:
    first, sums = 0, np.zeros(len(response.mean))
    while not weights[first]:
        first += 1
    origin = column[rows[first]] / 2  # Halves, whose differences cannot overflow.
    total, squares = _add_rows(sums, column, rows, origin, 1.0, y, weights, response)
    if not 1 / SAFE_SQUARES < squares < SAFE_SQUARES:
        farthest = 0.0
        for i in range(len(rows)):
            farthest = max(farthest, abs(column[rows[i]] / 2 - origin) if weights[i] else 0.0)
        if 1 / farthest == np.inf:
            return 0.0, 0
        sums = np.zeros(len(sums))
        total, squares = _add_rows(sums, column, rows, origin, 1 / farthest, y, weights, response)
    spread = squares - total * total / response.total
    return (_whitened_square(sums, total, response) / spread, 1) if spread > COLLINEAR * squares else (0.0, 0)


@inner
def _add_rows(
    sums: Floats,
    column: Floats,
    rows: Ints,
    origin: float,
    scale: float,
    y: Floats,
    weights: Floats,
    response: _Response,
) -> tuple[float, float]:
    """Add each row to `sums` with the factor weight × value. Return the weighted sums of values and of squares."""
    total, squares, single_sum = 0.0, 0.0, 0.0
    one_number, mean = len(response.cholesky) == 1, response.mean[0]  # Its sum can stay in a register.
    for i in range(len(rows)):
        value = (column[np.uint64(rows[i])] / 2 - origin) * scale if weights[i] else 0.0
        factor = weights[i] * value
        total, squares = total + factor, squares + factor * value
        if one_number:
            single_sum += factor * (y[i, 0] - mean)
        else:
            _add_row(sums, y, i, factor, response)
    sums[0] += single_sum
    return total, squares


@allocating
def _label_form(
    column: Floats, rows: Ints, n_labels: int, y: Floats, weights: Floats, response: _Response
) -> tuple[float, int]:
    totals, sums = np.zeros(n_labels), np.zeros((n_labels, len(response.mean)))
    for i in range(len(rows)):
        if weights[i]:
            label = int64(column[rows[i]])
            totals[label] += weights[i]
            _add_row(sums[label], y, i, weights[i], response)
    form, rank = 0.0, -1
    for label in range(n_labels):
        if totals[label]:
            form += _whitened_square(sums[label], totals[label], response) / totals[label]
            rank += 1
    return form, rank

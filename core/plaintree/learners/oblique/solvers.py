"""The small linear models that give a node its direction. Matrices hold one variable in each row."""

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.compiled import inlined, inner, int64, kernel
from plaintree.learners.common.columns import ROW_MASK

HINGE, LOGISTIC = range(2)

WIDEST, NARROWEST = 2.5, 1e-7
"""The range of margins over which the hinge's corner is rounded. The first step, from 0, is then least squares."""
NEWTON_STEPS = 60
INTERCEPT_DAMPING = 1e-3
"""Keeps a step finite when no row lies on the corner. It is not in the gradient, so the optimum does not move."""


FEW = 48
STEPS = 2.0**31 - 2


@inner
def dot(one: Floats, other: Floats) -> float:
    """Four running sums do not wait for each other, and unlike BLAS round alike on every processor."""
    a = b = c = d = 0.0
    for block in range(len(one) // 4):
        i = np.uint64(4 * block)
        a += one[i] * other[i]
        b += one[i + np.uint64(1)] * other[i + np.uint64(1)]
        c += one[i + np.uint64(2)] * other[i + np.uint64(2)]
        d += one[i + np.uint64(3)] * other[i + np.uint64(3)]
    for last in range(len(one) // 4 * 4, len(one)):
        a += one[last] * other[last]
    return (a + b) + (c + d)


@inner
def add_multiple(total: Floats, factor: float, values: Floats) -> None:
    for i in range(len(total)):
        total[i] += factor * values[i]


@inner
def solve_in_place(matrix: Floats, vector: Floats) -> None:
    """By Cholesky's method, from the lower triangle of a positive definite matrix."""
    for j in range(len(vector)):
        for k in range(j):
            matrix[j, k] = (matrix[j, k] - dot(matrix[j, :k], matrix[k, :k])) / matrix[k, k]
        matrix[j, j] = np.sqrt(max(matrix[j, j] - dot(matrix[j, :j], matrix[j, :j]), 1e-14 * matrix[j, j]))
        vector[j] = (vector[j] - dot(matrix[j, :j], vector[:j])) / matrix[j, j]
    for j in range(len(vector) - 1, -1, -1):
        vector[j] /= matrix[j, j]
        add_multiple(vector[:j], -vector[j], matrix[j])


@inner
def least_squares(variables: Floats, weights: Floats, response: Floats, room: Floats, solution: Floats) -> None:
    """With a trace of ridge, for collinear variables. `room` needs a row for each variable, and one more."""
    n, k = len(response), len(solution)
    weighted = room[k, :n]
    for j in range(k):
        for i in range(n):
            weighted[i] = weights[i] * variables[j, i]
        for other in range(j + 1):
            room[j, other] = dot(weighted, variables[other])
        room[j, j] = room[j, j] * (1 + 1e-7) + 1e-12
        solution[j] = dot(weighted, response)
    solve_in_place(room, solution)


@inlined
def _pull(margin: float, sharpness: float) -> float:
    """Minus the slope of the hinge, rounded over a width of `1 / sharpness`; with sharpness 0, of the logistic loss."""
    if sharpness:
        return min(max(0.5 + (1 - margin) * sharpness, 0.0), 1.0)
    return float(1 / (1 + np.exp(margin)))


@inner
def _step_length(
    margins: Floats, moves: Floats, costs: Floats, pulls: Floats, sharpness: float, start: float, ridge: Floats
) -> float:
    """A length at which the slope along the step has nearly vanished. Leaves the pulls there in `pulls`."""
    low, low_slope, high, high_slope, length = 0.0, start, np.inf, 0.0, 1.0
    for attempt in range(40):
        if attempt:
            share = min(max(low_slope / (low_slope - high_slope), 0.1), 0.9)
            length = 3 * low if high == np.inf else low + share * (high - low)
        for i in range(len(margins)):
            pulls[i] = costs[i] * _pull(margins[i] + length * moves[i], sharpness)
        slope = ridge[0] + length * ridge[1] - dot(pulls, moves)
        if abs(slope) <= -0.2 * start:
            break
        if slope < 0:
            low, low_slope = length, slope
        else:
            high, high_slope = length, slope
    return length


@inner
def _fill_hessian(
    signed: Floats, costs: Floats, pulls: Floats, sharpness: float, curved: Ints, room: Floats, out: Floats
) -> None:
    """Only the rows on the hinge's rounded corner count, and they are few once it is narrow."""
    count, last = 0, len(signed) - 1
    for i in range(len(costs)):
        curved[count] = i
        count += (pulls[i] > 0) & (pulls[i] < costs[i])
    scales = room[last + 1, :count]
    for at in range(count):
        cost, pull = costs[np.uint64(curved[at])], pulls[np.uint64(curved[at])]
        scales[at] = cost * sharpness if sharpness else pull * (1 - pull / cost)
    for j in range(last + 1):
        variable, own, weighted = signed[j], room[j, :count], room[last + 2, :count]
        for at in range(count):
            own[at] = variable[np.uint64(curved[at])]
            weighted[at] = own[at] * scales[at]
        for k in range(j + 1):
            out[j, k] = dot(weighted, room[k, :count])
        out[j, j] += 1.0 if j < last else INTERCEPT_DAMPING


@kernel
def fit_hyperplane(
    values: Floats, chosen: Ints, signs: Floats, costs: Floats, loss: int, precision: float, plane: Floats
) -> None:
    """Minimise `|w|² / 2 + Σ cost × loss(sign × (w·x + b))` over the chosen variables, and put w and b in `plane`.

    Both losses take Newton's method. The hinge's corner is rounded, ever more narrowly, until that moves the margins
    by less than `precision`.
    """
    k, n = len(chosen), len(signs)
    signed, room, by_row = np.empty((k + 1, n)), np.empty((k + 3, n)), np.zeros((3, n))
    small, curved = np.empty((k + 4, k + 1)), np.empty(n + 1, np.int64)
    margins, moves, pulls = by_row[0], by_row[1], by_row[2]
    gradient, step, ridge = small[k + 1], small[k + 2], small[k + 3]
    for j in range(k + 1):
        plane[j], variable, own = 0.0, values[chosen[min(j, k - 1)]], signed[j]
        for i in range(n):
            own[i] = signs[i] * variable[i] if j < k else signs[i]
    sharpness = 0.0 if loss == LOGISTIC else 1 / WIDEST
    while sharpness < 1 / NARROWEST:
        for i in range(n):
            pulls[i] = costs[i] * _pull(margins[i], sharpness)
        travelled = 0.0
        for _ in range(NEWTON_STEPS):
            for j in range(k + 1):
                gradient[j] = (plane[j] if j < k else 0.0) - dot(pulls, signed[j])
                step[j] = -gradient[j]
            _fill_hessian(signed, costs, pulls, sharpness, curved, room, small)
            solve_in_place(small, step)
            slope = dot(gradient, step)
            if not slope < -1e-20:
                break
            for i in range(n):
                moves[i] = 0.0
            for j in range(k + 1):
                add_multiple(moves, step[j], signed[j])
            ridge[0], ridge[1] = dot(plane[:k], step), dot(step[:k], step)
            length = _step_length(margins, moves, costs, pulls, sharpness, slope, ridge)
            add_multiple(plane[: k + 1], length, step)
            add_multiple(margins, length, moves)
            distance = np.sqrt(dot(moves, moves) / n)
            travelled += length * distance
            if max(length, 1.0) * distance < precision:
                break
        if loss == LOGISTIC or travelled < precision:
            break
        sharpness *= 4


@kernel
def sort_entries(values: Floats, entries: Ints, spare: Ints) -> None:
    """Fill `entries` with a key in the upper half and a position in the lower, in rising order of the values.

    The key is the value's place in their range, so values that differ only by rounding error nearly always tie.
    """
    n, low, high = len(values), values[0], values[0]
    for i in range(n):
        low, high = min(low, values[i]), max(high, values[i])
    scale = STEPS / (high - low) if 1e-290 < high - low < np.inf else 0.0
    for i in range(n):
        entries[i] = (int64((values[i] - low) * scale + 0.5) if scale else 0) << 32 | i
    if n <= FEW:
        for i in range(1, n):
            entry, at = entries[i], i
            while at and entries[at - 1] > entry:
                entries[at] = entries[at - 1]
                at -= 1
            entries[at] = entry
        return
    starts = np.empty(257, np.int64)
    for shift in range(32, 64, 16):
        _radix_pass(entries[:n], spare, shift, starts)
        _radix_pass(spare[:n], entries, shift + 8, starts)


@inner
def _radix_pass(source: Ints, target: Ints, shift: int, starts: Ints) -> None:
    for digit in range(len(starts)):
        starts[digit] = 0
    for i in range(len(source)):
        starts[(source[i] >> shift & 255) + 1] += 1
    for digit in range(256):
        starts[digit + 1] += starts[digit]
    for i in range(len(source)):
        digit = source[i] >> shift & 255
        target[np.uint64(starts[digit])] = source[i]
        starts[digit] += 1


@inner
def standard_ranks(values: Floats, weights: Floats, entries: Ints, spare: Ints, ranks: Floats) -> None:
    """Centred ranks whose weighted squares sum to 1. Tied values share the middle of their weight."""
    n, start, below, squares = len(values), 0, 0.0, 0.0
    sort_entries(values, entries, spare)
    while start < n:
        end, weight = start, 0.0
        while end < n and entries[end] >> 32 == entries[start] >> 32:
            weight += weights[entries[end] & ROW_MASK]
            end += 1
        rank = below + (weight - n) / 2
        for at in range(start, end):
            ranks[entries[at] & ROW_MASK] = rank
        start, below, squares = end, below + weight, squares + weight * rank * rank
    for i in range(n):
        ranks[i] /= np.sqrt(squares)

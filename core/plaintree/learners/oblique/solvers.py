"""Linear algebra, linear classifiers and sorting for use inside kernels. Matrices hold one variable in each row."""

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.compiled import inlined, inner, int64, kernel
from plaintree.learners.common.columns import ROW_MASK
from plaintree.learners.common.greedy.criteria import clear

HINGE, LOGISTIC = range(2)

MAX_SMOOTHING, MIN_SMOOTHING = 2.5, 1e-7
"""The width of margins over which the hinge is smoothed. At the widest, the first step from 0 is least squares."""
NEWTON_STEPS = 60
INTERCEPT_DAMPING = 1e-3
"""Keeps a step finite when no row is in the smoothed part. It is not in the gradient, so the optimum stays."""

INSERTION_SORT_ROWS = 48
MAX_KEY = 2.0**31 - 2


@inner
def dot(one: Floats, other: Floats) -> float:
    """Four independent sums run in parallel and, unlike BLAS, round alike on every processor."""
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
def least_squares(variables: Floats, weights: Floats, response: Floats, work: Floats, solution: Floats) -> None:
    """With a tiny ridge penalty, for collinear variables. `work` needs a row for each variable, and one more."""
    n, k = len(response), len(solution)
    weighted = work[k, :n]
    for j in range(k):
        for i in range(n):
            weighted[i] = weights[i] * variables[j, i]
        for other in range(j + 1):
            work[j, other] = dot(weighted, variables[other])
        work[j, j] = work[j, j] * (1 + 1e-7) + 1e-12
        solution[j] = dot(weighted, response)
    solve_in_place(work, solution)


@inlined
def _negative_slope(margin: float, sharpness: float) -> float:
    """Of the hinge loss, smoothed over a width of `1 / sharpness`; with sharpness 0, of the logistic loss."""
    if sharpness:
        return min(max(0.5 + (1 - margin) * sharpness, 0.0), 1.0)
    return float(1 / (1 + np.exp(margin)))


@inner
def _line_search(
    margins: Floats, margin_steps: Floats, costs: Floats, alphas: Floats, sharpness: float, start: float, ridge: Floats
) -> float:
    """A step length at which the objective's slope has nearly vanished, by regula falsi. Leaves `alphas` at it."""
    low, low_slope, high, high_slope, length = 0.0, start, np.inf, 0.0, 1.0
    for attempt in range(40):
        if attempt:
            share = min(max(low_slope / (low_slope - high_slope), 0.1), 0.9)
            length = 3 * low if high == np.inf else low + share * (high - low)
        for i in range(len(margins)):
            alphas[i] = costs[i] * _negative_slope(margins[i] + length * margin_steps[i], sharpness)
        slope = ridge[0] + length * ridge[1] - dot(alphas, margin_steps)
        if abs(slope) <= -0.2 * start:
            break
        if slope < 0:
            low, low_slope = length, slope
        else:
            high, high_slope = length, slope
    return length


@inner
def _fill_hessian(
    signed: Floats, costs: Floats, alphas: Floats, sharpness: float, active: Ints, work: Floats, out: Floats
) -> None:
    """Only the rows in the smoothed part of the hinge have curvature, and they are few once it is narrow."""
    count, last = 0, len(signed) - 1
    for i in range(len(costs)):
        active[count] = i
        count += (alphas[i] > 0) & (alphas[i] < costs[i])
    scales = work[last + 1, :count]
    for i in range(count):
        cost, alpha = costs[np.uint64(active[i])], alphas[np.uint64(active[i])]
        scales[i] = cost * sharpness if sharpness else alpha * (1 - alpha / cost)
    for j in range(last + 1):
        variable, gathered, weighted = signed[j], work[j, :count], work[last + 2, :count]
        for i in range(count):
            gathered[i] = variable[np.uint64(active[i])]
            weighted[i] = gathered[i] * scales[i]
        for k in range(j + 1):
            out[j, k] = dot(weighted, work[k, :count])
        out[j, j] += 1.0 if j < last else INTERCEPT_DAMPING


@kernel
def fit_hyperplane(
    values: Floats, variables: Ints, signs: Floats, costs: Floats, loss: int, tolerance: float, plane: Floats
) -> None:
    """Minimise `|w|² / 2 + Σ cost × loss(sign × (w·x + b))` over the variables, and put w and b in `plane`.

    Both losses take Newton's method in the primal. The SVM's hinge is Huber-smoothed, ever more narrowly, until that
    moves the margins by less than `tolerance`. A row's alpha, or dual coefficient, is its cost times the loss's
    negative slope: with a smoothing of 0.2, the whole cost up to a margin of 0.9, half of it at 1, and 0 from 1.1.
    """
    k, n = len(variables), len(signs)
    signed, work, row_work = np.empty((k + 1, n)), np.empty((k + 3, n)), np.zeros((3, n))
    vectors, hessian, active = np.empty((3, k + 1)), np.empty((k + 1, k + 1)), np.empty(n + 1, np.int64)
    margins, margin_steps, alphas = row_work[0], row_work[1], row_work[2]
    gradient, step, ridge = vectors[0], vectors[1], vectors[2]
    for j in range(k + 1):
        plane[j], variable, signed_row = 0.0, values[variables[min(j, k - 1)]], signed[j]
        for i in range(n):
            signed_row[i] = signs[i] * variable[i] if j < k else signs[i]
    sharpness = 0.0 if loss == LOGISTIC else 1 / MAX_SMOOTHING
    while sharpness < 1 / MIN_SMOOTHING:
        for i in range(n):
            alphas[i] = costs[i] * _negative_slope(margins[i], sharpness)
        travelled = 0.0
        for _ in range(NEWTON_STEPS):
            for j in range(k + 1):
                gradient[j] = (plane[j] if j < k else 0.0) - dot(alphas, signed[j])
                step[j] = -gradient[j]
            _fill_hessian(signed, costs, alphas, sharpness, active, work, hessian)
            solve_in_place(hessian, step)
            slope = dot(gradient, step)
            if not slope < -1e-20:
                break
            clear(margin_steps)
            for j in range(k + 1):
                add_multiple(margin_steps, step[j], signed[j])
            ridge[0], ridge[1] = dot(plane[:k], step), dot(step[:k], step)
            length = _line_search(margins, margin_steps, costs, alphas, sharpness, slope, ridge)
            add_multiple(plane[: k + 1], length, step)
            add_multiple(margins, length, margin_steps)
            distance = np.sqrt(dot(margin_steps, margin_steps) / n)
            travelled += length * distance
            if max(length, 1.0) * distance < tolerance:
                break
        if loss == LOGISTIC or travelled < tolerance:
            break
        sharpness *= 4


@kernel
def sort_entries(values: Floats, entries: Ints, spare: Ints) -> None:
    """Fill `entries` with a key in the upper 32 bits and a position in the lower, in rising order of the values.

    The key is the value scaled to the range of the values, so those that differ only by rounding error nearly always
    tie. The sort is a stable radix sort, or for few values an insertion sort.
    """
    n, low, high = len(values), values[0], values[0]
    for i in range(n):
        low, high = min(low, values[i]), max(high, values[i])
    scale = MAX_KEY / (high - low) if 1e-290 < high - low < np.inf else 0.0
    for i in range(n):
        entries[i] = (int64((values[i] - low) * scale + 0.5) if scale else 0) << 32 | i
    if n <= INSERTION_SORT_ROWS:
        for i in range(1, n):
            entry, k = entries[i], i
            while k and entries[k - 1] > entry:
                entries[k] = entries[k - 1]
                k -= 1
            entries[k] = entry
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
def standardised_ranks(values: Floats, weights: Floats, entries: Ints, spare: Ints, ranks: Floats) -> None:
    """Centred ranks whose weighted squares sum to 1. Tied values share the middle of their weight."""
    n, start, below, squares = len(values), 0, 0.0, 0.0
    sort_entries(values, entries, spare)
    while start < n:
        end, weight = start, 0.0
        while end < n and entries[end] >> 32 == entries[start] >> 32:
            weight += weights[entries[end] & ROW_MASK]
            end += 1
        rank = below + (weight - n) / 2
        for k in range(start, end):
            ranks[entries[k] & ROW_MASK] = rank
        start, below, squares = end, below + weight, squares + weight * rank * rank
    for i in range(n):
        ranks[i] /= np.sqrt(squares)

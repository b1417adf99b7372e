"""A node's design matrix: the response that directions are fitted to, the variables, and the choice among them.

The response is the target or, for classes, -1 and 1 for two groups of classes.
"""

import numpy as np

from plaintree.arrays import Flags, Floats, Ints
from plaintree.compiled import inner, int64, kernel
from plaintree.learners.common.columns import CATEGORY, ROW_MASK
from plaintree.learners.common.greedy.criteria import clear
from plaintree.learners.oblique.solvers import add_multiple, dot, sort_entries, standardised_ranks
from plaintree.learners.oblique.state import DesignMatrix, ObliqueState

N_GROUPINGS = 5
"""The four heaviest classes are each set against the rest, and then the classes are regrouped."""

PEARSON, SPEARMAN, PARTIAL = range(3)

COLLINEAR = 1e-8
"""A variable with less of its variance unexplained than this adds nothing to those already selected."""


@inner
def set_response(state: ObliqueState, rows: Ints, grouping: int) -> bool:
    """Set the response and the weights. False if this grouping of the classes does not exist, or repeats another."""
    response, weights, total = state.design.response, state.design.weights, 0.0
    y, row_weights = state.data.y, state.data.weights
    for i in range(len(rows)):
        row = np.uint64(rows[i])
        response[i], weights[i] = y[row, 0], row_weights[row]
        total += row_weights[row]
    for i in range(len(rows)):
        weights[i] *= len(rows) / total
    return state.design.class_stats.shape[1] == 0 or _group_classes(state, rows, grouping)


@inner
def _group_classes(state: ObliqueState, rows: Ints, grouping: int) -> bool:
    """The last grouping puts each class on the side where the best projection so far sends more than its share."""
    totals, scores = state.design.class_stats[0], state.design.class_stats[1]
    response, weights = state.design.response, state.design.weights
    clear(totals)
    clear(scores)
    present, regroup = 0, grouping == N_GROUPINGS - 1
    for i in range(len(rows)):
        present += totals[int64(response[i])] == 0
        totals[int64(response[i])] += weights[i]
    if regroup:
        if present < 4 or not state.cursor[0]["is_projection"]:
            return False
        right_weight = 0.0
        for i in range(len(rows)):
            scores[int64(response[i])] += weights[i] * state.sides[rows[i]]
            right_weight += weights[i] * state.sides[rows[i]]
        for label in range(len(totals)):
            scores[label] -= totals[label] * right_weight / len(rows)
    else:
        if grouping >= (present if present > 2 else 1):
            return False
        heaviest = 0
        for _ in range(grouping + 1):
            for label in range(len(totals)):
                heaviest = label if totals[label] > totals[heaviest] else heaviest
            totals[heaviest] = -1.0
        scores[heaviest] = 1.0
    for i in range(len(rows)):
        response[i] = 1.0 if scores[int64(response[i])] > 0 else -1.0
    return True


@inner
def _standardise(values: Floats, weights: Floats) -> None:
    n, mean, squares = len(values), dot(values, weights) / len(values), 0.0
    for i in range(n):
        values[i] -= mean
        squares += weights[i] * values[i] * values[i]
    scale = np.sqrt((n - 1) / squares) if squares else 0.0
    for i in range(n):
        values[i] *= scale


@inner
def build_design_matrix(state: ObliqueState, rows: Ints) -> int:
    """Standardise the response, fill in the variables of the drawn features, and return how many they are.

    The projection starts out with all of them.
    """
    design, features, max_dummies = state.design, state.features, state.oblique.max_dummies
    n, count = len(rows), int64(0)
    _standardise(design.response[:n], design.weights)
    for feature in design.feature_order[: state.cursor[0]["n_drawn"]]:
        x, n_codes = features.x[feature], features.n_levels[feature] + 1
        is_category, n_variables = features.kinds[feature] == CATEGORY, 1
        if is_category:
            n_variables = min(max(max_dummies, 1), _fill_label_stats(design, x, rows, n_codes) - 1)
        for _ in range(n_variables):
            values, labels, origin = design.values[count, :n], design.labels[count, :n_codes], 0.0
            if is_category:
                if max_dummies:
                    _best_label(design.label_stats, n, labels)
                else:
                    _best_group(design.label_stats, n, labels, design.label_work)
                for i in range(n):
                    values[i] = labels[np.uint64(x[np.uint64(rows[i])])]
            else:
                origin = x[rows[0]]
                for i in range(n):
                    values[i] = x[np.uint64(rows[i])] - origin
            design.features[count], state.projection.variables[count] = feature, count
            count += _add_variable(design, count, values, origin)
    return count


@inner
def _add_variable(design: DesignMatrix, index: int, values: Floats, origin: float) -> bool:
    """Standardise a variable. False if it is constant, or too large or small to square."""
    n, weights, response = len(values), design.weights, design.response
    total = squares = products = 0.0
    for i in range(n):
        weighted = weights[i] * values[i]
        total, squares, products = total + weighted, squares + weighted * values[i], products + weighted * response[i]
    mean = total / n
    std = np.sqrt((squares - total * mean) / (n - 1))
    if not (1e-70 < std < 1e70 and squares - total * mean > 1e-13 * squares):
        return False
    scale = 1 / std
    for i in range(n):
        values[i] = (values[i] - mean) * scale
    design.means[index], design.stds[index] = origin + mean, std
    design.correlations[index] = products * scale / (n - 1)
    return True


@inner
def _fill_label_stats(design: DesignMatrix, x: Floats, rows: Ints, n_codes: int) -> int:
    """Return how many labels the rows have, missing counted as one."""
    label_stats, present = design.label_stats, 0
    for code in range(n_codes):
        label_stats[0, code] = label_stats[1, code] = 0.0
    for i in range(len(rows)):
        code = int64(x[rows[i]])
        present += label_stats[0, code] == 0
        label_stats[0, code] += design.weights[i]
        label_stats[1, code] += design.weights[i] * design.response[i]
    return present


@inner
def _best_label(label_stats: Floats, n: int, labels: Flags) -> None:
    """Flag the known label that correlates most, and zero its weight so that the next call finds another."""
    best, best_score = 0, -1.0
    for code in range(len(labels)):
        labels[code], weight = False, label_stats[0, code]
        score = label_stats[1, code] ** 2 / (weight * (n - weight))
        if weight and code < len(labels) - 1 and score > best_score:
            best, best_score = code, score
    labels[best], label_stats[0, best] = True, 0.0


@inner
def _best_group(label_stats: Floats, n: int, labels: Flags, work: Ints) -> None:
    """Flag one side of the best cut of the labels in order of their mean response.

    The side with the missing values, or else the heavier side, counts 0.
    """
    present, missing, order = 0, len(labels) - 1, work[0]
    for code in range(len(labels)):
        labels[code] = False
        if label_stats[0, code]:
            label_stats[2, present] = label_stats[1, code] / label_stats[0, code]
            work[2, present] = code
            present += 1
    sort_entries(label_stats[2, :present], order, work[1])
    weight = total = best_score = 0.0
    cut, flag_low = 0, False
    for k in range(present - 1):
        code = work[2, order[k] & ROW_MASK]
        weight, total = weight + label_stats[0, code], total + label_stats[1, code]
        score = total * total / (weight * (n - weight))
        if score > best_score:
            best_score, cut, flag_low = score, k + 1, weight < n / 2
    for k in range(present):
        if work[2, order[k] & ROW_MASK] == missing:
            flag_low = k >= cut
    for k in range(present):
        labels[work[2, order[k] & ROW_MASK]] = (k < cut) == flag_low


@kernel
def select_variables(
    values: Floats, response: Floats, weights: Floats, correlations: Floats, measure: int, variables: Ints, n_fixed: int
) -> int:
    """After its first `n_fixed`, fill `variables` with those that correlate most. Return how many it then holds.

    With `PARTIAL` this is forward stepwise selection, by a Cholesky factor that gains a row with each choice. If a and
    b correlate with the response at 0.8 and 0.7 and with each other at 0.9, then once a is selected b's correlation
    becomes 0.7 - 0.9 × 0.8 = -0.02 and its variance 1 - 0.9² = 0.19, so it scores only 0.02² / 0.19.
    """
    count, n, wanted = len(correlations), len(response), len(variables)
    factor, row_work = np.empty((wanted + 1, count)), np.empty((2, n))
    variances = factor[wanted]
    if measure == SPEARMAN:
        work = np.empty((2, n), np.int64)
        standardised_ranks(response, weights, work[0], work[1], row_work[0])
        for i in range(n):
            row_work[0, i] *= weights[i]
        for j in range(count):
            standardised_ranks(values[j, :n], weights, work[0], work[1], row_work[1])
            correlations[j] = dot(row_work[0], row_work[1])
    for j in range(count):
        variances[j] = 1.0
    for step in range(wanted):
        best, best_score = int64(-1), -1.0
        for j in range(count):
            score = correlations[j] ** 2 / variances[j]
            if variances[j] > COLLINEAR and score > best_score + 1e-12:
                best, best_score = j, score
        best = variables[step] if step < n_fixed else best
        if best < 0:
            return step
        variables[step] = best
        if measure == PARTIAL and step + 1 < wanted:
            factor_row, root, weighted, picked = factor[step], np.sqrt(variances[best]), row_work[0], values[best]
            for i in range(n):
                weighted[i] = weights[i] * picked[i]
            for j in range(count):
                factor_row[j] = dot(weighted, values[j]) / (n - 1)
            for earlier in range(step):
                add_multiple(factor_row, -factor[earlier, best], factor[earlier])
            explained = correlations[best] / root
            for j in range(count):
                factor_row[j] /= root
                correlations[j] -= factor_row[j] * explained
                variances[j] -= factor_row[j] * factor_row[j]
        variances[best] = 0.0
    return wanted

"""Turning a direction in the design matrix into a split in the user's units, and keeping the best.

The coefficients are rounded first. The threshold and the gain then come from the rounded ones, summed exactly as
`model.routing` sums them, so the stored split sends each training row where growth did.
"""

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.compiled import inlined, inner, int64
from plaintree.learners.common.columns import CATEGORY, NUMBER, ROW_MASK
from plaintree.learners.common.greedy.criteria import WEIGHT, add_row, add_stats, clear, node_purity, split_purity
from plaintree.learners.common.greedy.search import best_cut
from plaintree.learners.common.greedy.state import SQUARED_ERROR, TIE
from plaintree.learners.common.rounding import central_threshold, nearest_decimal, shortest_decimal
from plaintree.learners.oblique.solvers import add_multiple, dot, sort_entries
from plaintree.learners.oblique.state import ObliqueState, Projection
from plaintree.model.layout import CATEGORICAL, NUMERIC, OBLIQUE
from plaintree.model.routing import UNDECIDED, label_branch

INTERCEPT_CUT, BEST_CUT = 1, 2
"""Bit flags for the thresholds to try: the one that the plane's intercept gives, and the best along the projection."""


@inner
def project(values: Floats, variables: Ints, plane: Floats, sums: Floats) -> None:
    clear(sums)
    for j in range(len(variables)):
        add_multiple(sums, plane[j], values[variables[j]])


@inner
def _round_coefficients(state: ObliqueState, k: int, n: int, rounding: float) -> tuple[int, float]:
    """Return how many terms remain, and the threshold that the plane's intercept then stands for.

    `n` is the design matrix's count of rows. The number with the largest standardised coefficient leads, with the
    coefficient 1. Say cement and slag have standardised coefficients 0.8 and 0.57, and standard deviations 100 and 40.
    Per unit that is 0.008 and 0.01425, or `cement + 1.78125 × slag`. With 300 rows the 1.78125 becomes 1.8.
    """
    design, features, projection = state.design, state.features, state.projection
    variables, plane, sums = projection.variables[:k], projection.plane, projection.sums[:n]
    project(design.values, variables, plane, sums)
    tolerance, leader, largest = rounding * np.sqrt(dot(sums, sums) / k) / n, -1, 0.0
    for j in range(k):
        is_label = features.kinds[design.features[variables[j]]] == CATEGORY
        size = abs(plane[j]) * (1e-9 if is_label else 1.0)
        if abs(plane[j]) > tolerance and size > largest:
            leader, largest = j, size
    if leader < 0:
        return 0, 0.0
    unit = plane[leader] / design.stds[variables[leader]]
    count, threshold = 0, -plane[k] / unit
    for i in range(k):
        j = leader if i == 0 else i - (i <= leader)
        scale = unit * design.stds[variables[j]]
        coefficient = shortest_decimal(plane[j] / scale, tolerance / abs(scale)) if i else 1.0
        if state.oblique.max_digits:  # One that is too extreme to round becomes NaN, and then no cut is found.
            coefficient = nearest_decimal(coefficient, state.oblique.max_digits)
        if coefficient:
            projection.terms[count], projection.coefficients[count] = j, coefficient
            threshold += coefficient * design.means[variables[j]]
            count += 1
    return count, threshold


@inner
def _sum_terms(state: ObliqueState, n_terms: int, rows: Ints) -> None:
    design, features, projection = state.design, state.features, state.projection
    sums = projection.sums[: len(rows)]
    clear(sums)
    for term in range(n_terms):
        variable, coefficient = projection.variables[projection.terms[term]], projection.coefficients[term]
        x, labels = features.x[design.features[variable]], design.labels[variable]
        if features.kinds[design.features[variable]] == CATEGORY:
            for i in range(len(rows)):
                sums[i] += coefficient * labels[np.uint64(x[np.uint64(rows[i])])]
        else:
            for i in range(len(rows)):
                sums[i] += coefficient * x[np.uint64(rows[i])]


@inner
def search_cut(state: ObliqueState, rows: Ints, to_beat: float) -> tuple[float, int]:
    """The best gain from cutting the projection's sums, and the count of rows below that cut: 0 if none beats it."""
    scratch, order, n = state.scratch, state.projection.order, len(rows)
    sort_entries(state.projection.sums[:n], order, scratch.entries)
    for i in range(n):
        scratch.entries[i] = order[i] & ~ROW_MASK | rows[order[i] & ROW_MASK]
    clear(scratch.left_stats)
    clear(scratch.total_stats)
    add_stats(scratch.total_stats, scratch.node_stats, 1.0)
    tie = TIE * state.cursor[0]["impurity"]
    if state.oblique.penalise_small_leaves:
        return _best_penalised_cut(state, scratch.entries[:n], to_beat, tie)
    return best_cut(state.data, scratch, scratch.entries[:n], int64(0), state.params.min_samples_leaf, to_beat, tie)


@inner
def _best_penalised_cut(state: ObliqueState, entries: Ints, best: float, tie: float) -> tuple[float, int]:
    """Like `best_cut`, with each side's impurity multiplied by `_small_leaf_factor`."""
    data, scratch, impurity = state.data, state.scratch, state.cursor[0]["impurity"]
    n, left, right, min_leaf = len(entries), scratch.left_stats, scratch.total_stats, state.params.min_samples_leaf
    # A side's impurity is a sum over its rows, less its purity.
    total_sum, left_sum, position = impurity + node_purity(data.criterion, right), 0.0, 0
    before, is_number = _small_leaf_factor(n) * impurity, data.criterion == SQUARED_ERROR
    for i in range(n - min_leaf):
        row = entries[i] & ROW_MASK
        add_row(left, data, scratch.centre, row)
        deviation = (data.y[row, 0] - scratch.centre[0]) * data.scales[0] if is_number else 1.0
        left_sum += data.weights[row] * deviation * deviation
        if i + 1 >= min_leaf and entries[i] >> 32 != entries[i + 1] >> 32:
            for k in range(len(right)):
                right[k] = scratch.node_stats[k] - left[k]
            gain = before - _small_leaf_factor(i + 1) * (left_sum - node_purity(data.criterion, left))
            gain -= _small_leaf_factor(n - i - 1) * (total_sum - left_sum - node_purity(data.criterion, right))
            if gain > best + tie and right[WEIGHT] > 1e-14 * left[WEIGHT]:
                best, position = gain, i + 1
    return best, position


@inner
def _small_leaf_factor(n: int) -> float:
    return float((n / (n - np.log(n))) ** 2)


@inner
def threshold_at(projection: Projection, n: int, position: int) -> float:
    """The threshold between the lowest `position` of the sorted sums and the rest."""
    below, above = -np.inf, np.inf
    for i in range(n):
        value = projection.sums[projection.order[i] & ROW_MASK]
        below, above = (max(below, value), above) if i < position else (below, min(above, value))
    return central_threshold(below, above)


@inner
def _gain_to_beat(state: ObliqueState, penalty: float) -> float:
    cursor = state.cursor[0]
    return float(max(cursor["score"] + penalty * cursor["penalty_unit"], state.params.min_gain))


@inner
def try_projection(state: ObliqueState, k: int, n_fitted: int, cuts: int, rounding_scale: float) -> None:
    """Make the projection of `k` variables, fitted to `n_fitted` rows, the node's split if it scores best so far."""
    cursor, projection, scratch, oblique = state.cursor[0], state.projection, state.scratch, state.oblique
    rows = state.columns[-1, cursor["start"] : cursor["end"]]
    rounding = rounding_scale * oblique.rounding
    n_terms, threshold = _round_coefficients(state, k, n_fitted, rounding)
    if n_terms < 1 + oblique.single_features:
        return
    _sum_terms(state, n_terms, rows)
    penalty, best = oblique.term_penalty * (n_terms - 1), 0.0
    if cuts & INTERCEPT_CUT:
        clear(scratch.left_stats)
        nearest = np.inf
        for i in range(len(rows)):
            nearest = min(nearest, abs(projection.sums[i] - threshold))
            if projection.sums[i] <= threshold:
                add_row(scratch.left_stats, state.data, scratch.centre, int64(rows[i]))
        gain = split_purity(state.data.criterion, scratch.left_stats, scratch.node_stats, state.params.min_samples_leaf)
        gain -= node_purity(state.data.criterion, scratch.node_stats)
        if gain > _gain_to_beat(state, penalty) + TIE * cursor["impurity"]:
            best, cursor["score"] = gain, gain - penalty * cursor["penalty_unit"]
            threshold = shortest_decimal(threshold, nearest * min(rounding, 0.5))
    if cuts & BEST_CUT:
        penalty += oblique.search_penalty
        gain, position = search_cut(state, rows, _gain_to_beat(state, penalty))
        if position:
            best, cursor["score"] = gain, gain - penalty * cursor["penalty_unit"]
            threshold = threshold_at(projection, len(rows), position)
    if best:
        _write_split(state, n_terms, threshold, best)


@inner
def try_ancestor_projection(state: ObliqueState, rows: Ints, ancestor: int) -> None:
    """Try another cut of an ancestor's sum, so that a rule reads `10 < a + 2 × b <= 15`.

    The reader has nothing new to add up, so the terms carry no penalty.
    """
    cursor, sums, weights = state.cursor[0], state.projection.sums[: len(rows)], state.data.weights
    test = state.buffer.tests[state.nodes[ancestor]["first_test"]]
    first, n_terms, total_gain = test["first_term"], test["n_terms"], 0.0
    clear(sums)
    for j in range(first, first + n_terms):
        total_gain += state.terms[j]["gain"]
        for i in range(len(rows)):
            sums[i] += state.coefficients[j] * _term_value(state, j, rows[i])
    gain, position = search_cut(state, rows, _gain_to_beat(state, state.oblique.search_penalty))
    if not position:
        return
    cursor["score"] = gain - state.oblique.search_penalty * cursor["penalty_unit"]
    for j in range(n_terms):
        state.terms[cursor["n_terms"] + j] = state.terms[first + j]
        state.coefficients[cursor["n_terms"] + j] = state.coefficients[first + j]
        term, total, weight = state.terms[cursor["n_terms"] + j], 0.0, 0.0
        for row in rows:
            total, weight = total + weights[row] * _term_value(state, first + j, row), weight + weights[row]
        term["centre"], term["gain"] = total / weight, term["gain"] * gain / total_gain
    _write_oblique_split(state, rows, n_terms, threshold_at(state.projection, len(rows), position), gain)


@inlined
def _term_value(state: ObliqueState, index: int, row: int) -> float:
    term = state.terms[index]
    value: float = state.features.x[term["feature"], np.uint64(row)]
    if term["n_labels"]:
        return 1.0 * (label_branch(state.buffer.labels, term["first_label"], term["n_labels"], value) != UNDECIDED)
    return value


@inner
def _write_split(state: ObliqueState, n_terms: int, threshold: float, gain: float) -> None:
    """Write the projection into the buffer's next free record, where a better split may overwrite it.

    Terms that all come from one feature make an axis-parallel split.
    """
    cursor, design, projection = state.cursor[0], state.design, state.projection
    rows, node = state.columns[-1, cursor["start"] : cursor["end"]], state.nodes[cursor["node"]]
    feature, is_one_feature = design.features[projection.variables[projection.terms[0]]], True
    for j in projection.terms[:n_terms]:
        is_one_feature &= design.features[projection.variables[j]] == feature
    cursor["n_labels"] = 0
    _write_terms(state, n_terms, gain)
    _write_oblique_split(state, rows, n_terms, threshold, gain)
    if not is_one_feature:
        return
    test, cursor["n_labels"] = state.buffer.tests[state.buffer.used[0]], 0
    test["kind"], test["feature"], test["n_terms"], test["gain"] = NUMERIC, feature, 0, gain
    if state.features.kinds[feature] == CATEGORY:
        _write_label_groups(state, feature, rows)
        test["kind"], test["threshold"], test["n_labels"] = CATEGORICAL, 0.0, cursor["n_labels"]
        node["missing"] = threshold < 0
    else:
        if state.features.kinds[feature] != NUMBER:
            test["threshold"] = np.floor(threshold)
        node["missing"] = state.features.fill_values[feature] > threshold


@inner
def _write_oblique_split(state: ObliqueState, rows: Ints, n_terms: int, threshold: float, gain: float) -> None:
    """Write the split over terms that are already written, and give each row its side."""
    cursor, sums = state.cursor[0], state.projection.sums
    test, node = state.buffer.tests[state.buffer.used[0]], state.nodes[cursor["node"]]
    test["kind"], test["feature"], test["gain"], test["threshold"], test["flipped"] = OBLIQUE, 0, 0.0, threshold, False
    test["first_label"], test["n_labels"] = state.buffer.used[1], 0
    test["first_term"], test["n_terms"] = cursor["n_terms"], n_terms
    cursor["gain"], cursor["is_projection"], node["missing"], node["n_missing"] = gain, True, 0, 0
    terms = state.terms[cursor["n_terms"] : cursor["n_terms"] + n_terms]
    for i in range(len(rows)):
        state.sides[np.uint64(rows[i])] = sums[i] > threshold
        if state.features.has_missing:
            is_missing = False
            for term in terms:
                is_missing |= np.isnan(state.data.x[term["feature"], rows[i]])
            node["n_missing"] += is_missing


@inner
def _write_terms(state: ObliqueState, n_terms: int, gain: float) -> None:
    """The terms share the gain by the size of their standardised coefficients."""
    cursor, design, projection, total = state.cursor[0], state.design, state.projection, 0.0
    for j in projection.terms[:n_terms]:
        total += abs(projection.plane[j])
    for position in range(n_terms):
        j, term = projection.terms[position], state.terms[cursor["n_terms"] + position]
        variable = projection.variables[j]
        feature, first_label = design.features[variable], state.buffer.used[1] + cursor["n_labels"]
        state.coefficients[cursor["n_terms"] + position] = projection.coefficients[position]
        term["feature"], term["low"], term["high"] = feature, -np.inf, np.inf
        term["centre"], term["gain"] = design.means[variable], gain * abs(projection.plane[j]) / total
        term["missing"], term["first_label"], term["n_labels"] = state.features.fill_values[feature], first_label, 0
        if state.features.kinds[feature] == CATEGORY:
            term["missing"] = 0.0
            for code in range(state.features.n_levels[feature]):
                if design.labels[variable, code]:
                    label = state.buffer.labels[first_label + term["n_labels"]]
                    label["code"], label["branch"] = code, 0
                    term["n_labels"] += 1
            cursor["n_labels"] += term["n_labels"]


@inner
def _write_label_groups(state: ObliqueState, feature: int, rows: Ints) -> None:
    cursor, sides = state.cursor[0], state.design.label_work[0, : state.features.n_levels[feature] + 1]
    for code in range(len(sides)):
        sides[code] = -1
    for row in rows:
        sides[int64(state.features.x[feature, row])] = state.sides[row]
    for code in range(len(sides) - 1):
        if sides[code] >= 0:
            label = state.buffer.labels[state.buffer.used[1] + cursor["n_labels"]]
            label["code"], label["branch"] = code, sides[code]
            cursor["n_labels"] += 1

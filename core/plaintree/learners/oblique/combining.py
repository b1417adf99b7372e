"""From a direction among the candidates to a split in the user's units.

The coefficients are rounded first. Everything after that sees only the rounded ones, summed exactly as
`model.routing` sums them.
"""

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.compiled import inner, int64
from plaintree.learners.common.columns import CATEGORY, ROW_MASK
from plaintree.learners.common.greedy.criteria import WEIGHT, add_row, add_stats, clear, node_purity, split_purity
from plaintree.learners.common.greedy.search import best_cut
from plaintree.learners.common.greedy.state import SQUARED_ERROR, TIE
from plaintree.learners.common.rounding import nearest_decimal
from plaintree.learners.oblique.recording import record
from plaintree.learners.oblique.solvers import add_multiple, dot
from plaintree.learners.oblique.sorting import sort_entries
from plaintree.learners.oblique.state import Candidates, Combination, Features, Growth

OWN, SEARCHED = 1, 2
"""The thresholds that a combination is tried with, as bits: its plane's own, and the best along it."""


@inner
def project(values: Floats, chosen: Ints, plane: Floats, sums: Floats) -> None:
    clear(sums)
    for j in range(len(chosen)):
        add_multiple(sums, plane[j], values[chosen[j]])


@inner
def shortest(value: float, allowance: float) -> float:
    """The decimal of fewest digits within `allowance` of the value."""
    if abs(value) <= allowance:
        return 0.0
    for digits in range(1, 16):
        short = nearest_decimal(value, digits)
        if abs(short - value) <= allowance:
            return short
    return value


@inner
def round_terms(
    candidates: Candidates, features: Features, combination: Combination, k: int, n: int, rounding: float
) -> tuple[int, float]:
    """Return how many terms remain, and the threshold that the plane's intercept then stands for.

    `n` rows gave the candidates. The weightiest number leads, with the coefficient 1.
    """
    chosen, plane, sums = combination.chosen[:k], combination.plane, combination.sums[:n]
    project(candidates.values, chosen, plane, sums)
    allowance, leader, rank = rounding * np.sqrt(dot(sums, sums) / k) / n, -1, 0.0
    for j in range(k):
        is_label = features.kinds[candidates.features[chosen[j]]] == CATEGORY
        own = abs(plane[j]) * (1e-9 if is_label else 1.0)
        if abs(plane[j]) > allowance and own > rank:
            leader, rank = j, own
    if leader < 0:
        return 0, 0.0
    unit = plane[leader] / candidates.spreads[chosen[leader]]
    count, threshold = 0, -plane[k] / unit
    for turn in range(k):
        j = leader if turn == 0 else turn - (turn <= leader)
        scale = unit * candidates.spreads[chosen[j]]
        coefficient = shortest(plane[j] / scale, allowance / abs(scale)) if turn else 1.0
        if coefficient:
            combination.terms[count], combination.coefficients[count] = j, coefficient
            threshold += coefficient * candidates.means[chosen[j]]
            count += 1
    return count, threshold


@inner
def sum_terms(candidates: Candidates, features: Features, combination: Combination, n_terms: int, rows: Ints) -> None:
    sums = combination.sums[: len(rows)]
    clear(sums)
    for term in range(n_terms):
        candidate, coefficient = combination.chosen[combination.terms[term]], combination.coefficients[term]
        x, labels = features.x[candidates.features[candidate]], candidates.labels[candidate]
        if features.kinds[candidates.features[candidate]] == CATEGORY:
            for i in range(len(rows)):
                sums[i] += coefficient * labels[np.uint64(x[np.uint64(rows[i])])]
        else:
            for i in range(len(rows)):
                sums[i] += coefficient * x[np.uint64(rows[i])]


@inner
def search_cut(growth: Growth, rows: Ints, to_beat: float) -> tuple[float, int]:
    """The best gain from cutting the combination's sums, and the rows below that cut; 0 rows if none beats it."""
    scratch, order, n = growth.scratch, growth.combination.order, len(rows)
    sort_entries(growth.combination.sums[:n], order, scratch.entries)
    for i in range(n):
        scratch.entries[i] = order[i] & ~ROW_MASK | rows[order[i] & ROW_MASK]
    clear(scratch.left_stats)
    clear(scratch.total_stats)
    add_stats(scratch.total_stats, scratch.node_stats, 1.0)
    tie = TIE * growth.cursor[0]["impurity"]
    if growth.style.wary_of_small_leaves:
        return _wary_cut(growth, scratch.entries[:n], to_beat, tie)
    return best_cut(growth.problem, scratch, scratch.entries[:n], growth.rules.min_samples_leaf, to_beat, tie)


@inner
def _wary_cut(growth: Growth, entries: Ints, best: float, tie: float) -> tuple[float, int]:
    problem, scratch, impurity = growth.problem, growth.scratch, growth.cursor[0]["impurity"]
    n, first, rest, fewest = len(entries), scratch.left_stats, scratch.total_stats, growth.rules.min_samples_leaf
    # A side's impurity is a sum over its rows, less its purity.
    whole_sum, first_sum, position = impurity + node_purity(problem.criterion, rest), 0.0, 0
    before, is_number = _inflation(n) * impurity, problem.criterion == SQUARED_ERROR
    for i in range(n - fewest):
        row = entries[i] & ROW_MASK
        add_row(first, problem, scratch.centre, row)
        deviation = (problem.y[row, 0] - scratch.centre[0]) * problem.scales[0] if is_number else 1.0
        first_sum += problem.weights[row] * deviation * deviation
        if i + 1 >= fewest and entries[i] >> 32 != entries[i + 1] >> 32:
            for k in range(len(rest)):
                rest[k] = scratch.node_stats[k] - first[k]
            gain = before - _inflation(i + 1) * (first_sum - node_purity(problem.criterion, first))
            gain -= _inflation(n - i - 1) * (whole_sum - first_sum - node_purity(problem.criterion, rest))
            if gain > best + tie and rest[WEIGHT] > 1e-14 * first[WEIGHT]:
                best, position = gain, i + 1
    return best, position


@inner
def _inflation(n: int) -> float:
    return float((n / (n - np.log(n))) ** 2)


@inner
def threshold_at(combination: Combination, n: int, position: int) -> float:
    """The shortest decimal near the middle of the gap after so many of the sorted sums."""
    below, above = -np.inf, np.inf
    for i in range(n):
        value = combination.sums[combination.order[i] & ROW_MASK]
        below, above = (max(below, value), above) if i < position else (below, min(above, value))
    threshold = shortest(below / 2 + above / 2, (above - below) / 4)
    return threshold if below <= threshold < above else below


@inner
def gain_to_beat(growth: Growth, price: float) -> float:
    at = growth.cursor[0]
    return float(max(at["score"] + price * at["noise"], growth.rules.min_gain))


@inner
def offer(growth: Growth, k: int, n_described: int, thresholds: int, coarseness: float) -> None:
    """Make the combination in hand the node's split, if it scores best so far. `coarseness` scales the rounding."""
    at, combination, scratch, style = growth.cursor[0], growth.combination, growth.scratch, growth.style
    rows = growth.columns[-1, at["start"] : at["end"]]
    rounding = coarseness * style.rounding
    n_terms, threshold = round_terms(growth.candidates, growth.features, combination, k, n_described, rounding)
    if n_terms < 1 + style.single_features:
        return
    sum_terms(growth.candidates, growth.features, combination, n_terms, rows)
    price, best = style.term_price * (n_terms - 1), 0.0
    if thresholds & OWN:
        clear(scratch.left_stats)
        nearest = np.inf
        for i in range(len(rows)):
            nearest = min(nearest, abs(combination.sums[i] - threshold))
            if combination.sums[i] <= threshold:
                add_row(scratch.left_stats, growth.problem, scratch.centre, int64(rows[i]))
        gain = split_purity(
            growth.problem.criterion, scratch.left_stats, scratch.node_stats, growth.rules.min_samples_leaf
        )
        gain -= node_purity(growth.problem.criterion, scratch.node_stats)
        if gain > gain_to_beat(growth, price) + TIE * at["impurity"]:
            best, at["score"] = gain, gain - price * at["noise"]
            threshold = shortest(threshold, nearest * min(rounding, 0.5))
    if thresholds & SEARCHED:
        price += style.search_price
        gain, position = search_cut(growth, rows, gain_to_beat(growth, price))
        if position:
            best, at["score"] = gain, gain - price * at["noise"]
            threshold = threshold_at(combination, len(rows), position)
    if best:
        record(growth, n_terms, threshold, best)

"""From a direction among the candidates to a split in the user's units.

The coefficients are rounded first. Everything after that sees only the rounded ones, summed exactly as
`model.routing` sums them.
"""

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.compiled import inner, int64
from plaintree.learners.common.columns import CATEGORY, NUMBER, ROW_MASK
from plaintree.learners.common.greedy.criteria import WEIGHT, add_row, add_stats, clear, node_purity, split_purity
from plaintree.learners.common.greedy.search import best_cut
from plaintree.learners.common.greedy.state import SQUARED_ERROR, TIE
from plaintree.learners.common.rounding import nearest_decimal
from plaintree.learners.oblique.solvers import add_multiple, dot, sort_entries
from plaintree.learners.oblique.state import Candidates, Combination, Features, Growth
from plaintree.model.layout import CATEGORICAL, NUMERIC, OBLIQUE
from plaintree.model.routing import UNDECIDED, label_branch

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


@inner
def offer_inherited(growth: Growth, rows: Ints) -> None:
    """Its terms were paid for above, so only the search has a price."""
    at, ledger, sums = growth.cursor[0], growth.ledger, growth.combination.sums[: len(rows)]
    above = growth.inherited[at["node"]]
    if above < 0:
        return
    first, n_terms, total_gain = ledger.tests[above]["first_term"], ledger.tests[above]["n_terms"], 0.0
    clear(sums)
    for j in range(n_terms):
        growth.terms[at["n_terms"] + j] = growth.terms[first + j]
        growth.coefficients[at["n_terms"] + j] = coefficient = growth.coefficients[first + j]
        term, total, weight = growth.terms[at["n_terms"] + j], 0.0, 0.0
        x = growth.features.x[term["feature"]]
        for i in range(len(rows)):
            row = np.uint64(rows[i])
            value = x[row]
            if term["n_labels"]:
                value = 1.0 * (label_branch(ledger.labels, term["first_label"], term["n_labels"], value) != UNDECIDED)
            sums[i] += coefficient * value
            total, weight = total + growth.problem.weights[row] * value, weight + growth.problem.weights[row]
        term["centre"] = total / weight
        total_gain += term["gain"]
    gain, position = search_cut(growth, rows, gain_to_beat(growth, growth.style.search_price))
    if position:
        at["score"] = gain - growth.style.search_price * at["noise"]
        for term in growth.terms[at["n_terms"] : at["n_terms"] + n_terms]:
            term["gain"] *= gain / total_gain
        record_sides(growth, rows, n_terms, threshold_at(growth.combination, len(rows), position), gain)


@inner
def record(growth: Growth, n_terms: int, threshold: float, gain: float) -> None:
    """Terms that all come from one feature make a plain test."""
    at, candidates, combination = growth.cursor[0], growth.candidates, growth.combination
    rows, node = growth.columns[-1, at["start"] : at["end"]], growth.nodes[at["node"]]
    feature, is_plain = candidates.features[combination.chosen[combination.terms[0]]], True
    for j in combination.terms[:n_terms]:
        is_plain &= candidates.features[combination.chosen[j]] == feature
    at["n_labels"] = 0
    _record_terms(growth, n_terms, gain)
    record_sides(growth, rows, n_terms, threshold, gain)
    if not is_plain:
        return
    test, at["n_labels"] = growth.ledger.tests[growth.ledger.used[0]], 0
    test["kind"], test["feature"], test["n_terms"], test["gain"] = NUMERIC, feature, 0, gain
    if growth.features.kinds[feature] == CATEGORY:
        _record_groups(growth, feature, rows)
        test["kind"], test["threshold"], test["n_labels"] = CATEGORICAL, 0.0, at["n_labels"]
        node["missing"] = threshold < 0
    else:
        if growth.features.kinds[feature] != NUMBER:
            test["threshold"] = np.floor(threshold)
        node["missing"] = growth.features.fills[feature] > threshold


@inner
def record_sides(growth: Growth, rows: Ints, n_terms: int, threshold: float, gain: float) -> None:
    """Write the linear test of the terms ahead, and give each row its side."""
    at, sums = growth.cursor[0], growth.combination.sums
    test, node = growth.ledger.tests[growth.ledger.used[0]], growth.nodes[at["node"]]
    test["kind"], test["feature"], test["gain"], test["threshold"], test["flipped"] = OBLIQUE, 0, 0.0, threshold, False
    test["first_label"], test["n_labels"] = growth.ledger.used[1], 0
    test["first_term"], test["n_terms"] = at["n_terms"], n_terms
    at["gain"], at["combined"], node["missing"], node["n_missing"] = gain, True, 0, 0
    terms = growth.terms[at["n_terms"] : at["n_terms"] + n_terms]
    for i in range(len(rows)):
        growth.sides[np.uint64(rows[i])] = sums[i] > threshold
        if growth.features.has_gaps:
            lacks = False
            for term in terms:
                lacks |= np.isnan(growth.problem.x[term["feature"], rows[i]])
            node["n_missing"] += lacks


@inner
def _record_terms(growth: Growth, n_terms: int, gain: float) -> None:
    """The terms share the gain by the size of their standardised coefficients."""
    at, candidates, combination, total = growth.cursor[0], growth.candidates, growth.combination, 0.0
    for j in combination.terms[:n_terms]:
        total += abs(combination.plane[j])
    for position in range(n_terms):
        j, term = combination.terms[position], growth.terms[at["n_terms"] + position]
        candidate = combination.chosen[j]
        feature, first_label = candidates.features[candidate], growth.ledger.used[1] + at["n_labels"]
        growth.coefficients[at["n_terms"] + position] = combination.coefficients[position]
        term["feature"], term["low"], term["high"] = feature, -np.inf, np.inf
        term["centre"], term["gain"] = candidates.means[candidate], gain * abs(combination.plane[j]) / total
        term["missing"], term["first_label"], term["n_labels"] = growth.features.fills[feature], first_label, 0
        if growth.features.kinds[feature] == CATEGORY:
            term["missing"] = 0.0
            for code in range(growth.features.n_levels[feature]):
                if candidates.labels[candidate, code]:
                    label = growth.ledger.labels[first_label + term["n_labels"]]
                    label["code"], label["branch"] = code, 0
                    term["n_labels"] += 1
            at["n_labels"] += term["n_labels"]


@inner
def _record_groups(growth: Growth, feature: int, rows: Ints) -> None:
    at, sides = growth.cursor[0], growth.candidates.label_room[0, : growth.features.n_levels[feature] + 1]
    for code in range(len(sides)):
        sides[code] = -1
    for row in rows:
        sides[int64(growth.features.x[feature, row])] = growth.sides[row]
    for code in range(len(sides) - 1):
        if sides[code] >= 0:
            label = growth.ledger.labels[growth.ledger.used[1] + at["n_labels"]]
            label["code"], label["branch"] = code, sides[code]
            at["n_labels"] += 1

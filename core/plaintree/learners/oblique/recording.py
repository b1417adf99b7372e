"""Writing the combination in hand ahead in the ledger, where a better one may overwrite it."""

import numpy as np

from plaintree.arrays import Ints
from plaintree.compiled import inner, int64
from plaintree.learners.common.columns import CATEGORY, NUMBER
from plaintree.learners.oblique.state import Growth
from plaintree.model.layout import CATEGORICAL, NUMERIC, OBLIQUE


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

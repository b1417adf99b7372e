"""Cutting an ancestor's sum again. A rule then reads `10 < a + 2 × b <= 15`, with nothing new to add up."""

import numpy as np

from plaintree.arrays import Ints
from plaintree.compiled import inner
from plaintree.learners.common.greedy.criteria import clear
from plaintree.learners.oblique.combining import gain_to_beat, search_cut, threshold_at
from plaintree.learners.oblique.recording import record_sides
from plaintree.learners.oblique.state import Growth
from plaintree.model.routing import UNDECIDED, label_branch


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

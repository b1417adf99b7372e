"""The one number per row that a node's directions are fitted to: the target, or a division of the classes in two."""

import numpy as np

from plaintree.arrays import Ints
from plaintree.compiled import inner, int64
from plaintree.learners.common.greedy.criteria import clear
from plaintree.learners.oblique.state import Growth

GROUPINGS = 5
"""The four heaviest classes are each set against the rest, and then the classes are regrouped."""


@inner
def set_response(growth: Growth, rows: Ints, turn: int) -> bool:
    """Set the candidates' response and weights. False if this turn gives no new grouping of the classes."""
    response, weights, total = growth.candidates.response, growth.candidates.weights, 0.0
    y, row_weights = growth.problem.y, growth.problem.weights
    for i in range(len(rows)):
        row = np.uint64(rows[i])
        response[i], weights[i] = y[row, 0], row_weights[row]
        total += row_weights[row]
    for i in range(len(rows)):
        weights[i] *= len(rows) / total
    return growth.candidates.classes.shape[1] == 0 or _group_classes(growth, rows, turn)


@inner
def _group_classes(growth: Growth, rows: Ints, turn: int) -> bool:
    """The last turn groups the classes by the side towards which the best combination so far sends them."""
    totals, scores = growth.candidates.classes[0], growth.candidates.classes[1]
    response, weights = growth.candidates.response, growth.candidates.weights
    clear(totals)
    clear(scores)
    present, regroup = 0, turn == GROUPINGS - 1
    for i in range(len(rows)):
        present += totals[int64(response[i])] == 0
        totals[int64(response[i])] += weights[i]
    if regroup:
        if present < 4 or not growth.cursor[0]["combined"]:
            return False
        second = 0.0
        for i in range(len(rows)):
            scores[int64(response[i])] += weights[i] * growth.sides[rows[i]]
            second += weights[i] * growth.sides[rows[i]]
        for label in range(len(totals)):
            scores[label] -= totals[label] * second / len(rows)
    else:
        if turn >= (present if present > 2 else 1):
            return False
        heaviest = 0
        for _ in range(turn + 1):
            for label in range(len(totals)):
                heaviest = label if totals[label] > totals[heaviest] else heaviest
            totals[heaviest] = -1.0
        scores[heaviest] = 1.0
    for i in range(len(rows)):
        response[i] = 1.0 if scores[int64(response[i])] > 0 else -1.0
    return True

"""Link functions (scores to probabilities or factors) and the choice of a class. Each row is computed on its own."""

import numpy as np

from plaintree.arrays import Floats
from plaintree.compiled import inner, kernel

LINKS = {"identity": 0, "normalize": 1, "softmax": 2, "exp": 3}
IDENTITY, NORMALIZE, SOFTMAX, EXP = LINKS.values()

TIE = 1e-12
"""The relative tolerance within which two classes' expected losses tie."""


@inner
def link_in_place(link: int, scores: Floats) -> None:
    """Turn one row's scores into probabilities. `link` is NORMALIZE or SOFTMAX."""
    largest, total = -np.inf, 0.0
    for score in scores:
        largest = max(largest, score)
    for k in range(len(scores)):
        if link == SOFTMAX:
            scores[k] = np.exp(scores[k] - largest)
        total += scores[k]
    for k in range(len(scores)):
        scores[k] = scores[k] / total if total > 0 else 1 / len(scores)


@kernel
def link_rows(link: int, scores: Floats) -> None:
    for row in scores:
        if link == EXP:
            for k in range(len(row)):
                row[k] = np.exp(row[k])
        else:
            link_in_place(link, row)


@kernel
def hold_within(bounds: Floats, outputs: Floats) -> None:
    """`bounds` has the least and the greatest value of each output, or is empty."""
    for row in outputs:
        for k in range(len(bounds)):
            row[k] = min(max(row[k], bounds[k, 0]), bounds[k, 1])


@kernel
def choose_classes(probabilities: Floats, costs: Floats) -> Floats:
    """(rows, 1): the class of least expected cost or, if `costs` is empty, the likeliest. Ties go to the first."""
    chosen, losses = np.zeros((len(probabilities), 1)), np.empty(probabilities.shape[1])
    for row, shares in enumerate(probabilities):
        best = np.inf
        for k in range(len(losses)):
            losses[k] = 0.0 if len(costs) else -shares[k]
            for actual in range(len(costs)):
                losses[k] += shares[actual] * costs[actual, k]
            best = min(best, losses[k])
        for k in range(len(losses)):
            if losses[k] <= best + TIE * abs(best):
                chosen[row, 0] = k
                break
    return chosen

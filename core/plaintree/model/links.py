"""From summed scores to probabilities, and from those to a class. A row's result never depends on the other rows."""

import numpy as np

from plaintree.arrays import Floats
from plaintree.compiled import inner, kernel

LINKS = {"identity": 0, "normalize": 1, "softmax": 2}
IDENTITY, NORMALIZE, SOFTMAX = LINKS.values()

TIE = 1e-12
"""Classes whose losses differ by no more than this share are equally good."""


@inner
def link_in_place(link: int, scores: Floats) -> None:
    """For NORMALIZE or SOFTMAX."""
    top, total = -np.inf, 0.0
    for score in scores:
        top = max(top, score)
    for k in range(len(scores)):
        if link == SOFTMAX:
            scores[k] = np.exp(scores[k] - top)
        total += scores[k]
    for k in range(len(scores)):
        scores[k] = scores[k] / total if total > 0 else 1 / len(scores)


@kernel
def link_rows(link: int, scores: Floats) -> None:
    for row in scores:
        link_in_place(link, row)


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

"""The best division of a category's labels into two groups."""

import numpy as np

from plaintree.arrays import Ints
from plaintree.compiled import inner, int64, kernel
from plaintree.learners.common.greedy.criteria import split_purity, tally_purity
from plaintree.learners.common.greedy.state import (
    FIRST,
    ROW_MASK,
    SECOND,
    SQUARED_ERROR,
    SUMS,
    WEIGHT,
    Problem,
    Rules,
    Scratch,
    add_row,
    add_tally,
    clear,
)

POWER_ITERATIONS = 20


@inner
def best_grouping(problem: Problem, rules: Rules, scratch: Scratch, column: Ints, tie: float) -> tuple[float, int]:
    """Return the gain and the number of labels, whose codes and sides are left in `scratch`.

    Missing entries in `column` count as one more label.
    """
    count = int64(0)
    for i in range(len(column)):
        if i == 0 or column[i] >> 32 != column[i - 1] >> 32:
            clear(scratch.label_tallies[count])
            scratch.label_codes[count] = column[i] >> 32
            count += 1
        add_row(scratch.label_tallies[count - 1], problem, scratch.centre, column[i] & ROW_MASK)
    clear(scratch.first)
    if problem.width == (1 if problem.criterion == SQUARED_ERROR else 2):
        # With one dimension, the best grouping is a cut of the labels ordered by their mean (Fisher 1958).
        for label in range(count):
            tally = scratch.label_tallies[label]
            scratch.label_scores[label] = tally[len(tally) - 1] / tally[WEIGHT]
    elif count <= rules.exhaustive_labels:
        return _try_every_grouping(problem, rules, scratch, count, tie), count
    else:
        _score_by_principal_component(problem, scratch, count)
    return _try_cuts_in_order(problem, rules, scratch, count, tie), count


@kernel
def _try_cuts_in_order(problem: Problem, rules: Rules, scratch: Scratch, count: int, tie: float) -> float:
    order = np.argsort(scratch.label_scores[:count], kind="mergesort")
    best, taken = -np.inf, 0
    for i in range(count - 1):
        add_tally(scratch.first, scratch.label_tallies[order[i]], 1.0)
        after = split_purity(problem.criterion, scratch.first, scratch.whole, rules.min_samples_leaf)
        if after > best + tie:
            best, taken = after, i + 1
    for i in range(count):
        scratch.label_sides[order[i]] = FIRST if i < taken else SECOND
    return best - tally_purity(problem.criterion, scratch.whole)


@inner
def _try_every_grouping(problem: Problem, rules: Rules, scratch: Scratch, count: int, tie: float) -> float:
    """In Gray code order, where each grouping differs from the last by one label."""
    best, best_members, members = -np.inf, 0, 0
    for step in range(1, 1 << (count - 1)):
        label = 0
        while not step >> label & 1:
            label += 1
        members ^= 1 << label
        add_tally(scratch.first, scratch.label_tallies[label], 1.0 if members >> label & 1 else -1.0)
        after = split_purity(problem.criterion, scratch.first, scratch.whole, rules.min_samples_leaf)
        if after > best + tie:
            best, best_members = after, members
    for label in range(count):
        scratch.label_sides[label] = FIRST if best_members >> label & 1 else SECOND
    return best - tally_purity(problem.criterion, scratch.whole)


@inner
def _deviation(scratch: Scratch, label: int, k: int) -> float:
    tally, whole = scratch.label_tallies[label], scratch.whole
    return float(tally[SUMS + k] / tally[WEIGHT] - whole[SUMS + k] / whole[WEIGHT])


@inner
def _score_by_principal_component(problem: Problem, scratch: Scratch, count: int) -> None:
    """Project each label's mean on the direction in which the means differ most (Coppersmith et al. 1999)."""
    scores, direction = scratch.label_scores, scratch.direction
    for label in range(count):
        scores[label] = np.sin(label + 1.0)  # Any start serves that has no symmetry.
    for _ in range(POWER_ITERATIONS):
        length = 0.0
        for k in range(problem.width):
            direction[k] = 0.0
            for label in range(count):
                direction[k] += scratch.label_tallies[label, WEIGHT] * scores[label] * _deviation(scratch, label, k)
            length = max(length, abs(direction[k]))
        if length == 0:
            return
        for label in range(count):
            scores[label] = 0.0
            for k in range(problem.width):
                scores[label] += _deviation(scratch, label, k) * direction[k] / length

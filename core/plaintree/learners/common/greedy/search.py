"""The best split of a node, over its features."""

import numpy as np

from plaintree.arrays import Ints
from plaintree.compiled import inner, int64
from plaintree.learners.common.greedy.criteria import split_purity, tally_purity
from plaintree.learners.common.greedy.nominal import best_grouping
from plaintree.learners.common.greedy.ordered import best_cut
from plaintree.learners.common.greedy.state import (
    FIRST,
    NO_SIDE,
    ROW_MASK,
    SECOND,
    Problem,
    Rules,
    Scratch,
    add_row,
    add_tally,
    clear,
    count_known,
)
from plaintree.learners.common.thresholds import CATEGORY


@inner
def best_split(
    problem: Problem, rules: Rules, scratch: Scratch, columns: Ints, start: int, end: int, tie: float
) -> tuple[int, float, int, int]:
    """Return the feature (-1 for none), the gain, the entries below the cut, and the side of the missing rows."""
    n_features = len(problem.kinds)
    for i in range(n_features):
        scratch.features[i] = i
    # The draws depend on the node's rows and not on the order of growth, so threads cannot change them.
    state = np.uint64(rules.seed) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(start << 32 | end)
    best_feature, best_gain, best_position, best_side = -1, rules.min_gain, 0, NO_SIDE
    for i in range(n_features):
        if rules.features_per_split:
            if i >= rules.features_per_split and best_feature >= 0:
                break
            state = next_random(state)
            drawn = i + int64(state % np.uint64(n_features - i))
            scratch.features[i], scratch.features[drawn] = scratch.features[drawn], scratch.features[i]
        feature = scratch.features[i]
        gain, position, side = search_feature(
            problem, rules, scratch, feature, columns[feature, start:end], best_gain, tie
        )
        if position:
            best_feature, best_gain, best_position, best_side = feature, gain, position, side
    return best_feature, best_gain, best_position, best_side


@inner
def next_random(state: np.uint64) -> np.uint64:
    """One step of SplitMix64."""
    state += np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ state >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return state ^ state >> np.uint64(31)


@inner
def search_feature(
    problem: Problem, rules: Rules, scratch: Scratch, feature: int, column: Ints, best: float, tie: float
) -> tuple[float, int, int]:
    """Return the gain, the entries below the cut (for a category, the labels) and the side of the missing rows.

    The count is 0 if nothing beats `best`.
    """
    known = count_known(column)
    if known == 0:
        return best, 0, NO_SIDE
    learn_branch = rules.surrogates < 0 and known < len(column)
    clear(scratch.lacking)
    for entry in column[known:]:
        add_row(scratch.lacking, problem, scratch.centre, entry & ROW_MASK)
    clear(scratch.whole)
    add_tally(scratch.whole, scratch.node, 1.0)
    if not learn_branch:
        add_tally(scratch.whole, scratch.lacking, -1.0)  # As in rpart, the gain is over the known rows, unscaled.

    if problem.kinds[feature] == CATEGORY:
        gain, labels = best_grouping(problem, rules, scratch, column if learn_branch else column[:known], tie)
        if gain > best + tie:
            return gain, labels, scratch.label_sides[labels - 1] if learn_branch else NO_SIDE
        return best, 0, NO_SIDE

    best_position, best_side = 0, NO_SIDE
    if learn_branch:
        gain = split_purity(problem.criterion, scratch.lacking, scratch.whole, rules.min_samples_leaf)
        gain -= tally_purity(problem.criterion, scratch.whole)
        if gain > best + tie:
            best, best_position, best_side = gain, known, SECOND
    for side in range(FIRST if learn_branch else SECOND, NO_SIDE):
        clear(scratch.first)
        if side == FIRST:
            add_tally(scratch.first, scratch.lacking, 1.0)
        best, position = best_cut(problem, scratch, column[:known], rules.min_samples_leaf, best, tie)
        if position:
            best_position, best_side = position, side if learn_branch else NO_SIDE
    return best, best_position, best_side

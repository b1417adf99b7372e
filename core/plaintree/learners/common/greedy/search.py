"""The search for a node's best split."""

import numpy as np

from plaintree.arrays import Ints
from plaintree.compiled import inner, int64, kernel
from plaintree.learners.common.columns import CATEGORY, ROW_MASK, count_known
from plaintree.learners.common.greedy.criteria import (
    COUNT,
    SUMS,
    WEIGHT,
    add_row,
    add_tally,
    clear,
    purity,
    share_of,
    split_purity,
    tally_purity,
)
from plaintree.learners.common.greedy.state import (
    ENTROPY,
    FIRST,
    GINI,
    NO_SIDE,
    SECOND,
    SQUARED_ERROR,
    Problem,
    Rules,
    Scratch,
)

POWER_ITERATIONS = 20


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


@inner
def best_cut(
    problem: Problem, scratch: Scratch, known: Ints, min_leaf: int, to_beat: float, tie: float
) -> tuple[float, int]:
    ahead = int64(scratch.first[COUNT])
    fewest = max(1, min_leaf - ahead)
    most = min(len(known) - 1, int64(scratch.whole[COUNT]) - ahead - min_leaf)
    if most < fewest or known[0] >> 32 == known[len(known) - 1] >> 32:
        return to_beat, 0
    if problem.criterion == SQUARED_ERROR and problem.width == 1:
        return _scan_one_target(problem, scratch, known[: most + 1], fewest, to_beat, tie)
    if problem.criterion in (GINI, ENTROPY):
        return _scan_classes(problem, scratch, known[: most + 1], fewest, to_beat, tie)
    return _scan_any(problem, scratch, known[: most + 1], fewest, to_beat, tie)


@inner
def _scan_one_target(
    problem: Problem, scratch: Scratch, entries: Ints, fewest: int, best: float, tie: float
) -> tuple[float, int]:
    """The gain is `excess² × total / (weight × rest)`, compared without dividing."""
    total, scale = scratch.whole[WEIGHT], problem.scales[0]
    offset = scratch.whole[SUMS] / total
    mean = scratch.centre[0] + offset / scale
    weight = scratch.first[WEIGHT]
    excess = (scratch.first[SUMS] - weight * offset) / scale
    factor = total * scale * scale
    bar, position = (best + tie) / factor, 0
    y, weights, least = problem.y.reshape(-1), problem.weights, 1e-14 * total
    for i in range(len(entries) - 1):
        row = entries[i] & ROW_MASK
        own = 1.0 if problem.unit_weights else weights[row]
        weight += own
        excess += own * (y[row] - mean)
        balance = weight * (total - weight)
        is_better = (excess * excess > bar * balance) & (entries[i] >> 32 != entries[i + 1] >> 32)
        if is_better and i + 1 >= fewest and least < weight < total - least:
            best, position = excess * excess * factor / balance, i + 1
            bar = (best + tie) / factor
    return best, position


@inner
def _scan_classes(
    problem: Problem, scratch: Scratch, entries: Ints, fewest: int, best: float, tie: float
) -> tuple[float, int]:
    """A row changes one class's part only, so the cost does not grow with the number of classes."""
    criterion, first, whole = problem.criterion, scratch.first, scratch.whole
    first_parts = second_parts = 0.0
    for k in range(SUMS, len(whole)):
        first_parts += share_of(criterion, first[k])
        second_parts += share_of(criterion, whole[k] - first[k])
    before, weight, total, position = tally_purity(criterion, whole), first[WEIGHT], whole[WEIGHT], 0
    for i in range(len(entries) - 1):
        row = entries[i] & ROW_MASK
        k, own = SUMS + int64(problem.y[row, 0]), problem.weights[row]
        held = first[k]
        first_parts += share_of(criterion, held + own) - share_of(criterion, held)
        second_parts += share_of(criterion, whole[k] - held - own) - share_of(criterion, whole[k] - held)
        first[k] = held + own
        weight += own
        if entries[i] >> 32 != entries[i + 1] >> 32 and i + 1 >= fewest:
            gain = purity(criterion, first_parts, weight) + purity(criterion, second_parts, total - weight) - before
            if gain > best + tie and min(weight, total - weight) > 1e-14 * total:
                best, position = gain, i + 1
    return best, position


@inner
def _scan_any(
    problem: Problem, scratch: Scratch, entries: Ints, fewest: int, best: float, tie: float
) -> tuple[float, int]:
    before, position = tally_purity(problem.criterion, scratch.whole), 0
    for i in range(len(entries) - 1):
        add_row(scratch.first, problem, scratch.centre, entries[i] & ROW_MASK)
        if entries[i] >> 32 != entries[i + 1] >> 32 and i + 1 >= fewest:
            gain = split_purity(problem.criterion, scratch.first, scratch.whole, int64(1)) - before
            if gain > best + tie:
                best, position = gain, i + 1
    return best, position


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

"""The search for a node's best split: cuts of ordered features, and groupings of a category's labels."""

import numpy as np

from plaintree.arrays import Ints
from plaintree.compiled import inner, int64
from plaintree.learners.common.columns import CATEGORY, ROW_MASK, count_known, sort_by
from plaintree.learners.common.greedy.criteria import (
    COUNT,
    SUMS,
    WEIGHT,
    add_row,
    add_stats,
    clear,
    node_purity,
    purity,
    purity_term,
    split_purity,
)
from plaintree.learners.common.greedy.state import (
    ENTROPY,
    GINI,
    LEFT,
    MIN_MISSING,
    MIN_MISSING_SHARE,
    NO_SIDE,
    RIGHT,
    SQUARED_ERROR,
    GrowthParams,
    Scratch,
    TrainingData,
)

POWER_ITERATIONS = 20


@inner
def best_split(
    data: TrainingData, params: GrowthParams, scratch: Scratch, columns: Ints, start: int, end: int, tie: float
) -> tuple[int, float, int, int]:
    """Return the feature (-1 for none), the gain, the entries below the cut, and the side of the missing rows."""
    n_features = len(data.kinds)
    for i in range(n_features):
        scratch.features[i] = i
    # The draws depend on the node's rows and not on the order of growth, so threads cannot change them.
    state = np.uint64(params.seed) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(start << 32 | end)
    best_feature, best_gain, best_position, best_side = -1, params.min_gain, 0, NO_SIDE
    for i in range(n_features):
        if params.features_per_split:
            if i >= params.features_per_split and best_feature >= 0:
                break
            state = next_random(state)
            drawn = i + int64(state % np.uint64(n_features - i))
            scratch.features[i], scratch.features[drawn] = scratch.features[drawn], scratch.features[i]
        feature = scratch.features[i]
        column = columns[feature, start:end]
        gain, position, side = search_feature(data, params, scratch, feature, column, best_gain, tie)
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
    data: TrainingData, params: GrowthParams, scratch: Scratch, feature: int, column: Ints, best: float, tie: float
) -> tuple[float, int, int]:
    """Return the gain, the entries below the cut (for a category, the labels) and the side of the missing rows.

    The count is 0 if nothing beats `best`.
    """
    known = count_known(column)
    if known == 0:
        return best, 0, NO_SIDE
    learn_branch = params.surrogates < 0 and len(column) - known >= min(MIN_MISSING, MIN_MISSING_SHARE * len(column))
    sign = data.signs[feature]
    clear(scratch.missing_stats)
    for entry in column[known:]:
        add_row(scratch.missing_stats, data, scratch.centre, entry & ROW_MASK)
    clear(scratch.total_stats)
    add_stats(scratch.total_stats, scratch.node_stats, 1.0)
    if not learn_branch:  # As in rpart, the gain is over the known rows, unscaled.
        add_stats(scratch.total_stats, scratch.missing_stats, -1.0)

    if data.kinds[feature] == CATEGORY:
        gain, labels = best_grouping(data, params, scratch, column if learn_branch else column[:known], tie)
        if sign and labels > 1 and scratch.label_codes[1] == 1:  # False and true, of which the lower mean goes left.
            gain = gain if sign * (scratch.label_sides[1] - scratch.label_sides[0]) >= 0 else -np.inf
        if gain > best + tie:
            return gain, labels, scratch.label_sides[labels - 1] if learn_branch else NO_SIDE
        return best, 0, NO_SIDE

    best_position, best_side = 0, NO_SIDE
    if learn_branch:
        gain = split_purity(data.criterion, scratch.missing_stats, scratch.total_stats, params.min_samples_leaf)
        gain -= node_purity(data.criterion, scratch.total_stats)
        if gain > best + tie:
            best, best_position, best_side = gain, known, RIGHT
    for side in range(LEFT if learn_branch else RIGHT, NO_SIDE):
        clear(scratch.left_stats)
        if side == LEFT:
            add_stats(scratch.left_stats, scratch.missing_stats, 1.0)
        best, position = best_cut(data, scratch, column[:known], sign, params.min_samples_leaf, best, tie)
        if position:
            best_position, best_side = position, side if learn_branch else NO_SIDE
    return best, best_position, best_side


@inner
def best_cut(
    data: TrainingData, scratch: Scratch, known: Ints, sign: int, min_leaf: int, to_beat: float, tie: float
) -> tuple[float, int]:
    """Scan a sorted column. Return the best gain above `to_beat` and the entries below that cut, 0 if there is none.

    `scratch.left_stats` starts empty, or with the missing rows if they are to go with the low values. With a `sign`,
    only cuts in that direction count.
    """
    n_left = int64(scratch.left_stats[COUNT])
    min_position = max(1, min_leaf - n_left)
    max_position = min(len(known) - 1, int64(scratch.total_stats[COUNT]) - n_left - min_leaf)
    if max_position < min_position or known[0] >> 32 == known[len(known) - 1] >> 32:
        return to_beat, 0
    if data.criterion == SQUARED_ERROR and data.n_sums == 1:
        return _scan_one_target(data, scratch, known[: max_position + 1], sign, min_position, to_beat, tie)
    if data.criterion in (GINI, ENTROPY):
        return _scan_classes(data, scratch, known[: max_position + 1], sign, min_position, to_beat, tie)
    return _scan_any(data, scratch, known[: max_position + 1], sign, min_position, to_beat, tie)


@inner
def _scan_one_target(
    data: TrainingData, scratch: Scratch, entries: Ints, sign: int, min_position: int, best: float, tie: float
) -> tuple[float, int]:
    """The gain is `left_sum² × total / (left weight × right weight)`, compared without dividing."""
    total, scale = scratch.total_stats[WEIGHT], data.scales[0]
    offset = scratch.total_stats[SUMS] / total
    mean = scratch.centre[0] + offset / scale
    weight = scratch.left_stats[WEIGHT]
    left_sum = (scratch.left_stats[SUMS] - weight * offset) / scale
    factor = total * scale * scale
    bound, position = (best + tie) / factor, 0
    y, weights, min_weight = data.y.reshape(-1), data.weights, 1e-14 * total
    for i in range(len(entries) - 1):
        row = entries[i] & ROW_MASK
        row_weight = 1.0 if data.unit_weights else weights[row]
        weight += row_weight
        left_sum += row_weight * (y[row] - mean)
        product = weight * (total - weight)
        is_better = (left_sum * left_sum > bound * product) & (entries[i] >> 32 != entries[i + 1] >> 32)
        if is_better and i + 1 >= min_position and min_weight < weight < total - min_weight and sign * left_sum <= 0:
            best, position = left_sum * left_sum * factor / product, i + 1
            bound = (best + tie) / factor
    return best, position


@inner
def _scan_classes(
    data: TrainingData, scratch: Scratch, entries: Ints, sign: int, min_position: int, best: float, tie: float
) -> tuple[float, int]:
    """A row changes one class's term only, so the cost does not grow with the number of classes."""
    criterion, left, parent = data.criterion, scratch.left_stats, scratch.total_stats
    left_terms = right_terms = 0.0
    for k in range(SUMS, len(parent)):
        left_terms += purity_term(criterion, left[k])
        right_terms += purity_term(criterion, parent[k] - left[k])
    before, weight, total, position = node_purity(criterion, parent), left[WEIGHT], parent[WEIGHT], 0
    for i in range(len(entries) - 1):
        row = entries[i] & ROW_MASK
        k, row_weight = SUMS + int64(data.y[row, 0]), data.weights[row]
        in_left, in_right = left[k], parent[k] - left[k]
        left_terms += purity_term(criterion, in_left + row_weight) - purity_term(criterion, in_left)
        right_terms += purity_term(criterion, in_right - row_weight) - purity_term(criterion, in_right)
        left[k] = in_left + row_weight
        weight += row_weight
        if entries[i] >> 32 != entries[i + 1] >> 32 and i + 1 >= min_position:
            gain = purity(criterion, left_terms, weight) + purity(criterion, right_terms, total - weight) - before
            if gain > best + tie and min(weight, total - weight) > 1e-14 * total and _follows(sign, scratch, weight):
                best, position = gain, i + 1
    return best, position


@inner
def _scan_any(
    data: TrainingData, scratch: Scratch, entries: Ints, sign: int, min_position: int, best: float, tie: float
) -> tuple[float, int]:
    before, position = node_purity(data.criterion, scratch.total_stats), 0
    for i in range(len(entries) - 1):
        add_row(scratch.left_stats, data, scratch.centre, entries[i] & ROW_MASK)
        if entries[i] >> 32 != entries[i + 1] >> 32 and i + 1 >= min_position:
            gain = split_purity(data.criterion, scratch.left_stats, scratch.total_stats, int64(1)) - before
            if gain > best + tie and _follows(sign, scratch, scratch.left_stats[WEIGHT]):
                best, position = gain, i + 1
    return best, position


@inner
def _follows(sign: int, scratch: Scratch, left_weight: float) -> bool:
    """Whether the last class's share moves in this direction from the left side to the right."""
    left, parent = scratch.left_stats, scratch.total_stats
    return sign == 0 or sign * (left[-1] / left_weight - parent[-1] / parent[WEIGHT]) <= 0


@inner
def best_grouping(
    data: TrainingData, params: GrowthParams, scratch: Scratch, column: Ints, tie: float
) -> tuple[float, int]:
    """Return the gain and the number of labels, whose codes and sides are left in `scratch`.

    Missing entries in `column` count as one more label.
    """
    count = int64(0)
    for i in range(len(column)):
        if i == 0 or column[i] >> 32 != column[i - 1] >> 32:
            clear(scratch.label_stats[count])
            scratch.label_codes[count] = column[i] >> 32
            count += 1
        add_row(scratch.label_stats[count - 1], data, scratch.centre, column[i] & ROW_MASK)
    clear(scratch.left_stats)
    if data.n_sums == (1 if data.criterion == SQUARED_ERROR else 2):
        # With one dimension, the best grouping is a cut of the labels ordered by their mean (Fisher 1958).
        for label in range(count):
            stats = scratch.label_stats[label]
            scratch.label_scores[label] = stats[len(stats) - 1] / stats[WEIGHT]
    elif count <= params.exhaustive_labels:
        return _try_every_grouping(data, params, scratch, count, tie), count
    else:
        _score_by_principal_component(data, scratch, count)
    return _try_cuts_in_order(data, params, scratch, count, tie), count


@inner
def _try_cuts_in_order(data: TrainingData, params: GrowthParams, scratch: Scratch, count: int, tie: float) -> float:
    order = scratch.label_order[:count]
    for label in range(count):
        order[label] = label
    sort_by(scratch.label_scores, order)
    best, n_left = -np.inf, 0
    for i in range(count - 1):
        add_stats(scratch.left_stats, scratch.label_stats[order[i]], 1.0)
        after = split_purity(data.criterion, scratch.left_stats, scratch.total_stats, params.min_samples_leaf)
        if after > best + tie:
            best, n_left = after, i + 1
    for i in range(count):
        scratch.label_sides[order[i]] = LEFT if i < n_left else RIGHT
    return best - node_purity(data.criterion, scratch.total_stats)


@inner
def _try_every_grouping(data: TrainingData, params: GrowthParams, scratch: Scratch, count: int, tie: float) -> float:
    """In Gray code order, where each grouping differs from the last by one label."""
    best, best_members, members = -np.inf, 0, 0
    for step in range(1, 1 << (count - 1)):
        label = 0
        while not step >> label & 1:
            label += 1
        members ^= 1 << label
        add_stats(scratch.left_stats, scratch.label_stats[label], 1.0 if members >> label & 1 else -1.0)
        after = split_purity(data.criterion, scratch.left_stats, scratch.total_stats, params.min_samples_leaf)
        if after > best + tie:
            best, best_members = after, members
    for label in range(count):
        scratch.label_sides[label] = LEFT if best_members >> label & 1 else RIGHT
    return best - node_purity(data.criterion, scratch.total_stats)


@inner
def _deviation(scratch: Scratch, label: int, k: int) -> float:
    stats, parent = scratch.label_stats[label], scratch.total_stats
    return float(stats[SUMS + k] / stats[WEIGHT] - parent[SUMS + k] / parent[WEIGHT])


@inner
def _score_by_principal_component(data: TrainingData, scratch: Scratch, count: int) -> None:
    """Project each label's mean on the direction in which the means differ most (Coppersmith et al. 1999)."""
    scores, direction = scratch.label_scores, scratch.direction
    for label in range(count):
        scores[label] = np.sin(label + 1.0)  # Power iteration can start from any asymmetric vector.
    for _ in range(POWER_ITERATIONS):
        length = 0.0
        for k in range(data.n_sums):
            direction[k] = 0.0
            for label in range(count):
                direction[k] += scratch.label_stats[label, WEIGHT] * scores[label] * _deviation(scratch, label, k)
            length = max(length, abs(direction[k]))
        if length == 0:
            return
        for label in range(count):
            scores[label] = 0.0
            for k in range(data.n_sums):
                scores[label] += _deviation(scratch, label, k) * direction[k] / length

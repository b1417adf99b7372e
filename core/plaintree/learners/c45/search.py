"""The best split of one node, by Weka's reading of C4.5 release 8, or by plain gain for ID3.

Entropies are in bits, multiplied by the weight of their rows: the class weights (2, 2) need 4 bits.
"""

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.compiled import allocating, inlined, inner, int64, kernel
from plaintree.learners.c45.cases import TOLERANCE, BestSplit, CaseData, Cases, InductionParams, new_split, no_split
from plaintree.learners.common.columns import MISSING_RANK, ROW_MASK

NEAR_AVERAGE = 1e-3
"""A gain this far below the average still counts as average."""
MAX_MIN_SPLIT = 25

MAX_GROUPS = 32
"""Merging takes cubic time, so more labels than this start out in about so many groups."""

_N_LOG_N = np.arange(4096) * np.log2(np.arange(4096).clip(1))
"""Most weights are small whole numbers, and a look-up is several times faster than a logarithm."""


@allocating
def best_split(data: CaseData, params: InductionParams, cases: Cases, totals: Floats, features: Ints) -> BestSplit:
    for i in range(len(cases.weights)):
        data.row_weights[cases.columns[-1, i]] = cases.weights[i]
    weight, summed, count = information(totals)[1], 0.0, 0
    candidates = []
    for feature in features:
        column, known = cases.columns[feature], totals.copy()
        end = len(column)
        while end and column[end - 1] >> 32 == MISSING_RANK:
            end -= 1
            known[data.classes[column[end] & ROW_MASK]] -= data.row_weights[column[end] & ROW_MASK]
        if not end or column[0] >> 32 == column[end - 1] >> 32:
            continue
        if data.n_labels[feature]:
            split = _split_labels(data, params, feature, column[:end], known, weight)
        else:
            split = _split_in_order(data, params, feature, column[:end], known, weight)
        if len(split.children):
            candidates.append(split)
            if data.averaged[feature]:
                summed, count = summed + split.gain, count + 1
    best, best_score = no_split(), 0.0
    for split in candidates:
        score = split.gain if params.plain_gain else split.gain_ratio
        # The ratio alone would favour a split with one tiny branch.
        qualifies = params.plain_gain or (count > 0 and split.gain >= summed / count - NEAR_AVERAGE)
        if qualifies and split.gain * weight >= params.feature_penalty and score > best_score + TOLERANCE:
            best, best_score = split, score
    return best


@allocating
def _split_labels(
    data: CaseData, params: InductionParams, feature: int, column: Ints, known: Floats, weight: float
) -> BestSplit:
    capacity = min(len(column), data.n_labels[feature])
    codes, counts, size = np.empty(capacity, np.int64), np.zeros((capacity, data.n_classes)), 0
    for entry in column:
        if not size or codes[size - 1] != entry >> 32:
            codes[size], size = entry >> 32, size + 1
        counts[size - 1, data.classes[entry & ROW_MASK]] += data.row_weights[entry & ROW_MASK]
    before = information(known)[0]
    if params.group_labels:
        branches, gain, ratio = group_labels(counts[:size], before, weight, params.min_weight)
    else:
        branches, (gain, ratio) = np.arange(size), score_branches(counts[:size], before, weight, params.min_weight, 0.0)
    if np.isnan(gain):
        return no_split()
    split = new_split(feature, 0.0, branches.max() + 1, size, gain, ratio)
    for i in range(size):
        split.codes[i], split.branches[i] = codes[i], branches[i]
    return split


@allocating
def _split_in_order(
    data: CaseData, params: InductionParams, feature: int, column: Ints, known: Floats, weight: float
) -> BestSplit:
    (before, known_weight), min_weight, values = information(known), params.min_weight, data.x[feature]
    if not params.plain_gain:
        min_weight = max(min_weight, min(0.1 * known_weight / data.n_classes, MAX_MIN_SPLIT))
        if len(column) < 2 * min_weight - TOLERANCE:  # Here alone Weka counts rows, whatever they weigh.
            return no_split()
    lower, terms, class_terms = np.zeros(len(known)), np.empty(len(known)), 0.0
    for k in range(len(known)):
        terms[k] = n_log_n(known[k])
        class_terms += terms[k]
    below, n_cuts, position, best_saved, best_below = 0.0, 0, -1, 0.0, 0.0
    for i in range(len(column) - 1):
        row = column[i] & ROW_MASK
        k = data.classes[row]
        lower[k], below = lower[k] + data.row_weights[row], below + data.row_weights[row]
        term = n_log_n(lower[k]) + n_log_n(known[k] - lower[k])
        class_terms, terms[k] = class_terms + term - terms[k], term
        apart = values[row] + data.min_gaps[feature] < values[column[i + 1] & ROW_MASK]
        if apart and min(below, known_weight - below) > min_weight - TOLERANCE:
            n_cuts += 1
            saved = before + class_terms - n_log_n(below) - n_log_n(known_weight - below)
            if saved > best_saved + TOLERANCE * weight:
                position, best_saved, best_below = i, saved, below
    # Quinlan's (1996) MDL correction: subtract the bits needed to name one of the admissible cuts.
    gain = (best_saved - (0.0 if params.plain_gain else np.log2(max(n_cuts, 1)))) / weight
    if gain < TOLERANCE:
        return no_split()
    ratio = gain_ratio(gain, n_log_n(best_below) + n_log_n(known_weight - best_below), known_weight, weight)
    low, high = values[column[position] & ROW_MASK], values[column[position + 1] & ROW_MASK]
    limit = low / 2 + high / 2 + min(TOLERANCE, (high - low) / 10)  # A value on the midpoint is not above it.
    return new_split(feature, limit if low <= limit < high else low, int64(2), int64(0), gain, ratio)


@kernel
def group_labels(counts: Floats, before: float, weight: float, min_weight: float) -> tuple[Ints, float, float]:
    """Group labels agglomeratively: merge the pair that loses least information, and keep the best stage.

    `counts` holds (labels, classes) weights. Return each label's branch, the gain and the gain ratio.
    """
    label_groups, size = _initial_groups(counts)
    groups, joint = np.zeros((size, counts.shape[1])), np.empty(counts.shape[1])
    for label in range(len(counts)):
        for k in range(counts.shape[1]):
            groups[label_groups[label], k] += counts[label, k]
    losses = np.empty((size, size))
    for group in range(size):
        _update_losses(groups[: group + 1], group, joint, losses)
    best, best_gain, best_ratio = label_groups.copy(), np.nan, 0.0
    while size >= 2:
        # Among many groupings one fits by chance, so subtract the bits needed to assign the labels to groups.
        penalty = (len(counts) - size) * np.log2(size)
        gain, ratio = score_branches(groups[:size], before, weight, min_weight, penalty)
        if ratio > best_ratio:
            best, best_gain, best_ratio = label_groups.copy(), gain, ratio
        kept, gone = _closest_pair(losses, size)
        size -= 1
        for k in range(counts.shape[1]):
            groups[kept, k] += groups[gone, k]
            groups[gone, k] = groups[size, k]  # The last group fills the gap.
        for label in range(len(counts)):
            group = label_groups[label]
            label_groups[label] = kept if group == gone else gone if group == size else group
        _update_losses(groups[:size], kept, joint, losses)
        if gone < size:
            _update_losses(groups[:size], gone, joint, losses)
    return best, best_gain, best_ratio


@allocating
def _initial_groups(counts: Floats) -> tuple[Ints, int]:
    """A group for each label or, if they are many, for labels with a similar share of the same majority class."""
    label_groups = np.arange(len(counts))
    if len(counts) <= MAX_GROUPS:
        return label_groups, len(counts)
    keys = np.empty(len(counts))
    for label in range(len(counts)):
        commonest = counts[label].argmax()
        keys[label] = 2 * commonest + counts[label, commonest] / information(counts[label])[1]
    order, distinct = keys.argsort(kind="mergesort"), 1
    for i in range(1, len(order)):
        distinct += keys[order[i]] > keys[order[i - 1]]
    group, filled, previous = 0, 0, keys[order[0]]
    for label in order:
        filled += keys[label] > previous
        if filled * MAX_GROUPS >= distinct or keys[label] // 2 > previous // 2:
            group, filled = group + 1, 0
        label_groups[label], previous = group, keys[label]
    return label_groups, group + 1


@inner
def _update_losses(groups: Floats, group: int, joint: Floats, losses: Floats) -> None:
    bits = information(groups[group])[0]
    for other in range(len(groups)):
        for k in range(len(joint)):
            joint[k] = groups[group, k] + groups[other, k]
        losses[group, other] = losses[other, group] = information(joint)[0] - bits - information(groups[other])[0]


@inner
def _closest_pair(losses: Floats, size: int) -> tuple[int, int]:
    first, second = 0, 1
    for high in range(size):
        for low in range(high):
            if losses[low, high] < losses[first, second]:
                first, second = low, high
    return first, second


@inlined
def n_log_n(weight: float) -> float:
    if weight < TOLERANCE:
        return 0.0
    result: float = (
        _N_LOG_N[int64(weight)] if weight < len(_N_LOG_N) and weight == int64(weight) else weight * np.log2(weight)
    )
    return result


@inner
def information(totals: Floats) -> tuple[float, float]:
    """The weighted entropy of these class weights, and their total."""
    bits, weight = 0.0, 0.0
    for total in totals:
        bits, weight = bits - n_log_n(total), weight + total
    return bits + n_log_n(weight), weight


@inner
def gain_ratio(gain: float, branch_terms: float, known: float, weight: float) -> float:
    """`branch_terms` sums `n_log_n` of the branches' weights. The missing weight counts as one more branch."""
    bits = n_log_n(weight) - branch_terms - n_log_n(weight - known)
    return gain * weight / bits if bits >= TOLERANCE else 0.0


@inner
def score_branches(
    counts: Floats, before: float, weight: float, min_weight: float, penalty: float
) -> tuple[float, float]:
    """The gain, less `penalty` bits, and the gain ratio of (branches, classes) weights whose sum needs `before` bits.

    The gain is NaN unless two branches reach `min_weight`.
    """
    saved, branch_terms, known, large = before - penalty, 0.0, 0.0, 0
    for branch in range(len(counts)):
        bits, total = information(counts[branch])
        saved, branch_terms, known = saved - bits, branch_terms + n_log_n(total), known + total
        large += total > min_weight - TOLERANCE
    if large < 2:
        return np.nan, 0.0
    gain = saved / weight if saved >= TOLERANCE else 0.0
    return gain, gain_ratio(gain, branch_terms, known, weight)

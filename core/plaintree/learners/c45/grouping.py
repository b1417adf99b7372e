"""Letting labels share a branch: merge the two groups that lose least, again and again, and keep the best stage."""

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.compiled import inner, kernel
from plaintree.learners.c45.information import information, judge_branches

MOST_GROUPS = 32
"""Merging takes cubic time, so more labels than this start out in about so many groups."""


@kernel
def group_labels(counts: Floats, before: float, weight: float, least: float) -> tuple[Ints, float, float]:
    """From (labels, classes) weights: each label's branch, and the gain and gain ratio of `judge_branches`."""
    group_of, size = _first_groups(counts)
    groups, joint = np.zeros((size, counts.shape[1])), np.empty(counts.shape[1])
    for label in range(len(counts)):
        for k in range(counts.shape[1]):
            groups[group_of[label], k] += counts[label, k]
    losses = np.empty((size, size))
    for group in range(size):
        _update_losses(groups[: group + 1], group, joint, losses)
    best, best_gain, best_ratio = group_of.copy(), np.nan, 0.0
    while size >= 2:
        # Among many groupings one fits by chance, so the gain pays for saying which group each further label joins.
        price = (len(counts) - size) * np.log2(size)
        gain, ratio = judge_branches(groups[:size], before, weight, least, price)
        if ratio > best_ratio:
            best, best_gain, best_ratio = group_of.copy(), gain, ratio
        kept, gone = _closest(losses, size)
        size -= 1
        for k in range(counts.shape[1]):
            groups[kept, k] += groups[gone, k]
            groups[gone, k] = groups[size, k]  # The last group fills the gap.
        for label in range(len(counts)):
            own = group_of[label]
            group_of[label] = kept if own == gone else gone if own == size else own
        _update_losses(groups[:size], kept, joint, losses)
        if gone < size:
            _update_losses(groups[:size], gone, joint, losses)
    return best, best_gain, best_ratio


@kernel
def _first_groups(counts: Floats) -> tuple[Ints, int]:
    """Each label alone or, if they are many, with those of the same commonest class and a like share of it."""
    group_of = np.arange(len(counts))
    if len(counts) <= MOST_GROUPS:
        return group_of, len(counts)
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
        if filled * MOST_GROUPS >= distinct or keys[label] // 2 > previous // 2:
            group, filled = group + 1, 0
        group_of[label], previous = group, keys[label]
    return group_of, group + 1


@inner
def _update_losses(groups: Floats, group: int, joint: Floats, losses: Floats) -> None:
    own = information(groups[group])[0]
    for other in range(len(groups)):
        for k in range(len(joint)):
            joint[k] = groups[group, k] + groups[other, k]
        losses[group, other] = losses[other, group] = information(joint)[0] - own - information(groups[other])[0]


@inner
def _closest(losses: Floats, size: int) -> tuple[int, int]:
    first, second = 0, 1
    for high in range(size):
        for low in range(high):
            if losses[low, high] < losses[first, second]:
                first, second = low, high
    return first, second

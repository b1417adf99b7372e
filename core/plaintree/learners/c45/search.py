"""The best split of one node, by Weka's reading of C4.5 release 8, or by plain gain for ID3."""

from typing import NamedTuple

import numpy as np

from plaintree.arrays import Flags, Floats, Ints
from plaintree.compiled import int64, kernel
from plaintree.learners.c45.cases import TOLERANCE, BestSplit, Cases, Table, new_split, no_split
from plaintree.learners.c45.grouping import group_labels
from plaintree.learners.c45.information import gain_ratio, information, judge_branches, n_log_n
from plaintree.learners.common.columns import MISSING_RANK, ROW_MASK

NEAR_AVERAGE = 1e-3
"""A gain this far below the average still counts as average."""
LARGEST_LEAST_SIDE = 25


class Rules(NamedTuple):
    plain_gain: bool
    """ID3's way: no ratio, no price for choosing among cuts, and no collapsing."""
    group_labels: bool
    feature_price: float
    """The bits that a split must save to be worth naming its feature."""
    least: float
    """The weight that two branches must reach."""
    max_depth: int
    features_per_split: int
    gaps: Floats
    """For each feature, how far apart two values must be to be parted."""
    averaged: Flags
    """The features whose gains make up the average."""


@kernel
def best_split(table: Table, rules: Rules, cases: Cases, totals: Floats, features: Ints) -> BestSplit:
    for i in range(len(cases.weights)):
        table.weight_of_row[cases.columns[-1, i]] = cases.weights[i]
    weight, summed, count = information(totals)[1], 0.0, 0
    candidates = []
    for feature in features:
        column, known = cases.columns[feature], totals.copy()
        end = len(column)
        while end and column[end - 1] >> 32 == MISSING_RANK:
            end -= 1
            known[table.classes[column[end] & ROW_MASK]] -= table.weight_of_row[column[end] & ROW_MASK]
        if not end or column[0] >> 32 == column[end - 1] >> 32:
            continue
        if table.n_labels[feature]:
            split = _split_labels(table, rules, feature, column[:end], known, weight)
        else:
            split = _split_in_order(table, rules, feature, column[:end], known, weight)
        if len(split.children):
            candidates.append(split)
            if rules.averaged[feature]:
                summed, count = summed + split.gain, count + 1
    best, best_score = no_split(), 0.0
    for split in candidates:
        score = split.gain if rules.plain_gain else split.gain_ratio
        # The ratio alone would favour a split that parts off almost nothing.
        qualifies = rules.plain_gain or (count > 0 and split.gain >= summed / count - NEAR_AVERAGE)
        if qualifies and split.gain * weight >= rules.feature_price and score > best_score + TOLERANCE:
            best, best_score = split, score
    return best


@kernel
def _split_labels(table: Table, rules: Rules, feature: int, column: Ints, known: Floats, weight: float) -> BestSplit:
    room = min(len(column), table.n_labels[feature])
    codes, counts, size = np.empty(room, np.int64), np.zeros((room, table.n_classes)), 0
    for entry in column:
        if not size or codes[size - 1] != entry >> 32:
            codes[size], size = entry >> 32, size + 1
        counts[size - 1, table.classes[entry & ROW_MASK]] += table.weight_of_row[entry & ROW_MASK]
    before = information(known)[0]
    if rules.group_labels:
        branches, gain, ratio = group_labels(counts[:size], before, weight, rules.least)
    else:
        branches, (gain, ratio) = np.arange(size), judge_branches(counts[:size], before, weight, rules.least, 0.0)
    if np.isnan(gain):
        return no_split()
    split = new_split(feature, 0.0, branches.max() + 1, size, gain, ratio)
    for i in range(size):
        split.codes[i], split.branches[i] = codes[i], branches[i]
    return split


@kernel
def _split_in_order(table: Table, rules: Rules, feature: int, column: Ints, known: Floats, weight: float) -> BestSplit:
    (before, known_weight), least, values = information(known), rules.least, table.x[feature]
    if not rules.plain_gain:
        least = max(least, min(0.1 * known_weight / table.n_classes, LARGEST_LEAST_SIDE))
        if len(column) < 2 * least - TOLERANCE:  # Here alone Weka counts rows, whatever they weigh.
            return no_split()
    lower, terms, class_terms = np.zeros(len(known)), np.empty(len(known)), 0.0
    for k in range(len(known)):
        terms[k] = n_log_n(known[k])
        class_terms += terms[k]
    below, n_cuts, position, best_saved, best_below = 0.0, 0, -1, 0.0, 0.0
    for i in range(len(column) - 1):
        row = column[i] & ROW_MASK
        k = table.classes[row]
        lower[k], below = lower[k] + table.weight_of_row[row], below + table.weight_of_row[row]
        term = n_log_n(lower[k]) + n_log_n(known[k] - lower[k])
        class_terms, terms[k] = class_terms + term - terms[k], term
        apart = values[row] + rules.gaps[feature] < values[column[i + 1] & ROW_MASK]
        if apart and min(below, known_weight - below) > least - TOLERANCE:
            n_cuts += 1
            saved = before + class_terms - n_log_n(below) - n_log_n(known_weight - below)
            if saved > best_saved + TOLERANCE * weight:
                position, best_saved, best_below = i, saved, below
    # Quinlan (1996) charges a threshold the bits that name it among the admissible cuts.
    gain = (best_saved - (0.0 if rules.plain_gain else np.log2(max(n_cuts, 1)))) / weight
    if gain < TOLERANCE:
        return no_split()
    ratio = gain_ratio(gain, n_log_n(best_below) + n_log_n(known_weight - best_below), known_weight, weight)
    low, high = values[column[position] & ROW_MASK], values[column[position + 1] & ROW_MASK]
    limit = low / 2 + high / 2 + min(TOLERANCE, (high - low) / 10)  # A value on the midpoint is not above it.
    return new_split(feature, limit if low <= limit < high else low, int64(2), int64(0), gain, ratio)

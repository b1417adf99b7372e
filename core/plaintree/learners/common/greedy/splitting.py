"""Applying a chosen split: recording it, finding its surrogates and partitioning the rows.

A surrogate is a split on another feature that places the rows missing the primary one. They follow rpart's rules.
"""

from typing import NamedTuple

import numpy as np

from plaintree.arrays import Ints, Records
from plaintree.compiled import inner, int64
from plaintree.learners.common.columns import CATEGORY, MISSING_RANK, ROW_MASK, count_known
from plaintree.learners.common.greedy.search import search_feature
from plaintree.learners.common.greedy.state import LEFT, NO_SIDE, RIGHT, TIE, GrowthParams, Scratch, TrainingData
from plaintree.learners.common.rounding import midpoint_threshold
from plaintree.model.layout import CATEGORICAL, IS_MISSING, NUMERIC
from plaintree.model.routing import UNDECIDED, label_branch


class SplitBuffer(NamedTuple):
    """The split and label records of a growing tree. `used` counts those of each kind written so far."""

    tests: Records
    labels: Records
    used: Ints


@inner
def _record_test(
    data: TrainingData,
    scratch: Scratch,
    buffer: SplitBuffer,
    feature: int,
    column: Ints,
    position: int,
    flipped: bool,
    gain: float,
) -> None:
    test = buffer.tests[buffer.used[0]]
    buffer.used[0] += 1
    test["feature"], test["gain"], test["flipped"], test["threshold"] = feature, gain, flipped, 0.0
    test["first_label"], test["n_labels"], test["first_term"], test["n_terms"] = buffer.used[1], 0, 0, 0
    if data.kinds[feature] == CATEGORY:
        test["kind"] = CATEGORICAL
        for i in range(position):
            if scratch.label_codes[i] != MISSING_RANK:
                label = buffer.labels[buffer.used[1]]
                label["code"], label["branch"] = scratch.label_codes[i], scratch.label_sides[i]
                buffer.used[1] += 1
                test["n_labels"] += 1
    elif column[position] >> 32 == MISSING_RANK:
        test["kind"] = IS_MISSING
    else:
        below = data.x[feature, column[position - 1] & ROW_MASK]
        above = data.x[feature, column[position] & ROW_MASK]
        test["kind"], test["threshold"] = NUMERIC, midpoint_threshold(below, above, data.kinds[feature])


@inner
def _assign_sides(buffer: SplitBuffer, column: Ints, position: int, sides: Ints) -> None:
    """Give the side of the test last recorded to the rows that have none yet."""
    test = buffer.tests[buffer.used[0] - 1]
    side = UNDECIDED
    for i in range(count_known(column)):
        if test["kind"] != CATEGORICAL:
            side = int64(i >= position) ^ test["flipped"]
        elif i == 0 or column[i] >> 32 != column[i - 1] >> 32:
            side = label_branch(buffer.labels, test["first_label"], test["n_labels"], np.float64(column[i] >> 32))
        if side != UNDECIDED and sides[column[i] & ROW_MASK] == NO_SIDE:
            sides[column[i] & ROW_MASK] = side


@inner
def apply_split(
    data: TrainingData,
    params: GrowthParams,
    scratch: Scratch,
    buffer: SplitBuffer,
    columns: Ints,
    sides: Ints,
    span: tuple[int, int],
    split: tuple[int, float, int, int],
    tie: float,
) -> tuple[int, int]:
    """Record the tests and give every row its side. Return the branch for missing values and how many there were."""
    (start, end), (feature, gain, position, missing_side) = span, split
    column, rows = columns[feature, start:end], columns[len(columns) - 1, start:end]
    if data.kinds[feature] == CATEGORY:  # Searching later features overwrote its grouping in `scratch`.
        search_feature(data, params, scratch, feature, column, params.min_gain, tie)
    _record_test(data, scratch, buffer, feature, column, position, False, gain)
    for row in rows:
        sides[row] = NO_SIDE
    _assign_sides(buffer, column, position, sides)
    left = right = 0.0
    for row in rows:
        left += data.case_weights[row] * (sides[row] == LEFT)
        right += data.case_weights[row] * (sides[row] == RIGHT)
    if missing_side == NO_SIDE:
        missing_side = LEFT if left >= right else RIGHT
    if params.surrogates > 0:
        _add_surrogates(data, params, scratch, buffer, columns, sides, span, split, max(left, right), left + right)
    missing = column[count_known(column) :]
    for entry in missing:
        if sides[entry & ROW_MASK] == NO_SIDE:
            sides[entry & ROW_MASK] = missing_side
    return missing_side, len(missing)


@inner
def _add_surrogates(
    data: TrainingData,
    params: GrowthParams,
    scratch: Scratch,
    buffer: SplitBuffer,
    columns: Ints,
    sides: Ints,
    span: tuple[int, int],
    split: tuple[int, float, int, int],
    majority: float,
    total: float,
) -> None:
    (start, end), (primary, gain, _, _) = span, split
    agreements, positions, tie = scratch.agreements, scratch.features, TIE * total
    for feature in range(len(agreements)):
        agreements[feature] = 0.0
        if feature != primary:
            agreements[feature], position, flipped = _best_surrogate(
                data, scratch, feature, columns[feature, start:end], sides, tie
            )
            positions[feature] = -position if flipped else position
    first_test = buffer.used[0]
    for _ in range(params.surrogates):
        best, agreement = int64(-1), majority
        for feature in range(len(agreements)):
            if agreements[feature] > agreement + tie:
                best, agreement = feature, agreements[feature]
        if best < 0:
            break
        agreements[best], column = 0.0, columns[best, start:end]
        if data.kinds[best] == CATEGORY:
            _best_surrogate(data, scratch, best, column, sides, tie)
        surrogate_gain = gain * (agreement - majority) / (total - majority)
        _record_test(data, scratch, buffer, best, column, abs(positions[best]), positions[best] < 0, surrogate_gain)
    column = columns[primary, start:end]
    for entry in column[count_known(column) :]:
        sides[entry & ROW_MASK] = _surrogate_side(data, buffer, first_test, entry & ROW_MASK)


@inner
def _surrogate_side(data: TrainingData, buffer: SplitBuffer, first_test: int, row: int) -> int:
    for index in range(first_test, buffer.used[0]):
        test = buffer.tests[index]
        value = data.x[test["feature"], row]
        if test["kind"] == CATEGORICAL:
            side = label_branch(buffer.labels, test["first_label"], test["n_labels"], value)
            if side != UNDECIDED:
                return side
        elif not np.isnan(value):
            return int((value > test["threshold"]) ^ test["flipped"])
    return NO_SIDE


@inner
def partition(column: Ints, sides: Ints, spare: Ints) -> int:
    """Move the left side's entries to the front, keeping both sides sorted. Return how many they are."""
    left = right = np.uint64(0)
    for i in range(len(column)):
        entry = column[i]
        side = np.uint64(sides[entry & ROW_MASK])
        column[left] = spare[right] = entry
        left += np.uint64(1) - side
        right += side
    rest = column[int64(left) :]
    for i in range(len(rest)):
        rest[i] = spare[i]
    return int(left)


@inner
def _best_surrogate(
    data: TrainingData, scratch: Scratch, feature: int, column: Ints, sides: Ints, tie: float
) -> tuple[float, int, bool]:
    """Return the weight that agrees with `sides`, the entries below the cut, and whether they go right.

    For a category the count is of labels, whose codes and sides are left in `scratch`.
    """
    known = column[: count_known(column)]
    if data.kinds[feature] == CATEGORY:
        agreement, labels = _surrogate_grouping(data, scratch, known, sides)
        return agreement, labels, False
    return _surrogate_cut(data, known, sides, tie)


@inner
def _cut_range(known: Ints, sides: Ints) -> tuple[int, int]:
    """The lowest and highest cut positions that leave two already placed rows on each side, as rpart requires."""
    low, seen = 0, 0
    while low < len(known) and seen < 2:
        seen += sides[known[low] & ROW_MASK] != NO_SIDE
        low += 1
    high, seen = len(known), 0
    while high > 0 and seen < 2:
        high -= 1
        seen += sides[known[high] & ROW_MASK] != NO_SIDE
    return low, high


@inner
def _surrogate_cut(data: TrainingData, known: Ints, sides: Ints, tie: float) -> tuple[float, int, bool]:
    """`lead` is the left weight less the right weight below a cut. The best cuts are at its maximum and minimum."""
    low, high = _cut_range(known, sides)
    lead = total = 0.0
    highest, lowest, at_highest, at_lowest = -np.inf, np.inf, 0, 0
    for i in range(len(known)):
        if ((lead > highest) | (lead < lowest)) and max(low, 1) <= i <= high and known[i] >> 32 != known[i - 1] >> 32:
            if lead > highest + tie:
                highest, at_highest = lead, i
            if lead < lowest - tie:
                lowest, at_lowest = lead, i
        side = sides[known[i] & ROW_MASK]
        weight = 1.0 if data.unit_weights else data.case_weights[known[i] & ROW_MASK]
        signed = weight * (int64(side == LEFT) - int64(side == RIGHT))
        lead += signed
        total += abs(signed)
    direct, reverse = (total - lead) / 2 + highest, (total + lead) / 2 - lowest
    if direct > reverse + tie or (direct >= reverse - tie and at_highest <= at_lowest):
        return direct, at_highest, False
    return reverse, at_lowest, True


@inner
def _surrogate_grouping(data: TrainingData, scratch: Scratch, known: Ints, sides: Ints) -> tuple[float, int]:
    lead = 0.0
    for entry in known:
        side = sides[entry & ROW_MASK]
        lead += data.case_weights[entry & ROW_MASK] * (int64(side == LEFT) - int64(side == RIGHT))
    agreement, labels, agreeing, disagreeing = 0.0, 0, 0, 0
    left_weight, right_weight, left_rows, right_rows = 0.0, 0.0, 0, 0
    for i in range(len(known)):
        row = known[i] & ROW_MASK
        if sides[row] == LEFT:
            left_weight, left_rows = left_weight + data.case_weights[row], left_rows + 1
        elif sides[row] == RIGHT:
            right_weight, right_rows = right_weight + data.case_weights[row], right_rows + 1
        if (i + 1 == len(known) or known[i] >> 32 != known[i + 1] >> 32) and left_rows + right_rows:
            goes_left = left_weight > right_weight or (left_weight == right_weight and lead > 0)
            scratch.label_codes[labels], scratch.label_sides[labels] = known[i] >> 32, LEFT if goes_left else RIGHT
            labels += 1
            agreement += max(left_weight, right_weight)
            agreeing += left_rows if goes_left else right_rows
            disagreeing += right_rows if goes_left else left_rows
            left_weight, right_weight, left_rows, right_rows = 0.0, 0.0, 0, 0
    # A quirk of rpart: it wants two rows that disagree as well, so it discards a perfect surrogate.
    return agreement if min(agreeing, disagreeing) >= 2 else 0.0, labels

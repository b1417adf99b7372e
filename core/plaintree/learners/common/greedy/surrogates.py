"""Splits on other features that stand in for a node's split where its feature is missing, by rpart's rules."""

import numpy as np

from plaintree.arrays import Ints
from plaintree.compiled import inner, int64
from plaintree.learners.common.greedy.state import FIRST, NO_SIDE, ROW_MASK, SECOND, Problem, Scratch, count_known
from plaintree.learners.common.thresholds import CATEGORY


@inner
def best_surrogate(
    problem: Problem, scratch: Scratch, feature: int, column: Ints, sides: Ints, tie: float
) -> tuple[float, int, bool]:
    """Return the weight that agrees with `sides`, the entries below the cut, and whether they go second.

    For a category the count is of labels, whose codes and sides are left in `scratch`.
    """
    known = column[: count_known(column)]
    if problem.kinds[feature] == CATEGORY:
        agreement, labels = _best_grouping(problem, scratch, known, sides)
        return agreement, labels, False
    return _best_cut(problem, known, sides, tie)


@inner
def _inner_span(known: Ints, sides: Ints) -> tuple[int, int]:
    """The least and most entries below a cut that leaves two rows with a side on either hand."""
    fewest, seen = 0, 0
    while fewest < len(known) and seen < 2:
        seen += sides[known[fewest] & ROW_MASK] != NO_SIDE
        fewest += 1
    most, seen = len(known), 0
    while most > 0 and seen < 2:
        most -= 1
        seen += sides[known[most] & ROW_MASK] != NO_SIDE
    return fewest, most


@inner
def _best_cut(problem: Problem, known: Ints, sides: Ints, tie: float) -> tuple[float, int, bool]:
    """`lead` is the weight below the cut that goes first, less that which goes second; its extremes are the cuts."""
    fewest, most = _inner_span(known, sides)
    lead = total = 0.0
    highest, lowest, at_highest, at_lowest = -np.inf, np.inf, 0, 0
    for i in range(len(known)):
        if (
            ((lead > highest) | (lead < lowest))
            and max(fewest, 1) <= i <= most
            and known[i] >> 32 != known[i - 1] >> 32
        ):
            if lead > highest + tie:
                highest, at_highest = lead, i
            if lead < lowest - tie:
                lowest, at_lowest = lead, i
        side = sides[known[i] & ROW_MASK]
        weight = 1.0 if problem.unit_weights else problem.case_weights[known[i] & ROW_MASK]
        signed = weight * (int64(side == FIRST) - int64(side == SECOND))
        lead += signed
        total += abs(signed)
    direct, reverse = (total - lead) / 2 + highest, (total + lead) / 2 - lowest
    if direct > reverse + tie or (direct >= reverse - tie and at_highest <= at_lowest):
        return direct, at_highest, False
    return reverse, at_lowest, True


@inner
def _best_grouping(problem: Problem, scratch: Scratch, known: Ints, sides: Ints) -> tuple[float, int]:
    lead = 0.0
    for entry in known:
        side = sides[entry & ROW_MASK]
        lead += problem.case_weights[entry & ROW_MASK] * (int64(side == FIRST) - int64(side == SECOND))
    agreement, labels, agreeing, disagreeing = 0.0, 0, 0, 0
    first_weight, second_weight, first_rows, second_rows = 0.0, 0.0, 0, 0
    for i in range(len(known)):
        row = known[i] & ROW_MASK
        if sides[row] == FIRST:
            first_weight, first_rows = first_weight + problem.case_weights[row], first_rows + 1
        elif sides[row] == SECOND:
            second_weight, second_rows = second_weight + problem.case_weights[row], second_rows + 1
        if (i + 1 == len(known) or known[i] >> 32 != known[i + 1] >> 32) and first_rows + second_rows:
            goes_first = first_weight > second_weight or (first_weight == second_weight and lead > 0)
            scratch.label_codes[labels], scratch.label_sides[labels] = known[i] >> 32, FIRST if goes_first else SECOND
            labels += 1
            agreement += max(first_weight, second_weight)
            agreeing += first_rows if goes_first else second_rows
            disagreeing += second_rows if goes_first else first_rows
            first_weight, second_weight, first_rows, second_rows = 0.0, 0.0, 0, 0
    # A quirk of rpart: it wants two rows that disagree as well, so it discards a perfect surrogate.
    return agreement if min(agreeing, disagreeing) >= 2 else 0.0, labels

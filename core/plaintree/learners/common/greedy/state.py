"""What the growth kernels share."""

from typing import NamedTuple

from plaintree.arrays import Floats, Ints
from plaintree.compiled import inlined, int64

SQUARED_ERROR, GINI, ENTROPY, MISCLASSIFICATION = range(4)

# An entry of a sorted column holds the value's rank in its upper half and the row in its lower half, so that a scan
# reads one array in order. For a category the rank is the label's code. Missing values come last.
ROW_MASK = 0xFFFFFFFF
MISSING_RANK = 0x7FFFFFFF

# A row's side of the split in hand.
FIRST, SECOND, NO_SIDE = range(3)

EXHAUSTIVE_LABELS = 15

TIE = 1e-11
"""Gains closer than this share of the node's impurity are equal, so that rounding never decides a split."""


class Problem(NamedTuple):
    x: Floats
    """(features, rows)"""
    kinds: Ints
    most_labels: int
    y: Floats
    scales: Floats
    """A factor for each column of `y`, under squared error."""
    weights: Floats
    """What the search weighs a row by."""
    case_weights: Floats
    """What decides the heavier branch and a surrogate's agreement."""
    unit_weights: bool
    criterion: int
    width: int
    """The number of sums that describe a set of rows: one for each class, or each target."""


class Rules(NamedTuple):
    max_depth: int
    min_samples_split: int
    min_samples_leaf: int
    min_gain: float = 0.0
    min_impurity: float = 0.0
    """A node at or below this stays a leaf."""
    surrogates: int = -1
    """How many to keep. With -1, the search itself learns the branch of missing values."""
    exhaustive_labels: int = EXHAUSTIVE_LABELS
    """Up to this many labels, missing counted as one, every grouping is tried where no ordering is known to do."""
    features_per_split: int = 0
    """How many features a node draws at random; 0 for all."""
    seed: int = 0


class Scratch(NamedTuple):
    """One thread's working arrays. A tally is the row count, the weight, and then `width` sums."""

    centre: Floats
    """The node's mean targets. Sums are of deviations from it, which keeps them accurate."""
    node: Floats
    whole: Floats
    lacking: Floats
    first: Floats
    label_tallies: Floats
    label_codes: Ints
    label_sides: Ints
    label_scores: Floats
    direction: Floats
    features: Ints
    agreements: Floats
    entries: Ints


COUNT, WEIGHT, SUMS = range(3)


@inlined
def clear(tally: Floats) -> None:
    for k in range(len(tally)):
        tally[k] = 0.0


@inlined
def add_tally(tally: Floats, other: Floats, sign: float) -> None:
    for k in range(len(tally)):
        tally[k] += sign * other[k]


@inlined
def add_row(tally: Floats, problem: Problem, centre: Floats, row: int) -> None:
    weight = problem.weights[row]
    tally[COUNT] += 1
    tally[WEIGHT] += weight
    if problem.criterion == SQUARED_ERROR:
        for k in range(problem.width):
            tally[SUMS + k] += weight * (problem.y[row, k] - centre[k]) * problem.scales[k]
    else:
        tally[SUMS + int64(problem.y[row, 0])] += weight


@inlined
def count_known(column: Ints) -> int:
    known = len(column)
    while known and column[known - 1] >> 32 == MISSING_RANK:
        known -= 1
    return known

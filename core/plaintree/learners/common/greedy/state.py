"""The data, parameters and working arrays that the growth kernels share."""

from typing import NamedTuple

from plaintree.arrays import Floats, Ints

SQUARED_ERROR, GINI, ENTROPY, MISCLASSIFICATION = range(4)

# A row's side of the current split. Left is the first branch.
LEFT, RIGHT, NO_SIDE = range(3)

EXHAUSTIVE_LABELS = 15

MIN_MISSING, MIN_MISSING_SHARE = 10, 0.2
"""A node learns the branch of missing values from so many rows, or from this share of its rows. Fewer would send every
future gap wherever chance had put one or two."""

TIE = 1e-11
"""Gains closer than this share of the node's impurity are equal, so that rounding never decides a split."""


class TrainingData(NamedTuple):
    x: Floats
    """(features, rows)"""
    kinds: Ints
    signs: Ints
    """For each feature, 1 if a split's higher side may not have the lower mean, -1 for the reverse, or 0."""
    max_labels: int
    y: Floats
    scales: Floats
    """A factor for each column of `y`, under squared error."""
    weights: Floats
    """The row weights of the split search, which costs may have altered."""
    case_weights: Floats
    """The table's row weights, which decide the heavier branch and a surrogate's agreement."""
    unit_weights: bool
    criterion: int
    n_sums: int
    """One for each class, or for each numeric target."""


class GrowthParams(NamedTuple):
    max_depth: int
    min_samples_split: int
    min_samples_leaf: int
    min_gain: float = 0.0
    min_impurity: float = 0.0
    """A node at or below this stays a leaf."""
    surrogates: int = -1
    """How many to keep. With -1, the search itself learns the branch of missing values."""
    exhaustive_labels: int = EXHAUSTIVE_LABELS
    """With several classes or targets, every grouping of up to this many labels (missing is one) is tried."""
    features_per_split: int = 0
    """How many features a node draws at random; 0 for all."""
    seed: int = 0


class Scratch(NamedTuple):
    """One thread's working arrays. Each `*_stats` is a row count, a weight, and then `n_sums` weighted sums."""

    centre: Floats
    """The node's mean targets. Sums are of deviations from it, which keeps them accurate."""
    node_stats: Floats
    total_stats: Floats
    """The rows being split: the node's, less the missing ones if surrogates place them."""
    missing_stats: Floats
    left_stats: Floats
    label_stats: Floats
    label_codes: Ints
    label_sides: Ints
    label_scores: Floats
    label_order: Ints
    direction: Floats
    features: Ints
    agreements: Floats
    entries: Ints

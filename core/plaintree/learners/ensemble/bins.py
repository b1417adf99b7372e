"""A table's features as small whole numbers, made once for all the trees and folds that search on histograms."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from plaintree.arrays import Flags, Floats, Ints, for_kernel
from plaintree.compiled import kernel
from plaintree.learners.common.columns import CATEGORY, feature_kinds, label_counts
from plaintree.learners.common.rounding import midpoint_threshold
from plaintree.table.dataset import Dataset

MIN_BINS, MAX_BINS, ROWS_PER_BIN = 255, 1023, 64
"""A feature with more values than bins has them grouped. A larger table can afford more."""
MAX_LABELS = 2**16 - 1
"""Further labels count as missing, as they do in a split that does not list them."""


class Bins(NamedTuple):
    codes: NDArray[np.uint16]
    """(features, rows)"""
    missing: Ints
    """For each feature, the bin of missing values, which is its last."""
    thresholds: Floats
    """(features, bins): the rounded number that parts each bin from the next."""
    is_category: Flags
    signs: Ints
    """As `Dataset.monotone`, or all 0."""


def bin_features(dataset: Dataset) -> Bins:
    kinds, missing = feature_kinds(dataset.schema), label_counts(dataset.schema).clip(max=MAX_LABELS)
    count = min(max(dataset.n_rows // ROWS_PER_BIN, MIN_BINS), MAX_BINS)
    codes, thresholds = np.empty(dataset.x.T.shape, np.uint16), np.full((len(kinds), MAX_BINS + 1), np.inf)
    for feature, values in enumerate(for_kernel(dataset.x.T)):
        if kinds[feature] == CATEGORY:
            codes[feature] = np.fmin(values, missing[feature])
        else:
            below, above = _neighbours_at_cuts(values, count)
            missing[feature] = len(below) + 1
            _assign_bins(values, kinds[feature], below, above, thresholds[feature], codes[feature])
    signs = np.zeros_like(kinds) if dataset.monotone is None else dataset.monotone.astype(np.int64)
    return Bins(codes, missing, thresholds, kinds == CATEGORY, signs)


def _neighbours_at_cuts(values: Floats, count: int) -> tuple[Floats, Floats]:
    """Bins narrow towards both tails, where rare outcomes gather: they are even in the arcsine of the rank."""
    ordered = np.sort(values)
    cuts = np.flatnonzero(ordered[:-1] < ordered[1:])
    if len(cuts) >= count:
        ends = np.concatenate([[0], cuts + 1, [ordered.searchsorted(np.nan)]])
        ranks = (ends[:-1] + ends[1:]) / ends[-1] - 1  # From the middle of its ties, a common value gets its own bin.
        cuts = cuts[np.diff(np.floor(count * (np.arcsin(ranks) / np.pi + 0.5))) > 0]
    return ordered[cuts], ordered[cuts + 1]


@kernel
def _assign_bins(
    values: Floats, kind: int, below: Floats, above: Floats, thresholds: Floats, codes: NDArray[np.uint16]
) -> None:
    widest = 1
    for cut in range(len(below)):
        thresholds[cut] = midpoint_threshold(below[cut], above[cut], kind)
        widest *= 1 + (2 * widest <= cut + 1)
    for row in range(len(values)):
        codes[row] = 0
    while widest:  # A binary search of all the rows in step, which needs no branches.
        for row in range(len(values)):
            codes[row] += widest * (values[row] > thresholds[np.uint64(codes[row] + widest - 1)])
        widest >>= 1
    for row in range(len(values)):
        if np.isnan(values[row]):
            codes[row] = len(below) + 1

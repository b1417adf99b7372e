"""Each feature cut into a few bins, between knots that are round numbers."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from plaintree.arrays import Flags, Floats, Ints
from plaintree.learners.common.rounding import roundest

MOST_LABELS = 250
"""Rarer labels than these share the bin of missing values."""
MOST_KNOTS = 36
TAILS = (0.01, 0.99)
SMALLEST_RANGE, LARGEST_VALUE = 1e-60, 1e60
"""A feature beyond these can be split on, but its coefficient might not be a moderate number."""


class Bins(NamedTuple):
    """The rows of a grid, as kernels take them. A number in bin `b` lies above knot `b - 1` and at most at knot `b`."""

    codes: NDArray[np.uint8]
    """(features, rows). A feature's last bin holds its missing values."""
    fractions: Floats
    """(features, rows): how far a number lies from its bin's lower knot to the upper."""
    widths: Floats
    """(features, bins), as shares of the feature's range; all 0 where it may not enter a formula."""
    counts: Ints
    """Each feature's number of bins."""
    is_category: Flags


class Grid:
    """The knots, or the labels, of each feature."""

    def __init__(self, x: Floats, is_category: Flags) -> None:
        """`x` is (features, rows)."""
        self.is_category = is_category
        wanted = int(np.clip(0.7 * np.sqrt(x.shape[1]), 8, MOST_KNOTS))
        known = (np.sort(values[~np.isnan(values)]) for values in x)
        self.knots = [
            _common_labels(values) if category else _knots(values, wanted)
            for values, category in zip(known, is_category, strict=True)
        ]

    def bins(self, x: Floats) -> Bins:
        counts = np.array([len(knots) + 1 for knots in self.knots], np.int64)
        codes, fractions = np.zeros(x.shape, np.uint8), np.zeros(x.shape)
        widths = np.zeros((len(x), counts.max(initial=1)))
        for feature, (values, knots) in enumerate(zip(x, self.knots, strict=True)):
            if not len(knots):
                continue
            at = np.minimum(np.searchsorted(knots, values), len(knots) - 1)
            lacking = knots[at] != values if self.is_category[feature] else np.isnan(values)
            codes[feature] = np.where(lacking, len(knots), at)
            is_moderate = np.abs(knots).max() < LARGEST_VALUE and np.ptp(knots) > SMALLEST_RANGE
            if is_moderate and not self.is_category[feature]:
                steps = np.diff(knots)
                widths[feature, 1 : len(knots)] = steps / steps.sum()
                below = np.maximum(at - 1, 0)
                fractions[feature] = np.nan_to_num(np.clip((values - knots[below]) / steps[below], 0, 1))
        return Bins(codes, fractions, widths, counts, self.is_category)


def _common_labels(codes: Floats) -> Floats:
    labels, counts = np.unique(codes, return_counts=True)
    return np.sort(labels[np.argsort(-counts, kind="stable")[:MOST_LABELS]])


def _knots(ordered: Floats, wanted: int) -> Floats:
    distinct = np.unique(ordered)
    if len(distinct) <= wanted:
        return distinct
    # Half of the weight goes to distinct values, or a column that is mostly 0 would get hardly any knots.
    ranks = np.searchsorted(ordered, distinct) / len(ordered) + np.arange(len(distinct)) / len(distinct)
    shares = np.unique([*np.linspace(0, 1, wanted), *TAILS])
    marks = distinct[np.unique(np.searchsorted(ranks, shares * ranks[-1]))].tolist()
    inner = [
        roundest(mark - (mark / 3 - before / 3), mark + (after / 3 - mark / 3))
        for before, mark, after in zip(marks, marks[1:], marks[2:], strict=False)
    ]
    return np.unique([marks[0], *inner, marks[-1]])

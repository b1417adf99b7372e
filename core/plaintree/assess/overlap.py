"""Tells whether a table holds a model's own training rows, which flatter it."""

import math
from typing import NamedTuple

import numpy as np
import polars as pl

from plaintree.arrays import Flags, Floats, Ints
from plaintree.model.layout import FRACTIONAL
from plaintree.model.model import Model
from plaintree.table.dataset import Dataset

MAX_TREES, MAX_ROWS, N_PAIRS = 100, 200_000, 20_000
MIN_LEAF_ROWS = 20
"""A smaller leaf's size was chosen to fit its rows, so new rows do not vary about it as they would by chance."""
LOW_RATIO, LOW_Z = 0.85, -3.7
"""Both must be passed. By chance, the second is once in 10,000 times."""


class Matches(NamedTuple):
    rows: Flags
    """The rows that equal a training row in every feature and the target."""
    by_chance: float
    """The share of new rows that would: that of the training rows that have a twin (Good and Turing's estimate)."""

    @property
    def are_too_many(self) -> bool:
        expected = self.by_chance * len(self.rows)
        return bool(self.rows.sum() > expected - LOW_Z * math.sqrt(2 * expected * (1 - self.by_chance)) + 2)


def matching_rows(rows: Dataset, training: Dataset) -> Matches:
    """Both must be encoded by one schema."""
    known, counts = np.unique(_row_keys(training), return_counts=True)
    return Matches(np.isin(_row_keys(rows), known), float(counts[counts > 1].sum() / counts.sum()))


def _row_keys(dataset: Dataset) -> Ints:
    cells = pl.DataFrame(np.hstack([dataset.x, dataset.y]), orient="row", nan_to_null=True)
    return cells.hash_rows().to_numpy().view(np.int64)


def mirrors_training(model: Model, x: Floats) -> bool:
    """Whether the rows fill the leaves more nearly as the training rows did than a new sample would.

    This needs no training table, only the leaves' counts. Between samples of n and N rows with m in common, Pearson's
    chi-square is 1 - 2m / (n + N) times its usual size. Trees are alike, so the degrees of freedom of their sum come
    from how often two rows share leaves (Satterthwaite's approximation), and z from Wilson and Hilferty's cube root.
    """
    rng = np.random.default_rng(0)
    x = x if len(x) <= MAX_ROWS else x[np.sort(rng.choice(len(x), MAX_ROWS, replace=False))]
    first, second = rng.integers(len(x), size=(2, N_PAIRS))
    counted = [tree for tree in model.trees if tree.nodes["rows"][0] and FRACTIONAL not in tree.nodes["missing"]]
    chi_square, usual, kernel = 0.0, 0, np.zeros(N_PAIRS)
    for whole in counted[:: 1 + len(counted) // MAX_TREES]:
        is_small = whole.nodes["rows"] < MIN_LEAF_ROWS
        tree = whole.pruned(np.bincount(whole.parents[1:], is_small[1:], len(is_small)) == 0)
        leaves, trained = tree.leaves(x), tree.nodes["rows"]
        share = len(x) / trained[0]
        counts, expected = np.bincount(leaves, minlength=len(trained))[tree.is_leaf], share * trained[tree.is_leaf]
        chi_square += float(((counts - expected) ** 2 / expected).sum() / (1 + share))
        usual += len(counts) - 1
        kernel += (leaves[first] == leaves[second]) * trained[0] / trained[leaves[first]] - 1
    if not usual or not (first != second).any():
        return False
    if not chi_square and usual > 1:
        return True
    freedom = usual**2 / max(float(np.mean(kernel[first != second] ** 2)), usual)
    ratio, variance = chi_square / usual, 2 / (9 * freedom)
    return ratio < LOW_RATIO and (ratio ** (1 / 3) - 1 + variance) / math.sqrt(variance) < LOW_Z

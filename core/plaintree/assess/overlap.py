"""Tells whether a table holds a model's own training rows, which flatter it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from plaintree.arrays import Flags, Floats, Ints
from plaintree.model.layout import FRACTIONAL
from plaintree.model.model import Model
from plaintree.model.node import read_nodes
from plaintree.model.page import Subject, term_values
from plaintree.model.tree import Tree
from plaintree.table.dataset import Dataset
from plaintree.table.schema import Schema

MIN_TREES, MAX_TREES, MAX_WALKS, N_PAIRS = 10, 100, 10**7, 20_000
MIN_LEAF_ROWS = 20
"""A smaller leaf's size was chosen to fit its rows, so new rows do not vary about it as they would by chance."""
LOW_RATIO, LOW_Z = 0.85, -3.7
"""Both must be passed. By chance, the second is once in 10,000 times."""
MANY_SHORT = 10
"""If so many leaves should fall short, none does once in e^10 times."""


class Matches(NamedTuple):
    rows: Flags
    """The rows that equal a training row in the features and the target."""
    by_chance: float
    """The share of new rows that would: that of the training rows that have a twin (Good and Turing's estimate)."""

    @property
    def are_too_many(self) -> bool:
        expected = self.by_chance * len(self.rows)
        return bool(self.rows.sum() > expected - LOW_Z * math.sqrt(2 * expected * (1 - self.by_chance)) + 2)


def matching_rows(rows: Dataset, training: Dataset, features: Sequence[int]) -> Matches:
    """Both must be encoded by one schema."""
    features = _lasting(rows.schema, features)
    asked, trained = (_row_keys(np.hstack([side.x[:, features], side.y])) for side in (rows, training))
    known, counts = np.unique(trained, return_counts=True)
    return Matches(np.isin(asked, known), float(counts[counts > 1].sum() / counts.sum()))


def seen_rows(rows: Dataset, training: Dataset) -> Flags:
    """Those with a training row's features, whatever their target.

    Where most training rows have a twin, new rows match by chance, so each training row stands for only one.
    """
    features = _lasting(rows.schema, np.flatnonzero(~np.isnan(rows.x).all(axis=0)).tolist() or [0])
    asked, trained = (pl.DataFrame({"key": _row_keys(side.x[:, features])}) for side in (rows, training))
    copies = asked.join(trained.group_by("key").len(), on="key", how="left", maintain_order="left")
    if trained["key"].is_duplicated().sum() < training.n_rows / 2:
        return copies["len"].is_not_null().to_numpy()
    return copies.select(pl.int_range(pl.len()).over("key") < pl.col("len").fill_null(0)).to_series().to_numpy()


def _lasting(schema: Schema, features: Sequence[int]) -> Sequence[int]:
    """Without history, if any others are left, since that depends on where a table starts."""
    return [feature for feature in features if not schema.origins[feature][0].history] or features


def _row_keys(cells: Floats) -> Ints:
    return pl.DataFrame(cells, orient="row", nan_to_null=True).hash_rows().to_numpy().view(np.int64)


def mirrors_training(model: Model, x: Floats) -> bool:
    """Whether the rows fill the leaves more nearly as the training rows did than a new sample would.

    This needs no training table, only the leaves' counts. Besides equal counts and a page's equal means,
    there are two signs:

    - Between samples of n and N rows with m in common, Pearson's chi-square is 1 - 2m / (n + N) times its usual size.
    - A table that holds all the training rows leaves no leaf short of its count, where a new one leaves many.

    Trees are alike, so their degrees of freedom come from how often two rows share leaves (Satterthwaite's
    approximation). The chi-square's z is Wilson and Hilferty's.
    """
    if _mirrors_means(model, x):
        return True
    rng = np.random.default_rng(0)
    first, second = rng.integers(len(x), size=(2, N_PAIRS))
    counted = [tree for tree in model.trees if tree.nodes["rows"][0] and FRACTIONAL not in tree.nodes["missing"]]
    chi_square, usual, kernel, n_short, usually_short = 0.0, 0, np.zeros(N_PAIRS), 0, 0.0
    for whole in counted[:: 1 + len(counted) // int(np.clip(MAX_WALKS // len(x), MIN_TREES, MAX_TREES))]:
        share, is_small = len(x) / whole.nodes["rows"][0], whole.nodes["rows"] < MIN_LEAF_ROWS
        _, counts, trained = _fill(whole, x)
        if len(counts) > 3 and np.array_equal(counts, trained):
            return True
        n_short += int((counts < trained).sum())
        usually_short += (rng.negative_binomial(trained, 1 / (1 + share), (10, len(trained))) < trained).sum() / 10
        tree = whole.pruned(np.bincount(whole.parents[1:], is_small[1:], len(is_small)) == 0)
        leaves, counts, trained = _fill(tree, x)
        chi_square += float(((counts - share * trained) ** 2 / trained).sum() / (share + share**2))
        usual += len(counts) - 1
        kernel += (leaves[first] == leaves[second]) * trained.sum() / tree.nodes["rows"][leaves[first]] - 1
    if not usual or len(x) < 2:
        return False
    freedom = usual**2 / max(float(np.mean(kernel[first != second] ** 2)), usual)
    if not n_short and usually_short * freedom / usual > MANY_SHORT:
        return True
    ratio, variance = chi_square / usual, 2 / (9 * freedom)
    return bool(ratio < LOW_RATIO and (ratio ** (1 / 3) - 1 + variance) / math.sqrt(variance) < LOW_Z)


def _mirrors_means(model: Model, x: Floats) -> bool:
    """A page may have a single rule, but its terms know their training means. An edit may have measured those anew."""
    if not model.is_page or model.edits or not model.training.rows or len(x) < MIN_LEAF_ROWS:
        return False
    gaps, samples = [], []
    for term in read_nodes(model.only_tree)[0].terms:
        values = term_values(term, Subject(term.feature, term.operator, term.second).values(x))
        if spread := (sample := values[:: 1 + len(x) // N_PAIRS]).std():
            gaps.append((values.mean() - term.centre) / spread)
            samples.append((sample - sample.mean()) / spread)
    if len(gaps) < 4:  # So few means, if they are of labels, are too often equal by chance.
        return False
    correlations = np.array(samples) @ np.transpose(samples) / len(samples[0])
    distance = np.linalg.lstsq(correlations, gaps, rcond=1e-9)
    chi_square = max(float(gaps @ distance[0]) / (1 / len(x) + 1 / model.training.rows), 1e-300)
    half = distance[2] / 2  # of the degrees of freedom
    # The first term of the chi-square's series, which bounds the chance of one so small.
    return bool(half >= 2 and half * math.log(chi_square / 2) - math.lgamma(half + 1) < math.log(1e-4))


def _fill(tree: Tree, x: Floats) -> tuple[Ints, Ints, Floats]:
    """Each row's leaf. Then, for each leaf that had training rows, its count of these rows and of those."""
    leaves, reached = tree.leaves(x), tree.is_leaf & (tree.nodes["rows"] > 0)
    return leaves, np.bincount(leaves, minlength=len(reached))[reached], tree.nodes["rows"][reached]

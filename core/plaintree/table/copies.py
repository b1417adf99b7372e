"""Rows that are copies of one another, as after oversampling or a doubled export.

A copy on each side of a fold makes memorising look like skill, so copies are held out together. Rows that are alike by
chance, as in a table of a few labels, are separate observations and must not be.
"""

import numpy as np
import polars as pl

from plaintree.arrays import Floats, Ints

LEAST_SHARE = 0.02
"""Fewer copies than this share of the rows cannot move a metric by much."""
TIMES_CHANCE = 10
TELLING_FEATURES = 3
"""Chance is judged on the finest few features only, since many features are far from independent."""


def copy_groups(x: Floats) -> Ints | None:
    """A code for each set of rows with the same features, or None unless there are far more than chance would give."""
    hashes = pl.DataFrame(x, orient="row").hash_rows().to_numpy()
    ordered = np.sort(hashes)
    copies = np.count_nonzero(ordered[1:] == ordered[:-1])
    if copies < LEAST_SHARE * len(x):
        return None
    _, first, codes = np.unique(hashes, return_index=True, return_inverse=True)
    tie_chances = sorted(_tie_chance(column[first]) for column in x.T)
    by_chance = len(x) ** 2 / 2 * np.prod(tie_chances[:TELLING_FEATURES])
    if copies < TIMES_CHANCE * by_chance:
        return None
    return np.argsort(np.argsort(first))[codes]  # In the rows' order, so that no model depends on the hash function.


def _tie_chance(values: Floats) -> float:
    return float(((np.unique(values, return_counts=True)[1] / len(values)) ** 2).sum())

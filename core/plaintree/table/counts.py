"""Weights that are counts of cases: telling them from other weights, and turning the cases into rows.

Folds, leaf sizes, tests and intervals all count rows. Repeating the rows makes every one of them count cases.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from plaintree.arrays import Floats, Ints
from plaintree.errors import Notice
from plaintree.table.cells import counted, has_fractions, quoted
from plaintree.table.dataset import Dataset
from plaintree.table.identifiers import tie_chance
from plaintree.table.names import name_words

MAX_ROWS, MAX_CELLS = 500_000, 10_000_000

_COUNT_NAME = re.compile(
    r"(?:.* )?(?:n|cnt|counts?|freq|frequency|tally|cases|rows|records|obs|observations|people|persons|policies)"
    r"|(?:n|nb|num|number|count|no of) .*|(?:total )?(?:number|num|len|size)"
)
_AMOUNT_NAME = re.compile(
    r"\b(?:amounts?|amt|value|price|costs?|premium|revenue|sales|spend|spent|income|balance|loss|exposure|importance"
    r"|priority|eur|euros?|usd|dollars?|gbp|cents?|kg|tonnes?|volume|days|months|years|hours|minutes)\b"
)
_MAX_GRID_VALUES = 50


def look_like_counts(name: str, dataset: Dataset) -> bool:
    """Whether the table is one row for each combination of features and outcome, weighed by its number of cases.

    Copies of a row that is really one case, or an average, would be tested on themselves. So a name is not enough.
    """
    words, weights = name_words(name), dataset.weights
    if weights.max() == 1 or has_fractions(weights) or _AMOUNT_NAME.search(words):
        return False
    return _is_tabulated(dataset, named_as_count=_COUNT_NAME.fullmatch(words) is not None)


def _is_tabulated(dataset: Dataset, named_as_count: bool) -> bool:
    cells, outcomes = _row_codes([*dataset.x.T]), _row_codes([*dataset.y.T])
    pairs = np.unique(cells * (outcomes.max() + 1) + outcomes)
    n_outcomes = np.bincount(pairs // (outcomes.max() + 1))
    mixed, has_labels = n_outcomes[cells] > 1, dataset.schema.target.kind != "numbers"
    if named_as_count:
        if np.average(mixed, weights=dataset.weights) >= 0.2:
            return has_labels or not has_fractions(dataset.y.ravel()) or outcomes.max() < dataset.n_rows / 2
        sizes = [len(np.unique(column)) for column in dataset.x.T]
        return has_labels and max(sizes) <= _MAX_GRID_VALUES and math.prod(sizes) <= 4 * len(n_outcomes)
    if len(pairs) < dataset.n_rows or mixed.mean() < 0.5:
        return False
    # Single cases would have repeated some outcome among the same features.
    repeats = (n_outcomes * (n_outcomes - 1) / 2).sum() * (tie_chance(outcomes) - 1 / dataset.n_rows)
    return has_labels or bool(repeats >= 3)


def _row_codes(columns: Sequence[Floats]) -> Ints:
    hashes = pl.DataFrame({str(at): column for at, column in enumerate(columns)}).hash_rows().to_numpy()
    return np.unique(hashes, return_inverse=True)[1]


def as_cases(name: str, dataset: Dataset, stated: bool) -> Dataset:
    """A row for each case or, if that would be too many, for every few of the same kind."""
    total, room = dataset.weights.sum(), min(MAX_ROWS, MAX_CELLS // dataset.x.shape[1])
    per_row = math.ceil(total / max(room, dataset.n_rows))
    copies = np.ceil(dataset.weights / per_row).astype(np.int64)
    rows, sentences = np.repeat(np.arange(dataset.n_rows), copies), []
    if not stated:
        sentences.append(
            f"The `weight` {quoted(name)} looks like a count, so {counted(dataset.n_rows, 'row')} are fitted and "
            f"validated as {total:,.0f} separate cases. Set `weights_are_counts` to false if they are not."
        )
    if per_row > 1:
        sentences.append(f"For the model's counts of rows, up to {per_row:,} cases of {quoted(name)} make one row.")
    notices = [Notice(code="counted_cases", message=" ".join(sentences))] * bool(sentences)
    shared = replace(dataset, weights=dataset.weights / copies, notices=(*dataset.notices, *notices))
    return shared.subset(rows)


def doubt_about(name: str, dataset: Dataset) -> list[Notice]:
    """For weights that were not taken as counts, though their name or the table's shape says so."""
    if has_fractions(dataset.weights) or dataset.weights.max() == 1:
        return []
    if not _COUNT_NAME.fullmatch(name_words(name)) and not _is_tabulated(dataset, named_as_count=False):
        return []
    message = (
        f"The `weight` {quoted(name)} says how much a row matters, and each row counts as one case. If a row stands "
        "for that many separate cases with this very outcome, set `weights_are_counts` to true."
    )
    return [Notice(code="uncounted_cases", message=message)]

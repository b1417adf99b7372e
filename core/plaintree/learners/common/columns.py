"""Features as the compiled growers read them: their kinds, and each column sorted once for all trees."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from plaintree.arrays import Flags, Floats, Ints
from plaintree.compiled import inlined, inner, kernel
from plaintree.parallel import in_threads
from plaintree.table.schema import Schema

NUMBER, WHOLE, ORDINAL, CATEGORY = range(4)
_KINDS = {"number": NUMBER, "whole": WHOLE, "date": WHOLE, "ordinal": ORDINAL, "category": CATEGORY}

# An entry of a sorted column is `rank << 32 | row`, so that a scan reads one array in order. The values [7.5, NaN, 2.0]
# give the (rank, row) pairs (1, 2), (2, 0), (MISSING_RANK, 1). For a category the rank is the label's code.
ROW_MASK = 0xFFFFFFFF
MISSING_RANK = 0x7FFFFFFF

MIN_ROWS_FOR_THREADS = 20_000
"""Rows below which handing work to threads costs more than it saves."""


def feature_kinds(schema: Schema) -> Ints:
    return np.array([_KINDS[feature.kind] for feature in schema.features], np.int64)


def label_counts(schema: Schema) -> Ints:
    """For each feature, how many unordered labels it has; 0 if its values have an order."""
    return np.array([len(feature.levels) * (feature.kind == "category") for feature in schema.features], np.int64)


@inlined
def count_known(column: Ints) -> int:
    known = len(column)
    while known and column[known - 1] >> 32 == MISSING_RANK:
        known -= 1
    return known


def sort_columns(x: Floats, is_category: Flags, rows: Ints | None = None) -> Ints:
    """Turn (features, rows) values into a sorted column for each feature, plus a last column that lists the rows."""
    count = x.shape[1] if rows is None else len(rows)
    columns = np.empty((len(x) + 1, count), np.int64)
    columns[-1] = np.arange(count) if rows is None else rows

    def sort(features: range) -> None:
        for feature in features:
            values, column = x[feature] if rows is None else x[feature].take(rows), columns[feature]
            missing = np.isnan(values)
            # NumPy's fast vectorised sort is not used if there is a NaN. Known values are always finite.
            order = np.argsort(np.where(missing, np.inf, values) if missing.any() else values)
            if _rank(x[feature], order if rows is None else rows.take(order), bool(is_category[feature]), column):
                column.sort()  # Order ties by row, since argsort's order of ties depends on the processor.

    step = 1 if count > MIN_ROWS_FOR_THREADS else max(len(x), 1)
    in_threads(sort, [range(start, min(start + step, len(x))) for start in range(0, len(x), step)])
    return columns


@kernel
def _rank(values: Floats, order: Ints, is_category: bool, column: Ints) -> bool:
    """Fill the column. Return whether any values are tied."""
    rank, previous, tied = 0, np.nan, False
    for i in range(len(order)):
        value = values[order[i]]
        tied |= value == previous or np.isnan(value)
        if np.isnan(value):
            rank = MISSING_RANK
        elif is_category:
            rank = int(value)
        else:
            rank += value != previous
        column[i], previous = rank << 32 | order[i], value
    return tied


def select_rows(columns: Ints, chosen: Flags) -> Ints:
    """A copy of sorted columns that holds only the chosen rows."""
    count = np.count_nonzero(chosen)
    selected = np.empty(len(columns) * count + 1, np.int64)
    _select(columns.reshape(-1), chosen, selected)
    return selected[:-1].reshape(len(columns), count)


@kernel
def _select(entries: Ints, chosen: Flags, selected: Ints) -> None:
    count = np.uint64(0)
    for entry in entries:
        selected[count] = entry
        count += np.uint64(chosen[entry & ROW_MASK])


@inner
def sort_by(keys: NDArray[Any], items: NDArray[Any]) -> None:
    """Sort the items in place, with the keys at their positions. Ties go by item.

    It is Shell's sort, since NumPy's would allocate and take a second to compile.
    """
    gap = len(items)
    while gap > 1:
        gap = gap // 3 if gap > 11 else 1
        for i in range(gap, len(items)):
            key, item, at = keys[i], items[i], i
            while at >= gap:
                before = np.uint64(at - gap)
                if not (keys[before] > key or (keys[before] == key and items[before] > item)):
                    break
                keys[np.uint64(at)], items[np.uint64(at)] = keys[before], items[before]
                at -= gap
            keys[at], items[at] = key, item

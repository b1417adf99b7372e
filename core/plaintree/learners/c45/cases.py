"""The tree while it is being made, and the rows at its nodes. A row that lacks a value is in every branch, in part."""

from typing import NamedTuple, TypeAlias

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.compiled import inner, int64, kernel
from plaintree.learners.common.columns import ROW_MASK

TOLERANCE = 1e-6
"""Weka takes numbers this close to be equal."""
NO_NODE = -1


class Table(NamedTuple):
    x: Floats
    """(features, rows)"""
    classes: Ints
    n_classes: int
    weights: Floats
    n_labels: Ints
    # Room to work in, so that no node pays for the size of the table.
    weight_of_row: Floats
    branch_of_row: Ints
    branch_of_label: Ints


class BestSplit(NamedTuple):
    feature: int
    limit: float
    """For an ordered feature: values up to this take the first branch."""
    codes: Ints
    """For a category: the labels that the node's rows have."""
    branches: Ints
    """The branch of each of them."""
    children: Ints
    """Each branch's place in the draft. A leaf has none."""
    gain: float
    gain_ratio: float


class Bud(NamedTuple):
    totals: Floats
    """The weight of each class."""
    rows: float
    n_missing: int
    split: BestSplit


Draft: TypeAlias = list[Bud]
"""The root comes first, and a child after its parent. Pruning leaves buds in it that the root no longer reaches."""


class Cases(NamedTuple):
    columns: Ints
    """Sorted columns as `sort_columns` makes them. Pruning needs only the last, the rows."""
    weights: Floats
    """In the order of the last column."""


class Parted(NamedTuple):
    """Cases in the order of their branches, and last those without a value, which are copied only when needed."""

    cases: Cases
    starts: Ints
    shares: Floats


@kernel
def new_split(feature: int, limit: float, n_branches: int, n_labels: int, gain: float, gain_ratio: float) -> BestSplit:
    codes, branches = np.empty(n_labels, np.int64), np.empty(n_labels, np.int64)
    return BestSplit(feature, limit, codes, branches, np.full(n_branches, NO_NODE, np.int64), gain, gain_ratio)


@kernel
def no_split() -> BestSplit:
    return new_split(int64(0), 0.0, int64(0), int64(0), 0.0, 0.0)


@kernel
def leaf_of(table: Table, cases: Cases) -> Bud:
    totals, count = np.zeros(table.n_classes), 0.0
    for i in range(len(cases.weights)):
        row = cases.columns[-1, i]
        totals[table.classes[row]] += cases.weights[i]
        count += cases.weights[i] / table.weights[row]
    return Bud(totals, count, int64(0), no_split())


@inner
def weight_and_errors(totals: Floats) -> tuple[float, float]:
    weight, most = 0.0, 0.0
    for total in totals:
        weight, most = weight + total, max(most, total)
    return weight, weight - most


def whole(columns: Ints, weights: Floats) -> Parted:
    """All the rows, as the one branch that leads to the root."""
    return Parted(Cases(columns, weights), np.array([0, len(weights), len(weights)]), np.ones(1))


@kernel
def widened(table: Table, split: BestSplit, cases: Cases) -> BestSplit:
    """With a branch for each label that the cases have and the split does not list, as after a raising."""
    if not len(split.codes):
        return split
    values, listed = table.x[split.feature], table.branch_of_label
    for row in cases.columns[-1]:
        if not np.isnan(values[row]):
            listed[int64(values[row])] = 0
    for code in split.codes:
        listed[code] = 1
    fresh, count = np.empty(len(cases.weights), np.int64), 0
    for row in cases.columns[-1]:
        if not np.isnan(values[row]) and not listed[int64(values[row])]:
            listed[int64(values[row])], fresh[count] = 1, values[row]
            count += 1
    n_labels, n_branches = len(split.codes), len(split.children)
    wider = new_split(split.feature, 0.0, n_branches + count, n_labels + count, split.gain, split.gain_ratio)
    for i in range(n_labels + count):
        wider.codes[i] = split.codes[i] if i < n_labels else fresh[i - n_labels]
        wider.branches[i] = split.branches[i] if i < n_labels else n_branches + i - n_labels
    for branch in range(n_branches):
        wider.children[branch] = split.children[branch]
    return wider


@kernel
def part(table: Table, split: BestSplit, cases: Cases) -> Parted:
    values, n_branches, rows = table.x[split.feature], len(split.children), cases.columns[-1]
    for i in range(len(split.codes)):
        table.branch_of_label[split.codes[i]] = split.branches[i]
    starts, shares, known = np.zeros(n_branches + 2, np.int64), np.zeros(n_branches), 0.0
    for i in range(len(rows)):
        value, branch = values[rows[i]], n_branches
        if not np.isnan(value):
            branch = table.branch_of_label[int64(value)] if len(split.codes) else int64(value > split.limit)
            shares[branch] += cases.weights[i]
            known += cases.weights[i]
        table.branch_of_row[rows[i]], table.weight_of_row[rows[i]] = branch, cases.weights[i]
        starts[branch + 1] += 1
    for branch in range(n_branches):
        starts[branch + 2] += starts[branch + 1]
        shares[branch] /= known
    columns, weights = np.empty(cases.columns.shape, np.int64), np.empty(len(rows))
    for index in range(len(columns)):
        ends, column = starts.copy(), columns[index]
        for entry in cases.columns[index]:
            branch = table.branch_of_row[entry & ROW_MASK]
            column[ends[branch]] = entry
            ends[branch] += 1
    for i in range(len(rows)):
        weights[i] = table.weight_of_row[columns[-1, i]]
    return Parted(Cases(columns, weights), starts, shares)


@kernel
def branch_cases(parted: Parted, branch: int) -> Cases:
    """Merge the branch's own cases with its share of those that lack the value."""
    start, end, first_missing, size = (
        parted.starts[branch],
        parted.starts[branch + 1],
        parted.starts[-2],
        parted.starts[-1],
    )
    count = end - start + size - first_missing
    columns, weights = np.empty((len(parted.cases.columns), count), np.int64), np.empty(count)
    for index in range(len(columns)):
        source, column, own, shared = parted.cases.columns[index], columns[index], start, first_missing
        for i in range(count):
            is_own = shared == size or (own < end and source[own] < source[shared])
            position = own if is_own else shared
            column[i] = source[position]
            if index == len(columns) - 1:
                weights[i] = parted.cases.weights[position] * (1.0 if is_own else parted.shares[branch])
            own, shared = own + is_own, shared + (not is_own)
    return Cases(columns, weights)


@kernel
def with_split(leaf: Bud, split: BestSplit, parted: Parted) -> Bud:
    return Bud(leaf.totals, leaf.rows, parted.starts[-1] - parted.starts[-2], split)


@inner
def largest_branch(shares: Floats, weight: float) -> int:
    """Of equal branches, Weka takes the last."""
    largest = 0
    for branch in range(len(shares)):
        if (shares[largest] - shares[branch]) * weight < TOLERANCE:
            largest = branch
    return largest

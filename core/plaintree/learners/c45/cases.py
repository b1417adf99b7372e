"""The parameters of induction, the growing tree, and the weighted rows (Quinlan's "cases") at its nodes.

A case that is missing the split's feature goes down every branch, with its weight divided as the known weight is.
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from plaintree.arrays import Flags, Floats, Ints
from plaintree.compiled import allocating, inner, int64
from plaintree.learners.common.columns import ROW_MASK

TOLERANCE = 1e-6
"""Weka treats numbers this close as equal."""
NO_NODE = -1


class InductionParams(NamedTuple):
    min_weight: float
    """The weight that at least two branches must reach."""
    max_depth: int
    plain_gain: bool = False
    """As in ID3: no gain ratio, no penalty for choosing among cuts, and no collapsing."""
    group_labels: bool = False
    feature_penalty: float = 0.0
    """The fewest bits that a split must save: a description-length penalty for the choice of feature."""
    features_per_split: int = 0
    confidence: float = 0.0
    """0 for no pruning."""
    z: float = 0.0
    """The standard normal value that is exceeded with that probability."""
    subtree_raising: bool = True
    relative_weights: bool = False
    """Whether pruning takes a heavy row as only one piece of evidence, and not that many rows."""


class CaseData(NamedTuple):
    x: Floats
    """(features, rows)"""
    classes: Ints
    n_classes: int
    weights: Floats
    n_labels: Ints
    min_gaps: Floats
    """For each feature, how far apart two values must be for a cut between them."""
    averaged: Flags
    """The features whose gains make up the average."""
    # Working arrays, allocated once so that a node's cost does not depend on the size of the table.
    row_weights: Floats
    row_branches: Ints
    label_branches: Ints


class BestSplit(NamedTuple):
    feature: int
    limit: float
    """For an ordered feature: values up to this take the first branch."""
    codes: Ints
    """For a category: the labels that the node's rows have."""
    branches: Ints
    """The branch of each of them."""
    children: Ints
    """Each child's index in the `GrowingTree`. A leaf has none."""
    gain: float
    gain_ratio: float


class GrowingNode(NamedTuple):
    totals: Floats
    """The weight of each class."""
    rows: float
    n_missing: int
    split: BestSplit


GrowingTree: TypeAlias = list[GrowingNode]
"""The root comes first, and a child after its parent. Nodes that are pruned away stay in the list, unreachable."""


class Cases(NamedTuple):
    columns: Ints
    """Sorted columns as `sort_columns` makes them. Pruning needs only the last, the rows."""
    weights: Floats
    """In the order of the last column."""


class Partition(NamedTuple):
    """Cases in the order of their branches, and last those without a value, which are copied only when needed."""

    cases: Cases
    starts: Ints
    shares: Floats


@allocating
def new_split(feature: int, limit: float, n_branches: int, n_labels: int, gain: float, gain_ratio: float) -> BestSplit:
    codes, branches = np.empty(n_labels, np.int64), np.empty(n_labels, np.int64)
    return BestSplit(feature, limit, codes, branches, np.full(n_branches, NO_NODE, np.int64), gain, gain_ratio)


@allocating
def no_split() -> BestSplit:
    return new_split(int64(0), 0.0, int64(0), int64(0), 0.0, 0.0)


@allocating
def make_leaf(data: CaseData, cases: Cases) -> GrowingNode:
    totals, count = np.zeros(data.n_classes), 0.0
    for i in range(len(cases.weights)):
        row = cases.columns[-1, i]
        totals[data.classes[row]] += cases.weights[i]
        count += cases.weights[i] / data.weights[row]
    return GrowingNode(totals, count, int64(0), no_split())


@inner
def weight_and_errors(totals: Floats) -> tuple[float, float]:
    weight, most = 0.0, 0.0
    for total in totals:
        weight, most = weight + total, max(most, total)
    return weight, weight - most


def root_partition(columns: Ints, weights: Floats) -> Partition:
    """All the rows, as the one branch that leads to the root."""
    return Partition(Cases(columns, weights), np.array([0, len(weights), len(weights)]), np.ones(1))


@allocating
def with_new_labels(data: CaseData, split: BestSplit, cases: Cases) -> BestSplit:
    """Add a branch for each label that the cases have and the split lacks, as happens after subtree raising."""
    if not len(split.codes):
        return split
    values, listed = data.x[split.feature], data.label_branches
    for row in cases.columns[-1]:
        if not np.isnan(values[row]):
            listed[int64(values[row])] = 0
    for code in split.codes:
        listed[code] = 1
    new_codes, count = np.empty(len(cases.weights), np.int64), 0
    for row in cases.columns[-1]:
        if not np.isnan(values[row]) and not listed[int64(values[row])]:
            listed[int64(values[row])], new_codes[count] = 1, values[row]
            count += 1
    n_labels, n_branches = len(split.codes), len(split.children)
    wider = new_split(split.feature, 0.0, n_branches + count, n_labels + count, split.gain, split.gain_ratio)
    for i in range(n_labels + count):
        wider.codes[i] = split.codes[i] if i < n_labels else new_codes[i - n_labels]
        wider.branches[i] = split.branches[i] if i < n_labels else n_branches + i - n_labels
    for branch in range(n_branches):
        wider.children[branch] = split.children[branch]
    return wider


@allocating
def partition_cases(data: CaseData, split: BestSplit, cases: Cases) -> Partition:
    values, n_branches, rows = data.x[split.feature], len(split.children), cases.columns[-1]
    for i in range(len(split.codes)):
        data.label_branches[split.codes[i]] = split.branches[i]
    starts, shares, known = np.zeros(n_branches + 2, np.int64), np.zeros(n_branches), 0.0
    for i in range(len(rows)):
        value, branch = values[rows[i]], n_branches
        if not np.isnan(value):
            branch = data.label_branches[int64(value)] if len(split.codes) else int64(value > split.limit)
            shares[branch] += cases.weights[i]
            known += cases.weights[i]
        data.row_branches[rows[i]], data.row_weights[rows[i]] = branch, cases.weights[i]
        starts[branch + 1] += 1
    for branch in range(n_branches):
        starts[branch + 2] += starts[branch + 1]
        shares[branch] /= known
    columns, weights = np.empty(cases.columns.shape, np.int64), np.empty(len(rows))
    for index in range(len(columns)):
        ends, column = starts.copy(), columns[index]
        for entry in cases.columns[index]:
            branch = data.row_branches[entry & ROW_MASK]
            column[ends[branch]] = entry
            ends[branch] += 1
    for i in range(len(rows)):
        weights[i] = data.row_weights[columns[-1, i]]
    return Partition(Cases(columns, weights), starts, shares)


@allocating
def branch_cases(partition: Partition, branch: int) -> Cases:
    """Merge the branch's cases with its share of those that are missing the value, keeping the columns sorted."""
    start, end = partition.starts[branch], partition.starts[branch + 1]
    first_missing, size = partition.starts[-2], partition.starts[-1]
    count = end - start + size - first_missing
    columns, weights = np.empty((len(partition.cases.columns), count), np.int64), np.empty(count)
    for index in range(len(columns)):
        source, column, known, missing = partition.cases.columns[index], columns[index], start, first_missing
        for i in range(count):
            is_known = missing == size or (known < end and source[known] < source[missing])
            position = known if is_known else missing
            column[i] = source[position]
            if index == len(columns) - 1:
                weights[i] = partition.cases.weights[position] * (1.0 if is_known else partition.shares[branch])
            known, missing = known + is_known, missing + (not is_known)
    return Cases(columns, weights)


@allocating
def with_split(leaf: GrowingNode, split: BestSplit, partition: Partition) -> GrowingNode:
    return GrowingNode(leaf.totals, leaf.rows, partition.starts[-1] - partition.starts[-2], split)


@inner
def largest_branch(shares: Floats, weight: float) -> int:
    """Of equal branches, Weka takes the last."""
    largest = 0
    for branch in range(len(shares)):
        if (shares[largest] - shares[branch]) * weight < TOLERANCE:
            largest = branch
    return largest
